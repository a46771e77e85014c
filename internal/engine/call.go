package engine

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
)

// A callResult is what came of one call of a loader, until that is committed. A batch has one, unless it is split.
type callResult struct {
	*batchLoad
	loads  []keyLoad
	inputs *inputs
	stamp  record.Stamp // of its values

	err           error // if the call failed as a whole
	mayHaveBadKey bool  // one key could have caused err

	took   time.Duration
	ended  clock.Unix
	offset clock.Offset
}

// callLoader makes one call of the loader, for some or all of a batch's keys.
func (n *Node) callLoader(batch *batchLoad, loads []keyLoad, slot *limit.Slot, queued time.Duration) *callResult {
	loader := loads[0].flight.loader
	ctx := loader.ctx
	var observe OnLoadEnd
	if n.cfg.OnLoad != nil {
		ctx, observe = n.cfg.OnLoad(ctx, len(loads), loads[0].cause, n.callersOf(loads))
	}
	for _, kl := range loads {
		n.counts.Loads[kl.cause].Add(1)
	}

	began := n.clock.Now()
	r := n.callWithDeadline(ctx, n.newRunningLoader(batch, loads, slot), loads)
	ended := n.clock.Now()
	r.took = ended.Sub(began)
	r.offset = n.clock.Offset()
	r.ended = r.offset.Unix(ended)
	n.counts.LoadTime.Add(int64(r.took))

	var anyErr error
	for i := range r.loads {
		kl := &r.loads[i]
		kl.sources = r.inputs.sourcesOf(kl.flight.key.user)
		kl.err = cmp.Or(r.err, kl.err)
		if kl.err != nil {
			kl.draft = nil
			anyErr = kl.err
			continue
		}
		kl.draft.date(kl.claim.Token, r.ended, r.took, n.cfg.LeaseTTL)
		kl.draft.Stamp = r.stamp
		kl.draft.loadedAt = kl.since
		kl.draft.refreshed = kl.claim.Refresh
	}
	if observe != nil {
		observe(r.took, queued, anyErr, n.callersOf(loads))
	}
	return r
}

// failedCall returns the result of a call that failed as a whole.
func failedCall(batch *batchLoad, loads []keyLoad, err error) *callResult {
	return &callResult{batchLoad: batch, loads: slices.Clone(loads), inputs: new(inputs), err: err}
}

// callWithDeadline runs the loader on a goroutine of its own, so that the load ends on time whatever the loader does.
func (n *Node) callWithDeadline(ctx context.Context, l *runningLoader, loads []keyLoad) *callResult {
	defer l.ended.Store(true)
	if n.names.Group {
		n.group.loading.Add(1)
		defer n.group.loading.Add(-1)
	}
	ctx, detach := withLoader(ctx, l)
	ctx, cancel := context.WithDeadline(ctx, l.batch.deadline)
	defer cancel()

	returned := make(chan *callResult, 1)
	r := failedCall(l.batch, loads, errGoexit) // unless the loader returns
	r.mayHaveBadKey = true
	go func() {
		outcome := limit.Outcome{Failed: len(l.keys)}
		defer func() {
			if p := recover(); p != nil {
				r.err = n.asFailure(panicError(p, "a load"))
				n.log.Trouble("corral: a load panicked", "panic", p, "stack", string(debug.Stack()))
			}
			detach()
			l.slot.Release(outcome) // only now, even past the deadline: the origin is at work until the loader returns
			n.noteReturn(l)
			returned <- r
		}()
		l.slot.Begin(len(l.keys))
		var result LoadResult
		var err error
		RunAsLoader(func() { result, err = loads[0].flight.loader.Load(ctx, l.keys, n.saysNotFound) })
		timedOut := ctx.Err() != nil
		n.draftResults(r, l, result)
		r.err = n.asFailure(err)
		outcome = n.outcomeOf(r, result, timedOut)
		r.mayHaveBadKey = l.loadMany && ctx.Err() == nil && keyCouldCause(r.err)
	}()

	select {
	case r := <-returned:
		return r
	case <-ctx.Done():
		l.slot.TimedOut()
		n.noteStuck(l)
		err := fmt.Errorf("corral: the load outlasted LoadTimeout (%v): %w", n.cfg.LoadTimeout, ctx.Err())
		return failedCall(l.batch, loads, err)
	case <-n.ctx.Done():
		return failedCall(l.batch, loads, ErrClosed)
	}
}

// outcomeOf tells the Limiter what a call that has returned says of the origin. A key that failed because a source did,
// or because the origin was not asked, says nothing.
func (n *Node) outcomeOf(r *callResult, result LoadResult, timedOut bool) (o limit.Outcome) {
	if timedOut {
		return limit.Outcome{TimedOut: true}
	}
	for i, kl := range r.loads {
		err := r.err
		if err == nil && result.Keys[i].Err != nil {
			err = kl.err
		}
		switch {
		case err == nil:
			o.Answered++
		case isOriginFailure(err) && !handsOnBackoff(err) && !r.inputs.sourcesOf(kl.flight.key.user).failed:
			o.Failed++
		}
	}
	return o
}

// draftResults gives r what a loader has returned, and what it read. It calls the user's Adapt and codec.
func (n *Node) draftResults(r *callResult, l *runningLoader, result LoadResult) {
	r.inputs = l.inputs.take()
	r.stamp = r.head.Stamp
	for i, key := range result.Keys {
		if key.Value != nil && l.previous != nil && l.previous.Gave(key.Value) {
			r.keepLineageOf(l.replaces)
		}
		err := key.Err
		if err == nil {
			r.loads[i].draft, err = n.newDraft(l.keys[i], key.Value, r.inputs.tags)
		}
		r.loads[i].err = n.asFailure(err)
	}
	n.reportUnasked(result)
}

func (n *Node) reportUnasked(result LoadResult) {
	if len(result.Unasked) > 0 {
		n.log.Trouble("corral: a batch loader answered under keys that it was not asked for; they are ignored",
			"keys", len(result.Unasked), "key", result.Unasked[0])
	}
}

// keepLineageOf is for a loader that has returned the value which it got from Previous. That value keeps its stamp too,
// or this could happen:
//
//  1. The flight finds that the value stands.
//  2. One of its tags is deleted.
//  3. The load is stamped, and the loader returns the value without looking at what the tag stands for.
//
// A value that had expired takes the new count, since the loader has been asked for that very reason.
func (r *callResult) keepLineageOf(previous *Copy) {
	if !previous.meta.HasDependencies() || mutant.Without(mutant.PreviousSources) {
		return
	}
	r.inputs.keepFrom(previous.meta)
	r.stamp = previous.meta.Stamp
	if previous.Expired {
		r.stamp.Count = r.head.Count
	}
}
