package engine

import (
	"time"

	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
)

// A load that begins just after an invalidation may still read the old row: the change has yet to commit, or to reach a
// replica. So its value is fresh only until OriginLag has passed since the invalidation.

// StartLagByTagsOnly is for httpcache, whose purges go by tags. It writes keys only to replace its markers, which says
// nothing of the origin. It is called before the node is used.
func (n *Node) StartLagByTagsOnly() { n.lagByTagsOnly = true }

// applyOriginLag cuts the key's draft short if its load began too soon after the last invalidation that covers it.
func (n *Node) applyOriginLag(r *callResult, kl keyLoad, invalidatedAt clock.Unix) {
	n.applyLag(r, kl, invalidatedAt, n.cfg.OriginLag)
}

// applySourceLag is applyOriginLag for the sources that have no value of their own to be cut short: those of a bypassed
// read, and a feed's. records are those of the draft's sources, or nil to go by what this node has made or heard of.
func (n *Node) applySourceLag(r *callResult, kl keyLoad, records []*storeclient.Item) {
	if kl.sources.originLag == 0 {
		return
	}
	var at clock.Unix
	for i, s := range kl.draft.Sources {
		member, _, _ := s.Name.Key()
		at = max(at, r.head.LastClearOf(member))
		switch {
		case s.Name == record.Everything:
			at = max(at, r.head.AdvancedAt, n.wallAt(n.changes.TrackAnything().Last(changes.Deleted)))
		case records != nil && n.names.IsFeedSource(records[i].Key):
			at = max(at, record.ParseTag(records[i].Value).DeletedBy())
		case records != nil:
			at = max(at, lastInvalidation(records[i]))
		default:
			at = max(at, n.lastChange(n.names.SourceKey(s.Name), n.names.Cleared(member)))
		}
	}
	n.applyLag(r, kl, at, kl.sources.originLag)
}

func (n *Node) applyLag(r *callResult, kl keyLoad, invalidatedAt clock.Unix, lag time.Duration) {
	// An invalidation that the load has outlived came before it, whatever the clock that dated it says.
	began := r.offset.Unix(kl.since.Time())
	until := min(invalidatedAt, began).Add(lag)
	if began < until && !mutant.Without(mutant.OriginLag) {
		n.cutShort(kl, until)
	}
}

// cutShort makes the key's draft stale at until. It is then served for as long as its load took, while it is refreshed.
func (n *Node) cutShort(kl keyLoad, until clock.Unix) {
	d := kl.draft
	whole := d.Value
	grace := d.Delta
	switch {
	case n.cfg.Strategy.NeverStale:
		grace = 0
	case d.StaleFor < d.Delta:
		// Just under Delta as a copy has it, which tells policy that the value's own StaleFor does not allow this time.
		grace = max(d.Delta.Truncate(time.Microsecond)-1, 0)
	}
	d.CutShort(until, grace)
	if n.names.Group {
		d.EndsBy = earlier(d.EndsBy, until)
	}
	// After an Expire the value that it replaces may be served as stale, and this one is no older.
	if old := kl.flight.seen.held; old.state().HasResult() && old.Expired {
		d.StaleFor = max(d.StaleFor, min(whole.StaleFor, old.StaleFor))
		d.StaleIfError = max(d.StaleIfError, min(whole.StaleIfError, old.StaleIfError))
	}
}

// invalidatedInStore returns when the key, its cache or one of its tags was last invalidated, by their records; or 0.
func (n *Node) invalidatedInStore(r *callResult, kl keyLoad, tags []*storeclient.Item) clock.Unix {
	at := r.head.LastClearOf(n.names.Member)
	if !n.lagByTagsOnly {
		at = max(at, kl.flight.seen.entry().InvalidatedAt)
	}
	for _, item := range tags {
		at = max(at, lastInvalidation(item))
	}
	return at
}

// lastInvalidation is for the record of a tag or a source.
func lastInvalidation(item *storeclient.Item) clock.Unix {
	t := record.ParseTag(item.Value)
	return max(t.DeletedAt, t.ExpiredAt)
}

// invalidatedHere is invalidatedInStore by the changes that this node has made or heard of.
func (n *Node) invalidatedHere(k key, tags []string) clock.Unix {
	names := n.names.Tags(tags)
	if !n.lagByTagsOnly {
		names = append(names, k.name)
	}
	return max(n.wallAt(n.cleared.Last(changes.Deleted)), n.lastChange(names...))
}

// lastChange returns when the node last made or heard of an invalidation of one of the names, or of everything; or 0.
func (n *Node) lastChange(names ...string) clock.Unix {
	tick := n.changes.All.Last(changes.Deleted)
	for _, name := range names {
		tick = max(tick, n.changes.Invalidated(n.ns.NameOf(name)))
	}
	return n.wallAt(tick)
}

// wallAt returns the time of a tick, of which 0 is none.
func (n *Node) wallAt(tick clock.Tick) clock.Unix {
	if tick == 0 {
		return 0
	}
	return n.clock.WallAt(tick)
}
