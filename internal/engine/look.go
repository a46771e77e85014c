package engine

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// A private entry must be confirmed more often than tombstones expire, or a Delete could come and go unseen.
const privateFor = record.TombstoneTTL - 5*time.Second

// A snapshot is how a key stood at one look. Before the first, it has only the key and the entry that the node holds.
type snapshot struct {
	key   key
	entry *Entry           // the one that stands, or nil
	item  storeclient.Item // the key's record, or why the store could not say
	at    clock.Tick       // from before the look, or 0

	deleted bool // there is a value, and it was invalidated
	damaged bool // the store has something that cannot be read
	lapsed  bool // at this look or an earlier one, the node's copy was past its TTL

	parsed *record.Entry // see record
	whole  bool          // the next look must read all of the record
}

// record returns the key's record. It is parsed on demand, since most reads only compare revisions.
func (s *snapshot) record() *record.Entry {
	if s.parsed == nil {
		e, err := record.ParseEntry(s.item.Value)
		s.parsed, s.damaged = &e, err != nil
	}
	return s.parsed
}

// copies reports whether e was made from the record that the store has now.
func (s *snapshot) copies(e *Entry) bool {
	raw := s.item.Value
	return e != nil && e.Content != policy.Nothing && len(raw) > 0 && e.stored.revision == string(store.Revision(raw))
}

// look returns how the keys of earlier snapshots stand now, by the store if there is one, and holds what it learns.
// Like slices.Compact, it writes over the slice that it is given.
func (n *Node) look(ctx context.Context, seen []snapshot) []snapshot {
	if len(seen) == 0 {
		return nil
	}
	if n.store == nil {
		at := n.clock.Tick()
		for i, s := range seen {
			held := n.cfg.Table.Get(s.key.user)
			e := n.applyChanges(held)
			seen[i] = snapshot{key: s.key, entry: e, at: at, deleted: held != nil && (e == nil || e.Deleted)}
		}
		return seen
	}
	n.store.Start()
	queries := make([]protocol.Query, len(seen))
	set := protocol.ItemSet{Items: make([]*storeclient.Item, 0, len(seen))}
	for i, s := range seen {
		seen[i] = snapshot{key: s.key, entry: s.entry, item: storeclient.Item{Key: s.key.stored}, lapsed: s.lapsed}
		set.Items = append(set.Items, &seen[i].item)
		seen[i].item.Limit = n.readLimit(&s)
		// The value has probably not changed, so its tags and sources are asked for in the same call.
		if s.entry != nil && len(s.entry.stored.tags) > 0 {
			queries[i].Tags = set.Add(s.entry.stored.tags, i == len(seen)-1)
		}
	}
	at := n.clock.Tick()
	endTurn := n.readInTurn(ctx, seen, set.Items)
	defer endTurn()
	return n.completeAndResolve(ctx, seen, queries, at)
}

// lookAt is look for records that a write has just returned, and that the store gave after a tick.
func (n *Node) lookAt(records []snapshot, at clock.Tick) []snapshot {
	return n.completeAndResolve(context.Background(), records, make([]protocol.Query, len(records)), at)
}

// resolve completes snapshots that have their records, and returns them. queries has room for each.
func (n *Node) resolve(ctx context.Context, seen []snapshot, queries []protocol.Query, at clock.Tick) []snapshot {
	for i := range seen {
		seen[i].at = at
		queries[i] = n.queryOf(&seen[i], queries[i].Tags)
	}
	for i, inv := range n.store.Check(ctx, queries) {
		s := &seen[i]
		if s.item.Err == nil {
			s.item.Err = inv.Err
		}
		if s.item.Err == nil && !n.confirm(ctx, s.entry, s, inv) {
			*s = n.recopy(ctx, *s, &queries[i], inv)
		}
		if errors.Is(s.item.Err, storeclient.ErrDown) {
			s.entry = n.applyChanges(n.cfg.Table.Get(s.key.user))
		} else if s.item.Err != nil {
			s.entry = nil
		}
	}
	return seen
}

// queryOf says which value the snapshot's record has for this node. tags are the records of its entry's tags.
func (n *Node) queryOf(s *snapshot, tags []*storeclient.Item) protocol.Query {
	q, e := protocol.Query{Key: s.key.stored, ReadAt: s.at}, s.entry
	switch {
	case s.item.Err != nil:
		return q
	case s.copies(e):
		q.Value = &e.stored.value
	default:
		q.Value = s.record().Value(n.cfg.Version)
	}
	if v := q.Value; v != nil && e != nil && e.stored.value.ID == v.ID {
		if q.LoadedAt = e.stored.loadedAt; v.Displaced() {
			q.Value = new(e.stored.value)
			q.Value.Expire(v.ExpiredAt)
		}
		if len(tags) == len(q.Value.Tags)+len(q.Value.Sources) {
			q.Tags = tags
		}
	}
	return q
}

// confirm reports whether e still stands by the snapshot's record, and if so notes when it was confirmed. If the
// store could not say, it reports true and gives the snapshot that error.
func (n *Node) confirm(ctx context.Context, e *Entry, s *snapshot, inv protocol.Invalidations) bool {
	switch {
	case e == nil:
		return false
	case e.stored.private != nil:
		if *e.stored.private != protocol.FenceOf(s.record(), n.cfg.Version) || n.applyChanges(e) != e ||
			s.at.Time().Sub(e.confirmed.Load().Time()) > privateFor {
			return false
		}
		unchanged, err := n.store.Unchanged(ctx, s.key.stored, e.meta)
		if s.item.Err = err; !unchanged || err != nil {
			return unchanged
		}
	case !s.copies(e) || inv.Deleted || inv.ExpiredAt != e.stored.expiredAt:
		return false
	}
	e.confirmed.Raise(s.at)
	if e.stored.rechecking.Load() {
		e.stored.rechecking.Store(false)
	}
	return true
}
