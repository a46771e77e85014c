package corral

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/record"
)

const (
	// A flight loads without the lease once invalidations have voided so many loads that it waited for, or it has lost
	// so many races for a lease that was free. Otherwise the node furthest from the store could lose for ever.
	maxLostRounds = 2
	maxLostRaces  = 8

	firstPoll  = 4 * time.Millisecond
	lastPoll   = 50 * time.Millisecond
	pushedPoll = 250 * time.Millisecond // while notices are coming, polls are only a safety net

	// anyone is the ticket of an answer that every caller may take.
	anyone = math.MaxInt64
)

// progress is what a flight has seen on its way to a load.
type progress struct {
	looked   bool   // its sight is its own, and new enough to act on
	replaces *entry // the result that it is to improve on
	fence    ledger.Fence
	fenced   bool // fence is from its last look
	waited   bool // for another holder, since its last look

	lease      record.Lease // another node's, as last seen
	leaseSince int64        // when it first saw that lease at that beat

	lostRounds, lostRaces int

	step    step
	cause   Cause
	pending answer // while its commit is being confirmed
}

// A step is what a flight does next.
type step uint8

const (
	landed      step = iota
	standBy          // wait for the holder of the lease
	takeLease        // and load
	loadFenced       // without the lease, but so that an invalidation still wins
	loadUnaided      // without the store
)

// drive sees flights of one job to their end. It loads those that are free at once, and waits for the others
// meanwhile, so that overlapping batches cannot deadlock.
func (c *engine) drive(flights []*flight) {
	wake := make(chan struct{}, 1)
	for pause, polled := firstPoll, false; ; {
		c.lookAgain(flights, wake, polled)
		free, held := c.survey(flights)
		if len(held) == 0 {
			c.attempt(free)
			return
		}
		if len(free) > 0 {
			c.wg.Go(func() { c.attempt(free) })
		}
		flights = held
		if pause = min(pause*3/2, lastPoll); c.ledger.Listening() {
			pause = pushedPoll
		}
		poll := time.NewTimer(min(pause, c.opts.LeaseTTL/4))
		select {
		case <-wake:
			polled = false
		case <-poll.C:
			polled = true
		case <-c.ctx.Done():
		}
		poll.Stop()
	}
}

// lookAgain brings the flights' sights up to date, and has later notices of them sent to wake.
func (c *engine) lookAgain(flights []*flight, wake chan struct{}, all bool) {
	var sights []*sight
	c.mu.Lock()
	for _, f := range flights {
		// A caller's sight may be out of date. That does no harm if it leads to a claim, which the store checks.
		if all || f.stirred || !f.looked && !c.leadsToClaim(&f.sight) {
			sights = append(sights, &f.sight)
		}
		f.looked, f.stirred, f.wake = true, false, wake
	}
	c.mu.Unlock()
	if len(sights) > 0 {
		c.look(c.ctx, sights)
	}
}

func (c *engine) leadsToClaim(s *sight) bool {
	return c.ledger != nil && c.row.leases && s.ticket != 0 && s.Err == nil && s.record().Lease.Token == 0 && !c.unkept(s)
}

// unkept reports whether the key's last result could not be kept, so that waiting for another node would bring nothing.
func (c *engine) unkept(s *sight) bool {
	v := s.record().Value(c.opts.Version)
	return v != nil && v.TTL == 0 && !s.dead && time.Now().UnixNano() < v.End()
}

// survey lands the flights that have their answer, and sorts the rest into those that may load and those that wait.
func (c *engine) survey(flights []*flight) (free, held []*flight) {
	now := c.clock.Now()
	for _, f := range flights {
		switch f.step = c.next(f, now); f.step {
		case landed:
		case standBy:
			held = append(held, f)
		default:
			free = append(free, f)
		}
	}
	return free, held
}

func (c *engine) next(f *flight, now int64) step {
	e := f.entry
	f.fenced = false
	switch {
	case c.closed():
		c.land(f, answer{err: ErrClosed, ticket: anyone})
	case f.Err != nil && c.opts.RequireStore:
		c.land(f, answer{err: storeError(f.Err), ticket: anyone})
	case e.answers() && !e.sameAs(f.replaces) && !e.expired && (now < e.fresh || f.waitedFor(e)):
		c.land(f, answer{entry: e, ticket: f.ticket})
	case e.stateOrNil().backingOff(now):
		c.land(f, answer{err: e.backoffError(now), ticket: f.ticket})
	case c.ledger == nil || f.Err != nil:
		return loadUnaided
	default:
		return c.contend(f, now)
	}
	return landed
}

// waitedFor reports whether e arrived while the flight stood by, in which case its callers get it at any age.
func (f *flight) waitedFor(e *entry) bool { return f.waited && e.source.value.ID != f.fence.ValueID }

// voided reports whether an invalidation has undone a load since the flight last looked.
func (f *flight) voided(rec *record.Entry, version string) bool {
	was := f.fence
	if rec.Era != was.Era {
		// The first claim on a key, or on its tombstone, changes the era too.
		return was.Era.Open() || was.Era != 0 && !rec.Era.Open()
	}
	// A value without a mark is from a node that has not reached the head yet, and was dead from the start.
	v := rec.Value(version)
	return v != nil && v.ID != was.ValueID && v.Stamp.Cleared != 0
}

