package engine

import (
	"context"
	"sync/atomic"

	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/limit"
)

// A runningLoader is one call of a loader, until it returns. It travels in the loader's context, so that nested reads
// can find it.
type runningLoader struct {
	node     *Node
	keys     []any
	batch    *batchLoad // all of it, since the rest of one that is split waits for this call too
	loadMany bool       // the loader is Options.LoadMany
	slot     *limit.Slot

	replaces *Copy    // nil unless it loads one key, whose value is still of some use
	previous Previous // nil unless that value is for corral.Previous too

	ended  atomic.Bool // it has returned, or LoadTimeout or Close has ended its load
	inputs inputLog

	// Guarded by the node's mutex. See stuck.go.
	returned bool
	stuck    chan struct{}
}

// newRunningLoader is for a call with some or all of a batch's keys.
func (n *Node) newRunningLoader(batch *batchLoad, loads []keyLoad, slot *limit.Slot) *runningLoader {
	first := loads[0].flight
	l := &runningLoader{node: n, batch: batch, loadMany: n.gathers(first.loader), slot: slot}
	c := first.seen.held
	if first.loader.TakesOneKey() && c.state().Use(n.clock.Now()) >= policy.AsPrevious && c.Content != policy.NotFound {
		l.replaces = c
		if servesAsPrevious(c) && c.state().TrustedAt(n.clock.Now()) {
			l.previous = n.cfg.Types.Previous(c.Value())
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, kl := range loads {
		l.keys = append(l.keys, kl.flight.key.user)
		kl.flight.running = l
	}
	return l
}

// servesAsPrevious reports whether a loader may have c. It may return it without reading its sources again, so there
// must be no doubt of what those gave.
func servesAsPrevious(c *Copy) bool {
	inDoubt := c.sourceExpired || c.meta.FreshBy != 0 || c.meta.Feed.Until != 0
	return !inDoubt && (c.meta.EndsBy == 0 || len(c.meta.Sources) == 0)
}

type loaderKey struct{}

// A Call is what a context has of a call of a loader. It outlasts the call.
type Call struct {
	loader     atomic.Pointer[runningLoader] // nil once that has returned
	callerOnly *atomic.Bool                  // its batch's
}

// CallOf returns the innermost call that ctx is from, of any cache; or nil. A bypassed read makes none.
func CallOf(ctx context.Context) *Call {
	call, _ := ctx.Value(loaderKey{}).(*Call)
	return call
}

// withLoader returns a context that carries l until detach is called. A context can outlive its loader: in the value,
// in a connection, or in a stopped timer that the runtime has yet to drop. If it kept l, it would keep a whole batch in
// memory, and each value would keep the one that it replaced.
func withLoader(ctx context.Context, l *runningLoader) (_ context.Context, detach func()) {
	call := &Call{callerOnly: l.batch.callerOnly}
	call.loader.Store(l)
	return context.WithValue(ctx, loaderKey{}, call), func() { call.loader.Store(nil) }
}

// WithoutValues returns a context that belongs to the same loader as ctx, if any, and has nothing else of it.
func WithoutValues(ctx context.Context) context.Context {
	return context.WithValue(context.Background(), loaderKey{}, ctx.Value(loaderKey{}))
}

// attachedLoader returns the loader that ctx is from, or nil if there is none or it has returned.
func attachedLoader(ctx context.Context) *runningLoader {
	if call := CallOf(ctx); call != nil {
		return call.loader.Load()
	}
	return nil
}

// loaderOf is attachedLoader, but also returns nil once the load has been ended by LoadTimeout or Close.
func loaderOf(ctx context.Context) *runningLoader {
	if l := attachedLoader(ctx); l != nil && !l.ended.Load() {
		return l
	}
	return nil
}

// PreviousOf returns what [Types.Previous] made of the value that the loader of ctx replaces, or nil.
func PreviousOf(ctx context.Context) Previous {
	if l := attachedLoader(ctx); l != nil && bypassedCallOf(ctx) == nil {
		return l.previous
	}
	return nil
}

// Replaced is PreviousOf for httpcache, which also has a use for a value that must not be renewed. The new value
// inherits nothing from it.
func Replaced(ctx context.Context) (value Boxed, mayRenew bool) {
	l := attachedLoader(ctx)
	if l == nil || l.replaces == nil {
		return nil, false
	}
	return l.replaces.Value(), l.previous != nil && !l.replaces.Provisional
}
