// Package limit caps how many loads run at once, in one process or in a fleet.
//
// A [Request] waits in a queue until there is a [Slot] for it. Its place there depends on its [Demand]s: who wants its
// keys, and by when. Slots come from a pool (pool.go). Under a fixed limit all caches share one, whose slots are
// records in the store (fixed.go). Under a found limit each cache has its own (found.go). The pause (pause.go) and the
// cap on starts in a second (pace.go) hold for all pools.
//
// One mutex, the Limiter's, guards all of this. It is never held across I/O, and the package calls no code of its user.
package limit

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/store"
)

// Longest bounds every duration, so that sums of them cannot overflow.
const Longest = 10 * 365 * 24 * time.Hour

var (
	// ErrFull is the error of a request that was shed: the queue had no room, or nobody waited for it any more.
	ErrFull = errors.New("the limiter's queue is full")
	// ErrClosed is the error of a request to a closed limiter.
	ErrClosed = errors.New("the limiter is closed")
)

// Config is what [New] needs. The caller has checked it, and filled in its defaults.
type Config struct {
	Loads     int     // 0: find the limit
	PerSecond float64 // 0: no such cap

	Store        store.Store // nil: this process alone, and the rest is not used
	Name         string
	StoreTimeout time.Duration
	Logger       *slog.Logger
}

// A Limiter hands out slots. It is safe for concurrent use.
type Limiter struct {
	fixed  int   // 0 if the limits are found
	shared *pool // of a fixed limit
	link   *link // nil without a store
	epoch  time.Time

	mu      sync.Mutex
	classes []*Class // those that are open
	backlog []*pool  // those that have requests, or had at the last dispatch
	running int      // slots in use, not counting those that are borrowed
	queued  int
	serial  uint64 // of the last request
	pace    pace
	pause   pause
	census  census
	closed  bool
}

// Stats is a snapshot of a limiter.
type Stats struct {
	Limit, Running, Queued int
}

// New returns a limiter. It does no I/O.
func New(c Config) *Limiter {
	l := &Limiter{fixed: c.Loads, epoch: time.Now()}
	l.pace = pace{l: l, perSecond: c.PerSecond}
	l.pause = pause{l: l}
	l.census.l, l.census.processes = l, 1
	l.census.due.Store(c.Store != nil)
	if c.Store != nil {
		l.link = newLink(l, c)
	}
	if l.fixed == 0 {
		return l
	}
	l.shared = &pool{l: l, lends: true}
	l.shared.source = ownSlots{l.shared}
	if l.link != nil {
		l.shared.source = newFleetSlots(l.shared)
	}
	return l
}

// Stats does no I/O.
func (l *Limiter) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	stats := Stats{Running: l.running, Queued: l.queued}
	for _, p := range l.pools() {
		stats.Limit += p.source.limit()
	}
	return stats
}

// pools returns the one of a fixed limit, or those of the classes that are open.
func (l *Limiter) pools() (pools []*pool) {
	if l.shared != nil {
		return []*pool{l.shared}
	}
	for _, c := range l.classes {
		pools = append(pools, c.pool)
	}
	return pools
}

// Close fails the requests that are queued, and all later ones. Running loads keep their slots until they end.
func (l *Limiter) Close() {
	l.update(func(time.Time) {
		for _, p := range l.pools() {
			p.source.close()
		}
		l.closed = true
		l.pace.alarm.stop()
		l.census.alarm.stop()
	})
	if l.link != nil {
		l.link.close()
	}
}

// update makes a change with the mutex held, and then dispatches.
func (l *Limiter) update(change func(now time.Time)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	change(now)
	l.dispatch(now)
}

// dispatch answers every request that can be answered now. It follows each change that could make one so.
func (l *Limiter) dispatch(now time.Time) {
	if l.queued > 0 && !l.closed {
		l.pause.refresh(now)
		l.census.refresh()
	}
	switch paused := l.pause.check(now); {
	case l.closed:
		l.refuseAll(ErrClosed)
	case paused == nil:
		for l.grantNext(now) {
		}
	case !l.pause.awaitsRead(now):
		l.refuseAll(paused)
	}

	if l.shared != nil {
		l.shared.source.changed(now)
		return
	}
	for _, p := range l.backlog {
		p.source.changed(now)
	}
	l.backlog = slices.DeleteFunc(l.backlog, func(p *pool) bool { return p.queue.len() == 0 })
}

func (l *Limiter) refuseAll(err error) {
	for _, p := range l.backlog {
		for p.queue.len() > 0 {
			p.answer(p.queue.last(), nil, err)
		}
	}
}

// grantNext gives a slot to the first of the requests for which their pools have one.
func (l *Limiter) grantNext(now time.Time) bool {
	var first *Request
	var lender *Slot
	for _, p := range l.backlog {
		if r, s := p.next(now); r != nil && (first == nil || r.rank.compare(first.rank) < 0) {
			first, lender = r, s
		}
	}
	if first == nil {
		return false
	}
	start, ok := l.pace.take(now, first.class.pool.ready())
	if ok {
		first.class.pool.grant(now, first, lender, start)
	}
	return ok
}

// An alarm makes a change at a time. The limiter's mutex guards it.
type alarm struct {
	at    time.Time // zero unless it is set
	timer *time.Timer
}

// set has change run through [Limiter.update] at a time, unless the alarm is set to go off by then.
func (a *alarm) set(l *Limiter, at time.Time, change func(now time.Time)) {
	if l.closed || !a.at.IsZero() && !at.Before(a.at) {
		return
	}
	a.stop()
	a.at = at
	a.timer = time.AfterFunc(time.Until(at), func() {
		l.update(func(now time.Time) {
			if a.at.Equal(at) && !l.closed {
				a.at = time.Time{}
				change(now)
			}
		})
	})
}

func (a *alarm) stop() {
	if !a.at.IsZero() {
		a.timer.Stop()
		a.at = time.Time{}
	}
}

// noChange is for an alarm that only has to cause a dispatch.
func noChange(time.Time) {}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
