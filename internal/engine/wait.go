package engine

import (
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
)

const (
	// A flight loads without the lease once invalidations have voided so many loads that it waited for, or it has lost
	// so many races for a lease that was free. Otherwise the node furthest from the store could lose for ever.
	maxVoided    = 2
	maxLostRaces = 8

	firstPoll  = 4 * time.Millisecond
	lastPoll   = 50 * time.Millisecond
	pushedPoll = 250 * time.Millisecond // while notices are coming, polls are only a safety net
)

// progress is what a flight has learned from its looks.
type progress struct {
	plan     plan
	replaces *Entry // the result that it is to improve on
	fence    protocol.Fence

	lease      record.Lease // another node's, as last seen
	leaseSince clock.Time   // when it first saw that lease at that beat

	voided, lostRaces int
}

// starved reports whether the flight has given up on the lease.
func (p *progress) starved() bool { return p.voided >= maxVoided || p.lostRaces >= maxLostRaces }

// A plan is how a flight means to come by a load.
type plan uint8

const (
	undecided plan = iota
	waitForHolder
	takeLease
	loadFenced // without the lease, but so that an invalidation still wins
	loadAlone  // without the store
)

// advanceLater gives flights a goroutine to advance them. The caller holds n.mu and has seen that the node is open, or
// is itself one of the goroutines that Close waits for.
func (n *Node) advanceLater(flights []*flight) {
	if len(flights) > 0 {
		n.wg.Go(func() { n.advance(flights) })
	}
}

// advance takes flights of one job out of the waiting state. It schedules those that may load at once, and waits for
// the others meanwhile, so that overlapping batches cannot deadlock.
func (n *Node) advance(flights []*flight) {
	wake := make(chan struct{}, 1)
	for pause, polled := firstPoll, false; ; {
		n.lookAgain(flights, wake, polled)
		free, blocked := n.triage(flights)
		if len(blocked) == 0 {
			n.schedule(free)
			return
		}
		if len(free) > 0 {
			n.wg.Go(func() { n.schedule(free) })
		}
		flights = blocked
		pause = min(pause*3/2, lastPoll)
		poll := pause
		heard, granted := n.willHearOf(blocked)
		if heard {
			pause, poll = lastPoll, pushedPoll
		} else if granted != nil {
			poll = lastPoll // it must look once the subscription is in place, so there is little to gain before
		}
		select {
		case <-wake:
			polled = false
		case <-granted:
			polled = true
		case <-time.After(min(poll, n.cfg.LeaseTTL/4, n.untilTakeover(blocked))):
			polled = true
		case <-n.ctx.Done():
		}
	}
}

// untilTakeover returns how long it is until the first of the flights' holders has been silent for its LeaseTTL.
func (n *Node) untilTakeover(flights []*flight) time.Duration {
	first := clock.Time(clock.Last)
	for _, f := range flights {
		first = min(first, f.progress.leaseSince.Add(f.progress.lease.TTL))
	}
	return first.Sub(n.clock.Now())
}

// willHearOf asks to be told when the flights' keys have been loaded. It reports whether that was in place before their
// last looks, so that no notice can have been missed. If a subscription is pending, granted is closed when it begins.
func (n *Node) willHearOf(flights []*flight) (all bool, granted <-chan struct{}) {
	all = true
	for _, f := range flights {
		since, pending := n.store.ListenForLoad(f.key.stored)
		if all = all && since < f.seen.at; pending != nil {
			granted = pending
		}
	}
	return all, granted
}

// lookAgain gives all the flights, or those that are outdated, new snapshots. Later notices of them go to wake.
func (n *Node) lookAgain(flights []*flight, wake chan struct{}, all bool) {
	var due []*flight
	var earlier []snapshot
	n.mu.Lock()
	for _, f := range flights {
		if all || f.outdated {
			f.seen.whole = f.nested.Load() // what the holder waits for is at the record's end
			due, earlier = append(due, f), append(earlier, f.seen)
		}
		f.outdated, f.wake = false, wake
	}
	n.mu.Unlock()
	for i, s := range n.look(n.ctx, earlier) {
		due[i].seen = s
	}
}

