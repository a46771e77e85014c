package engine

import (
	"context"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/internal/storeclient"
)

// Hit is the fast path of a read: it reports whether c is a fresh value that can be served with nothing more to do. If
// not, the caller goes on to [Node.Read] with draw, which is XFetch's random number or 0 if none has been drawn.
func (n *Node) Hit(ctx context.Context, c *Copy) (now clock.Time, draw float64, ok bool) {
	if c == nil || n.trustFor == 0 || n.Closed() || n.group.loading.Load() > 0 && n.outerOf(ctx) != nil || Bypasses(ctx) {
		return 0, 0, false
	}
	now = n.clock.Now()
	confirmed := c.confirmed.Load()
	if n.isYoung(c, now) && now.Sub(confirmed.Time()) < n.trustFor/2 &&
		(n.changes.Latest() <= confirmed || n.changes.Quiet(c.watch, confirmed)) { // the first spares a trip to memory
		n.counts.Reads.Add(uint8(n.HitOutcome()))
		return now, 0, true
	}

	state := c.state()
	if c.Content != policy.Found || state.Use(now) != policy.AsFresh || !n.trusts(c, now) {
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
	n.counts.Reads.Add(uint8(n.HitOutcome()))
	return now, 0, true
}

// isYoung reports whether c is an ordinary value in the first half of its life, which no strategy refreshes. That is
// most hits, and it spares them a trip to memory for the details.
func (n *Node) isYoung(c *Copy, now clock.Time) bool {
	return c.ordinary && now-c.Loaded < c.Stale-now && (!c.followed || now < n.feedLag.Until())
}

func newDraw() float64 { return 1 - random.Float64() }

// HitOutcome is the outcome of a fresh value from the node's own memory.
func (n *Node) HitOutcome() Outcome {
	if n.trustFor == forever {
		return Hit
	}
	return NearHit
}

// StoreHit is the fast path of a read that has to ask the store: a look at one key, for a copy whose tags and sources
// need not be read. It reports whether c can be served. If not, the caller goes on to [Node.Read] with seen, which is
// nil unless there has been a look.
func (n *Node) StoreHit(ctx context.Context, c *Copy) (seen *Seen, ok bool) {
	if c == nil || n.trustFor != 0 || c.Content != policy.Found || c.stored.revision == "" {
		return nil, false
	}
	if c.meta.HasDependencies() && !n.hearsOfSources(c) {
		return nil, false
	}
	if c.stored.large != nil || n.cfg.HugeValues || n.outerOf(ctx) != nil || Bypasses(ctx) || n.Disabled() {
		return nil, false
	}
	n.useStore()
	reading := n.ns.BeginReading()
	s := snapshot{key: c.stored.key, held: c, item: storeclient.Item{Key: c.stored.key.name}}
	s.at = reading.At
	s.feedUntil = reading.FeedUntil
	sourcesStand := true
	if c.followed {
		sourcesStand = n.ns.ReadWithProgress(ctx, &s.item) && n.changes.Quiet(c.watch, c.confirmed.Load())
	} else {
		n.ns.Read(ctx, &s.item)
	}
	if s.item.Err == nil && s.matches(c) && sourcesStand {
		cases := [1]protocol.Case{{Key: s.key.name, Value: c.meta, LoadedAt: c.loadedAt, Records: noRecords}}
		n.ns.Gather(ctx, &reading, cases[:])
		if s.confirm(c, n.ns.Judge(&cases[0], &reading)) && n.isYoung(c, n.clock.Now()) && !n.Closed() {
			n.counts.Reads.Add(uint8(Hit))
			return nil, true
		}
	}
	return (*Seen)(&n.resolve(ctx, []snapshot{s}, make([]protocol.Case, 1), reading)[0]), false
}

// noRecords keeps Gather from reading any.
var noRecords = []*storeclient.Item{}

// hearsOfSources reports whether all of a copy's dependencies are the feed's, whose notices name each one that changes,
// and none has. One read of the feed's progress then stands in for their records, however many those are.
func (n *Node) hearsOfSources(c *Copy) bool {
	return c.followed && c.meta.HasOnlyFeedSources() && n.ns.HearsFeed() && n.changes.Quiet(c.watch, c.confirmed.Load())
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
