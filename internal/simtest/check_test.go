package simtest

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/corral/corral"
)

const forever = time.Duration(math.MaxInt64 / 2)

// A tally says how much the checks had to go on.
type tally struct {
	Calls, Loads, Values int
	Overlaps             int // pairs of loads, each with an exception to promise 1
	CutOff               int // values excepted from promise 4
	Linearized           int // keys that were checked as a register
}

func (s *sim) check(total *tally) {
	s.calls = slices.DeleteFunc(s.calls, func(c *call) bool {
		s.checkIndependent(c)
		return c.verb.reads() && c.node.deadBy(c.end)
	})
	total.Calls += len(s.calls)
	total.Loads += len(s.loads)
	total.Overlaps += s.checkOneLoad()
	for _, c := range s.calls {
		if !c.verb.reads() {
			continue
		}
		if total.Values += len(c.values); c.cutOff() {
			total.CutOff += len(c.values)
		}
		s.checkRead(c)
	}
	if s.plan.soundStore() && s.plan.NearTTL == 0 {
		total.Linearized += s.checkLinearizable()
	}
	for _, n := range s.nodes {
		outages, failures := int(n.outages), len(n.wire.failures)
		if n.died.seq == 0 && 2*outages > failures {
			s.breaks(8, "%v made %d outages of %d failed calls", n, outages, failures)
		}
	}
}

// checkIndependent is promise 5.
func (s *sim) checkIndependent(c *call) {
	took := c.end.at - c.start.at
	if c.cancelAfter > 0 && took > c.cancelAfter {
		s.breaks(5, "cancelled after %v: %v", c.cancelAfter, c)
	}
	if errors.Is(c.err, context.Canceled) && (c.cancelAfter == 0 || took < c.cancelAfter) {
		s.breaks(5, "got another's cancellation: %v", c)
	}
}

// checkOneLoad is promise 1. It returns how many overlaps were excepted.
func (s *sim) checkOneLoad() (excepted int) {
	for _, a := range s.loads {
		for _, b := range s.loads {
			overlap := a.key == b.key && a.start.before(b.start) && b.start.at < a.end.at
			switch {
			case !overlap || b.by.verb == set || a.by.node.deadBy(b.start) || b.by.node.deadBy(b.start):
			case b.by.node.left.before(b.start) || s.mayOverlap(a, b): // Close ends a load even before its loader is called
				excepted++
			default:
				s.breaks(1, "two loads at once:\n%v\n%v", a, b)
			}
		}
	}
	return excepted
}

// mayOverlap looks for one of promise 1's exceptions between the first call that asked for either load and the start of
// the later one, b. A deadline, Close and the holder's death need none: they end the load.
func (s *sim) mayOverlap(a, b *load) bool {
	from, to := min(a.by.start.at, b.by.start.at), b.start.at
	if a.by.healthAtStart.cutOffUntil(a.health) || b.by.healthAtStart.cutOffUntil(b.healthAtStart) ||
		a.by.node.wire.failed(from, to) > 1 || b.by.node.wire.failed(from, to) > 1 {
		return true // an outage, which one failed call is not
	}
	return slices.ContainsFunc(s.upsets, func(u upset) bool {
		anotherKey := strings.HasPrefix(u.record, names.Entry("")) && u.record != recordOf(a.key)
		return !anotherKey && u.from <= to && from <= u.to
	}) || slices.ContainsFunc(s.loads, func(l *load) bool {
		return l.key == a.key && l.fate == unkept && l.end.at <= to && from <= l.end.at+unkeptFor
	})
}

func (s *sim) checkRead(c *call) {
	for _, key := range c.keys {
		id, ok := c.values[key]
		switch {
		case ok:
			s.checkValue(c, key, s.loads[id])
		case errors.Is(c.err, corral.ErrNotFound) || c.err == nil:
			s.checkNotFound(c, key)
		}
	}
	if c.err != nil && !s.mayFail(c) {
		s.breaks(8, "an error without a cause: %v", c)
	}
	// A load counts with the round trips that claim and commit it, and the poll that finds its result.
	if round := quickLoad + 50*ms + 10*s.plan.Latency; s.plan.Storm && c.end.at-c.start.at > 4*round {
		s.breaks(4, "waited for more than four loads: %v", c)
	}
}

func (s *sim) checkValue(c *call, key int, l *load) {
	if l.key != key || l.by.node.version != c.node.version || l.fate == failed || c.end.before(l.end) {
		s.breaks(4, "a value that is not this read's to have:\n%v\n%v", c, l)
	} else if s.tooOld(c, l) {
		s.breaks(3, "too old:\n%v\n%v", c, l)
	} else if by := s.invalidator(c, l); by != nil {
		s.breaks(4, "an invalidation lost:\n%v\n%v\n%v", l, by, c)
	}
}

// checkNotFound holds "not found" to the rules for values. It has no id, so any load that could have made it will do.
func (s *sim) checkNotFound(c *call, key int) {
	if !slices.ContainsFunc(s.loads, func(l *load) bool {
		return l.key == key && l.fate == notFound && l.end.before(c.end) && !s.tooOld(c, l) && s.invalidator(c, l) == nil
	}) {
		s.breaks(4, "key %d is not found, by no load that still stands: %v", key, c)
	}
}

