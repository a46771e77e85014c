package engine

import (
	"bytes"
	"context"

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
	case s.held != nil && s.held.stored.large != nil:
		return record.StartLen
	case n.cfg.HugeValues:
		return hugeRecord
	}
	return 0
}

// completeRecords is for snapshots of which some may have only the first bytes of their records. They get the rest from
// the node's copies if the values are the same, and otherwise from the store. It returns the function to call once the
// records have been decoded.
func (n *Node) completeRecords(ctx context.Context, seen []snapshot, cases []protocol.Case) (endTurn func()) {
	endTurn = func() {}
	changed := n.completeFromCopies(seen, cases)
	if n.hasHugeWork(seen) {
		for _, item := range changed {
			item.Value = bytes.Clone(item.Value[:min(len(item.Value), record.StartLen)]) // many may be waiting
		}
		endTurn = n.hugeReads.take(ctx, seen[0].key.name)
		changed = n.completeFromCopies(seen, cases) // those who were ahead may have fetched the same values
	}
	n.ns.Read(ctx, changed...)
	return endTurn
}

// completeFromCopies returns the items that have to be read whole.
func (n *Node) completeFromCopies(seen []snapshot, cases []protocol.Case) (changed []*storeclient.Item) {
	for i := range seen {
		s := &seen[i]
		s.item.Limit = 0
		if !s.item.Partial || s.item.Err != nil {
			continue
		}
		s.parsed = s.recordFrom(s.held)
		if s.parsed != nil {
			continue
		}
		// Another caller may have fetched the new value meanwhile.
		inTable := n.cfg.Table.Peek(s.key.user)
		s.parsed = s.recordFrom(inTable)
		if s.parsed == nil {
			changed = append(changed, &s.item)
			continue
		}
		s.held = inTable
		cases[i].Records = nil
	}
	return changed
}

// recordFrom returns the snapshot's record without its data, if its first bytes show that it has c's value; or nil.
func (s *snapshot) recordFrom(c *Copy) *record.Entry {
	switch {
	case c == nil || c.stored.large == nil:
		return nil
	case s.matches(c):
		return c.stored.large
	}
	rec := record.ParseEntryStart(s.item.Value)
	if len(rec.Values) == 0 || rec.Values[0].ID != c.meta.ID {
		return nil
	}
	rec.Values[0].Stamp = c.meta.Stamp
	rec.Values[0].Tags = c.meta.Tags
	rec.Values[0].Lineage = c.meta.Lineage
	rec.Refreshed = c.stored.large.Refreshed
	return &rec
}
