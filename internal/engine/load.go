package engine

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/internal/record"
)

// A run is the state of one call of a loader, from before the call to the commit.
type run struct {
	attempts []attempt
	head     record.Head // as it was before the call
	headErr  error       // why that is only what the node remembered
	ended    clock.Unix
	offset   clock.Offset
	sources  sourceSet // of all its values
	waitsFor leaseSet

	// backoffDraw is the jitter of its keys' back-offs. They share it, or a batch would be tried again key by key.
	backoffDraw float64
}

// load is the one way to load. It calls the loader, keeps the leases alive meanwhile, and commits.
func (n *Node) load(attempts []attempt, slot *limit.Slot, queued time.Duration) {
	j, r := attempts[0].flight.job, run{attempts: attempts, backoffDraw: random.Float64()}
	stopRenewing := n.keepLeases(&r)
	if n.store != nil {
		life := n.cfg.TTL + max(n.cfg.StaleFor, n.cfg.StaleIfError)
		n.store.PrepareTags(n.ctx, n.knownTags(attempts), life+n.cfg.LoadTimeout)
		r.head, r.headErr = n.store.Stamp(n.ctx, life)
	}
	ctx, observe := j.ctx, (func(LoadEnd))(nil)
	if n.cfg.OnLoad != nil {
		background := len(n.callersOf(attempts)) == 0
		ctx, observe = n.cfg.OnLoad(ctx, LoadStart{Keys: len(attempts), Cause: attempts[0].cause, Background: background})
	}

	for _, a := range attempts {
		n.counts.Loads[a.cause].Add(1)
	}
	began := n.clock.Now()
	out := n.callLoader(ctx, n.newCall(&r, slot), j.loader)
	end := LoadEnd{Duration: out.ended.Sub(began), Err: out.err, Queued: queued}
	n.counts.LoadTime.Add(int64(end.Duration))
	r.offset = n.clock.Offset()
	r.ended, r.sources = r.offset.Unix(out.ended), out.sources
	for i := range attempts {
		a := &attempts[i]
		if a.draft, a.err = out.of(i); a.err == nil {
			a.draft.date(a.claim.Token, r.ended, end.Duration, n.cfg.LeaseTTL)
			a.draft.Stamp, a.draft.loadedAt, a.draft.refreshed = r.head.Stamp, a.flight.loadingSince, a.claim.Refresh
		} else if !everyPart(a.err, isAny(ErrClosed)) {
			end.Err = a.err
			n.counts.LoadErrors.Add(1)
			n.log.Trouble("corral: a load failed", "key", a.flight.key.user, "error", a.err)
		}
	}
	if observe != nil {
		end.Callers = n.callersOf(attempts)
		observe(end)
	}
	n.noteFailures(attempts)
	n.rememberFailures(&r)
	n.inherit(&r)
	n.commit(&r, stopRenewing)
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
}

func (out *output) of(i int) (*draft, error) {
	if out.err != nil {
		return nil, out.err
	}
	return out.drafts[i], out.errs[i]
}

// callLoader runs the loader on a goroutine of its own, so that the load ends on time whatever the loader does.
func (n *Node) callLoader(ctx context.Context, c *call, loader Loader) output {
	defer c.ended.Store(true)
	if n.names.Group {
		n.group.loading.Add(1)
		defer n.group.loading.Add(-1)
	}
	ctx, detach := withCall(ctx, c)
	ctx, cancel := context.WithTimeout(ctx, n.cfg.LoadTimeout)
	defer cancel()

	returned := make(chan output, 1)
	go func() {
		out, outcome := output{err: errGoexit}, limit.Failed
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
