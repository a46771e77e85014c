package limit

import (
	"math"
	"time"

	"github.com/corral/corral/internal/limit/search"
	"github.com/corral/corral/internal/record"
)

const (
	minOverdue = 500 * time.Millisecond
	// A load stops counting against the limit when it has taken this many times as long as makes it overdue.
	longOverdue = 4
)

// found is the source of one cache's found limit.
//
// Without pressure, the process runs its usual number of loads and asks nobody (window.go). Once loads queue, it joins
// the fleet's record, to which it reports how they go and from which it gets its part of the limit (member.go). Package
// search has what is done to that record.
type found struct {
	class *Class
	pool  *pool

	calls    map[*Slot]*call // that are running, and count
	resting  int             // slots that are kept empty after failures
	deadline time.Duration   // how long the last call's callers would wait
	window   window
	member   member
}

// A call is what the found limit knows of a running call of a loader.
type call struct {
	usual bool  // it began without pressure, or before there was a baseline, so it belongs to the baseline
	first bool  // there was no baseline
	round int64 // that it belongs to, or 0
}

func newFound(c *Class) *found {
	f := &found{class: c, pool: c.pool, calls: map[*Slot]*call{}, deadline: c.loadTimeout}
	f.window.at = time.Now()
	f.member = member{found: f, l: c.limiter, node: record.NewID()}
	return f
}

func (f *found) limit() int {
	if !f.member.heard {
		return max(search.FirstLimit, f.expected())
	}
	return max(int(math.Round(f.member.record.Search.Limit)), f.expected())
}

// expected is how many loads this process may run.
func (f *found) expected() int {
	switch {
	case f.member.held():
		return f.member.grant.Slots
	case f.member.heard:
		return max(f.member.grant.Slots, f.window.slots())
	}
	return f.window.usual()
}

func (f *found) used() int { return f.pool.running + f.resting }

// keys counts those of the loads that run or queue.
func (f *found) keys() (n int) {
	for s := range f.calls {
		n += s.keys
	}
	for _, r := range f.pool.queue.requests {
		r.mu.Lock()
		n += r.need.keys
		r.mu.Unlock()
	}
	return n
}

// spare does not count loads that wait against a nested one, which may be what they wait for.
func (f *found) spare(now time.Time, nested bool) bool {
	if !f.member.joined {
		f.window.age(now)
	}
	used := f.used()
	if nested {
		used -= f.pool.waiting
	}
	return used < f.expected()
}

// blocked reports whether the limit is holding a load up.
func (f *found) blocked(now time.Time) bool {
	r := f.pool.queue.first(now)
	return r != nil && !f.spare(now, r.rank.tier == nested)
}

func (f *found) changed(now time.Time) { f.member.changed(now) }

func (f *found) close() { f.member.close() }

func (f *found) freed(now time.Time) {
	if f.pool.queue.len() == 0 { // or else the dispatch that follows sees to it
		f.changed(now)
	}
}

func (f *found) began(now time.Time, s *Slot) {
	if f.window.since.IsZero() {
		f.window.since = now
	}
	c := &call{first: !search.Known(f.window.baseline)}
	c.usual = c.first || !f.member.joined
	if !s.followUp {
		c.round = f.member.began(now, s)
	}
	f.calls[s] = c
	f.deadline = s.deadline
}

func (f *found) ended(now time.Time, s *Slot, o Outcome) {
	c := f.calls[s]
	if c == nil {
		return
	}
	delete(f.calls, s)
	took := s.ownTime(now)
	switch {
	case o.TimedOut:
		f.judgeOverdue(s, c, took)
		s.setCounted(false)
	case o.Answered+o.Failed == 0:
		f.member.note(c, record.Tally{}, false)
	default:
		tally := search.Call(took, s.keys, float64(o.Failed)/float64(o.Answered+o.Failed))
		f.member.note(c, tally, false)
		f.learn(now, s, c, tally)
		if o.Failed > o.Answered {
			f.rest(took)
		}
	}
}

// learn takes a call that has ended into the window.
func (f *found) learn(now time.Time, s *Slot, c *call, tally record.Tally) {
	w := &f.window
	if f.member.held() {
		return
	}
	timely := search.Guess(s.deadline)
	if !c.first && w.baseline.Timed > 0 {
		timely = search.Timely(w.baseline, s.keys)
	}
	late := s.ownTime(now) > timely
	if f.pool.queue.len() > 0 && tally.Timed > 0 {
		w.probe(!late, f.member.grant.Slots)
	}
	if !f.member.joined {
		w.age(now)
		w.earn(s, now.Sub(s.granted))
		w.noteLate(late && !c.first)
		if w.mostlyLate() {
			f.member.look(now)
		}
	}
	if c.usual {
		w.remember(tally)
	}
}

// rest keeps a failed call's slot empty for the rest of the usual time, so that an origin which refuses loads quickly
// is not handed the whole queue. Failures that are usual earn less of that.
func (f *found) rest(took time.Duration) {
	usual := f.class.mean
	if usual == 0 {
		usual = min(search.Guess(f.deadline), minExchange)
	}
	d := usual - took
	if f.member.record.Search.Rounds > 0 {
		d = time.Duration(float64(d) * search.Success(f.window.baseline))
	}
	if d <= 0 || f.pool.queue.len() == 0 {
		return
	}
	f.resting++
	time.AfterFunc(d, func() { f.class.limiter.update(func(time.Time) { f.resting-- }) })
}

// overdueAfter is how long a call can take before it is judged without waiting for its end.
func (f *found) overdueAfter(s *Slot) time.Duration {
	if f.class.mean == 0 {
		return max(minOverdue, s.deadline)
	}
	return max(minOverdue, 4*f.class.mean)
}

// sweep judges the calls that are overdue, and stops counting those that are long overdue.
func (f *found) sweep(now time.Time) {
	for s, c := range f.calls {
		age, overdue := now.Sub(s.began), f.overdueAfter(s)
		if took := s.ownTime(now); took > overdue || age > overdue && s.waits > 0 {
			f.judgeOverdue(s, c, took)
		}
		if age/longOverdue > overdue {
			s.setCounted(false)
		}
	}
}

// judgeOverdue counts a call by its time so far. One that has mostly waited for other loads says nothing of the origin.
func (f *found) judgeOverdue(s *Slot, c *call, took time.Duration) {
	if s.waits > 0 && took < f.overdueAfter(s) {
		f.member.note(c, record.Tally{}, false)
		return
	}
	f.member.note(c, search.Call(took, s.keys, 0), true)
}
