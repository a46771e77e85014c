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

func (c *engine) clear(ctx context.Context) error {
	name := ""
	if c.ledger != nil {
		name = c.ledger.Head
	}
	c.table.clear()
	return c.invalidateNames(ctx, ledger.Clear, []string{name})
}

func (c *engine) invalidateNames(ctx context.Context, op ledger.Op, names []string) error {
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

func (c *engine) invalidateKeys(ctx context.Context, op ledger.Op, keys []any) error {
	if c.closed() {
		return ErrClosed
	}
	// A key that has no text was never stored. It must not keep the others from being invalidated.
	var badKey error
	good, names := make([]any, 0, len(keys)), make([]string, 0, len(keys))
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
func (c *engine) tellStore(ctx context.Context, op ledger.Op, names []string) error {
	if c.ledger == nil {
		return nil
	}
	c.ledger.Start()
	return c.writeError(ctx, c.ledger.Invalidate(ctx, op, names...))
}

func (c *engine) writeError(ctx context.Context, err error) error {
	switch {
	case err == nil || errors.Is(err, ctx.Err()):
		return err
	case c.closed():
		return ErrClosed
	}
	return storeError(err)
}

// forget is the node's own part of deleting or expiring a key. The caller holds c.mu.
func (c *engine) forget(op ledger.Op, key any, name string) {
	// The table changes before the tick, so that a look with a later ticket cannot have seen the old entry.
	c.table.update(key, func(e *entry) *entry {
		switch {
		case e == nil || !op.Soft():
			return nil
		case c.ledger != nil:
			return e // the stamp on its slot expires it
		}
		return e.expiredAt(c.clock.Now(), c.types)
	})
	tick := c.clock.Tick()
	c.board.Stamp(c.slot(key, name), kindOf(op), tick)
	for _, f := range c.flights[key] {
		if op.Soft() {
			f.expiredAt = tick
		} else {
			f.deletedAt = tick
		}
		f.stir()
	}
}

func (c *engine) set(ctx context.Context, key any, value boxed) error {
	if c.closed() {
		return ErrClosed
	}
	s := &sight{key: key}
	if err := c.name(s); err != nil {
		return err
	}
	d, err := c.newDraft(key, value)
	if err != nil {
		return errors.Join(err, c.invalidateKeys(ctx, ledger.Delete, []any{key}))
	}
	if d.TTL == 0 && d.KeepFor == 0 {
		return c.invalidateKeys(ctx, ledger.Delete, []any{key})
	}
	// The next refresh is timed by the last load, which Set does not change.
	var delta time.Duration
	if e := c.table.get(key); e != nil {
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
