package engine

import (
	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
)

// A load that begins just after an invalidation may still read the old row: the change has yet to commit, or to reach a
// replica. So its value is fresh only until OriginLag has passed since the invalidation.

// applyOriginLag cuts the key's draft short if its load began too soon after the last invalidation that covers it.
func (n *Node) applyOriginLag(r *callResult, kl keyLoad, invalidatedAt clock.Unix) {
	// An invalidation that the load has outlived came before it, whatever the clock that dated it says.
	began := r.offset.Unix(kl.since.Time())
	until := min(invalidatedAt, began).Add(n.cfg.OriginLag)
	if began < until && !mutant.Without(mutant.OriginLag) {
		n.cutShort(kl.draft, until)
	}
}

// cutShort makes a draft stale at until. It is then served for as long as its load took, while it is refreshed.
func (n *Node) cutShort(d *draft, until clock.Unix) {
	grace := d.Delta
	if n.cfg.Strategy.NeverStale {
		grace = 0
	}
	d.CutShort(until, grace)
	if n.names.Group {
		d.EndsBy = earlier(d.EndsBy, until)
	}
}

// invalidatedInStore returns when the key, its cache or one of its tags was last invalidated, by their records; or 0.
func (n *Node) invalidatedInStore(r *callResult, kl keyLoad, tags []*storeclient.Item) clock.Unix {
	at := max(kl.flight.seen.entry().InvalidatedAt, r.head.LastClearOf(n.names.Member))
	for _, item := range tags {
		t := record.ParseTag(item.Value)
		at = max(at, t.DeletedAt, t.ExpiredAt)
	}
	return at
}

// invalidatedHere is invalidatedInStore by the changes that this node has made or heard of.
func (n *Node) invalidatedHere(k key, tags []string) clock.Unix {
	tick := n.cleared.Last(changes.Deleted)
	for _, name := range append(n.names.Tags(tags), k.name) {
		tick = max(tick, n.changes.Invalidated(changes.NameOf(name)))
	}
	if tick == 0 {
		return 0
	}
	return n.clock.WallAt(tick)
}
