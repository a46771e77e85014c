package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/mutant"
)

// await waits for the flights of reads that have been waiting since a time. It returns the reads that have to go round
// again.
func (n *Node) await(ctx context.Context, reads []*read, since clock.Time) []*read {
	var impatient <-chan time.Time
	if patience := n.patience(ctx, reads); patience > 0 {
		timer := time.NewTimer(patience - n.clock.Now().Sub(since))
		defer timer.Stop()
		impatient = timer.C
	}
	var failed []*read
	for i, r := range reads {
		for !r.done && !r.flight.wait(ctx, impatient) {
			if err := ctx.Err(); err != nil {
				r.fail(err)
				break
			}
			impatient = nil
			n.fallBack(ctx, slices.DeleteFunc(slices.Clone(reads[i:]), func(r *read) bool {
				return r.flight.ended() || n.cfg.SoftTimeout == 0 && !r.inDoubt
			}))
		}
		r.leave()
		if !r.done && n.takeAnswer(r) != nil {
			failed = append(failed, r)
		}
		passOnCallerOnly(ctx, r)
	}
	n.fallBack(ctx, failed)
	return slices.DeleteFunc(reads, (*read).finished)
}

// patience returns how long reads wait before they take an earlier value, or 0 if they do not.
func (n *Node) patience(ctx context.Context, reads []*read) time.Duration {
	if n.cfg.SoftTimeout > 0 && slices.ContainsFunc(reads, n.hasFallback) {
		return n.cfg.SoftTimeout
	}
	return reloadPatience(ctx, reads)
}

// takeAnswer finishes a read whose flight has ended, and returns the flight's error; or readies it for another round.
//
// A caller takes an answer only if that was confirmed after the caller began. Otherwise:
//
//  1. A load reads the origin.
//  2. A Delete of the key returns.
//  3. A caller joins the load's flight, and is handed what was deleted.
func (n *Node) takeAnswer(r *read) error {
	a := &r.flight.answer
	r.disabled = r.disabled || r.flight.onlyForEarlier.Load()
	tooLate := a.confirmed <= r.began && !mutant.Without(mutant.LateJoinerRule)
	isOwn := r.leads && a.loaded
	tooOld := !isOwn && !a.held.state().TrustedAt(r.beganAt) // its load began over MaxLag before the read did
	r.callerOnly = a.callerOnly && isOwn
	switch {
	case a.callerOnly && !isOwn:
		r.turnedAway++
		n.goRound(r, &answer{})
	case tooLate || tooOld || a.held == nil && a.err == nil || r.refresh != nil && !r.isRefreshedBy(a):
		n.goRound(r, a)
	case a.err != nil:
		if !a.loaded && errors.Is(a.err, ErrBackoff) {
			n.counts.Backoffs.Add(1)
		}
		r.fail(failureFor(r.inside, a.err))
		return a.err
	case isOwn:
		r.finish(n.Result(a.held, Loaded, a.at))
	default:
		r.seen.item.Err = a.storeErr
		r.finish(n.Result(a.held, Shared, a.at))
	}
	return nil
}

// goRound readies a read for another round. Its look can then confirm the answer that the read came too late for.
func (n *Node) goRound(r *read, a *answer) {
	r.waited = true
	if r.refresh == nil && !r.flight.onlyForEarlier.Load() {
		r.awaited = a.held
	}
	r.seen = snapshot{key: r.seen.key, held: n.cfg.Table.Get(r.seen.key.user), lapsed: r.seen.lapsed}
	if r.seen.held == nil && a.held.isPrivate() {
		r.seen.held = a.held // the table had no room for it either
	}
}

func (n *Node) hasFallback(r *read) bool {
	return r.refresh == nil && r.seen.held.state().Use(n.clock.Now()) >= policy.AfterFailure
}

// fallBack serves the earlier value to the reads that may have it. It looks again first, because the value may have
// been deleted while they waited.
func (n *Node) fallBack(ctx context.Context, reads []*read) {
	reads = slices.DeleteFunc(reads, func(r *read) bool { return !n.hasFallback(r) })
	earlier := make([]snapshot, len(reads))
	for i, r := range reads {
		earlier[i] = r.seen
	}
	for i, s := range n.look(ctx, earlier) {
		r := reads[i]
		r.seen = s
		if n.hasFallback(r) && (s.item.Err == nil || !n.cfg.RequireStore) && !n.Closed() {
			now := n.clock.Now()
			r.finish(n.Result(s.held, Fallback, now))
			r.result.Stale = r.result.Stale || n.inDoubt(&s, now)
		}
	}
}
