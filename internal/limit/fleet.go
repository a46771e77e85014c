package limit

import (
	"context"
	"fmt"
	"os"
	"sort"
	"sync"
	"time"

	"github.com/corral/corral/internal/quiet"
	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// MaxSlots is the most slots that a fleet has in the store, whatever its limit.
const MaxSlots = 1 << 16

// A fleet is the source of a limiter that has a store.
//
// Each slot is a numbered record that one process holds at a time, like a lease. A process runs no more loads than it
// holds slots, and that alone keeps the cap (claim.go). The rest is for fairness and speed: a process that finds no
// free slot becomes the waiter of one that is held (waiter.go), and while it has a queue it reads the records that
// concern it (poll.go). The pause, the found limit and the pace have a record each (shared.go).
//
// Calls to the store are made by jobs: goroutines that take the limiter's mutex to act on the answer.
type fleet struct {
	l      *Limiter
	store  store.Store
	client *storeclient.Client
	names  record.LimiterNames
	self   record.Slot
	log    *quiet.Logger

	ctx    context.Context // ends at Close
	cancel context.CancelFunc

	// The limiter's mutex guards the rest.
	jobs     int
	jobEnded *sync.Cond
	latency  time.Duration // a moving mean of the store's round trips

	// alone is how many loads may run without a slot. It is 0 unless the store is failing.
	alone int
	// crowdedUntil is in the future while this process and others compete for slots.
	crowdedUntil time.Time

	claims
	waiters
	poller
	shared
}

func newFleet(l *Limiter, c Config) *fleet {
	host, _ := os.Hostname()
	f := &fleet{
		l: l, store: c.Store, names: record.LimiterNamesOf(c.Name), log: quiet.New(c.Logger.With("limiter", c.Name)),
		self:     record.Slot{Node: record.NewID(), Holder: fmt.Sprintf("%s/%d", host, os.Getpid())},
		jobEnded: sync.NewCond(&l.mu),
		claims:   claims{byNumber: map[int]*claim{}, guess: random.N(MaxSlots)},
		waiters:  waiters{places: map[int]*place{}},
	}
	f.client = storeclient.New(c.Store, c.StoreTimeout, noEvents{})
	f.ctx, f.cancel = context.WithCancel(context.Background())
	return f
}

// noEvents ignores the client's events, since the errors of its calls say all that a fleet needs.
type noEvents struct{}

func (noEvents) StoreError(error)        {}
func (noEvents) ShardDown(string, error) {}
func (noEvents) ShardBack(string)        {}

// slots is how many slots there are. Processes that disagree on it share the lower numbers, so the largest holds.
func (f *fleet) slots() int { return min(f.l.limit(), MaxSlots) }

// usable counts the held slots, without those that a cut in the limit has removed.
func (f *fleet) usable() int {
	slots := f.slots()
	return sort.Search(len(f.held), func(i int) bool { return f.held[i].number >= slots })
}

// wanted is how many slots this process could use now.
func (f *fleet) wanted() int {
	return f.l.running + min(f.l.queue.len(), f.l.pace.batch())
}

// lacking is how many more slots this process should hold.
func (f *fleet) lacking() int {
	if f.l.closed {
		return 0
	}
	return max(0, min(f.wanted(), f.slots())-f.usable())
}

func (f *fleet) crowded(now time.Time) bool { return now.Before(f.crowdedUntil) }

// ready reports whether the store has been heard from lately enough for a load to begin.
//
// A process with no queue makes no scans. Meanwhile the store may lose its slot, and another process take it. If a load
// then joined the queue just before the running one ended, it would begin on that slot, beside the other's.
func (f *fleet) ready(now time.Time) bool {
	confirmed := later(f.lastScan, f.holdingSince)
	reliesOnSlots := len(f.held) > 0 && f.alone == 0
	if reliesOnSlots && now.Sub(confirmed) > confirmedFor+f.delay() {
		return false
	}
	return now.Before(f.freshUntil)
}

func (f *fleet) spare() bool { return f.l.running < max(f.usable(), f.alone) }

func (f *fleet) queueing(now time.Time) bool {
	return f.crowded(now) || f.l.queue.len() > 0 && f.l.running >= f.slots()
}

func (f *fleet) delay() time.Duration { return time.Millisecond + 2*f.latency }

func (f *fleet) changed(now time.Time) {
	f.releaseSurplus()
	f.guessSlots(now)
	f.leaveSurplusPlaces(now)
	f.schedulePoll(now)
}

// spawn starts a job. Its I/O is done by call, and the function that it returns runs with the limiter's mutex held.
func (f *fleet) spawn(call func() (apply func(now time.Time))) {
	f.jobs++
	go func() {
		apply := call()
		f.l.update(apply)

		f.l.mu.Lock()
		f.jobs--
		last := f.l.closed && f.jobs == 0
		f.jobEnded.Broadcast()
		f.l.mu.Unlock()
		if last {
			f.client.Close()
		}
	}()
}

// timed takes note of a call to the store that took one round trip.
func (f *fleet) timed(took time.Duration) {
	if f.latency == 0 {
		f.latency = took
	}
	f.latency += (took - f.latency) / 8
}

// failed takes note of a call to the store that failed. The process goes on alone until a poll finds the store well.
func (f *fleet) failed(err error) {
	if f.alone == 0 && !f.l.closed {
		f.alone = max(1, f.usable())
		f.log.Trouble("corral: the Limiter cannot use its store, and goes on alone", "loads", f.alone, "error", err)
	}
}

// close waits until the slots that no load is using are back in the store.
func (f *fleet) close() {
	f.cancel()
	f.l.mu.Lock()
	f.stopPollTimer()
	for f.jobs > len(f.held) {
		f.jobEnded.Wait()
	}
	last := f.jobs == 0
	f.l.mu.Unlock()
	if last {
		f.client.Close()
	}
	f.log.Close()
}

// write changes one record, starting from what it is thought to hold. next returns the write for what the record does
// hold, or false to leave it. It is asked so many times at most. write returns what the record held in the end.
func (f *fleet) write(
	ctx context.Context, key string, known []byte, tries int, next func(current []byte) (store.Swap, bool),
) (value []byte, written bool, err error) {
	item := &storeclient.Item{Key: key, Value: known}
	f.client.Update(ctx, []*storeclient.Item{item}, storeclient.Change{
		Swap: func(_ int, current []byte) (swap store.Swap, ok bool) {
			if tries--; tries >= 0 {
				swap, ok = next(current)
			}
			written = ok
			return swap, ok
		},
	})
	return item.Value, written && item.Err == nil, item.Err
}

// sleep reports false if the limiter was closed first.
func (f *fleet) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-f.ctx.Done():
		return false
	}
}
