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

// A Miss is a key for which [Node.Hit] and [Node.StoreHit] were not enough, with what they were given and returned.
type Miss struct {
	Key  any
	Copy *Copy
	Draw float64
	Seen *Seen
}

// Seen is a look that a read has made already.
type Seen snapshot

// A Result is corral.Result, with its error.
type Result struct {
	Value             Boxed
	Age               time.Duration
	Stale, Refreshing bool
	Outcome           Outcome
	Err               error

	from *Copy // or nil
}

// Result returns what a caller gets for a copy.
func (n *Node) Result(c *Copy, outcome Outcome, now clock.Time) Result {
	r := Result{Value: c.Value(), Age: max(now.Sub(c.Loaded), 0), Outcome: outcome, from: c}
	r.Stale = outcome != Loaded && outcome != Shared && now >= c.state().StaleAt()
	if c.Content == policy.NotFound {
		r.Err = n.notFound
	}
	return r
}

// A read is one caller's progress towards one key's result.
type read struct {
	seen      snapshot
	draw      float64
	refresh   *baseline  // nil unless it is a Refresh
	forLoader bool       // a loader builds on its result
	began     clock.Tick // the last one before it did
	beganAt   clock.Time

	bypassed bool // see bypass.go
	disabled bool // it has found its cache off, or waited for a result that was built from one that is

	// See calleronly.go.
	callerOnly bool
	turnedAway int

	// For this round.
	action  policy.Action
	inDoubt bool    // see outage.go
	flight  *flight // that it waits for
	leads   bool    // it started that flight
	late    bool    // it is a Refresh, and that flight's load will not do
	caller  limit.Caller
	inside  *runningLoader // that it is made in, while it waits

	waited  bool  // in an earlier round
	awaited *Copy // the result of the last round's flight, which it joined too late to take unchecked

	done   bool
	result *Result
}

func (r *read) finish(result Result) {
	r.done = true
	*r.result = result
}

func (r *read) fail(err error) { r.finish(Result{Err: err}) }

func (r *read) finished() bool { return r.done }

// newReads returns a read for each miss, and the results that they will fill in.
func newReads(misses []Miss) (reads []*read, results []Result) {
	if len(misses) == 1 { // the commonest case, in one allocation
		one := new(struct {
			read    read
			reads   [1]*read
			results [1]Result
		})
		one.reads[0] = one.read.begin(misses[0], &one.results[0])
		return one.reads[:], one.results[:]
	}
	all := make([]read, len(misses))
	reads = make([]*read, len(misses))
	results = make([]Result, len(misses))
	for i, m := range misses {
		reads[i] = all[i].begin(m, &results[i])
	}
	return reads, results
}

func (r *read) begin(m Miss, result *Result) *read {
	r.seen = snapshot{key: key{user: m.Key}, held: m.Copy}
	if m.Seen != nil {
		r.seen = snapshot(*m.Seen)
	}
	r.draw = cmp.Or(m.Draw, newDraw())
	r.result = result
	return r
}

// Read returns a result for each miss. A nil loader is the cache's own.
func (n *Node) Read(ctx context.Context, misses []Miss, loader Loader) []Result {
	reads, results := newReads(misses)
	waited, firstWaiter := n.readAll(ctx, reads, loader)
	for i := range results {
		n.counts.Reads.Add(uint8(results[i].Outcome))
		if n.cfg.KeepWarm > 0 && results[i].Err == nil && results[i].Outcome != Bypassed {
			n.noteRead(n.cfg.Table.Peek(misses[i].Key), n.clock.Now())
		}
	}
	if firstWaiter != nil {
		n.counts.WaitTime.Add(int64(waited))
		if n.cfg.OnWait != nil {
			n.cfg.OnWait(ctx, waited, firstWaiter.Outcome)
		}
	}
	return results
}

