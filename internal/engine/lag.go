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

// lastInvalidated has the times of the last invalidations that cover a value, or 0 for none.
type lastInvalidated struct{ deleted, expired clock.Unix }

func (l lastInvalidated) at() clock.Unix { return max(l.deleted, l.expired) }

func (l lastInvalidated) with(other lastInvalidated) lastInvalidated {
	return lastInvalidated{deleted: max(l.deleted, other.deleted), expired: max(l.expired, other.expired)}
}

// applyOriginLag cuts the key's draft short if its load began too soon after the last invalidation that covers it.
func (n *Node) applyOriginLag(r *callResult, kl keyLoad, last lastInvalidated) {
	// An invalidation that the load has outlived came before it, whatever the clock that dated it says.
	began := r.offset.Unix(kl.since.Time())
	until := min(last.at(), began).Add(n.cfg.OriginLag)
	if began >= until || mutant.Without(mutant.OriginLag) {
		return
	}
	staleFor := kl.draft.StaleFor
	n.cutShort(kl.draft, until)
	if n.responses && began >= last.deleted.Add(n.cfg.OriginLag) {
		kl.draft.StaleFor = max(kl.draft.StaleFor, staleFor) // which a soft purge allows even of the old response
	}
}

// cutShort makes a draft stale at until. It is then served for as long as its load took, while it is refreshed.
func (n *Node) cutShort(d *draft, until clock.Unix) {
	grace := d.Delta
	if d.StaleFor < d.Delta {
		// Just under Delta as a copy has it. That tells policy that the value's own StaleFor does not allow this time.
		grace = max(d.Delta.Truncate(time.Microsecond)-1, 0)
	}
	if n.cfg.Strategy.NeverStale {
		grace = 0
	}
	whole := d.Value
	d.CutShort(until, grace)
	if n.responses && whole.TTL > 0 {
		lost := whole.TTL - d.TTL
		d.StaleIfError = lost + max(whole.StaleFor, whole.StaleIfError)
		d.KeepFor = lost + whole.KeepFor
	}
	if n.names.Group {
		d.EndsBy = earlier(d.EndsBy, until)
	}
}

// invalidatedInStore returns when the key, its cache or one of its tags was last invalidated, by their records.
func (n *Node) invalidatedInStore(r *callResult, kl keyLoad, tags []*storeclient.Item) lastInvalidated {
	last := lastInvalidated{deleted: r.head.LastClearOf(n.names.Member)}
	if !n.responses {
		last.deleted = max(last.deleted, kl.flight.seen.entry().InvalidatedAt) // which does not say what it was
	}
	for _, item := range tags {
		t := record.ParseTag(item.Value)
		last = last.with(lastInvalidated{deleted: t.DeletedAt, expired: t.ExpiredAt})
	}
	return last
}

// invalidatedHere is invalidatedInStore by the changes that this node has made or heard of.
func (n *Node) invalidatedHere(k key, tags []string) lastInvalidated {
	names := n.names.Tags(tags)
	if !n.responses {
		names = append(names, k.name)
	}
	lastOf := func(kind changes.Kind) clock.Unix {
		tick := n.cleared.Last(kind)
		for _, name := range names {
			tick = max(tick, n.changes.Last(changes.NameOf(name), kind))
		}
		if tick == 0 {
			return 0
		}
		return n.clock.WallAt(tick)
	}
	return lastInvalidated{deleted: lastOf(changes.Deleted), expired: lastOf(changes.Expired)}
}
