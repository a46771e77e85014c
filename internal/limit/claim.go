package limit

import (
	"cmp"
	"slices"
	"time"

	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/internal/record"
)

const (
	// slotTTL is how long the store keeps a slot that is not renewed. Memcached may add a second.
	slotTTL      = 3 * time.Second
	renewEvery   = time.Second
	retryRenewal = 250 * time.Millisecond
	// trustedFor is how long after its last renewal was sent a slot may be given to a new load.
	trustedFor = slotTTL - 500*time.Millisecond

	// A slot changes hands between processes with equal needs once it has been held for a turn. That is long against
	// the few round trips for which it then stands empty.
	minTurn, maxTurn  = 100 * time.Millisecond, 500 * time.Millisecond
	roundTripsPerTurn = 20

	// maxCollisions is how many guesses at a free slot may be wrong before the slots are read.
	maxCollisions = 3
)

// A claim is this process's hold on one slot's records, from the first write to the last. No load is tied to a
// particular claim: it is their number that counts.
type claim struct {
	number int
	done   chan struct{} // closed when it leaves claims.held

	// Guarded by the limiter's mutex.
	since   time.Time
	renewed time.Time     // when the last write that succeeded was sent
	waiter  record.Waiter // as last seen
}

type claims struct {
	byNumber map[int]*claim // being taken, held, or being released
	held     []*claim       // in order of number
	taking   int

	holdingSince time.Time // when held last ceased to be empty

	guess        int // where to look for a free slot: the last that was free, so that processes keep apart
	collisions   int // in a row
	guessAgainAt time.Time
}

func (cs *claims) position(c *claim) (int, bool) {
	return slices.BinarySearchFunc(cs.held, c.number, func(c *claim, n int) int { return cmp.Compare(c.number, n) })
}

func (cs *claims) holds(c *claim) bool {
	i, found := cs.position(c)
	return found && cs.held[i] == c
}

// release stops counting on a slot at once. The claim's job then removes the records, if they are still this process's.
func (f *fleetSlots) release(c *claim) {
	if f.holds(c) {
		i, _ := f.position(c)
		f.held = slices.Delete(f.held, i, i+1)
		f.holding--
		close(c.done)
	}
}

// guessSlots takes slots without reading them first, which is one round trip while most are free.
func (f *fleetSlots) guessSlots(now time.Time) {
	if f.alone || f.crowded(now) || now.Before(f.guessAgainAt) || f.l.pause.check(now) != nil {
		return
	}
	slots := f.slots()
	for tried := 0; f.taking < f.lacking() && tried < slots; tried++ {
		if n := (f.guess + tried) % slots; f.byNumber[n] == nil {
			f.take(n)
			f.l.pace.reserveEarly(now, f.pool.ready())
		}
	}
}

// take starts the job that takes a slot if it is free, keeps it, and gives it back.
func (f *fleetSlots) take(number int) {
	c := &claim{number: number, done: make(chan struct{})}
	f.byNumber[number] = c
	f.taking++
	f.spawn(func() func(time.Time) {
		sent := time.Now()
		records, won, err := f.writeSlot(number, slotRecords{})
		f.l.update(func(now time.Time) { f.took(c, sent, now, won, err) })
		if won {
			records = f.keep(c, records)
		}
		f.giveBack(number, records) // one of the two may be this process's, even if it lost
		return func(time.Time) { delete(f.byNumber, number) }
	})
}

func (f *fleetSlots) took(c *claim, sent, now time.Time, won bool, err error) {
	f.taking--
	f.jobEnded.Broadcast() // Close does not wait for a slot that is held
	switch {
	case err != nil:
		f.failed(err)
	case !won:
		f.guess = random.N(MaxSlots)
		if f.collisions++; f.collisions == maxCollisions {
			f.collisions, f.guessAgainAt = 0, now.Add(usualScan)
		}
	default:
		f.timed(now.Sub(sent))
		if len(f.held) == 0 {
			f.holdingSince = now
		}
		c.since, c.renewed, f.guess, f.collisions = now, sent, c.number, 0
		i, _ := f.position(c)
		f.held = slices.Insert(f.held, i, c)
		f.holding++
		f.leavePlace(c.number)
	}
}

// keep renews the slot until it is released or lost. It returns the records as they were last seen.
func (f *fleetSlots) keep(c *claim, records slotRecords) slotRecords {
	for wait := renewEvery; ; {
		select {
		case <-c.done:
			return records
		case <-time.After(wait):
		}
		sent := time.Now()
		current, won, err := f.writeSlot(c.number, records)
		records = current
		// After an eviction, a process that loses at the guard is in the slot's own record for a moment. One that stays
		// there is of a release that has no guards.
		if err == nil && !won && wait == renewEvery && records.holder(f.node) == f.node {
			wait = retryRenewal
			continue
		}
		wait = renewEvery
		f.l.update(func(time.Time) {
			if err != nil {
				f.failed(err)
			}
			if c.renewed = sent; !won {
				f.release(c)
			}
		})
		if err != nil {
			return slotRecords{} // they are left to expire, since the load may still be running
		}
	}
}

// releaseSurplus gives back the slots that no load is using or waiting for.
func (f *fleetSlots) releaseSurplus() {
	for len(f.held) > f.wanted() {
		i := slices.IndexFunc(f.held, func(c *claim) bool { return c.waiter.Node != 0 })
		if i < 0 {
			i = len(f.held) - 1
		}
		f.release(f.held[i])
	}
}

// freed gives a slot up if its waiter needs it more than this process does. Doing so only now means that every slot
// that is taken is put to use.
func (f *fleetSlots) freed(now time.Time) {
	next := f.pool.queue.first(now)
	if next == nil || len(f.held) <= f.pool.running {
		return
	}
	turn := min(max(minTurn, roundTripsPerTurn*f.latency), maxTurn)
	for _, c := range f.held {
		if yields(c.waiter, next.rank.urgent(), len(f.held), now.Sub(c.since) >= turn) {
			f.release(c)
			return
		}
	}
}

// yields reports whether a process that holds so many slots, and has more work, should give one to w.
func yields(w record.Waiter, urgent bool, held int, turnIsOver bool) bool {
	switch {
	case w.Node == 0:
		return false
	case w.Urgent != urgent:
		return w.Urgent
	}
	return turnIsOver && w.Held < held
}
