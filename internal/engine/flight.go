package engine

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/protocol"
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
	key      key
	loader   *boundLoader
	watch    changes.Watch // of its key and its cache
	started  clock.Tick
	cold     bool // there was no value to serve
	reload   bool // its key has a copy that is only in doubt; see outage.go
	disabled bool // its cache was off; see disable.go
	maxKeys  int  // in a batch that has it, or 0 for the usual

	// Safe for concurrent use by themselves.
	demand    limit.Demand
	refresh   atomic.Bool // a Refresh wants its load
	nested    atomic.Bool // a loader has waited for it
	neverWait atomic.Bool // for another node's load, since that may be waiting for one of this flight's callers

	onlyForEarlier atomic.Bool // its result is for the callers who began before its load, whatever its answer says

	// Owned by the one goroutine that is advancing it.
	seen     snapshot
	progress progress

	// Guarded by the node's mutex.
	state        state
	loadingSince clock.Tick // from before the look that let it load, or 0
	beaten       bool       // its load has lost its lease, or a later Refresh has ended first
	outdated     bool       // its record may have changed since it last looked
	wake         protocol.Signal
	batch        *batch             // while it is queued
	running      *runningLoader     // once it is loading
	callers      []*context.Context // for the Observer, the first few of them

	waiters []*runningLoader // the loaders among its callers; guarded by nesting

	answered chan struct{} // closed once answer is set
	answer   answer
}

// An answer is how a flight ended. The zero answer sends every caller round again.
type answer struct {
	held       *Copy
	err        error
	loaded     bool // by this flight
	callerOnly bool // see calleronly.go
	at         clock.Time
	storeErr   error      // why the store could not confirm the copy, if it could not
	confirmed  clock.Tick // callers who began before this may take it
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

func (f *flight) ended() bool {
	select {
	case <-f.answered:
		return true
	default:
		return false
	}
}

// judgeFlight says what this node knows to have happened to the flight's key since a tick.
func (n *Node) judgeFlight(f *flight, since clock.Tick) protocol.Verdict {
	return n.ns.Judge(&protocol.Case{Watch: &f.watch, Since: since}, nil)
}

// unwanted reports whether the flight is loading a value that will not be kept. The caller holds n.mu.
func (n *Node) unwanted(f *flight) bool {
	return f.state == loading && (f.beaten || n.judgeFlight(f, f.loadingSince).Deleted)
}

// notify has the flight look at the store again, if it is waiting. The caller holds the node's mutex.
func (f *flight) notify() {
	f.outdated = true
	f.wake.Send()
}

// startFlight returns a new flight, for its caller to advance. The caller holds n.mu.
func (n *Node) startFlight(seen snapshot, loader *boundLoader) *flight {
	f := &flight{
		key:      seen.key,
		loader:   loader,
		watch:    changes.Watch{Key: n.changes.Track(changes.NameOf(seen.key.name)), Cache: n.cleared},
		started:  n.clock.Tick(),
		cold:     seen.held == nil,
		disabled: seen.isDisabled(),
		seen:     seen,
		progress: progress{replaces: seen.held},
		outdated: !n.mayClaim(&seen),
		answered: make(chan struct{}),
	}
	n.flights[f.key.user] = append(n.flights[f.key.user], f)
	n.group.newest[f.key.name] = f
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
	rest := slices.DeleteFunc(n.flights[f.key.user], func(other *flight) bool { return other == f })
	if len(rest) == 0 {
		delete(n.flights, f.key.user)
		delete(n.group.newest, f.key.name)
	} else {
		n.flights[f.key.user] = rest
		n.group.newest[f.key.name] = rest[len(rest)-1]
	}
	if f.batch != nil {
		f.batch.flightEnded()
	}
	if a.held != nil {
		delete(n.splits.badKeys, f.key.user)
		delete(n.ownFailures, f.key.user)
	}
	if f.progress.warming {
		n.warmer.flightEnded()
	}
	if f.onlyForEarlier.Load() && !mutant.Without(mutant.OwnLoadWhileOff) {
		a.confirmed = min(a.confirmed, f.loadingSince)
	}
	f.answer = a
	f.answer.at = n.clock.Now()
	close(f.answered)
}
