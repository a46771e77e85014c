package limit

import (
	"fmt"
	"os"
	"time"

	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/internal/record"
)

// MaxSlots is the most slots that a fleet has in the store, whatever its limit.
const MaxSlots = 1 << 16

// fleetSlots is the source of a fixed limit that has a store.
//
// Each slot is a numbered record that one process holds at a time, like a lease. A process runs no more loads than it
// holds slots, and that alone keeps the cap (claim.go, slotrecords.go). The rest is for fairness and speed: a process
// that finds no free slot becomes the waiter of one that is held (waiter.go), and while it has a queue it reads the
// records that concern it (poll.go).
type fleetSlots struct {
	*link
	pool *pool
	self record.Slot

	// alone is set while the store is failing. The process then runs its share of the limit without slots.
	alone bool
	// crowdedUntil is in the future while this process and others compete for slots.
	crowdedUntil time.Time

	claims
	waiters
	poller
}

func newFleetSlots(p *pool) *fleetSlots {
	host, _ := os.Hostname()
	return &fleetSlots{
		link: p.l.link, pool: p,
		self:    record.Slot{Node: p.l.link.node, Holder: fmt.Sprintf("%s/%d", host, os.Getpid())},
		claims:  claims{byNumber: map[int]*claim{}, guess: random.N(MaxSlots)},
		waiters: waiters{places: map[int]*place{}},
	}
}

func (f *fleetSlots) limit() int { return f.l.fixed }

// slots is how many slots there are. Processes that disagree on it share the lower numbers, so the largest holds.
func (f *fleetSlots) slots() int { return min(f.l.fixed, MaxSlots) }

// wanted is how many slots this process could use now.
func (f *fleetSlots) wanted() int {
	return f.pool.running + min(f.pool.queue.len(), f.l.pace.batch())
}

// lacking is how many more slots this process should hold.
func (f *fleetSlots) lacking() int {
	if f.l.closed {
		return 0
	}
	return max(0, min(f.wanted(), f.slots())-len(f.held))
}

func (f *fleetSlots) expected() int { return len(f.held) + f.taking }

func (f *fleetSlots) crowded(now time.Time) bool { return now.Before(f.crowdedUntil) }

// confirmed reports whether the store has lately shown that the slots which this process holds are its own.
//
// A process with no queue makes no scans. Meanwhile the store may lose its slot, and another process take it. If a load
// then joined the queue just before the running one ended, it would begin on that slot, beside the other's.
func (f *fleetSlots) confirmed(now time.Time) bool {
	return len(f.held) == 0 || f.alone || now.Sub(later(f.lastScan, f.holdingSince)) <= confirmedFor+f.delay()
}

func (f *fleetSlots) spare(now time.Time, _ bool) bool {
	if f.alone {
		return f.pool.running < max(len(f.held), f.l.fixed/f.l.census.processes, 1)
	}
	return f.pool.running < len(f.held) && f.confirmed(now)
}

func (*fleetSlots) began(time.Time, *Slot) {}

func (*fleetSlots) ended(time.Time, *Slot, Outcome) {}

func (f *fleetSlots) changed(now time.Time) {
	f.releaseSurplus()
	f.guessSlots(now)
	f.leaveSurplusPlaces(now)
	f.schedulePoll(now)
}

func (f *fleetSlots) close() { f.nextPoll.stop() }

// failed takes note of a call to the store that failed. The process goes on alone until a poll finds the store well.
func (f *fleetSlots) failed(err error) {
	if !f.alone {
		f.alone = true
		f.lost(err)
	}
}