// readAll finishes the reads, in as many rounds as that takes: decide, act, await. It writes over the slice. If any has
// waited, it returns for how long, and the result of the first.
func (n *Node) readAll(
	ctx context.Context, pending []*read, loader Loader,
) (waited time.Duration, firstWaiter *Result) {
	began := n.clock.LastTick()
	outer := n.outerOf(ctx)
	bypassed := Bypasses(ctx)
	for _, r := range pending {
		r.began = began
		r.bypassed = bypassed
		r.forLoader = outer != nil
	}
	if outer != nil {
		defer n.noteSources(ctx, outer, slices.Clone(pending))
	}
	if bypassed {
		n.readBypassed(ctx, pending, loader)
		return 0, nil
	}
	var waitingSince clock.Time
	for len(pending) > 0 {
		now := n.decide(ctx, pending, n.cfg.Strategy.Shares)
		pending = n.act(ctx, pending, loader, now)
		if len(pending) == 0 {
			break
		}
		if firstWaiter == nil {
			firstWaiter = pending[0].result
			waitingSince = now
		}
		pending = n.await(ctx, pending, waitingSince)
	}
	if firstWaiter == nil {
		return 0, nil
	}
	return n.clock.Now().Sub(waitingSince), firstWaiter
}

// Peek returns what Read would without waiting, and starts no flight.
func (n *Node) Peek(ctx context.Context, user any) Result {
	reads, results := newReads([]Miss{{Key: user, Copy: n.cfg.Table.Get(user), Draw: 1}})
	r := reads[0]
	// The cache's own loader may copy what it finds, so as for a source, a near copy is not enough.
	inside := loaderOf(ctx)
	r.forLoader = inside != nil && inside.node.group == n.group

	n.peek(ctx, r)
	if outer := n.outerOf(ctx); outer != nil {
		n.noteSources(ctx, outer, reads)
	}
	return results[0]
}

func (n *Node) peek(ctx context.Context, r *read) {
	if Bypasses(ctx) && !n.Closed() {
		if n.nameKey(r) {
			r.fail(ErrMiss)
		}
		return
	}
	now := n.decide(ctx, []*read{r}, false)
	switch {
	case r.done:
	case r.action <= policy.Lead:
		r.finish(n.resultOf(r, now))
	default:
		r.fail(ErrMiss)
	}
}

// decide sets each read's action, and returns the time that it decided at. It looks at the keys for which the node's
// copy will not do. With mayJoin it skips those that already have a flight and no value to serve meanwhile.
func (n *Node) decide(ctx context.Context, reads []*read, mayJoin bool) clock.Time {
	unsure := make([]*read, 0, 1)
	earlier := make([]snapshot, 0, 1)
	look := (*Node).lookBriefly
	now := n.clock.Now()
	for _, r := range reads {
		r.beganAt = cmp.Or(r.beganAt, now)
		need := n.prepare(r, mayJoin, now)
		if need == fullLook {
			look = (*Node).look
		}
		if need != noLook {
			unsure = append(unsure, r)
			earlier = append(earlier, r.seen)
		}
	}
	if len(unsure) > 0 {
		for i, s := range look(n, ctx, earlier) {
			unsure[i].seen = s
		}
		now = n.clock.Now()
	}

	disabled := n.Disabled() // which the look may have shown
	for _, r := range reads {
		switch err := r.seen.item.Err; {
		case r.done:
		case n.Closed():
			r.fail(ErrClosed)
		case disabled || r.seen.isDisabled():
			r.seen = disabledSnapshot(r.seen.key)
			r.action = policy.Wait
			r.inDoubt = false
			r.disabled = true
		case err != nil && ctx.Err() != nil:
			r.fail(ctx.Err())
		case err != nil && n.cfg.RequireStore:
			r.fail(n.readError(err))
		case r.refresh != nil:
			r.action = n.decideRefresh(r, now)
		default:
			r.action = n.cfg.Strategy.Decide(r.seen.held.state(), now, n.cfg.Beta, r.draw)
			r.inDoubt = n.inDoubt(&r.seen, now)
		}
	}
	return now
}

// A lookNeed says whether a read must look at its key before it decides.
type lookNeed uint8

const (
	noLook    lookNeed = iota
	briefLook          // see lookBriefly
	fullLook
)

