package engine

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/internal/record"
)

// claimed is a batch from its claims to its last commit: what all the calls of the loader for it have in common.
type claimed struct {
	all      []attempt   // as they were claimed
	head     record.Head // as it was before the first call
	headErr  error       // why that is only what the node remembered
	deadline time.Time   // of all the calls together
	waitsFor leaseSet

	// takeClaims stops renewing the leases of some attempts, and returns their claims as they then are.
	takeClaims func([]attempt) []protocol.Claim

	// backoffDraw is the jitter of the keys' back-offs. They share it, or a batch would be tried again key by key.
	backoffDraw float64
}

// A run is the state of one call of a loader, from the call to the commit. A batch has one, unless it is split.
type run struct {
	*claimed
	attempts []attempt
	err      error // if the call failed as a whole
	took     time.Duration
	ended    clock.Unix
	offset   clock.Offset
	sources  sourceSet // of all its values

	mayHaveBadKey bool // one key could have caused err
}

// load is the one way to load. It calls the loader, keeps the leases alive meanwhile, and commits.
func (n *Node) load(attempts []attempt, slot *limit.Slot, queued time.Duration) {
	batch := &claimed{all: attempts, backoffDraw: random.Float64()}
	batch.takeClaims = n.keepLeases(batch)
	if n.store != nil {
		life := n.cfg.TTL + max(n.cfg.StaleFor, n.cfg.StaleIfError)
		n.store.PrepareTags(n.ctx, n.knownTags(attempts), life+n.cfg.LoadTimeout)
		batch.head, batch.headErr = n.store.Stamp(n.ctx, life)
	}
	batch.deadline = time.Now().Add(n.cfg.LoadTimeout)
	if !n.gathers(attempts[0].flight.job) {
		n.settle(n.runLoader(batch, slices.Clone(attempts), slot, queued))
		return
	}

	slot.Keep()
	whole := n.runLoader(batch, slices.Clone(attempts), slot, queued)
	keysToBlame := n.noteCall(whole)
	unsettled := []*run{whole}
	if whole.mayHaveBadKey {
		unsettled = n.splitBatch(whole, slot, keysToBlame)
	}
	slot.Drop()
	for _, r := range unsettled {
		n.settle(r)
	}
}

// runLoader makes one call of the loader, and writes what came of it in the attempts.
func (n *Node) runLoader(batch *claimed, attempts []attempt, slot *limit.Slot, queued time.Duration) *run {
	j := attempts[0].flight.job
	ctx := j.ctx
	var observe func(LoadEnd)
	if n.cfg.OnLoad != nil {
		background := len(n.callersOf(attempts)) == 0
		ctx, observe = n.cfg.OnLoad(ctx, LoadStart{Keys: len(attempts), Cause: attempts[0].cause, Background: background})
	}
	for _, a := range attempts {
		n.counts.Loads[a.cause].Add(1)
	}

	began := n.clock.Now()
	out := n.callLoader(ctx, n.newCall(batch, attempts, slot), j.loader, batch.deadline)
	r := &run{
		claimed: batch, attempts: attempts, err: out.err, mayHaveBadKey: out.mayHaveBadKey,
		took: out.ended.Sub(began), offset: n.clock.Offset(), sources: out.sources,
	}
	r.ended = r.offset.Unix(out.ended)
	n.counts.LoadTime.Add(int64(r.took))

	end := LoadEnd{Duration: r.took, Err: out.err, Queued: queued}
	for i := range attempts {
		a := &attempts[i]
		a.draft, a.err = out.of(i)
		if a.err != nil {
			end.Err = a.err
			continue
		}
		a.draft.date(a.claim.Token, r.ended, r.took, n.cfg.LeaseTTL)
		a.draft.Stamp = r.head.Stamp
		a.draft.loadedAt = a.flight.loadingSince
		a.draft.refreshed = a.claim.Refresh
	}
	if observe != nil {
		end.Callers = n.callersOf(attempts)
		observe(end)
	}
	return r
}

// settle makes a run's results and errors those of its keys.
func (n *Node) settle(r *run) {
	n.reportFailures(r)
	n.rememberFailures(r)
	n.inherit(r)
	n.commit(r)
}