// contend decides how a flight that needs a load gets one from the fleet.
func (c *engine) contend(f *flight, now int64) step {
	rec := f.record()
	fence := ledger.FenceOf(rec, c.opts.Version)
	if f.voided(rec, c.opts.Version) {
		f.lostRounds++
	}
	f.fence, f.fenced, f.replaces, f.waited = fence, true, f.entry, false
	if rec.Lease != f.lease {
		f.lease, f.leaseSince = rec.Lease, now
	}
	switch {
	case !c.row.leases || c.unkept(&f.sight) || f.lostRounds >= maxLostRounds || f.lostRaces >= maxLostRaces:
		return loadFenced
	case f.lease.Token == 0 || now-f.leaseSince >= int64(f.lease.TTL):
		// The holder is judged by its silence on this node's clock, so clocks need not agree.
		return takeLease
	}
	f.waited, f.lostRaces = true, 0
	return standBy
}

// attempt gets a slot from the Limiter, claims the flights' keys and loads those that it wins. The slot comes first so
// that a lease is never held in a queue, while other nodes have room.
func (c *engine) attempt(flights []*flight) {
	if len(flights) == 0 {
		return
	}
	slot, queued, err := c.admit(flights[0].job)
	if err != nil {
		if errors.Is(err, ErrOverloaded) {
			c.counts.loadsShed.Add(uint64(len(flights)))
			c.log.Trouble("corral: the Limiter is shedding loads", "error", err)
		}
		for _, f := range flights {
			c.land(f, answer{err: err, ticket: anyone})
		}
		return
	}
	if queued {
		var held []*flight
		c.lookAgain(flights, nil, true)
		flights, held = c.survey(flights)
		c.dispatch(held)
	}
	won := c.claim(flights)
	if len(won) == 0 {
		slot.Release()
		return
	}
	c.load(won, slot)
}

func (c *engine) admit(j *job) (slot *limit.Slot, queued bool, err error) {
	if c.opts.Limiter == nil {
		return nil, false, nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, c.opts.LoadTimeout)
	defer cancel()
	switch slot, queued, err = c.opts.Limiter.slots.Acquire(ctx, &j.Request); {
	case err == nil:
	case c.closed():
		err = ErrClosed
	case errors.Is(err, limit.ErrFull):
		err = fmt.Errorf("%w: %w", ErrOverloaded, err)
	default:
		err = fmt.Errorf("%w: no slot came free within LoadTimeout", ErrOverloaded)
	}
	return slot, queued, err
}

// claim takes the lease, or just a fence, for each flight. One that the store will not give either loads unaided. Those
// that are lost are driven on from what was found instead.
func (c *engine) claim(flights []*flight) (won []*flight) {
	var claims []*ledger.Claim
	for _, f := range flights {
		f.cause, f.claim.Leased = c.causeOf(f), f.step == takeLease
		switch {
		case f.step == loadUnaided:
		case f.step == loadFenced && f.fence.Era != 0 && (f.lostRounds >= maxLostRounds || f.lostRaces >= maxLostRaces):
			f.claim.Enter() // a write is just what it cannot win
		default:
			claims = append(claims, &f.claim)
		}
	}
	ticket := c.clock.Tick()
	if len(claims) > 0 {
		c.ledger.Acquire(claims, c.opts.LeaseTTL, c.opts.LoadTimeout)
	}
	var lost []*flight
	var sights []*sight
	for _, f := range flights {
		refused := errors.Is(f.Err, link.ErrRefused)
		switch {
		case f.step == loadUnaided || f.claim.Held:
			won = append(won, f)
		case refused:
			f.step, f.cause = loadUnaided, CauseNotKept
			won = append(won, f)
		case f.Err != nil && !c.opts.RequireStore:
			f.step, f.cause = loadUnaided, CauseStoreDown
			won = append(won, f)
		default:
			f.lostRaces++
			lost, sights = append(lost, f), append(sights, &f.sight)
		}
	}
	if len(lost) > 0 {
		c.wg.Go(func() {
			c.absorb(c.ctx, sights, make([]ledger.Case, len(sights)), ticket)
			c.drive(lost)
		})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range won {
		f.loadingSince = max(f.ticket, f.started)
	}
	return won
}

func (c *engine) causeOf(f *flight) Cause {
	e, rec, now := f.entry, f.record(), c.clock.Now()
	recently := func(at, now int64) bool { return at != 0 && now-at < int64(record.TombstoneTTL) }
	switch {
	case f.Err != nil:
		return CauseStoreDown
	case f.damaged:
		return CauseUndecodable
	case f.dead || e != nil && e.expired:
		return CauseInvalidated
	case c.unkept(&f.sight) || e != nil && e.holds == keepsake:
		return CauseNotKept
	case e.answers() && now < e.fresh:
		return CauseEarly
	case e.answers():
		return CauseExpired
	case recently(rec.InvalidatedAt, time.Now().UnixNano()), c.ledger == nil && recently(c.invalidatedAt(f, nil), now):
		return CauseInvalidated
	case f.lapsed:
		return CauseExpired
	}
	return CauseAbsent
}
