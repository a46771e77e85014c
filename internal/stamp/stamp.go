// Package stamp orders what happens on one node: reads, store calls and the changes that it hears of.
package stamp

import (
	"hash/maphash"
	"maps"
	"sync"
	"sync/atomic"
	"time"
	"weak"
)

// A Clock is a node's monotonic time in nanoseconds, and its counter of tickets. A tick is both: later than every
// earlier tick, and as near the time as that allows.
type Clock struct {
	base time.Time
	_    [64]byte // hits read base, and should not share a cache line with writers
	last atomic.Int64
	_    [64]byte
}

// NewClock starts a clock.
func NewClock() *Clock { return &Clock{base: time.Now().Add(-time.Hour)} }

// Now returns the time. It is well above 0, which can thus mean "never".
func (c *Clock) Now() int64 { return int64(time.Since(c.base)) }

// Offset returns what to add to a time of this clock to get Unix nanoseconds, as the wall clock stands now.
func (c *Clock) Offset() int64 {
	now := time.Now()
	return now.UnixNano() - int64(now.Sub(c.base))
}

// Ticket returns the last tick. Whatever follows a later tick comes after this call.
func (c *Clock) Ticket() int64 { return c.last.Load() }

// Tick returns a new tick.
func (c *Clock) Tick() int64 {
	now := c.Now()
	for {
		last := c.last.Load()
		if next := max(now, last+1); c.last.CompareAndSwap(last, next) {
			return next
		}
	}
}

// Raise sets n to tick, unless it is later already.
func Raise(n *atomic.Int64, tick int64) {
	for old := n.Load(); old < tick && !n.CompareAndSwap(old, tick); {
		old = n.Load()
	}
}

// A Kind is how much a change says about the copies from before it.
type Kind uint8

// Each kind implies Changed.
const (
	Changed Kind = iota // the store may have something newer
	Expired             // they are stale
	Deleted             // they are never to be served
	kinds
)

// A Slot holds the tick of the last change of each kind to some keys or tags.
type Slot [kinds]atomic.Int64

// Last returns the tick of the last change of a kind, or 0.
func (s *Slot) Last(k Kind) int64 { return s[k].Load() }

// Invalidated returns the tick of the last change that was more than Changed, or 0.
func (s *Slot) Invalidated() int64 { return max(s.Last(Expired), s.Last(Deleted)) }

func (s *Slot) stamp(k Kind, tick int64) {
	Raise(&s[Changed], tick)
	Raise(&s[k], tick)
}

// A Board remembers changes in fixed memory. Names share slots by hash, which errs towards distrust. A tag that some
// copy holds has a slot of its own as well, since one tag can cover a million copies.
type Board struct {
	All    Slot // changes to everything
	latest atomic.Int64

	seed   maphash.Seed
	hashed []Slot

	mu      sync.Mutex
	own     map[string]weak.Pointer[Slot]
	sweepAt int
}

// NewBoard returns a board with so many shared slots.
func NewBoard(slots int) *Board {
	return &Board{seed: maphash.MakeSeed(), hashed: make([]Slot, slots), own: map[string]weak.Pointer[Slot]{}}
}

// Shared returns the slot that name shares with others.
func Shared[N comparable](b *Board, name N) *Slot {
	return &b.hashed[maphash.Comparable(b.seed, name)%uint64(len(b.hashed))]
}

// Tag returns a tag's own slot, which lasts while anything refers to it.
func (b *Board) Tag(name string) *Slot {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.own[name].Value(); s != nil {
		return s
	}
	if len(b.own) >= b.sweepAt {
		maps.DeleteFunc(b.own, func(_ string, p weak.Pointer[Slot]) bool { return p.Value() == nil })
		b.sweepAt = 2*len(b.own) + 64
	}
	s, past := new(Slot), Shared(b, name)
	for k := range kinds {
		s[k].Store(past.Last(k))
	}
	b.own[name] = weak.Make(s)
	return s
}

// Latest returns the tick of the last change on any slot. A copy that is later need not look at its own.
func (b *Board) Latest() int64 { return b.latest.Load() }

// Stamp records a change on one of the board's slots.
func (b *Board) Stamp(s *Slot, k Kind, tick int64) {
	Raise(&b.latest, tick)
	s.stamp(k, tick)
}

// StampTag records a change to a tag.
func (b *Board) StampTag(name string, k Kind, tick int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.Stamp(Shared(b, name), k, tick)
	if s := b.own[name].Value(); s != nil {
		s.stamp(k, tick)
	}
}
