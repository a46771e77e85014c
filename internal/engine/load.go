package engine

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/internal/record"
)

// A batchLoad is a batch from its claims to its last commit: what all the calls of the loader for it have in common.
type batchLoad struct {
	all      []keyLoad // as they were claimed
	deadline time.Time // of all the calls together
	waitsFor leaseSet

	callerOnly *atomic.Bool // see calleronly.go

	head      record.Head // as it was before the first call
	headErr   error       // why that is only what the node remembered
	stampedAt clock.Time  // after it was read

	// takeClaims stops renewing the leases of some keys, and returns their claims as they then are.
	takeClaims func([]keyLoad) []protocol.Claim

	// backoffDraw is the jitter of the keys' back-offs. They share it, or a batch would be tried again key by key.
	backoffDraw float64
}

// A stamper gives a load its stamp. See [protocol.Namespace.Stamp].
type stamper func() (record.Head, error)

// readForStamp begins to read what the flights' load will need for its stamp, so that this shares a round trip with
// their claims.
func (n *Node) readForStamp(flights []*flight) stamper {
	if !n.ns.HasStore() || !slices.ContainsFunc(flights, func(f *flight) bool { return !f.disabled }) {
		return func() (record.Head, error) { return record.Head{}, nil }
	}
	tags := n.knownTags(flights)
	read := make(chan protocol.StampRead, 1)
	n.wg.Go(func() { read <- n.ns.ReadForStamp(n.ctx, tags) })
	return func() (record.Head, error) { return n.ns.Stamp(n.ctx, <-read, n.longestLife()) }
}

// longestLife returns how long the value of a load that begins now can be of use, unless Adapt gives it longer.
func (n *Node) longestLife() time.Duration {
	return n.cfg.TTL + max(n.cfg.StaleFor, n.cfg.StaleIfError) + n.cfg.LoadTimeout
}

// knownTags lists the keys' own tags, but for those of a value that has just been found to stand, which have records.
func (n *Node) knownTags(flights []*flight) (tags []string) {
	defer func() { _ = recover() }() // a panic recurs when the draft is made, and fails the load there
	for _, f := range flights {
		if f.progress.plan != loadAlone && !f.seen.held.state().HasResult() {
			tags = append(tags, n.cfg.Types.Tags(f.key.user)...)
		}
	}
	return tags
}

// load is the one way to load. It calls the loader, keeps the leases alive meanwhile, and commits.
func (n *Node) load(loads []keyLoad, takeStamp stamper, slot *limit.Slot, queued time.Duration) {
	batch := &batchLoad{all: loads, callerOnly: new(atomic.Bool), backoffDraw: random.Float64()}
	batch.takeClaims = n.keepLeases(batch)
	batch.head, batch.headErr = takeStamp()
	batch.stampedAt = n.clock.Now()
	if err := slot.Confirm(n.ctx); err != nil {
		slot.Release(limit.Outcome{})
		n.giveUpClaims(batch, n.limiterError(err))
		return
	}
	batch.deadline = time.Now().Add(n.cfg.LoadTimeout)
	if !n.gathers(loads[0].flight.loader) {
		n.settle(n.callLoader(batch, loads, slot, queued))
		return
	}

	slot.Keep()
	unsettled := n.splitIfFailed(n.callLoader(batch, loads, slot, queued), slot)
	slot.Drop()
	for _, r := range unsettled {
		n.settle(r)
	}
}

// giveUpClaims ends a batch whose loader is not to be called after all.
func (n *Node) giveUpClaims(batch *batchLoad, err error) {
	r := failedCall(batch, batch.all, err)
	for i := range r.loads {
		r.loads[i].err, r.loads[i].sources = err, &r.inputs.shared
	}
	n.commit(r)
}

// settle makes the results and errors of a call those of its keys.
func (n *Node) settle(r *callResult) {
	n.reportFailures(r)
	if r.callerOnly.Load() {
		n.finishForCaller(r)
		return
	}
	n.rememberFailures(r)
	n.stopWarmingIfSourceFailed(r)
	n.giveSources(r)
	n.keepNothingIfDisabled(r)
	n.commit(r)
}

// reportFailures counts and logs the keys that a call has failed. It names no key for an error that several share.
func (n *Node) reportFailures(r *callResult) {
	if r.err != nil && !onlyClosed(r.err) {
		if keys := len(byKey(r.loads)); keys > 1 {
			n.counts.LoadErrors.Add(uint64(len(r.loads)))
			n.log.Trouble("corral: a load failed for a whole batch", "keys", keys, "error", r.err)
			return
		}
	}
	for _, kl := range r.loads {
		if kl.err != nil && !onlyClosed(kl.err) {
			n.counts.LoadErrors.Add(1)
			n.log.Trouble("corral: a load failed", "key", kl.flight.key.user, "error", kl.err)
		}
	}
}

// callersOf returns the contexts of the first callers who have waited for the keys' flights, each once.
func (n *Node) callersOf(loads []keyLoad) (callers []context.Context) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var listed []*context.Context
	for _, kl := range loads {
		for _, ctx := range kl.flight.callers {
			if len(listed) < maxLinkedCallers && !slices.Contains(listed, ctx) {
				listed = append(listed, ctx)
				callers = append(callers, *ctx)
			}
		}
	}
	return callers
}
