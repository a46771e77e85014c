package engine

import (
	"context"
	"sync/atomic"

	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/record"
)

// A call is a loader that is running. It travels in the loader's context, so that nested reads can find it.
type call struct {
	node     *Node
	keys     []any
	loadMany bool // the loader is Options.LoadMany
	previous any  // from Types.Previous, or nil
	slot     *limit.Slot
	ended    atomic.Bool
	sources  sources
	attempts []attempt // of its whole batch, since the rest of one that is split waits for it too
	stamp    record.Stamp
	waitsFor *leaseSet
}

type callKey struct{}

// withCall returns a context that carries c until detach is called. A context can outlive its loader: in the value, in
// a connection, or in a stopped timer that the runtime has yet to drop. If it kept the call, it would keep a whole
// batch in memory, and each value would keep the one that it replaced.
func withCall(ctx context.Context, c *call) (_ context.Context, detach func()) {
	ref := new(atomic.Pointer[call])
	ref.Store(c)
	return context.WithValue(ctx, callKey{}, ref), func() { ref.Store(nil) }
}

// WithoutValues returns a context that belongs to the same loader as ctx, if any, and has nothing else of it.
func WithoutValues(ctx context.Context) context.Context {
	return context.WithValue(context.Background(), callKey{}, ctx.Value(callKey{}))
}

// attachedCall returns the loader that ctx is from, or nil if there is none or it has returned.
func attachedCall(ctx context.Context) *call {
	if ref, ok := ctx.Value(callKey{}).(*atomic.Pointer[call]); ok {
		return ref.Load()
	}
	return nil
}

// callOf is attachedCall, but also returns nil once the load has been ended by LoadTimeout or Close.
func callOf(ctx context.Context) *call {
	if c := attachedCall(ctx); c != nil && !c.ended.Load() {
		return c
	}
	return nil
}

// Previous returns what [Types.Previous] made of the value that the loader of ctx replaces, or nil.
func Previous(ctx context.Context) any {
	if c := attachedCall(ctx); c != nil {
		return c.previous
	}
	return nil
}

// newCall returns the call for some or all of a batch's attempts.
func (n *Node) newCall(batch *claimed, attempts []attempt, slot *limit.Slot) *call {
	j, e := attempts[0].flight.job, attempts[0].flight.seen.entry
	c := &call{
		node: n, loadMany: n.gathers(j), slot: slot, attempts: batch.all, stamp: batch.head.Stamp, waitsFor: &batch.waitsFor,
	}
	if j.loader.TakesOneKey() && e.state().Use(n.clock.Now()) >= policy.AsPrevious && e.Content != policy.NotFound {
		c.previous = n.cfg.Types.Previous(e.Value())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, a := range attempts {
		c.keys, a.flight.call = append(c.keys, a.flight.key.user), c
	}
	return c
}
