package engine

import (
	"context"
	"iter"
	"slices"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/mutant"
)

const maxLinkedCallers = 128

// A boundLoader is a loader and its context. Only flights with the same one can share a call. A caller's loader is
// bound anew for each read, and the cache's own for good.
type boundLoader struct {
	Loader
	ctx context.Context // the caller's, without its cancellation
}

func (n *Node) bind(ctx context.Context, loader Loader) *boundLoader {
	switch {
	case loader != nil:
		return &boundLoader{loader, context.WithoutCancel(ctx)}
	case n.cfg.Loader != nil:
		return n.ownLoader
	}
	return &boundLoader{noLoader{}, context.WithoutCancel(ctx)}
}

// noLoader stands in when neither the caller nor the cache has a loader.
type noLoader struct{}

func (noLoader) Load(context.Context, []any, func(error) bool) (LoadResult, error) {
	return LoadResult{}, ErrNoLoader
}

func (noLoader) TakesOneKey() bool { return false }

// joinable returns the flight that a read which shares should join, or nil to start one. The caller holds n.mu.
//
// A load whose result the read will not get is not worth waiting for, so one more may start beside it. Only one: many
// deletes must not become as many loads.
func (n *Node) joinable(r *read) *flight {
	var newest *flight
	count := 0
	for f := range n.flightsFor(r) {
		newest = f
		count++
	}
	if count == 1 && (n.unwanted(newest) || newest.disabled && newest.state == loading && newest.loadingSince <= r.began) {
		return nil
	}
	return newest
}

// flightsFor yields the flights that a read could join, oldest first. The caller holds n.mu.
func (n *Node) flightsFor(r *read) iter.Seq[*flight] {
	return func(yield func(*flight) bool) {
		for _, f := range n.flights[r.seen.key.user] {
			if f.disabled == r.seen.isDisabled() && !yield(f) {
				return
			}
		}
	}
}

// coldFlight returns the key's flight if there is nothing to serve meanwhile, so that a caller can join it without a
// look.
func (n *Node) coldFlight(r *read) *flight {
	n.mu.Lock()
	defer n.mu.Unlock()
	f := n.joinable(r)
	if f == nil || !f.cold || f.beaten || !n.judgeFlight(f, f.started).Stands() {
		return nil
	}
	return f
}

// joinOrStart gives each read a flight. A read that has a value to go on with is served, and the others must leave
// their flights when they stop waiting.
func (n *Node) joinOrStart(ctx context.Context, reads []*read, loader Loader, now clock.Time) {
	inside := loaderOf(ctx)
	bound := n.bind(ctx, loader)
	n.mu.Lock()
	defer n.mu.Unlock()
	var outer outerLoaders
	if inside != nil {
		nesting.Lock()
		defer nesting.Unlock()
		outer = inside.outerLoaders(n)
	}

	// Refreshes are started apart, so that callers do not wait for keys that they already have.
	var awaited, background []*flight
	for _, r := range reads {
		waits := n.chooseFlight(r, bound, &outer, now)
		switch {
		case r.flight == nil:
		case waits:
			n.addWaiter(&ctx, r, inside, outer.slot)
			if r.leads {
				awaited = append(awaited, r.flight)
			}
		default:
			r.finish(n.resultOf(r, now))
			r.result.Refreshing = r.leads
			r.flight.demand.Read()
			if r.leads {
				background = append(background, r.flight)
			}
		}
	}
	n.advanceLater(awaited)
	n.advanceLater(background)
}

// chooseFlight finds or starts the read's flight, and reports whether the read is to wait for it. A read that is to
// have none is finished. The caller holds n.mu.
func (n *Node) chooseFlight(r *read, loader *boundLoader, outer *outerLoaders, now clock.Time) (waits bool) {
	r.flight = nil
	var f *flight
	switch {
	case r.turnedAway > 1:
		f = n.joinableAfterTurns(r)
	case n.cfg.Strategy.Shares || r.refresh != nil:
		f = n.joinable(r)
	}
	c := r.seen.held
	running := f != nil || n.cfg.Strategy.Leases && c != nil && c.stored != nil && c.stored.leased
	waits = r.action == policy.Wait || r.action == policy.Lead && !running
	maxKeys, cycleErr := outer.checkWait(n.flights[r.seen.key.user])
	neverWait := waits && (maxKeys > 0 || outer.inLoadMany)
	switch {
	case n.Closed():
		r.fail(ErrClosed)
		return false
	case r.inDoubt && (cycleErr != nil || f == nil && n.batches.reloads >= maxReloads):
		r.finish(n.resultOf(r, now))
		return false
	case waits && cycleErr != nil:
		r.fail(cycleErr)
		return false
	case !waits && running:
		n.counts.ServedDuringLoad.Add(1)
	}

	r.leads = f == nil || neverWait && f.state >= claiming
	neverWait = neverWait || r.turnedAway > 1
	if r.leads {
		f = n.startFlight(r.seen, loader)
		f.reload = r.inDoubt
		if waits {
			f.maxKeys = maxKeys
		}
	}
	if neverWait && !f.neverWait.Swap(true) && !r.leads {
		f.notify()
	}
	r.flight = f
	return waits
}

// addWaiter tells the read's flight who waits for it. lent is the slot of a loader that waits for the read, or nil. The
// caller holds n.mu, and nesting if the read is inside a loader.
func (n *Node) addWaiter(ctx *context.Context, r *read, inside *runningLoader, lent *limit.Slot) {
	f := r.flight
	if r.refresh != nil && !f.disabled { // whose every caller gets a load that began after it did
		r.late = !r.refresh.enlist(f)
	}
	if n.cfg.OnLoad != nil && len(f.callers) < maxLinkedCallers {
		f.callers = append(f.callers, ctx)
	}
	r.inside = inside
	if inside != nil {
		f.waiters = append(f.waiters, inside)
		f.nested.Store(true)
		inside.slot.Wait()
	}
	if mutant.Without(mutant.SlotLending) {
		lent = nil
	}
	if n.class != nil {
		deadline, _ := (*ctx).Deadline()
		r.caller = f.demand.Join(deadline, lent)
	}
}

// leave undoes addWaiter.
func (r *read) leave() {
	r.caller.Leave()
	r.caller = limit.Caller{}
	if r.inside != nil {
		r.inside.slot.Resume()
		nesting.Lock()
		defer nesting.Unlock()
		i := slices.Index(r.flight.waiters, r.inside)
		r.flight.waiters = slices.Delete(r.flight.waiters, i, i+1)
	}
}