// mayFail reports whether a read's error is one that the run gives cause for.
func (s *sim) mayFail(c *call) bool {
	switch err := c.err; {
	case errors.Is(err, corral.ErrNotFound), errors.Is(err, context.Canceled):
		return true // checked elsewhere
	case errors.Is(err, corral.ErrMiss):
		return c.verb == peek
	case errors.Is(err, corral.ErrClosed):
		return c.node.left.before(c.end)
	case errors.Is(err, corral.ErrStore):
		return s.plan.RequireStore && c.node.wire.failed(0, c.end.at) > 1
	case errors.Is(err, corral.ErrOverloaded):
		return s.plan.Limiter > 0
	}
	return slices.ContainsFunc(c.keys, func(key int) bool { return s.failedBy(key, c.end.at) })
}

func (s *sim) failedBy(key int, at time.Duration) bool {
	return slices.ContainsFunc(s.loads, func(l *load) bool { return l.key == key && l.fate == failed && l.end.at <= at })
}

// mayHaveWaited reports whether the read could be one that waited for the load. For its waiters a load is running until
// their node can know better: the result has to reach the store, and their next poll to find it.
func (s *sim) mayHaveWaited(c *call, l *load) bool {
	const handOver = leaseTTL/4 + 8*storeTimeout
	outcome := c.result.Outcome
	return (c.verb == getMany || outcome == corral.Loaded || outcome == corral.Shared) && c.start.at <= l.end.at+handOver
}

// tooOld is promise 3.
func (s *sim) tooOld(c *call, l *load) bool {
	p, age := &s.plan, c.start.at-l.end.at
	if told := c.result.Age; c.verb != getMany && (told < age || told > c.end.at-l.end.at) {
		return true
	}
	ttl, stale := p.TTL, p.StaleFor
	softTimedOut := p.SoftTimeout > 0 && c.end.at-c.start.at >= p.SoftTimeout
	if s.failedBy(l.key, c.end.at) || softTimedOut || c.node.Stats().LoadsShed > 0 || p.RequireStore && !p.soundStore() {
		stale = max(stale, p.StaleIfError)
	}
	switch {
	case s.mayHaveWaited(c, l):
		return false
	case l.fate == unkept:
		return true
	case l.fate == notFound:
		return age >= min(ttl, 5*time.Second)
	case c.verb != getMany && !c.result.Stale:
		return age >= ttl
	}
	return age >= ttl+stale
}

// invalidator is promise 4. It returns the call, if any, that forbids the read to have the load's value.
func (s *sim) invalidator(read *call, l *load) *call {
	began := l.start
	if l.by.verb == set {
		began = l.by.end // a Set may take effect at any time until it returns
	}
	mayBeStale := read.result.Stale || read.verb == getMany && s.plan.StaleFor+s.plan.StaleIfError > 0
	for _, c := range s.calls {
		if !c.verb.reads() && c.covers(l.key, l.tags) && began.before(c.start) && c.end.before(read.start) &&
			(!c.verb.soft() || !mayBeStale) && read.start.at >= s.bindsFrom(c, read) && !s.vanished(c, read, l) {
			return c
		}
	}
	return nil
}

// bindsFrom returns the time from which an invalidation that has returned holds for a read.
func (s *sim) bindsFrom(c, read *call) time.Duration {
	p, done := &s.plan, c.end.at
	switch {
	case errors.Is(c.err, corral.ErrClosed) || c.node.deadBy(c.end):
		return forever
	case c.node == read.node && c.err == nil:
		return done
	case read.cutOff():
		return forever
	case c.err != nil && c.node.left.at < s.healedAt+settle:
		return forever // it is retried only while its process lives
	case c.err != nil:
		done = s.healedAt + settle/2
	}
	switch {
	case c.verb == clearAll:
		if read.node.wire.failed(c.start.at, read.end.at) > 1 {
			return forever // cut off from the one record that tells of a Clear
		}
		return done + time.Second
	case p.Pushes == allPushes && c.err == nil:
		return done + min(p.NearTTL, noticeDelay+1)
	}
	return done + p.NearTTL
}

// vanished is promise 4's exception for a full store. The reader's node holds a value that the store refused, the key's
// invalidation was evicted before the node looked, and no push has told of it.
func (s *sim) vanished(c, read *call, l *load) bool {
	happened := func(what string, from, to time.Duration) bool {
		return slices.ContainsFunc(s.upsets, func(u upset) bool {
			return u.what == what && u.record == recordOf(l.key) && from <= u.from && u.from <= to
		})
	}
	pushed := s.plan.Pushes == allPushes && c.err == nil && read.start.at > c.end.at+noticeDelay
	return len(c.keys) > 0 && l.by.node == read.node && c.node != read.node && !pushed &&
		happened("refused", l.by.start.at, l.start.at) && happened("evicted", c.start.at, read.end.at)
}