// mayClaim reports whether a caller's snapshot leads to a claim. It may be out of date, but the store checks a claim.
// The store knows nothing of a result that it would not take, so the node must not have come by another entry since.
func (n *Node) mayClaim(s *snapshot) bool {
	if n.store == nil || !n.cfg.Strategy.Leases || s.at == 0 || s.item.Err != nil {
		return false
	}
	held := n.cfg.Table.Peek(s.key.user)
	return (held == nil || held == s.entry) && s.record().Lease.Token == 0 && !n.lastUnkept(s)
}

// lastUnkept reports whether the key's last result could not be kept, so that waiting for another node would bring
// nothing.
func (n *Node) lastUnkept(s *snapshot) bool {
	v := s.record().Value(n.cfg.Version)
	return v != nil && v.TTL == 0 && !v.Displaced() && !s.deleted && clock.Wall() < v.End()
}

// triage finishes the flights whose snapshots answer them, and sorts the rest into those that may load and those that
// must wait for another node.
func (n *Node) triage(flights []*flight) (free, blocked []*flight) {
	now := n.clock.Now()
	for _, f := range flights {
		if a, ok := n.answerFrom(&f.seen, &f.progress, now); ok {
			n.finish(f, a)
		} else if f.warming && !worthWarming(f.seen.entry) {
			n.finish(f, answer{}) // which sends any caller who has joined round again
		} else if f.progress = n.nextPlan(f, now); f.progress.plan == waitForHolder {
			blocked = append(blocked, f)
		} else {
			free = append(free, f)
		}
	}
	return free, blocked
}

// answerFrom returns the answer that a snapshot has for a flight, if it has one.
func (n *Node) answerFrom(s *snapshot, p *progress, now clock.Time) (answer, bool) {
	e, state := s.entry, s.entry.state()
	isNew := state.HasResult() && !e.sameAs(p.replaces) && !e.Expired
	switch {
	case n.Closed():
		return answer{err: ErrClosed, confirmed: clock.Last}, true
	case s.item.Err != nil && n.cfg.RequireStore:
		return answer{err: n.asFailure(storeError(s.item.Err)), confirmed: clock.Last}, true
	case isNew && state.Use(now) == policy.AsFresh,
		isNew && p.plan == waitForHolder && e.stored.value.ID != p.fence.ValueID: // waited for, so good at any age
		return answer{entry: e, storeErr: s.item.Err, confirmed: s.at}, true
	case state.BackingOff(now):
		return answer{err: n.backoffError(s, now), confirmed: s.at}, true
	}
	return answer{}, false
}

// nextPlan returns a flight's progress after a snapshot that did not answer it.
func (n *Node) nextPlan(f *flight, now clock.Time) progress {
	s, p := &f.seen, f.progress
	if n.store == nil || s.item.Err != nil {
		p.plan = loadAlone
		return p
	}
	rec := s.record()
	if wasVoided(p.fence, rec, n.cfg.Version) {
		p.voided++
	}
	p.fence, p.replaces = protocol.FenceOf(rec, n.cfg.Version), s.entry
	if rec.Lease != p.lease {
		p.lease, p.leaseSince = rec.Lease, now
	}
	leases := n.cfg.Strategy.Leases || f.warming || f.refresh.Load()
	switch {
	case !leases || n.lastUnkept(s) || p.starved():
		p.plan = loadFenced
	case p.lease.Token == 0 || now.Sub(p.leaseSince) >= p.lease.TTL:
		p.plan = takeLease // the holder is judged by its silence on this node's clock, so clocks need not agree
	case f.neverWait.Load() || f.holderWaitsForCaller(rec):
		p.plan = loadFenced
	default:
		p.plan, p.lostRaces = waitForHolder, 0
	}
	return p
}

// wasVoided reports whether an invalidation has undone a load since the record was at a fence.
func wasVoided(was protocol.Fence, rec *record.Entry, version record.Version) bool {
	if rec.Era != was.Era {
		// The first claim on a key, or on its tombstone, changes the era too.
		return was.Era.Open() || was.Era != 0 && !rec.Era.Open()
	}
	// A value with no Clear mark in its stamp is from a node that has not reached the head yet, and was dead from the
	// start.
	v := rec.Value(version)
	return v != nil && v.ID != was.ValueID && v.Stamp.Cleared != 0
}
