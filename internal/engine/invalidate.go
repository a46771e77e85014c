package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/changes"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
)

// Each invalidation tells the store first, and then applies it to the node. The other way round, a read in between
// would fetch the old value again and trust it.

// InvalidateKeys applies protocol.Delete or protocol.Expire.
func (n *Node) InvalidateKeys(ctx context.Context, op protocol.Op, users []any) error {
	if n.Closed() {
		return ErrClosed
	}
	// A key that has no text was never stored. It must not keep the others from being invalidated.
	var badKey error
	keys, records := make([]key, 0, len(users)), make([]string, 0, len(users))
	for _, user := range users {
		if k, err := n.keyOf(user, nil); err != nil {
			badKey = err
		} else {
			keys, records = append(keys, k), append(records, k.stored)
		}
	}
	err := n.writeError(ctx, tellStore(ctx, n.store, op, records))
	for _, k := range keys {
		n.mu.Lock()
		n.invalidateLocally(op, k)
		n.mu.Unlock()
	}
	return cmp.Or(err, badKey)
}

// Discard deletes the key's value if unwanted says so of it. It is for a value that is of no use, and not for one that
// is out of date: it leaves alone what was built from the value, and is not retried.
//
// A Peek and then a Delete would let this happen:
//
//  1. Nodes A and B both see the value.
//  2. A deletes it, and begins to load its successor.
//  3. B deletes the key, so A's load is thrown away and the origin is asked again.
//
// So the store's record is replaced only while it still has that value.
func (n *Node) Discard(ctx context.Context, user any, unwanted func(Boxed) bool) error {
	k, err := n.keyOf(user, nil)
	if err != nil {
		return err
	}
	isUnwanted := func(e *Entry) bool { return e != nil && e.Content == policy.Found && unwanted(e.Value()) }
	if n.store != nil {
		seen := n.look(ctx, []snapshot{{key: k, entry: n.cfg.Table.Get(user)}})[0]
		if isUnwanted(seen.entry) {
			err = n.store.DeleteValue(ctx, &seen.item, n.cfg.Version, seen.entry.stored.value.ID)
		}
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	if isUnwanted(n.cfg.Table.Peek(user)) {
		n.invalidateLocally(protocol.Delete, k)
	} else {
		n.changes.Record(n.changeName(k), changes.Deleted) // an earlier look may be about to hold the value
	}
	return n.writeError(ctx, err)
}

// InvalidateTags applies protocol.DeleteTags or protocol.ExpireTags, for the whole group.
func (n *Node) InvalidateTags(ctx context.Context, op protocol.Op, tags []string) error {
	if n.Closed() {
		return ErrClosed
	}
	return n.writeError(ctx, n.group.invalidateShared(ctx, n.store, op, n.names.Tags(tags)))
}

// Clear deletes the node's every value.
func (n *Node) Clear(ctx context.Context) error {
	if n.Closed() {
		return ErrClosed
	}
	defer n.sweep()
	cleared := []string{n.names.Cleared(n.names.Member)}
	return n.writeError(ctx, n.group.invalidateShared(ctx, n.store, protocol.Clear, cleared))
}

// invalidateShared applies op to records that many values share.
func (g *Group) invalidateShared(ctx context.Context, ns *protocol.Namespace, op protocol.Op, records []string) error {
	err := tellStore(ctx, ns, op, records)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, name := range records {
		g.logChange(op, name)
	}
	return err
}

func tellStore(ctx context.Context, ns *protocol.Namespace, op protocol.Op, records []string) error {
	if ns == nil {
		return nil
	}
	ns.Start()
	return ns.Invalidate(ctx, op, records...)
}

func (n *Node) writeError(ctx context.Context, err error) error {
	return writeError(ctx, err, n.Closed())
}

func writeError(ctx context.Context, err error, closed bool) error {
	switch {
	case err == nil || errors.Is(err, ctx.Err()):
		return err
	case closed:
		return ErrClosed
	}
	return storeError(err)
}

// invalidateLocally is the node's own part of deleting or expiring a key. The caller holds n.mu.
func (n *Node) invalidateLocally(op protocol.Op, k key) {
	// The table changes before the tick, so that a look with a later tick cannot have seen the old entry.
	n.cfg.Table.Update(k.user, func(e *Entry) *Entry {
		switch {
		case e == nil || !op.Soft():
			return nil
		case n.store != nil:
			return e // its tracker expires it
		}
		return n.expired(e, n.clock.Now())
	})
	tick := n.changes.Record(n.changeName(k), kindOf(op))
	if n.names.Group {
		n.changes.Record(changes.NameOf(n.names.Source(n.sourceName(k))), kindOf(op))
	}
	for _, f := range n.flights[k.user] {
		if op.Soft() {
			f.expiredAt = tick
		} else {
			f.unwantedAt = tick
		}
		f.notify()
	}
}

// Set makes value the key's only value.
func (n *Node) Set(ctx context.Context, user any, value Boxed) error {
	if n.Closed() {
		return ErrClosed
	}
	k, err := n.keyOf(user, nil)
	if err != nil {
		return err
	}
	d, err := n.newDraft(user, value, nil)
	if err != nil || contentOf(&d.Value) == policy.Nothing {
		return errors.Join(err, n.InvalidateKeys(ctx, protocol.Delete, []any{user}))
	}
	// The next refresh is timed by the last load, which Set does not change.
	var delta time.Duration
	if e := n.cfg.Table.Get(user); e != nil {
		delta = e.Delta
	}
	began, offset := n.clock.Tick(), n.clock.Offset()
	d.date(record.NewID(), offset.Unix(n.clock.Now()), delta, n.cfg.LeaseTTL)
	if n.store != nil {
		n.store.Start()
		if err = n.store.Set(ctx, k.stored, &d.Value); err != nil {
			_ = n.store.Invalidate(ctx, protocol.Delete, k.stored) // it is retried, and Set's own error says more
		}
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	e := n.newEntry(k, d, offset)
	if n.cfg.KeepWarm > 0 {
		e.inheritWarmth(user, n.cfg.Table.Peek(user))
	}
	// The node may hold the value if it has heard of nothing that the store could have put after it.
	latest := n.store == nil || n.lastChange(e, changes.Any) < began
	n.invalidateLocally(protocol.Delete, k)
	if latest && (err == nil || errors.Is(err, storeclient.ErrDown)) {
		e.confirmed.Raise(n.clock.Tick())
		n.hold(k, e, clock.Last)
	}
	return n.writeError(ctx, err)
}
