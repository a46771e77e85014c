package corral

import (
	"context"
	"errors"
	"slices"
)

// batchKeys is how many keys of a GetMany are taken on at a time. It bounds what one call of the loader is asked for,
// and how many leases a node must renew meanwhile.
const batchKeys = 2048

// Get returns the key's value, calling load if the fleet has none that may be served and nobody else is loading it.
//
// load runs on a goroutine of its own, perhaps after Get has returned. Its context has the values of ctx but not its
// cancellation, and ends at LoadTimeout, at Close, or when load returns. Callers that share a load share its result,
// so load should depend on nothing but the key. It returns [ErrNotFound] for a key that the origin does not have.
//
// Get returns as soon as ctx ends, with ctx's error. A loader's error reaches the callers on this node as it is.
func (c *Cache[K, V]) Get(ctx context.Context, key K, load func(context.Context, K) (V, error)) (V, error) {
	e, _ := c.table.GetIfPresent(key)
	_, u, ok := c.engine.hit(e)
	if ok {
		return unbox[V](e.value()), nil
	}
	r, err := c.engine.readOne(ctx, key, e, u, loadOne[K, V](load))
	return unbox[V](r.Value), err
}

// Fetch is [Cache.Get], and also says how the read was answered.
func (c *Cache[K, V]) Fetch(ctx context.Context, key K, load func(context.Context, K) (V, error)) (Result[V], error) {
	e, _ := c.table.GetIfPresent(key)
	now, u, ok := c.engine.hit(e)
	if ok {
		return unboxResult[V](e.result(c.engine.hitOutcome(), now))
	}
	return unboxResult[V](c.engine.readOne(ctx, key, e, u, loadOne[K, V](load)))
}

// readOne is a batch of one.
func (c *engine) readOne(ctx context.Context, key any, e *entry, u float64, load loader) (Result[boxed], error) {
	r := &read{sight: sight{key: key, entry: e}, u: u}
	c.read(ctx, []*read{r}, load)
	return r.result, r.err
}

// GetMany returns the values of the keys, calling load with those that need it. Each key is loaded once in the fleet,
// however batches and single reads overlap, so load may get any subset of keys: 2,048 at most, and more than once.
// Refreshes stay batched. load is otherwise as for [Cache.Get].
//
// A key that load leaves out is left out of the result, and remembered as not found. If load returns an error, all its
// keys have failed. GetMany then returns the values that it has of the others, along with the first error.
func (c *Cache[K, V]) GetMany(
	ctx context.Context, keys []K, load func(context.Context, []K) (map[K]V, error),
) (map[K]V, error) {
	values := make(map[K]V, len(keys))
	if c.engine.closed() {
		return values, ErrClosed
	}
	var (
		reads  []*read
		unread map[K]bool
	)
	for _, key := range keys {
		if _, ok := values[key]; ok || unread[key] {
			continue
		}
		e, _ := c.table.GetIfPresent(key)
		_, u, ok := c.engine.hit(e)
		if ok {
			values[key] = unbox[V](e.value())
			continue
		}
		if unread == nil {
			unread = make(map[K]bool, len(keys)-len(values))
		}
		unread[key] = true
		reads = append(reads, &read{sight: sight{key: key, entry: e}, u: u})
	}
	var first error
	for batch := range slices.Chunk(reads, batchKeys) {
		c.engine.read(ctx, batch, loadMany[K, V](load))
		for i, r := range batch {
			if r.err == nil {
				values[keyAs[K](r.key)] = unbox[V](r.result.Value)
			} else if first == nil && !errors.Is(r.err, ErrNotFound) {
				first = r.err
			}
			batch[i] = nil
		}
	}
	return values, first
}

// Peek returns the value that Get would serve without waiting, and never loads or refreshes. If there is none it
// returns [ErrMiss], or [ErrNotFound] if that is what is remembered.
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (Result[V], error) {
	return unboxResult[V](c.engine.peek(ctx, key))
}

func (c *engine) peek(ctx context.Context, key any) (Result[boxed], error) {
	r := &read{sight: sight{key: key, entry: c.table.get(key)}, u: 1}
	now := c.consult(ctx, []*read{r}, false)
	switch {
	case r.done:
	case r.action <= lead:
		r.serve(now)
	default:
		r.err = ErrMiss
	}
	return r.result, r.err
}
