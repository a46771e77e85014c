package corral

import (
	"context"
	"errors"
	"math/rand/v2"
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
	e, u := c.held(key), draw()
	if _, ok := c.hit(key, e, u); ok {
		return e.value, nil
	}
	r := c.readOne(ctx, key, e, u, load)
	return r.result.Value, r.err
}

// Fetch is [Cache.Get], and also says how the read was answered.
func (c *Cache[K, V]) Fetch(ctx context.Context, key K, load func(context.Context, K) (V, error)) (Result[V], error) {
	e, u := c.held(key), draw()
	if now, ok := c.hit(key, e, u); ok {
		return e.result(c.hitOutcome(), now)
	}
	r := c.readOne(ctx, key, e, u, load)
	return r.result, r.err
}

// draw returns XFetch's random number. A read draws once, however often it decides.
func draw() float64 { return 1 - rand.Float64() }

// hit is the fast path: it reports whether e is a fresh value that can be served with nothing more to do.
func (c *Cache[K, V]) hit(key K, e *entry[V], u float64) (now int64, ok bool) {
	if e == nil || e.holds != found || c.ledger != nil && c.opts.NearTTL == 0 {
		return 0, false
	}
	now = c.clock.Now()
	if now >= e.fresh || c.row.due(&e.state, now, c.opts.Beta, u) || !c.trusts(key, e, now) {
		return 0, false
	}
	c.counts.reads.Add(uint8(c.hitOutcome()))
	return now, true
}

// hitOutcome is the outcome of a fresh value from the node's own memory.
func (c *Cache[K, V]) hitOutcome() Outcome {
	if c.ledger == nil {
		return Hit
	}
	return NearHit
}

// readOne is a batch of one.
func (c *Cache[K, V]) readOne(
	ctx context.Context, key K, e *entry[V], u float64, load func(context.Context, K) (V, error),
) *read[K, V] {
	r := &read[K, V]{sight: sight[K, V]{key: key, entry: e}, u: u}
	c.read(ctx, []*read[K, V]{r}, loader[K, V]{one: load})
	return r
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
	if c.closed() {
		return values, ErrClosed
	}
	var (
		reads  []*read[K, V]
		unread map[K]bool
	)
	for _, key := range keys {
		if _, ok := values[key]; ok || unread[key] {
			continue
		}
		e, u := c.held(key), draw()
		if _, ok := c.hit(key, e, u); ok {
			values[key] = e.value
			continue
		}
		if unread == nil {
			unread = make(map[K]bool, len(keys)-len(values))
		}
		unread[key] = true
		reads = append(reads, &read[K, V]{sight: sight[K, V]{key: key, entry: e}, u: u})
	}
	var first error
	for batch := range slices.Chunk(reads, batchKeys) {
		c.read(ctx, batch, loader[K, V]{many: load})
		for i, r := range batch {
			if r.err == nil {
				values[r.key] = r.result.Value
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
	r := &read[K, V]{sight: sight[K, V]{key: key, entry: c.held(key)}, u: 1}
	now := c.consult(ctx, []*read[K, V]{r}, false)
	switch {
	case r.done:
	case r.action <= lead:
		r.serve(now)
	default:
		r.err = ErrMiss
	}
	return r.result, r.err
}
