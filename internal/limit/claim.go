package limit

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

const (
	// slotTTL is how long the store keeps a slot that is not renewed. Memcached may add a second.
	slotTTL    = 3 * time.Second
	renewEvery = time.Second
	// trustedFor is how long after its last renewal was sent a slot may be given to a new load.
	trustedFor = slotTTL - 500*time.Millisecond

	// A slot changes hands between processes with equal needs once it has been held for a turn. That is long against
	// the few round trips for which it then stands empty.
	minTurn, maxTurn  = 100 * time.Millisecond, 500 * time.Millisecond
	roundTripsPerTurn = 20

	// maxCollisions is how many guesses at a free slot may be wrong before the slots are read.
	maxCollisions = 3
	// enoughTries is for a write that only a failing store can make try again.
	enoughTries = 8
)

// A claim is this process's hold on one slot's record, from the first write to the last. No load is tied to a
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

// release stops counting on a slot at once. The claim's job then removes the record, if it is still this process's.
func (cs *claims) release(c *claim) {
	if cs.holds(c) {
		i, _ := cs.position(c)
		cs.held = slices.Delete(cs.held, i, i+1)
		close(c.done)
	}
}

// guessSlots takes slots without reading them first, which is one round trip while most are free.
func (f *fleet) guessSlots(now time.Time) {
	if f.alone > 0 || f.crowded(now) || now.Before(f.guessAgainAt) || now.Before(f.l.pausedUntil) {
		return
	}
	slots := f.slots()
	for tried := 0; f.taking < f.lacking() && tried < slots; tried++ {
		if n := (f.guess + tried) % slots; f.byNumber[n] == nil {
			f.take(n)
			f.l.reserveEarly(now)
		}
	}
}

// take starts the job that takes a slot if it is free, keeps it, and gives it back.
func (f *fleet) take(number int) {
	c := &claim{number: number, done: make(chan struct{})}
	f.byNumber[number] = c
	f.taking++
	f.spawn(func() func(time.Time) {
		sent := time.Now()
		value, won, err := f.writeSlot(number, nil)
		f.l.update(func(now time.Time) { f.took(c, sent, now, won, err) })
		if won {
			f.giveBack(number, f.keep(c, value))
		}
		return func(time.Time) { delete(f.byNumber, number) }
	})
}

func (f *fleet) took(c *claim, sent, now time.Time, won bool, err error) {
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
		f.leavePlace(c.number)
	}
}

// keep renews the slot until it is released or lost. It returns the record as it was last seen.
func (f *fleet) keep(c *claim, value []byte) []byte {
	for {
		select {
		case <-c.done:
			return value
		case <-time.After(renewEvery):
		}
		sent := time.Now()
		current, won, err := f.writeSlot(c.number, value)
		value = current
		f.l.update(func(time.Time) {
			if err != nil {
				f.failed(err)
			}
			if c.renewed = sent; !won {
				f.release(c)
			}
		})
		if err != nil {
			return nil // the record is left to expire, since its load may still be running
		}
	}
}

// writeSlot puts this process in a slot's record, unless another is there.
func (f *fleet) writeSlot(number int, known []byte) (value []byte, won bool, err error) {
	return f.write(context.Background(), f.names.Slot(number), known, enoughTries,
		func(current []byte) (store.Swap, bool) {
			node := record.ParseSlot(current).Node
			mine := node == f.self.Node
			free := node == 0 || mutant.Without(mutant.OneHolderPerSlot)
			return store.Swap{Value: f.self.Marshal(), TTL: slotTTL, Urgent: mine}, mine || free
		})
}

// giveBack removes a slot's record if it is this process's. If that fails, the record soon expires.
func (f *fleet) giveBack(number int, known []byte) {
	_, _, _ = f.write(context.Background(), f.names.Slot(number), known, enoughTries,
		func(current []byte) (store.Swap, bool) {
			swap := store.Swap{Urgent: true, Topic: f.names.Topic, Message: strconv.Itoa(number)}
			return swap, record.ParseSlot(current).Node == f.self.Node
		})
}

// releaseSurplus gives back the slots that no load is using or waiting for, and those beyond the limit.
func (f *fleet) releaseSurplus() {
	for len(f.held) > f.l.running {
		c := f.held[len(f.held)-1]
		if c.number < f.slots() {
			if len(f.held) <= f.wanted() {
				return
			}
			if i := slices.IndexFunc(f.held, func(c *claim) bool { return c.waiter.Node != 0 }); i >= 0 {
				c = f.held[i]
			}
		}
		f.release(c)
	}
}

// loadEnded gives a slot up if its waiter needs it more than this process does. Doing so only now means that every slot
// that is taken is put to use.
func (f *fleet) loadEnded(now time.Time) {
	next := f.l.queue.first(now)
	if next == nil || f.usable() <= f.l.running {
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
