package engine

import (
	"context"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/changes"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/random"
)

// Hit is the fast path of a read: it reports whether e is a fresh value that can be served with nothing more to do. If
// not, the caller goes on to [Node.Read] with draw, which is XFetch's random number or 0 if none has been drawn.
func (n *Node) Hit(ctx context.Context, e *Entry) (now clock.Time, draw float64, ok bool) {
	if e == nil || e.Content != policy.Found || n.store != nil && n.cfg.NearTTL == 0 || n.Closed() ||
		n.group.loading.Load() > 0 && n.sourcesOf(ctx) != nil {
		return 0, 0, false
	}
	now, state := n.clock.Now(), e.state()
	if state.Use(now) != policy.AsFresh || !n.trusts(e, now) {
		return 0, 0, false
	}
	if n.cfg.Strategy.MayBeDue(state, now) {
		if draw = newDraw(); n.cfg.Strategy.Due(state, now, n.cfg.Beta, draw) {
			return 0, draw, false
		}
	}
	if e.warm != nil {
		n.noteRead(e, now)
	}
	n.counts.Reads.Add(uint8(n.HitOutcome()))
	return now, 0, true
}

func newDraw() float64 { return 1 - random.Float64() }

// HitOutcome is the outcome of a fresh value from the node's own memory.
func (n *Node) HitOutcome() Outcome {
	if n.store == nil {
		return Hit
	}
	return NearHit
}

// trusts reports whether e may be used as it is, without asking the store.
func (n *Node) trusts(e *Entry, now clock.Time) bool {
	confirmed, latest := e.confirmed.Load(), n.changes.Latest()
	if latest > confirmed && (e.tracked == nil || e.tracked.checked.Load() < latest) {
		if n.lastChange(e, changes.Any) > confirmed {
			return false
		}
		if e.tracked != nil && len(e.tracked.trackers) > 2 { // for fewer, the write would cost more than it saves
			e.tracked.checked.Raise(latest)
		}
	}
	return n.store == nil || n.insideNearTTL(e, now)
}

// insideNearTTL has a copy that is half way through NearTTL confirmed in the background, so that the readers of a busy
// key never have to.
func (n *Node) insideNearTTL(e *Entry, now clock.Time) bool {
	age := max(now.Sub(e.confirmed.Load().Time()), 0)
	if age >= n.cfg.NearTTL-n.cfg.NearTTL/1024 { // ticks can run a little ahead of the time
		return false
	}
	if age >= n.cfg.NearTTL/2 {
		n.recheckLater(e)
	}
	return true
}
