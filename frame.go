package corral

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/corral/corral/internal/limit"
)

// A frame is one call of a loader, as the context that it was given tells of it.
type frame struct {
	parent   *frame // the load that waits for this one, or nil
	cache    *engine
	keys     []any
	previous any // a *V, or nil
	slot     *limit.Slot
	over     atomic.Bool
}

type frameKey struct{}

func frameOf(ctx context.Context) *frame {
	f, _ := ctx.Value(frameKey{}).(*frame)
	return f
}

// Previous returns, inside the loader of a Get or Fetch, the value that the load will replace. Use it to ask the origin
// only whether anything has changed. It reports false once that value is past its TTL and each of StaleFor,
// StaleIfError and [Policy.KeepFor], if it was deleted, and in the loader of a GetMany.
func Previous[V any](ctx context.Context) (value V, ok bool) {
	if f := frameOf(ctx); f != nil {
		if p, ok := f.previous.(*V); ok {
			return *p, true
		}
	}
	return value, false
}

func (c *engine) newFrame(flights []*flight, keys []any, slot *limit.Slot) *frame {
	j, e := flights[0].job, flights[0].entry
	f := &frame{parent: j.parent, cache: c, keys: keys, slot: slot}
	if e != nil && (e.holds == found || e.holds == keepsake) && c.clock.Now() < e.heldUntil() {
		f.previous = j.loader.previous(e.value())
	}
	return f
}

// isOwnKey reports whether waiting for key would have a load wait for itself.
func (c *engine) isOwnKey(inside *frame, key any) bool {
	for f := inside; f != nil && !f.over.Load(); f = f.parent {
		if f.cache == c && slices.Contains(f.keys, key) {
			return true
		}
	}
	return false
}

// slotOf returns the slot of l that this load, or one that waits for it, holds.
func (f *frame) slotOf(l *limit.Limiter) *limit.Slot {
	for ; f != nil; f = f.parent {
		if f.slot.Of(l) {
			return f.slot
		}
	}
	return nil
}
