package engine

import (
	"bytes"
	"context"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
)

// A node that holds the value of a record of this size reads only the record's first bytes, if the store can do that.
// They show whether the value is still the same, and have all that a lease or an Expire changes.
const largeRecord = 4 << 10

// readLimit returns how much of a key's record to read at first, or 0 for all of it.
func (n *Node) readLimit(s *snapshot) int {
	switch {
	case s.whole:
		return 0
	case s.entry != nil && s.entry.stored.large != nil:
		return record.StartLen
	case n.cfg.HugeValues:
		return hugeRecord
	}
	return 0
}

// completeAndResolve is resolve for snapshots of which some may have only the first bytes of their records. They get
// the rest from their entries if the values are the same, and otherwise from the store.
func (n *Node) completeAndResolve(
	ctx context.Context, seen []snapshot, queries []protocol.Query, at clock.Tick,
) []snapshot {
	changed := n.completeFromEntries(seen, queries)
	if n.hasHugeWork(seen) {
		for _, item := range changed {
			item.Value = bytes.Clone(item.Value[:min(len(item.Value), record.StartLen)]) // many may be waiting
		}
		endTurn := n.hugeReads.take(ctx, seen[0].key.stored)
		defer endTurn()
		changed = n.completeFromEntries(seen, queries) // those who were ahead may have fetched the same values
	}
	n.store.Read(ctx, changed...)
	return n.resolve(ctx, seen, queries, at)
}

// completeFromEntries returns the items that have to be read whole.
func (n *Node) completeFromEntries(seen []snapshot, queries []protocol.Query) (changed []*storeclient.Item) {
	for i := range seen {
		s := &seen[i]
		s.item.Limit = 0
		if !s.item.Partial || s.item.Err != nil {
			continue
		}
		s.parsed = s.recordFrom(s.entry)
		if s.parsed != nil {
			continue
		}
		// Another caller may have fetched the new value meanwhile.
		held := n.cfg.Table.Peek(s.key.user)
		s.parsed = s.recordFrom(held)
		if s.parsed == nil {
			changed = append(changed, &s.item)
			continue
		}
		s.entry = held
		queries[i].Tags = nil
	}
	return changed
}

// recordFrom returns the snapshot's record without its data, if its first bytes show that it has e's value; or nil.
func (s *snapshot) recordFrom(e *Entry) *record.Entry {
	switch {
	case e == nil || e.stored.large == nil:
		return nil
	case s.copies(e):
		return e.stored.large
	}
	rec := record.ParseEntryStart(s.item.Value)
	if len(rec.Values) == 0 || rec.Values[0].ID != e.stored.value.ID {
		return nil
	}
	v, held := &rec.Values[0], &e.stored.value
	v.Stamp, v.Tags, v.Lineage, rec.Refreshed = held.Stamp, held.Tags, held.Lineage, e.stored.large.Refreshed
	return &rec
}
