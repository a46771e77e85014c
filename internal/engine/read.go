package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/storeclient"
)

// A Miss is a key for which [Node.Hit] was not enough, with what that was given and returned.
type Miss struct {
	Key   any
	Entry *Entry
	Draw  float64
}

// A Result is corral.Result, with its error.
type Result struct {
	Value             Boxed
	Age               time.Duration
	Stale, Refreshing bool
	Outcome           Outcome
	Err               error

	entry *Entry // that it is from, or nil
}

// A read is one caller's progress towards one key's result.
type read struct {
	seen    snapshot
	draw    float64
	refresh *baseline // nil unless it is a Refresh
	source  bool      // it is made by a loader of the node's group

	// For this round.
	action policy.Action
	flight *flight // that it waits for
	leads  bool    // it started that flight
	late   bool    // it is a Refresh, and that flight's load will not do
	caller limit.Caller
	inside *call // the loader that it is made in, while it waits

	waited  bool   // in an earlier round
	awaited *Entry // the result of the last round's flight, which it joined too late to take unchecked

	done   bool
	result *Result
}

func (r *read) finish(result Result) { r.done, *r.result = true, result }

func (r *read) fail(err error) { r.finish(Result{Err: err}) }

func (r *read) finished() bool { return r.done }

// newReads returns a read for each miss, and the results that they will fill in.
func newReads(misses []Miss, source bool) (reads []*read, results []Result) {
	var all []read
	if n := len(misses); n == 1 { // the commonest case, in one allocation
		one := new(struct {
			all     [1]read
			reads   [1]*read
			results [1]Result
		})
		all, reads, results = one.all[:], one.reads[:], one.results[:]
	} else {
		all, reads, results = make([]read, n), make([]*read, n), make([]Result, n)
	}
	for i, m := range misses {
		seen := snapshot{key: key{user: m.Key}, entry: m.Entry}
		all[i] = read{seen: seen, draw: cmp.Or(m.Draw, newDraw()), source: source, result: &results[i]}
		reads[i] = &all[i]
	}
	return reads, results
}

// Read returns a result for each miss, in as many rounds as that takes: decide, join a flight, wait. A nil loader
// is the cache's own.
//
// A caller takes a flight's answer only if that was confirmed after the caller began. Otherwise a load could begin, a
// Delete return, and a caller then join the flight and be handed what was deleted. Such a caller goes round again.
func (n *Node) Read(ctx context.Context, misses []Miss, loader Loader) []Result {
	began := n.clock.LastTick()
	outer := n.sourcesOf(ctx)
	pending, results := newReads(misses, outer != nil)
	if outer != nil {
		defer n.noteSources(outer, slices.Clone(pending))
	}
	var waitingSince clock.Time
	var firstWaiter *Result
	for len(pending) > 0 {
		now := n.decide(ctx, pending, n.cfg.Strategy.Shares)
		if pending = n.act(ctx, pending, loader, now); len(pending) > 0 {
			if firstWaiter == nil {
				firstWaiter, waitingSince = pending[0].result, now
			}
			pending = n.await(ctx, pending, began, waitingSince)
		}
	}
	for i := range results {
		n.counts.Reads.Add(uint8(results[i].Outcome))
		if n.cfg.KeepWarm > 0 && results[i].Err == nil {
			n.noteRead(n.cfg.Table.Peek(misses[i].Key), n.clock.Now())
		}
	}
	if firstWaiter != nil {
		took := n.clock.Now().Sub(waitingSince)
		if n.counts.WaitTime.Add(int64(took)); n.cfg.OnWait != nil {
			n.cfg.OnWait(ctx, took, firstWaiter.Outcome)
		}
	}
	return results
}

// Peek returns what Read would without waiting, and starts no flight.
func (n *Node) Peek(ctx context.Context, user any) Result {
	outer, inside := n.sourcesOf(ctx), callOf(ctx)
	// The cache's own loader may copy what it finds, so as for a source, a near copy is not enough.
	confirm := outer != nil || inside != nil && inside.node == n
	reads, results := newReads([]Miss{{Key: user, Entry: n.cfg.Table.Get(user), Draw: 1}}, confirm)
	if outer != nil {
		defer n.noteSources(outer, reads)
	}
	switch r, now := reads[0], n.decide(ctx, reads, false); {
	case r.done:
	case r.action <= policy.Lead:
		r.finish(n.resultOf(r, now))
	default:
		r.fail(ErrMiss)
	}
	return results[0]
}