// reportFailures counts and logs the keys that a run has failed. It names no key for an error that several share.
func (n *Node) reportFailures(r *run) {
	if r.err != nil && !onlyClosed(r.err) {
		if keys := len(byKey(r.attempts)); keys > 1 {
			n.counts.LoadErrors.Add(uint64(len(r.attempts)))
			n.log.Trouble("corral: a load failed for a whole batch", "keys", keys, "error", r.err)
			return
		}
	}
	for _, a := range r.attempts {
		if a.err != nil && !onlyClosed(a.err) {
			n.counts.LoadErrors.Add(1)
			n.log.Trouble("corral: a load failed", "key", a.flight.key.user, "error", a.err)
		}
	}
}

// callersOf returns the contexts of the first callers who have waited for the attempts' flights, each once.
func (n *Node) callersOf(attempts []attempt) (callers []context.Context) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var listed []*context.Context
	for _, a := range attempts {
		for _, ctx := range a.flight.callers {
			if len(listed) < maxLinkedCallers && !slices.Contains(listed, ctx) {
				listed, callers = append(listed, ctx), append(callers, *ctx)
			}
		}
	}
	return callers
}

// knownTags lists the keys' own tags, but for those of a value that has just been found to stand, which have records.
func (n *Node) knownTags(attempts []attempt) (tags []string) {
	defer func() { _ = recover() }() // a panic recurs when the draft is made, and fails the load there
	for _, a := range attempts {
		if !a.local && !a.flight.seen.entry.state().HasResult() {
			tags = append(tags, n.cfg.Types.Tags(a.flight.key.user)...)
		}
	}
	return tags
}

// output is what came of calling a loader: for each key a draft or an error, or one error for all.
type output struct {
	drafts  []*draft
	errs    []error
	sources sourceSet
	err     error
	ended   clock.Time

	mayHaveBadKey bool // as in run
}

func (out *output) of(i int) (*draft, error) {
	if out.err != nil {
		return nil, out.err
	}
	return out.drafts[i], out.errs[i]
}

// callLoader runs the loader on a goroutine of its own, so that the load ends on time whatever the loader does.
func (n *Node) callLoader(ctx context.Context, c *call, loader Loader, deadline time.Time) output {
	defer c.ended.Store(true)
	if n.names.Group {
		n.group.loading.Add(1)
		defer n.group.loading.Add(-1)
	}
	ctx, detach := withCall(ctx, c)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()

	returned := make(chan output, 1)
	go func() {
		out := output{err: errGoexit, mayHaveBadKey: true} // unless it returns
		outcome := limit.Failed
		defer func() {
			if r := recover(); r != nil {
				out.err = n.asFailure(panicError(r, "a load"))
				n.log.Trouble("corral: a load panicked", "panic", r, "stack", string(debug.Stack()))
			}
			detach()
			out.ended = n.clock.Now()
			c.slot.Release(outcome) // only now, even past the deadline: the origin is at work until the loader returns
			returned <- out
		}()
		c.slot.Begin(len(c.keys))
		result, err := loader.Load(ctx, c.keys, n.saysNotFound)
		out.sources = c.sources.take()
		if ctx.Err() != nil {
			outcome = limit.TimedOut
		} else if err == nil {
			outcome = limit.Succeeded
		}
		out.drafts = make([]*draft, len(result.Keys))
		out.errs = make([]error, len(result.Keys))
		for i, r := range result.Keys {
			out.drafts[i], out.errs[i] = n.draftOf(c.keys[i], r, out.sources.tags)
		}
		if len(result.Unasked) > 0 {
			n.log.Trouble("corral: a batch loader answered under keys that it was not asked for; they are ignored",
				"keys", len(result.Unasked), "key", result.Unasked[0])
		}
		out.err = n.asFailure(err)
		out.mayHaveBadKey = c.loadMany && ctx.Err() == nil && keyCouldCause(out.err)
	}()

	select {
	case out := <-returned:
		return out
	case <-ctx.Done():
		c.slot.TimedOut()
		err := fmt.Errorf("corral: the load outlasted LoadTimeout (%v): %w", n.cfg.LoadTimeout, ctx.Err())
		return output{ended: n.clock.Now(), err: err}
	case <-n.ctx.Done():
		return output{ended: n.clock.Now(), err: ErrClosed}
	}
}

// draftOf returns the draft for what a loader made of one key, or the error that fails the key.
func (n *Node) draftOf(user any, r KeyResult, tags []string) (*draft, error) {
	if r.Err != nil {
		return nil, n.asFailure(r.Err)
	}
	d, err := n.newDraft(user, r.Value, tags)
	return d, n.asFailure(err)
}
