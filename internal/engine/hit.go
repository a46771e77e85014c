package engine

import (
	"context"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/random"
)

// Hit is the fast path of a read: it reports whether c is a fresh value that can be served with nothing more to do. If
// not, the caller goes on to [Node.Read] with draw, which is XFetch's random number or 0 if none has been drawn.
func (n *Node) Hit(ctx context.Context, c *Copy) (now clock.Time, draw float64, ok bool) {
	if c == nil || c.Content != policy.Found || c.stored != nil && n.cfg.NearTTL == 0 || n.Closed() {
		return 0, 0, false
	}
	if n.group.loading.Load() > 0 && n.outerOf(ctx) != nil {
		return 0, 0, false // the read names a source
	}
	now = n.clock.Now()
	state := c.state()
	if state.Use(now) != policy.AsFresh || !n.trusts(c, now) {
		return 0, 0, false
	}
	if n.cfg.Strategy.MayBeDue(state, now) {
		draw = newDraw()
		if n.cfg.Strategy.Due(state, now, n.cfg.Beta, draw) {
			return 0, draw, false
		}
	}
	if c.warm != nil {
		n.noteRead(c, now)
	}
	n.counts.Reads.Add(uint8(HitOutcome(c)))
	return now, 0, true
}

func newDraw() float64 { return 1 - random.Float64() }

// HitOutcome is the outcome of a fresh value from the node's own memory.
func HitOutcome(c *Copy) Outcome {
	if c.stored == nil {
		return Hit
	}
	return NearHit
}

// trusts reports whether c may be used as it is, without a look.
func (n *Node) trusts(c *Copy, now clock.Time) bool {
	return n.changes.Quiet(c.watch, c.confirmed.Load()) && (c.stored == nil || n.insideNearTTL(c, now))
}

// insideNearTTL has a copy that is half way through NearTTL confirmed in the background, so that the readers of a busy
// key never have to. Without NearTTL it reports false.
func (n *Node) insideNearTTL(c *Copy, now clock.Time) bool {
	age := max(now.Sub(c.confirmed.Load().Time()), 0)
	if age >= n.cfg.NearTTL-n.cfg.NearTTL/1024 { // ticks can run a little ahead of the time
		return false
	}
	if age >= n.cfg.NearTTL/2 {
		n.recheckLater(c)
	}
	return true
}
