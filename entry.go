package corral

import (
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/stamp"
)

// An entry is what a node holds of a key: its near copy, or without a store the value itself. Only its ticket changes
// once others can see it.
type entry struct {
	state

	// ticket is a tick from before the entry was last known to be right: before the store call that confirmed it, or
	// before its load if the store has no part in it. A change that is stamped later outranks it.
	ticket atomic.Int64
}

// state is what decisions are made on. Times are on the node's clock.
type state struct {
	born, fresh int64 // when the load ended, and when the value turns stale
	delta       time.Duration
	*terms
}

// terms is the rest of an entry. The plain entries of a cache without a store share one, which keeps them small.
type terms struct {
	grace
	failure record.Failure
	size    int
	slots   []*stamp.Slot // where changes to the key and its tags are stamped
	source  *source       // nil without a store
}

// grace is what an entry holds, and for how long past its TTL.
type grace struct {
	holds                           content
	expired                         bool // marked by Expire
	provisional                     bool // cut short by OriginLag, so an early refresh would gain nothing
	staleFor, staleIfError, keepFor time.Duration
}

type content uint8

const (
	nothing  content = iota
	keepsake         // a value that is held for Previous alone
	found
	notFound
)

// source ties an entry to the store.
type source struct {
	key   any
	name  string       // of the key, in the store
	value record.Value // as stored, without its Data
	tags  []string     // the keys of its tags' records

	// revision is that of the record that the entry mirrors, and expiredAt what its tags then said. While both stand, a
	// read need not parse or decode anything.
	revision  string
	expiredAt int64
	leased    bool

	// A private entry is a result that the store would not take. It stands while the record stays at fence.
	private bool
	fence   ledger.Fence

	rechecking atomic.Bool // it is queued to be confirmed in the background
}

// setLife gives a new entry the life that v describes. offset is how far v's clock is ahead of the node's. Every
// deadline is derived here, from the end of the load, so that no copy starts a new life.
func (e *entry) setLife(v *record.Value, offset, now int64) {
	e.state = state{
		born: v.At - offset, fresh: v.FreshUntil() - offset, delta: v.Delta,
		terms: &terms{grace: grace{
			holds: found, provisional: v.Provisional,
			staleFor: v.StaleFor, staleIfError: v.StaleIfError, keepFor: v.KeepFor,
		}},
	}
	switch {
	case v.TTL == 0 && (v.KeepFor == 0 || v.NotFound):
		e.holds = nothing
	case v.TTL == 0:
		e.holds = keepsake
	case v.NotFound:
		e.holds = notFound
	}
	if v.ExpiredAt != 0 {
		e.expired, e.fresh = true, min(e.fresh, now) // even if the clock that marked it is ahead
	}
}

// clone returns a copy that may be changed.
func (e *entry) clone(t types) *entry {
	c := t.newEntry(e.value())
	c.state = e.state
	c.terms = new(*e.terms)
	c.ticket.Store(e.ticket.Load())
	return c
}

// expiredAt returns a copy that is stale from at.
func (e *entry) expiredAt(at int64, t types) *entry {
	c := e.clone(t)
	c.expired, c.fresh = true, min(e.fresh, at)
	return c
}

// answers reports whether there is a result for callers, at any age. A nil entry has none.
func (e *entry) answers() bool { return e != nil && e.holds >= found }

// stateOrNil lets a missing entry be decided on like any other.
func (e *entry) stateOrNil() *state {
	if e == nil {
		return nil
	}
	return &e.state
}

// sameAs reports whether two entries hold the result of one load.
func (e *entry) sameAs(other *entry) bool {
	if e == nil || other == nil || e.source == nil || other.source == nil {
		return e == other
	}
	return e.source.value.ID == other.source.value.ID
}

// result returns what a caller gets, and the error that goes with it.
func (e *entry) result(outcome Outcome, now int64) (Result[boxed], error) {
	r := Result[boxed]{Value: e.value(), Age: time.Duration(max(now-e.born, 0)), Outcome: outcome}
	if outcome != Loaded && outcome != Shared {
		r.Stale = now >= e.fresh
	}
	if e.holds == notFound {
		return r, ErrNotFound
	}
	return r, nil
}

// servableUntil reports whether there is a result that is fresh, or stale by less than past.
func (s *state) servableUntil(past time.Duration, now int64) bool {
	return s.holds >= found && now < s.fresh+int64(past)
}

// rescues reports whether the value may be served in place of a load that failed.
func (s *state) rescues(now int64) bool {
	return s != nil && s.servableUntil(max(s.staleFor, s.staleIfError), now)
}

func (s *state) failing(now int64) bool { return s.failure.Count > 0 && now < s.failure.End() }

func (s *state) backingOff(now int64) bool {
	return s != nil && s.failure.Wait > 0 && now < s.failure.RetryAt()
}

func (s *state) backoffError(now int64) error {
	return backoffError(s.failure.Text, time.Duration(s.failure.RetryAt()-now))
}

// heldUntil returns when the value is of no more use, even to Previous.
func (s *state) heldUntil() int64 {
	return s.fresh + int64(max(s.staleFor, s.staleIfError, s.keepFor))
}

// last returns the tick of the last change of a kind that was stamped on the entry's key, its tags or all.
func (s *state) last(k stamp.Kind, all *stamp.Slot) int64 {
	tick := all.Last(k)
	for _, slot := range s.slots {
		tick = max(tick, slot.Last(k))
	}
	return tick
}
