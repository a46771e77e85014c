package engine

import (
	"context"
	"slices"
	"sync"
)

// A record of some megabytes takes three times its size while it is read and decoded, and a burst of reads would have
// any number in memory at once. So with Config.HugeValues, a node first reads no more than hugeRecord of a key that it
// does not hold, and the records that have more take turns.
const (
	hugeRecord   = 256 << 10
	maxHugeReads = 2

	// maxBlindReads bounds the reads that may bring such a record from a store that cannot read a part.
	maxBlindReads = 6
)

// turns has an element for each turn that is being taken.
type turns chan struct{}

// take waits for a turn, and returns the function that ends it, which may be called twice. If ctx ends first there is
// no turn, and the store call that follows fails.
func (t turns) take(ctx context.Context) (end func()) {
	select {
	case t <- struct{}{}:
		return sync.OnceFunc(func() { <-t })
	case <-ctx.Done():
		return noTurn
	}
}

func noTurn() {}

// awaitBlindRead waits until a look may ask the store.
func (n *Node) awaitBlindRead(ctx context.Context, seen []snapshot) (end func()) {
	mayBeHuge := func(s snapshot) bool { return s.entry == nil || s.entry.size >= hugeRecord }
	if !n.cfg.HugeValues || n.store.ReadsParts() || !slices.ContainsFunc(seen, mayBeHuge) {
		return noTurn
	}
	return n.blindReads.take(ctx)
}

// hasHugeWork reports whether a huge record is yet to be read or decoded. Where too little of a record has been read to
// tell, it goes by the value that the node holds.
func (n *Node) hasHugeWork(seen []snapshot) bool {
	return n.cfg.HugeValues && slices.ContainsFunc(seen, func(s snapshot) bool {
		if s.item.Err != nil || s.parsed != nil || s.copies(s.entry) {
			return false
		}
		return len(s.item.Value) >= hugeRecord || s.item.Partial && s.entry != nil && s.entry.size >= hugeRecord
	})
}
