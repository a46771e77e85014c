package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
)

const (
	// maxSources is how many sources a value lists, inherited tags included. With more it has record.Everything.
	maxSources = 4096

	// suspectFor is how long a value is fresh if a source failed, was stale, or could not be confirmed.
	suspectFor = time.Second
)

var errUnconfirmedSource = errors.New("the store could not confirm one of its sources")

func (set *sourceSet) tooMany() bool {
	_, inherited := set.since[record.Everything]
	return inherited || len(set.since) > maxSources
}

// listSources returns the set's sources in order. Those that the loader read itself are judged by the count of its
// stamp, or by that in later if they have one there.
func (in *inputs) listSources(set *sourceSet, stamp record.Stamp, later map[record.SourceName]uint64) []record.Source {
	if set.tooMany() {
		return set.listAsEverything(stamp)
	}
	var list []record.Source
	for _, name := range slices.Sorted(maps.Keys(set.since)) {
		count := set.since[name].count
		if _, isDirect := in.direct[name]; isDirect {
			count = min(count, max(stamp.Count, later[name]))
		}
		list = append(list, record.Source{Name: name, Count: count})
	}
	return list
}

// listAsEverything is listSources for a set that has too many. It keeps the two that say how far to trust the value.
func (set *sourceSet) listAsEverything(stamp record.Stamp) (list []record.Source) {
	for _, name := range []record.SourceName{record.WholeFeed, record.AnyChange} {
		if since, ok := set.since[name]; ok {
			list = append(list, record.Source{Name: name, Count: since.count})
		}
	}
	count := stamp.Count
	if inherited, ok := set.since[record.Everything]; ok {
		count = min(count, inherited.count)
	}
	return append(list, record.Source{Name: record.Everything, Count: count})
}

// setsOf returns the sets that the result's values have, each once.
func (r *callResult) setsOf() map[*sourceSet]key {
	sets := map[*sourceSet]key{}
	for _, kl := range r.loads {
		if kl.draft != nil && len(kl.sources.since) > 0 && !kl.flight.disabled {
			sets[kl.sources] = kl.flight.key
		}
	}
	return sets
}

// giveSources gives the result's drafts their sources, and the limits that come with those.
func (n *Node) giveSources(r *callResult) {
	for set, k := range r.setsOf() {
		set.list = r.inputs.listSources(set, r.head.Stamp, nil)
		if set.tooMany() {
			n.log.Trouble("corral: a value has too many sources to list, and goes on any invalidation in the group",
				"key", k.user, "keys_in_batch", len(r.loads), "limit", maxSources)
			n.judgeInherited(r, k, set)
		}
	}
	for _, kl := range r.loads {
		if kl.draft == nil {
			continue
		}
		n.noteIfUnfed(kl)
		if len(kl.sources.since) > 0 {
			n.limitBySources(r, kl)
		}
	}
}

// judgeInherited judges, once and for all, what a set with too many sources has from other values.
func (n *Node) judgeInherited(r *callResult, k key, set *sourceSet) {
	var inherited []record.Source
	for name, since := range set.since {
		// A feed's source that the loader read itself may have no record, and the head alone is enough to judge it.
		if since.count != notInherited && !since.own && r.headErr == nil {
			inherited = append(inherited, record.Source{Name: name, Count: since.count})
		}
	}
	verdict := n.ns.JudgeInherited(n.ctx, k.name, &r.head, r.stampedAt, inherited)
	set.dead = set.dead || verdict.Deleted
	set.suspect = set.suspect || verdict.ExpiredAt != 0
	set.unconfirmed = set.unconfirmed || verdict.Err != nil
}

func (n *Node) limitBySources(r *callResult, kl keyLoad) {
	d := kl.draft
	set := kl.sources
	d.Sources = set.list
	d.unconfirmed = set.unconfirmed
	d.includes = r.inputs.includesOf(set, n.names)
	d.Feed = set.feed
	if set.unfollowed && d.TTL > 0 { // so that it is refreshed ahead of its end, as any other value is
		d.TTL = min(d.TTL, max(d.Feed.Until.Sub(d.At), 1))
	}

	// The second counts from this load, at every level. An earlier end, from a source, would have a page with many
	// such sources loaded many times a second. What a node loads without the store is dropped when that is back.
	if set.failed || set.suspect || set.unconfirmed && kl.flight.progress.plan != loadAlone {
		d.FreshBy = d.At.Add(suspectFor)
		d.LimitFreshness(d.FreshBy)
	}
	if set.endsBy != 0 {
		n.cutShort(kl, set.endsBy)
	}
	if set.dead {
		d.Stamp.Gen = 0 // which no tag's record has
	}
	if set.unkept {
		d.keepNothing()
	}
}

// includesOf returns a draft's includes.
func (in *inputs) includesOf(set *sourceSet, names record.Names) map[string]clock.Tick {
	includes := map[string]clock.Tick{}
	for name, since := range set.since {
		if since.count == notInherited {
			since.tick = in.direct[name].refreshedAt
		}
		if since.tick != 0 {
			includes[names.SourceKey(name)] = since.tick
		}
	}
	return includes
}

// recountSources settles the counts of the sources of some of the result's keys, whose records have just been seen to.
func (n *Node) recountSources(r *callResult, loads []keyLoad, records protocol.TagRecords) {
	fences := make(map[record.SourceName]protocol.Fence, len(r.inputs.direct))
	for name, direct := range r.inputs.direct {
		fences[name] = direct.fence
	}
	later := n.ns.CountSources(context.Background(), fences, r.head.Stamp, records)
	if len(later) == 0 {
		return
	}
	for set := range r.setsOf() {
		set.list = r.inputs.listSources(set, r.head.Stamp, later)
	}
	for _, kl := range loads {
		if kl.draft != nil {
			kl.draft.Sources = kl.sources.list
		}
	}
}
