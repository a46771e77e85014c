package corral

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/stamp"
)

// Delete removes keys from the fleet, in every version. Once it has returned nil, no read that starts afterwards gets a
// value whose load began before Delete did, not even as stale. It ends a back-off. Call it after the origin has
// committed the change.
//
// If the store cannot be told, or ctx ends first, Delete still holds on this node. It returns ErrStore or ctx's error,
// and is retried in the background until Close. The same goes for the other invalidations.
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	return c.invalidateKeys(ctx, ledger.Delete, keys)
}

// Expire makes the keys' values stale from now, so that they are still served inside StaleFor and StaleIfError. It
// leaves a running load alone, but its result is stale for later reads.
func (c *Cache[K, V]) Expire(ctx context.Context, keys ...K) error {
	return c.invalidateKeys(ctx, ledger.Expire, keys)
}

// DeleteTags is [Cache.Delete] for every value that has one of the tags, and for running loads that turn out to. Its
// cost does not depend on how many there are. Tags come from [Policy], and belong to one Name.
func (c *Cache[K, V]) DeleteTags(ctx context.Context, tags ...string) error {
	return c.invalidateNames(ctx, ledger.DeleteTags, c.tagKeys(tags))
}

// ExpireTags is [Cache.Expire] for every value that has one of the tags.
func (c *Cache[K, V]) ExpireTags(ctx context.Context, tags ...string) error {
	return c.invalidateNames(ctx, ledger.ExpireTags, c.tagKeys(tags))
}

// Clear deletes every value: on this node at once, and on the others within a second. The store frees their memory as
// they expire. Every hot key is then loaded at once, so have a [Limiter].
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	name := ""
	if c.ledger != nil {
		name = c.ledger.Head
	}
	c.table.InvalidateAll()
	return c.invalidateNames(ctx, ledger.Clear, []string{name})
}

func (c *Cache[K, V]) invalidateNames(ctx context.Context, op ledger.Op, names []string) error {
	if c.closed() {
		return ErrClosed
	}
	err := c.tellStore(ctx, op, names)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		c.stampChange(op, name)
	}
	return err
}

func (c *Cache[K, V]) invalidateKeys(ctx context.Context, op ledger.Op, keys []K) error {
	if c.closed() {
		return ErrClosed
	}
	// A key that has no text was never stored. It must not keep the others from being invalidated.
	var badKey error
	good, names := make([]K, 0, len(keys)), make([]string, 0, len(keys))
	for _, key := range keys {
		if name, err := c.storeKey(key); err != nil {
			badKey = err
		} else {
			good, names = append(good, key), append(names, name)
		}
	}
	err := c.tellStore(ctx, op, names)
	for i, key := range good {
		c.mu.Lock()
		c.forget(op, key, names[i])
		c.mu.Unlock()
	}
	if err == nil {
		return badKey
	}
	return err
}

// tellStore comes before the node's own part of an invalidation: the other way round, a read in between would fetch the
// old value again and trust it.
func (c *Cache[K, V]) tellStore(ctx context.Context, op ledger.Op, names []string) error {
	if c.ledger == nil {
		return nil
	}
	c.ledger.Start()
	return c.writeError(ctx, c.ledger.Invalidate(ctx, op, names...))
}

func (c *Cache[K, V]) writeError(ctx context.Context, err error) error {
	switch {
	case err == nil || errors.Is(err, ctx.Err()):
		return err
	case c.closed():
		return ErrClosed
	}
	return storeError(err)
}

// forget is the node's own part of deleting or expiring a key. The caller holds c.mu.
func (c *Cache[K, V]) forget(op ledger.Op, key K, name string) {
	// The table changes before the tick, so that a look with a later ticket cannot have seen the old entry.
	if e := c.held(key); e != nil && op.Soft() && c.ledger == nil {
		c.table.Set(key, e.expiredAt(c.clock.Now()))
	} else if e != nil && !op.Soft() {
		c.table.Invalidate(key)
	}
	tick := c.clock.Tick()
	c.slot(key, name).Stamp(kindOf(op), tick)
	for _, f := range c.flights[key] {
		if op.Soft() {
			f.expiredAt = tick
		} else {
			f.deletedAt = tick
		}
		f.stir()
	}
}

// Set makes value the key's value in the fleet, as if it had just been loaded, and deletes those of other versions.
// It beats a running load and ends a back-off, as [Cache.Delete] does.
//
// Two writers can Set in another order than the origin committed their changes, which leaves the older value cached for
// a whole TTL. After a write to the origin, prefer Delete.
//
// If Set fails, the key is deleted instead. In an outage this node serves the value until the store is back.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	if c.closed() {
		return ErrClosed
	}
	s := &sight[K, V]{key: key}
	if err := c.name(s); err != nil {
		return err
	}
	d, err := c.newDraft(key, value)
	if err != nil {
		return errors.Join(err, c.Delete(ctx, key))
	}
	if d.TTL == 0 && d.KeepFor == 0 {
		return c.Delete(ctx, key)
	}
	// The next refresh is timed by the last load, which Set does not change.
	var delta time.Duration
	if e := c.held(key); e != nil {
		delta = e.delta
	}
	ticket, offset := c.clock.Tick(), c.clock.Offset()
	c.date(d, record.NewID(), c.clock.Now()+offset, delta, record.Stamp{})
	if c.ledger != nil {
		c.ledger.Start()
		if err = c.ledger.Set(ctx, &s.Cell, &d.Value); err != nil {
			_ = c.ledger.Invalidate(ctx, ledger.Delete, s.Key) // it is owed if it fails, and Set's own error says more
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entryOf(s, d, offset, c.clock.Now())
	// The node may hold the value if it has heard of nothing that the store could have put after it.
	undisturbed := c.ledger == nil || e.last(stamp.Changed, &c.board.All) < ticket
	c.forget(ledger.Delete, key, s.Key)
	if undisturbed && (err == nil || errors.Is(err, link.ErrDown)) {
		e.ticket.Store(c.clock.Tick())
		c.hold(key, e, anyone)
	}
	return c.writeError(ctx, err)
}
