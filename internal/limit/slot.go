package limit

import (
	"context"
	"time"
)

// An Outcome is how a call of a loader ended.
type Outcome uint8

const (
	// Succeeded includes a key that the origin does not have.
	Succeeded Outcome = iota
	// Failed is an error or a panic.
	Failed
	// TimedOut is a load that outlasted its LoadTimeout.
	TimedOut
)

// A Slot is the right to one call of a loader. While that call waits for nested loads, it lends the slot to one of them
// at a time. The methods of a nil Slot do nothing.
type Slot struct {
	class   *Class
	lender  *Slot // nil unless it is borrowed
	start   start
	granted time.Time
	limit   int // when it was granted

	// Guarded by the limiter's mutex.
	lent, released bool
	began          time.Time // zero until Begin
	keys           int
	step           uint64 // of the search, at Begin
	recorded       bool
	kept           bool // by Keep, so that the first of Release and Drop does not end it
	followUp       bool // it is from Next

	waits     int // callers inside the load that now wait for other loads
	waitBegan time.Time
	waited    time.Duration // with one such caller or more
}

// Of reports whether the slot is one of l's.
func (s *Slot) Of(l *Limiter) bool { return s != nil && s.class.limiter == l }

// locked runs f with the limiter's mutex held, unless the slot is nil or has been released.
func (s *Slot) locked(f func(l *Limiter, now time.Time)) {
	if s == nil {
		return
	}
	l := s.class.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if !s.released {
		f(l, time.Now())
	}
}

// Begin says that the loader is about to be called, for so many keys.
func (s *Slot) Begin(keys int) {
	s.locked(func(l *Limiter, now time.Time) { s.began, s.keys, s.step = now, keys, l.search.Step })
}

// TimedOut says that the load has passed its LoadTimeout, though its loader has not returned.
func (s *Slot) TimedOut() {
	s.locked(func(l *Limiter, now time.Time) {
		s.record(now, TimedOut)
		l.dispatch(now)
	})
}

// Release ends the use of the slot. It is free once a load that has borrowed it has ended too. Without Begin, o is
// ignored.
func (s *Slot) Release(o Outcome) {
	s.locked(func(l *Limiter, now time.Time) {
		if s.began.IsZero() {
			l.pace.giveBack(s.start)
		} else if !s.followUp {
			s.record(now, o)
			if o == Succeeded {
				s.class.observe(now.Sub(s.granted))
			}
		}
		s.end(now)
	})
}

// Keep holds the slot until both Release and Drop have been called, in either order, so that Next can be used.
func (s *Slot) Keep() { s.locked(func(*Limiter, time.Time) { s.kept = true }) }

// Drop undoes Keep.
func (s *Slot) Drop() { s.locked(func(_ *Limiter, now time.Time) { s.end(now) }) }

// Next returns the right to one more call, after the call of a slot that is kept. It borrows the slot as a nested load
// does, so it never queues behind other loads, but keeps to PerSecond and to a pause. How the call goes says nothing of
// the limit: one bad key would count as many failures. The error is as for [Request.Acquire].
func (s *Slot) Next(ctx context.Context) (*Slot, error) {
	if s == nil {
		return nil, nil
	}
	var demand Demand
	defer demand.Join(time.Time{}, s).Leave()
	request := s.class.NewRequest()
	request.Add(&demand)
	next, _, err := request.Acquire(ctx)
	next.locked(func(*Limiter, time.Time) { next.followUp = true })
	return next, err
}

// end is the rest of Release and of Drop. The caller holds the limiter's mutex.
func (s *Slot) end(now time.Time) {
	if s.kept {
		s.kept = false
		return
	}
	l := s.class.limiter
	s.released = true
	for s := s; s != nil && s.released && !s.lent; s = s.lender {
		if s.lender != nil {
			s.lender.lent = false
		} else {
			l.running--
			s.class.running--
			l.source.loadEnded(now)
		}
	}
	l.dispatch(now)
}

// record tells the search for the limit how the load went, once.
func (s *Slot) record(now time.Time, o Outcome) {
	l := s.class.limiter
	// After a cut, slots from before it can outnumber the limit. Their loads would make the cut seem to be in vain.
	if l.fixed > 0 || s.recorded || s.followUp || s.began.IsZero() || s.limit > l.search.Limit {
		return
	}
	s.recorded = true
	took := now.Sub(s.began) - s.waited
	if s.waits > 0 {
		took -= now.Sub(s.waitBegan)
	}
	l.source.record(now, sample{
		class: s.class.name, keys: s.keys, took: took, outcome: o, step: s.step, queueing: l.source.queueing(now),
	})
}

func (s *Slot) addWaits(n int) {
	s.locked(func(_ *Limiter, now time.Time) {
		if s.waits > 0 {
			s.waited += now.Sub(s.waitBegan)
		}
		s.waits, s.waitBegan = s.waits+n, now
	})
}
