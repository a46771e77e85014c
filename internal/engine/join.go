package engine

import (
	"context"
	"slices"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/mutant"
)

const maxLinkedCallers = 128

// joinable returns the flight that a caller who shares should join, or nil to start one. The caller holds n.mu.
//
// An unwanted load is not worth waiting for, so one more may start beside it. Only one: many deletes must not become as
// many loads.
func (n *Node) joinable(user any) *flight {
	flights := n.flights[user]
	if len(flights) == 0 || len(flights) == 1 && flights[0].unwanted() {
		return nil
	}
	return flights[len(flights)-1]
}

// coldFlight returns the key's flight if there is nothing to serve meanwhile, so that a caller can join it without
// asking the store.
func (n *Node) coldFlight(user any) *flight {
	n.mu.Lock()
	defer n.mu.Unlock()
	f := n.joinable(user)
	if f == nil || !f.cold || f.unwantedAt != 0 || n.changes.Invalidated(n.changeName(f.key)) > f.started {
		return nil
	}
	return f
}

// joinOrStart gives each read a flight. A read that has a value to go on with is served, and the others must leave
// their flights when they stop waiting.
func (n *Node) joinOrStart(ctx context.Context, reads []*read, loader Loader, now clock.Time) {
	// Refreshes are started apart, so that callers do not wait for keys that they already have.
	var awaited, background []*flight
	deadline, _ := ctx.Deadline()
	inside, j := callOf(ctx), n.jobOf(ctx, loader)

	n.mu.Lock()
	defer n.mu.Unlock()
	var outer outerCalls
	if inside != nil {
		nesting.Lock()
		defer nesting.Unlock()
		outer = inside.outerCalls(n)
	}
	if mutant.Without(mutant.SlotLending) {
		outer.slot = nil
	}
	for _, r := range reads {
		f, e := n.joinable(r.seen.key.user), r.seen.entry
		if !n.cfg.Strategy.Shares && r.refresh == nil {
			f = nil
		}
		running := f != nil || n.cfg.Strategy.Leases && e != nil && e.stored != nil && e.stored.leased
		waits := r.action == policy.Wait || r.action == policy.Lead && !running
		maxKeys, err := outer.checkWait(n.flights[r.seen.key.user])
		neverWait := waits && (maxKeys > 0 || outer.inLoadMany)
		switch {
		case n.Closed():
			r.fail(ErrClosed)
			continue
		case waits && err != nil:
			r.fail(err)
			continue
		case neverWait && f != nil && f.state >= claiming:
			f = nil
		}
		if r.leads = f == nil; r.leads {
			if f = n.startFlight(r.seen, j); waits {
				f.maxKeys, awaited = maxKeys, append(awaited, f)
			} else {
				background = append(background, f)
			}
		}
		if r.flight = f; !waits {
			r.finish(n.resultOf(r, now))
			if r.result.Refreshing = r.leads; running {
				n.counts.ServedDuringLoad.Add(1)
			}
			f.demand.Read()
			continue
		}
		if neverWait && !f.neverWait.Swap(true) && !r.leads {
			f.notify()
		}
		if r.refresh != nil {
			r.late = !r.refresh.enlist(f)
		}
		if n.cfg.OnLoad != nil && len(f.callers) < maxLinkedCallers {
			f.callers = append(f.callers, &ctx)
		}
		if r.inside = inside; inside != nil {
			f.waiters = append(f.waiters, inside)
			f.nested.Store(true)
		}
		if n.class != nil {
			r.caller = f.demand.Join(deadline, outer.slot)
		}
	}
	n.advanceLater(awaited)
	n.advanceLater(background)
}

// leave undoes what joinOrStart did for a read that waits.
func (r *read) leave() {
	r.caller.Leave()
	r.caller = limit.Caller{}
	if f := r.flight; r.inside != nil {
		nesting.Lock()
		defer nesting.Unlock()
		i := slices.Index(f.waiters, r.inside)
		f.waiters = slices.Delete(f.waiters, i, i+1)
	}
}

func (n *Node) jobOf(ctx context.Context, loader Loader) *job {
	switch {
	case loader != nil:
		return &job{ctx: context.WithoutCancel(ctx), loader: loader}
	case n.cfg.Loader != nil:
		return n.ownJob
	}
	return &job{ctx: context.WithoutCancel(ctx), loader: noLoader{}}
}

// noLoader stands in when neither the caller nor the cache has a loader.
type noLoader struct{}

func (noLoader) Load(context.Context, []any, func(error) bool) (LoadResult, error) {
	return LoadResult{}, ErrNoLoader
}

func (noLoader) TakesOneKey() bool { return false }
