package engine

import (
	"context"
	"slices"

	"github.com/corral/corral/internal/storeclient"
)

// A record of some megabytes takes three times its size while it is read and decoded, and a burst of reads would have
// any number in memory at once. So with Config.HugeValues, a node first reads no more than hugeRecord of a key that it
// does not hold, and the records that have more take turns.
const (
	hugeRecord   = 256 << 10
	maxHugeReads = 2

	// A store that cannot read a part may answer any read with a huge record. So only firstBlindReads keys are read at
	// once. Each record that proves small makes room for blindReadsGrowth more, and a huge one takes all that back.
	firstBlindReads  = 6
	blindReadsGrowth = 8
)

// readInTurn makes a look's first read. It returns the function to call once the records have been decoded.
func (n *Node) readInTurn(ctx context.Context, seen []snapshot, items []*storeclient.Item) (end func()) {
	mayBeHuge := func(s snapshot) bool { return s.held == nil || s.held.size >= hugeRecord }
	if !n.cfg.HugeValues || n.ns.ReadsParts() || !slices.ContainsFunc(seen, mayBeHuge) {
		n.ns.Read(ctx, items...)
		return func() {}
	}
	end = n.blindReads.take(ctx, seen[0].key.name)
	n.ns.Read(ctx, items...)
	if slices.ContainsFunc(seen, isHuge) {
		n.blindReads.narrow()
		return end
	}
	n.blindReads.widen(blindReadsGrowth)
	end()
	return end
}

func isHuge(s snapshot) bool { return len(s.item.Value) >= hugeRecord }

// hasHugeWork reports whether a huge record is yet to be read or decoded. Where too little of a record has been read to
// tell, it goes by the value that the node holds.
func (n *Node) hasHugeWork(seen []snapshot) bool {
	return n.cfg.HugeValues && slices.ContainsFunc(seen, func(s snapshot) bool {
		if s.item.Err != nil || s.parsed != nil || s.matches(s.held) {
			return false
		}
		return isHuge(s) || s.item.Partial && s.held != nil && s.held.size >= hugeRecord
	})
}