// decide sets each read's action, and returns the time that it decided at. It asks the store about the keys for which
// a near copy will not do. With mayJoin it skips those that already have a flight and no value to serve meanwhile.
func (n *Node) decide(ctx context.Context, reads []*read, mayJoin bool) clock.Time {
	unsure, earlier := make([]*read, 0, 1), make([]snapshot, 0, 1)
	look, now := (*Node).lookBriefly, n.clock.Now()
	for _, r := range reads {
		s := &r.seen
		if s.entry == nil && mayJoin && n.store != nil {
			if f := n.coldFlight(s.key.user); f != nil {
				s.key = f.key
				continue
			}
		}
		k, err := n.keyOf(s.key.user, s.entry)
		if s.key = k; err != nil {
			r.fail(err)
			continue
		}
		action := n.cfg.Strategy.Decide(s.entry.state(), now, n.cfg.Beta, r.draw)
		// A source must be confirmed after the outer load began, or it could have been invalidated unseen before.
		mustConfirm := r.source && !mutant.Without(mutant.ConfirmedSources)
		enough := action != policy.Lead && action != policy.Wait && !mustConfirm
		if enough && n.trusts(s.entry, now) {
			continue
		}
		if !enough || n.store == nil || !n.insideNearTTL(s.entry, now) || n.applyChanges(s.entry) != s.entry {
			look = (*Node).look
		}
		unsure, earlier = append(unsure, r), append(earlier, *s)
	}
	if len(unsure) > 0 {
		for i, s := range look(n, ctx, earlier) {
			unsure[i].seen = s
		}
		now = n.clock.Now()
	}
	for _, r := range reads {
		switch err := r.seen.item.Err; {
		case r.done:
		case n.Closed():
			r.fail(ErrClosed)
		case err != nil && ctx.Err() != nil:
			r.fail(ctx.Err())
		case err != nil && n.cfg.RequireStore:
			r.fail(n.asFailure(storeError(err)))
		default:
			r.action = n.cfg.Strategy.Decide(r.seen.entry.state(), now, n.cfg.Beta, r.draw)
		}
	}
	return now
}

// resultOf returns the entry that the read saw as its result.
func (n *Node) resultOf(r *read, now clock.Time) Result {
	outcome := n.HitOutcome()
	switch fresh := r.seen.entry.state().Use(now) == policy.AsFresh; {
	case r.waited && fresh:
		outcome = Shared
	case r.waited:
		outcome = Fallback
	case !fresh:
		outcome = StaleHit
	case r.seen.at != 0 && !errors.Is(r.seen.item.Err, storeclient.ErrDown):
		outcome = Hit
	}
	return n.Result(r.seen.entry, outcome, now)
}

// act finishes the reads that need not wait, starts or joins the flights that are called for, and returns the reads
// that wait.
func (n *Node) act(ctx context.Context, reads []*read, loader Loader, now clock.Time) []*read {
	for _, r := range reads {
		if r.source {
			r.action = policy.ForSource(r.action, r.seen.entry.state(), now)
		}
		switch e := r.seen.entry; {
		case r.done:
		case r.awaited != nil && e.sameAs(r.awaited) && e.state().HasResult() && !e.Expired:
			r.finish(n.Result(e, Shared, now)) // at any age, since the TTL may be shorter than this round took
		case r.action == policy.Serve:
			if r.finish(n.resultOf(r, now)); r.result.Stale {
				n.counts.Backoffs.Add(1)
			}
		case r.action == policy.Refuse:
			n.counts.Backoffs.Add(1)
			r.fail(n.backoffError(&r.seen, now))
		case r.action == policy.Wait && ctx.Err() != nil:
			r.fail(ctx.Err())
		}
	}
	if reads = slices.DeleteFunc(reads, (*read).finished); len(reads) > 0 {
		n.joinOrStart(ctx, reads, loader, now)
	}
	return slices.DeleteFunc(reads, (*read).finished)
}

// await waits for the reads' flights, and returns the reads that have to go round again.
func (n *Node) await(ctx context.Context, reads []*read, began clock.Tick, since clock.Time) []*read {
	var soft <-chan time.Time
	if n.cfg.SoftTimeout > 0 && slices.ContainsFunc(reads, n.hasFallback) {
		timer := time.NewTimer(n.cfg.SoftTimeout - n.clock.Now().Sub(since))
		defer timer.Stop()
		soft = timer.C
	}
	var failed []*read
	for i, r := range reads {
		for !r.done && !r.flight.wait(ctx, soft) {
			if err := ctx.Err(); err != nil {
				r.fail(err)
			} else {
				soft = nil
				n.fallBack(ctx, slices.DeleteFunc(slices.Clone(reads[i:]), func(r *read) bool { return r.flight.ended() }))
			}
		}
		r.leave()
		switch a := &r.flight.answer; {
		case r.done:
		case a.confirmed <= began && !mutant.Without(mutant.LateJoinerRule):
			r.waited, r.awaited = true, a.entry
			r.seen = snapshot{key: r.seen.key, entry: n.cfg.Table.Get(r.seen.key.user), lapsed: r.seen.lapsed}
		case a.err != nil:
			if !a.loaded && errors.Is(a.err, ErrBackoff) {
				n.counts.Backoffs.Add(1)
			}
			r.fail(failureFor(r.inside, a.err))
			failed = append(failed, r)
		case r.leads && a.loaded:
			r.finish(n.Result(a.entry, Loaded, a.at))
		default:
			r.seen.item.Err = a.storeErr
			r.finish(n.Result(a.entry, Shared, a.at))
		}
	}
	n.fallBack(ctx, failed)
	return slices.DeleteFunc(reads, (*read).finished)
}

func (n *Node) hasFallback(r *read) bool {
	return r.seen.entry.state().Use(n.clock.Now()) >= policy.AfterFailure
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
		if r.seen = s; n.hasFallback(r) && (s.item.Err == nil || !n.cfg.RequireStore) && !n.Closed() {
			r.finish(n.Result(s.entry, Fallback, n.clock.Now()))
		}
	}
}
