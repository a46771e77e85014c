package engine

import (
	"context"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/changes"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/mutant"
)

// A baseline is how a key stood just after a Refresh was called. It tells which loads began later.
type baseline struct {
	began        clock.Tick
	known        bool // the store answered
	lease, value uint64
}

// precedes reports whether e is the result of a Refresh's load that began after the baseline. Such a load holds the
// lease from before it begins until it commits, so one that began earlier was in the record, as its lease or its value.
func (b baseline) precedes(e *Entry) bool {
	switch {
	case !e.state().HasResult() || !e.refreshed || e.Expired:
		return false
	case e.stored == nil:
		return e.confirmed.Load() > b.began
	case e.stored.loadedAt > b.began:
		return true
	}
	id := e.stored.value.ID
	return b.known && e.stored.revision != "" && id != b.lease && id != b.value
}

// enlist makes the flight's load a Refresh's, unless it has begun. It reports whether that load is one and comes after
// the baseline. The caller holds the node's mutex.
func (b baseline) enlist(f *flight) bool {
	if f.state == loading {
		return f.refresh.Load() && f.loadingSince > b.began
	}
	f.refresh.Store(true)
	return true
}

// Refresh returns the result of a load that begins after the call. It joins flights as a read does, and goes round
// again after each whose result is too old.
func (n *Node) Refresh(ctx context.Context, user any, loader Loader) (result Result) {
	k, err := n.keyOf(user, nil)
	if err != nil {
		return Result{Err: err}
	}
	base := &baseline{began: n.clock.LastTick()}
	r := &read{action: policy.Wait, refresh: base, result: &result}
	if outer := n.sourcesOf(ctx); outer != nil {
		defer n.noteSources(outer, []*read{r})
	}
	for first := true; !r.done; first = false {
		r.seen = n.look(ctx, []snapshot{{key: k, entry: n.cfg.Table.Get(user)}})[0]
		s, now := &r.seen, n.clock.Now()
		if first && n.store != nil && s.item.Err == nil {
			base.known, base.lease, base.value = true, s.record().Lease.Token, s.record().ValueID(n.cfg.Version)
		}
		switch {
		case n.Closed():
			r.fail(ErrClosed)
		case ctx.Err() != nil:
			r.fail(ctx.Err())
		case s.item.Err != nil && n.cfg.RequireStore:
			r.fail(n.asFailure(storeError(s.item.Err)))
		case base.precedes(s.entry):
			r.finish(n.Result(s.entry, Shared, now))
		case s.entry.state().BackingOff(now):
			n.counts.Backoffs.Add(1)
			r.fail(n.backoffError(s, now))
		default:
			if n.joinOrStart(ctx, []*read{r}, loader, now); !r.done {
				n.awaitRefresh(ctx, r)
			}
		}
	}
	if result.entry != nil && n.store != nil {
		n.distrustCopies(k, result.entry)
	}
	return result
}

// distrustCopies sends the key's next read to the store, since a look that overlapped the Refresh may have confirmed
// the old value. It spares a result that only this node has.
func (n *Node) distrustCopies(k key, result *Entry) {
	if e := n.cfg.Table.Peek(k.user); !e.sameAs(result) || e.stored.revision != "" {
		n.changes.Record(n.changeName(k), changes.Deleted)
	}
}

// awaitRefresh waits for the read's flight, and finishes the read if that has loaded for it, or failed to.
func (n *Node) awaitRefresh(ctx context.Context, r *read) {
	defer r.leave()
	switch a := &r.flight.answer; {
	case !r.flight.wait(ctx, nil):
		r.fail(ctx.Err())
	case r.late && !mutant.Without(mutant.NewLoadOnRefresh):
	case a.err != nil && (a.loaded || a.confirmed == clock.Last):
		r.fail(failureFor(r.inside, a.err))
	case a.loaded && a.confirmed > r.refresh.began: // or an earlier Delete may have left an earlier load's value
		r.finish(n.Result(a.entry, Loaded, a.at))
	}
}

// dropOlderLater sees to it that the value which a Refresh has failed to replace in the store is not served again.
func (n *Node) dropOlderLater(a attempt) {
	if n.store != nil && a.claim.Refresh && a.draft != nil {
		n.store.DeleteLater(a.flight.key.stored)
	}
}

// beatEarlierLoads keeps the key's other loads from replacing the flight's result. The caller holds n.mu.
func (n *Node) beatEarlierLoads(f *flight) {
	for _, other := range n.flights[f.key.user] {
		if other.state == loading && other.loadingSince < f.loadingSince {
			other.unwantedAt = n.clock.Tick()
		}
	}
}
