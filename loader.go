package corral

import (
	"context"
	"errors"
)

// A loader is the function that a caller passed, of either kind.
type loader interface {
	// load returns a value for each key: nil if it was not found.
	load(ctx context.Context, keys []any) ([]boxed, error)
	// previous returns what Previous finds in the loader's context, given the value that is being replaced.
	previous(boxed) any
}

type loadOne[K comparable, V any] func(context.Context, K) (V, error)

func (f loadOne[K, V]) load(ctx context.Context, keys []any) ([]boxed, error) {
	if f == nil {
		return nil, errNoLoader
	}
	value, err := f(ctx, keyAs[K](keys[0]))
	if err != nil {
		return []boxed{nil}, err
	}
	return []boxed{box(value)}, nil
}

func (loadOne[K, V]) previous(value boxed) any { return (*V)(value) }

type loadMany[K comparable, V any] func(context.Context, []K) (map[K]V, error)

func (f loadMany[K, V]) load(ctx context.Context, keys []any) ([]boxed, error) {
	if f == nil {
		return nil, errNoLoader
	}
	typed := make([]K, len(keys))
	for i, key := range keys {
		typed[i] = keyAs[K](key)
	}
	found, err := f(ctx, typed)
	values := make([]boxed, len(keys))
	for i, key := range keys { // and not typed, which the loader may have reordered
		if value, ok := found[keyAs[K](key)]; ok {
			values[i] = box(value)
		}
	}
	return values, err
}

func (loadMany[K, V]) previous(boxed) any { return nil }

// A product is what a load made of one key: a draft, or an error.
type product struct {
	*draft
	err error
}

// produce calls the loader, and makes a draft of each result. An error is that of every key.
func (c *engine) produce(ctx context.Context, l loader, keys []any) ([]product, error) {
	values, err := l.load(ctx, keys)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	products := make([]product, len(keys))
	for i, key := range keys {
		if values[i] != nil {
			products[i].draft, products[i].err = c.newDraft(key, values[i])
		} else {
			products[i].draft = c.notFoundDraft(key)
		}
	}
	return products, nil
}
