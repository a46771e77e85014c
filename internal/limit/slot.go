package limit

import (
	"context"
	"time"
)

// An Outcome is how a call of a loader ended. The zero Outcome says nothing of the origin.
type Outcome struct {
	Answered int  // keys for which the origin gave a value, or said that it has none
	Failed   int  // keys for which it failed
	TimedOut bool // the call outlasted its LoadTimeout
}

// A Slot is the right to one call of a loader. Under a fixed limit, a call that waits for nested loads lends its slot
// to one of them at a time. The methods of a nil Slot do nothing.
type Slot struct {
	class    *Class
	lender   *Slot // nil unless it is borrowed
	start    start
	granted  time.Time
	deadline time.Duration // how long its callers would wait

	// Guarded by the limiter's mutex.
	counted        bool // against the limit
	lent, released bool
	began          time.Time // zero until Begin
	keys           int
	ended          bool // its source has been told how the call went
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

// Confirm returns a [*PausedError] if the slot must not be used after all. A slot is granted while the pause is still
// being read, so that the read shares a round trip with what the caller does before it loads.
func (s *Slot) Confirm(ctx context.Context) error {
	if s == nil {
		return nil
	}
	return s.class.limiter.pause.confirm(ctx)
}

// Begin says that the loader is about to be called, for so many keys.
func (s *Slot) Begin(keys int) {
	s.locked(func(_ *Limiter, now time.Time) {
		s.began, s.keys = now, keys
		s.class.pool.source.began(now, s)
	})
}

// Wait says that a caller inside the load has begun to wait for another load, of any cache.
func (s *Slot) Wait() { s.addWaits(1) }

// Resume undoes Wait.
func (s *Slot) Resume() { s.addWaits(-1) }

// TimedOut says that the load has passed its LoadTimeout, though its loader has not returned.
func (s *Slot) TimedOut() {
	s.locked(func(l *Limiter, now time.Time) {
		s.endCall(now, Outcome{TimedOut: true})
		l.dispatch(now)
	})
}

// Release ends the use of the slot. It is free once a load that has borrowed it has ended too. Without Begin, o is
// ignored.
func (s *Slot) Release(o Outcome) {
	s.locked(func(l *Limiter, now time.Time) {
		if s.began.IsZero() {
			l.pace.giveBack(s.start)
		}
		s.endCall(now, o)
		s.end(now)
	})
}

// Keep holds a slot that can be lent until both Release and Drop have been called, in either order, for Next to use.
func (s *Slot) Keep() { s.locked(func(*Limiter, time.Time) { s.kept = s.class.pool.lends }) }

// Drop undoes Keep.
func (s *Slot) Drop() {
	if s != nil && s.class.pool.lends {
		s.locked(func(_ *Limiter, now time.Time) { s.end(now) })
	}
}

// Next returns the right to one more call, after the call of a slot that is kept. It asks as a nested load does, so it
// never queues behind other loads, but keeps to PerSecond and to a pause. How the call goes says nothing of the limit:
// one bad key would count as many failures. The error is as for [Request.Acquire].
func (s *Slot) Next(ctx context.Context) (*Slot, error) {
	if s == nil {
		return nil, nil
	}
	s.Wait()
	defer s.Resume()
	var demand Demand
	defer demand.Join(time.Time{}, s).Leave()
	request := s.class.NewRequest()
	request.Add(&demand)
	next, _, err := request.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	if err := next.Confirm(ctx); err != nil {
		next.Release(Outcome{})
		return nil, err
	}
	next.locked(func(*Limiter, time.Time) { next.followUp = true })
	return next, nil
}

// The caller holds the limiter's mutex for the rest, but for addWaits.

// endCall takes note of how the call went, once.
func (s *Slot) endCall(now time.Time, o Outcome) {
	if s.began.IsZero() || s.ended {
		return
	}
	s.ended = true
	if s.followUp {
		o = Outcome{}
	}
	if o.Answered > 0 {
		s.class.observe(now.Sub(s.granted))
	}
	s.class.pool.source.ended(now, s, o)
}

// end is the rest of Release and of Drop.
func (s *Slot) end(now time.Time) {
	if s.kept {
		s.kept = false
		return
	}
	s.released = true
	for s := s; s != nil && s.released && !s.lent; s = s.lender {
		if s.lender != nil {
			s.lender.lent = false
		} else if s.counted {
			s.setCounted(false)
			s.class.pool.source.freed(now)
		}
	}
	s.class.limiter.dispatch(now)
}

func (s *Slot) setCounted(counted bool) {
	if counted == s.counted {
		return
	}
	s.counted = counted
	change := 1
	if !counted {
		change = -1
	}
	s.class.limiter.running += change
	s.class.running += change
	s.class.pool.running += change
	if s.waits > 0 {
		s.class.pool.waiting += change
	}
}

// ownTime returns how long the call has run, without its waits for other loads.
func (s *Slot) ownTime(now time.Time) time.Duration {
	if s.waits > 0 {
		now = s.waitBegan
	}
	return now.Sub(s.began) - s.waited
}

func (s *Slot) addWaits(n int) {
	s.locked(func(l *Limiter, now time.Time) {
		if s.waits > 0 {
			s.waited += now.Sub(s.waitBegan)
		}
		change := min(s.waits+n, 1) - min(s.waits, 1)
		s.waits, s.waitBegan = s.waits+n, now
		if s.counted {
			s.class.pool.waiting += change
		}
		if change > 0 {
			l.dispatch(now)
		}
	})
}
