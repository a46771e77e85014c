package corral

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/corral/corral/internal/limit"
)

// A loader is the function that a caller passed, of either kind.
type loader[K comparable, V any] struct {
	one  func(context.Context, K) (V, error)
	many func(context.Context, []K) (map[K]V, error)
}

// A product is what a load made of one key: a draft, or an error.
type product[V any] struct {
	*draft[V]
	err error
}

// produce calls the loader, and makes a draft of each result. An error is that of every key.
func (c *Cache[K, V]) produce(ctx context.Context, load loader[K, V], keys []K) ([]product[V], error) {
	var (
		value  V
		values map[K]V
		err    error
	)
	if load.one != nil {
		value, err = load.one(ctx, keys[0])
	} else {
		values, err = load.many(ctx, slices.Clone(keys))
	}
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	products := make([]product[V], len(keys))
	for i, key := range keys {
		ok := err == nil
		if load.one == nil {
			value, ok = values[key]
		}
		if ok {
			products[i].draft, products[i].err = c.newDraft(key, value)
		} else {
			products[i].draft = c.notFoundDraft()
		}
	}
	return products, nil
}

// A frame is one call of a loader, as the context that it was given tells of it.
type frame struct {
	parent   *frame // the load that waits for this one, or nil
	cache    any
	keys     any // a []K
	previous any // a *V, or nil
	slot     *limit.Slot
	over     atomic.Bool
}

type frameKey struct{}

func frameOf(ctx context.Context) *frame {
	f, _ := ctx.Value(frameKey{}).(*frame)
	return f
}

// Previous returns, inside the loader of a Get or Fetch, the value that the load will replace. Use it to ask the origin
// only whether anything has changed. It reports false once that value is past its TTL and each of StaleFor,
// StaleIfError and [Policy.KeepFor], if it was deleted, and in the loader of a GetMany.
func Previous[V any](ctx context.Context) (value V, ok bool) {
	if f := frameOf(ctx); f != nil {
		if p, ok := f.previous.(*V); ok {
			return *p, true
		}
	}
	return value, false
}

func (c *Cache[K, V]) newFrame(flights []*flight[K, V], keys []K, slot *limit.Slot) *frame {
	j, e := flights[0].job, flights[0].entry
	f := &frame{parent: j.parent, cache: c, keys: keys, slot: slot}
	if j.loader.one != nil && e != nil && (e.holds == found || e.holds == keepsake) && c.clock.Now() < e.heldUntil() {
		f.previous = &e.value
	}
	return f
}

// isOwnKey reports whether waiting for key would have a load wait for itself.
func (c *Cache[K, V]) isOwnKey(inside *frame, key K) bool {
	for f := inside; f != nil && !f.over.Load(); f = f.parent {
		if f.cache == any(c) && slices.Contains(f.keys.([]K), key) {
			return true
		}
	}
	return false
}

// slotOf returns the slot of l that this load, or one that waits for it, holds.
func (f *frame) slotOf(l *limit.Limiter) *limit.Slot {
	for ; f != nil; f = f.parent {
		if f.slot.Of(l) {
			return f.slot
		}
	}
	return nil
}