// prepare names the read's key, or fails the read, and says what look it needs.
func (n *Node) prepare(r *read, mayJoin bool, now clock.Time) lookNeed {
	s := &r.seen
	if s.at != 0 {
		return noLook // StoreHit has made it
	}
	if s.held == nil && mayJoin && r.refresh == nil && !n.Disabled() && n.ns.KnowsSwitches() {
		if f := n.coldFlight(r); f != nil {
			s.key = f.key
			return noLook
		}
	}
	if !n.nameKey(r) {
		return noLook
	}
	if n.Disabled() {
		n.useStore() // by which the member's name stays known, and a fixed limit's share up to date
		*s = disabledSnapshot(s.key)
		return noLook
	}
	// A source must be confirmed after the outer load began, or it could have been invalidated unseen before.
	mustConfirm := r.refresh != nil || r.forLoader && !mutant.Without(mutant.ConfirmedSources)
	if mustConfirm || s.held == nil || n.trustFor == 0 {
		return fullLook
	}
	switch action := n.cfg.Strategy.Decide(s.held.state(), now, n.cfg.Beta, r.draw); {
	case action == policy.Lead || action == policy.Wait:
		return fullLook
	case n.trusts(s.held, now):
		return noLook
	case n.insideNearTTL(s.held, now) && n.asKnownHere(s.held) == s.held:
		return briefLook
	}
	return fullLook
}

// nameKey gives the read's key its name, or fails the read and reports false.
func (n *Node) nameKey(r *read) bool {
	var err error
	r.seen.key, err = n.keyOf(r.seen.key.user, r.seen.held)
	if err != nil {
		r.fail(err)
	}
	return err == nil
}

// resultOf returns the copy that the read saw as its result.
func (n *Node) resultOf(r *read, now clock.Time) Result {
	c := r.seen.held
	outcome := n.HitOutcome()
	switch fresh := c.state().Use(now) == policy.AsFresh && !r.inDoubt; {
	case r.waited && fresh:
		outcome = Shared
	case r.waited:
		outcome = Fallback
	case !fresh:
		outcome = StaleHit
	case r.seen.at != 0 && !errors.Is(r.seen.item.Err, storeclient.ErrDown):
		outcome = Hit
	}
	result := n.Result(c, outcome, now)
	result.Stale = result.Stale || r.inDoubt
	return result
}

// confirmsAwaited reports whether the read's look has found that the result which it waited for stands.
func (r *read) confirmsAwaited() bool {
	c := r.seen.held
	if r.awaited == nil || !c.sameAs(r.awaited) || r.inDoubt {
		return false
	}
	return c.state().HasResult() && !c.Expired && c.state().TrustedAt(r.beganAt)
}

// act finishes the reads that need not wait, starts or joins the flights that are called for, and returns the reads
// that wait.
func (n *Node) act(ctx context.Context, reads []*read, loader Loader, now clock.Time) []*read {
	for _, r := range reads {
		c := r.seen.held
		switch {
		case r.inDoubt && (r.waited || c.state().BackingOff(now)):
			r.action = policy.Serve
		case r.inDoubt:
			r.action = policy.Wait
		case r.forLoader:
			r.action = policy.ForSource(r.action, c.state(), now)
		}
		switch {
		case r.done:
		case r.refresh != nil && r.action == policy.Serve,
			r.confirmsAwaited():
			r.finish(n.Result(c, Shared, now)) // at any age, since the TTL may be shorter than this round took
		case r.action == policy.Serve:
			r.finish(n.resultOf(r, now))
			if r.result.Stale && c.state().BackingOff(now) {
				n.counts.Backoffs.Add(1)
			}
		case r.action == policy.Refuse:
			n.counts.Backoffs.Add(1)
			r.fail(failureFor(loaderOf(ctx), n.backoffError(&r.seen, now)))
		case r.action == policy.Wait && ctx.Err() != nil:
			r.fail(ctx.Err())
		}
	}
	reads = slices.DeleteFunc(reads, (*read).finished)
	if len(reads) == 0 {
		return nil
	}
	n.joinOrStart(ctx, reads, loader, now)
	return slices.DeleteFunc(reads, (*read).finished)
}
