package engine

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/limit"
)

// A state is where a flight is on its way to an answer.
type state uint8

const (
	waiting  state = iota // looking at the record, and while another node has the lease (wait.go)
	queued                // in a batch, until that has a slot (schedule.go)
	claiming              // taking the lease, or just a fence (claim.go)
	loading               // from the loader's call to the commit (load.go, commit.go)
	done
)

// transitions lists where a flight can go from each state.
var transitions = [...][]state{
	waiting:  {queued, done},           // it may load; or another node has, or the key is backing off
	queued:   {claiming, done},         // its batch got a slot; or was shed, or another node has loaded
	claiming: {loading, waiting, done}, // it won; or another node did, or has already loaded
	loading:  {done},
	done:     nil,
}

// A flight is the callers of one node that share a new value for one key, whichever node loads it.
type flight struct {
	// Set when it starts.
	key     key
	job     *job
	started clock.Tick
	cold    bool // there was no value to serve
	warming bool // KeepWarm started it
	maxKeys int  // in a batch that has it, or 0 for the usual

	// Safe for concurrent use by themselves.
	demand    limit.Demand
	refresh   atomic.Bool // a Refresh wants its load
	nested    atomic.Bool // a loader has waited for it
	neverWait atomic.Bool // for another node's load, since that may be waiting for one of this flight's callers

	// Owned by the one goroutine that is advancing it.
	seen     snapshot
	progress progress

	// Guarded by the node's mutex.
	state        state
	loadingSince clock.Tick // from before the look that let it load, or 0
	unwantedAt   clock.Tick // of the last local Delete, or of the loss of its lease; or 0
	expiredAt    clock.Tick // of the last local Expire
	outdated     bool       // its record may have changed since it last looked
	wake         chan struct{}
	batch        *batch             // while it is queued
	call         *call              // once it is loading
	callers      []*context.Context // for the Observer, the first few of them

	waiters []*call // the loaders among its callers; guarded by nesting

	answered chan struct{} // closed once answer is set
	answer   answer
}

// An answer is how a flight ended.
type answer struct {
	entry     *Entry
	err       error
	loaded    bool // by this flight
	at        clock.Time
	storeErr  error      // why the store could not confirm the entry, if it could not
	confirmed clock.Tick // callers who began before this may take it
}

// A job is a loader and its context. Only flights of one job can share a call of the loader. A caller's loader gets a
// job for each read, and the cache's own has one for good.
type job struct {
	ctx    context.Context // the caller's, without its cancellation
	loader Loader
}

// moveTo is the only way that a flight changes state. The caller holds the node's mutex.
func (f *flight) moveTo(next state) {
	if !slices.Contains(transitions[f.state], next) {
		panic(fmt.Sprintf("corral: a flight went from state %d to %d", f.state, next))
	}
	f.state = next
}

func (n *Node) moveAll(flights []*flight, next state) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, f := range flights {
		f.moveTo(next)
	}
}

// wait reports whether the flight ended before ctx did or timeout fired.
func (f *flight) wait(ctx context.Context, timeout <-chan time.Time) bool {
	if timeout == nil && ctx.Done() == nil {
		<-f.answered // much cheaper than a select, for a herd
		return true
	}
	select {
	case <-f.answered:
	case <-ctx.Done():
	case <-timeout:
	}
	return f.ended()
}

func (f *flight) ended() bool { return isClosed(f.answered) }

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// unwanted reports whether the flight is loading a value that has since been deleted.
func (f *flight) unwanted() bool { return f.loadingSince != 0 && f.unwantedAt > f.loadingSince }

// notify has the flight look at the store again, if it is waiting. The caller holds the node's mutex.
func (f *flight) notify() {
	f.outdated = true
	signal(f.wake)
}

// startFlight returns a new flight, for its caller to advance. The caller holds n.mu.
func (n *Node) startFlight(seen snapshot, j *job) *flight {
	f := &flight{
		key: seen.key, job: j, started: n.clock.Tick(), cold: seen.entry == nil,
		seen: seen, progress: progress{replaces: seen.entry}, outdated: !n.mayClaim(&seen), answered: make(chan struct{}),
	}
	n.flights[f.key.user] = append(n.flights[f.key.user], f)
	if n.store != nil {
		n.group.newest[f.key.stored] = f
	}
	return f
}

// finish ends a flight. Every flight ends here, once.
func (n *Node) finish(f *flight, a answer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.finishLocked(f, a)
}

func (n *Node) finishLocked(f *flight, a answer) {
	f.moveTo(done)
	if rest := slices.DeleteFunc(n.flights[f.key.user], func(other *flight) bool { return other == f }); len(rest) == 0 {
		delete(n.flights, f.key.user)
		delete(n.group.newest, f.key.stored)
	} else if n.flights[f.key.user] = rest; n.store != nil {
		n.group.newest[f.key.stored] = rest[len(rest)-1]
	}
	if f.batch != nil {
		f.batch.flightEnded()
	}
	if a.entry != nil {
		delete(n.splits.badKeys, f.key.user)
		delete(n.ownFailures, f.key.user)
	}
	if f.warming {
		n.warmer.flightEnded()
	}
	f.answer, f.answer.at = a, n.clock.Now()
	close(f.answered)
}
