package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
)

const (
	maxSources = 4096

	// doubtedFor is how long a value is fresh if a source was stale, or could not be confirmed.
	doubtedFor = time.Second
)

var errUnconfirmedSource = errors.New("the store could not confirm one of its sources")

// sources collects what a running loader reads and tags.
type sources struct {
	mu    sync.Mutex
	set   sourceSet
	taken bool
}

// A sourceSet is what one call of a loader has built its values from.
type sourceSet struct {
	tags []string // from corral.Tag

	read      map[record.SourceName]protocol.Fence // keys that it read itself
	inherited map[record.SourceName]uint64         // their tags and sources, with the lowest count of each
	count     int                                  // of the keys in either

	freshBy, endsBy clock.Unix // as in record.Lineage
	stale           bool       // a stale value stood in for one of them
	unconfirmed     bool       // one was a near copy, in an outage
	otherGen        bool       // one's counts are from before the head was lost, and so cannot be compared
}

// Tag adds tags to the values of the loader that ctx is from, if there is one.
func Tag(ctx context.Context, tags []string) {
	if c := callOf(ctx); c != nil {
		c.sources.mu.Lock()
		defer c.sources.mu.Unlock()
		c.sources.set.tags = append(c.sources.set.tags, tags...)
	}
}

// sourcesOf returns the loader for which a read of n with this context names a source, or nil.
func (n *Node) sourcesOf(ctx context.Context) *call {
	if n.group.loading.Load() == 0 || mutant.Without(mutant.Sources) {
		return nil
	}
	if c := callOf(ctx); c != nil && c.node.group == n.group {
		return c
	}
	return nil
}

// sourceName returns what values that are built from the key know it by.
func (n *Node) sourceName(k key) record.SourceName {
	if n.store == nil { // and so the key may have no text
		k.stored = n.names.Entry(strconv.FormatUint(uint64(n.changeName(k)), 16))
	}
	return n.names.KeySource(k.stored)
}

// noteSources adds reads that have finished to the sources of the loader that made them.
func (n *Node) noteSources(outer *call, reads []*read) {
	for _, r := range reads {
		if k := r.seen.key; n.store == nil || k.stored != "" { // a key that has no text cannot be invalidated
			v := r.result.entry.passesOn()
			if r.result.entry == nil {
				v = &record.Value{Stamp: outer.stamp, Tags: n.cfg.Types.Tags(k.user)}
			}
			outer.sources.add(n.sourceName(k), r, v, outer.stamp)
		}
	}
}

// passesOn returns what the values that are built from the entry take over. e may be nil.
func (e *Entry) passesOn() *record.Value {
	if e == nil || e.meta == nil {
		return &record.Value{}
	}
	return e.meta
}

func (s *sources) add(name record.SourceName, r *read, v *record.Value, outer record.Stamp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	set, fence := &s.set, protocol.Fence{}
	if set.tooMany() {
		return
	}
	if set.read == nil {
		set.read, set.inherited = map[record.SourceName]protocol.Fence{}, map[record.SourceName]uint64{}
	}
	if e := r.result.entry; e != nil && e.stored != nil {
		fence = e.stored.fence
		set.unconfirmed = set.unconfirmed || e.unconfirmed || r.seen.item.Err != nil && r.result.Outcome != Loaded
	}
	if had, ok := set.read[name]; ok && (had.Era != fence.Era || had.Expires != fence.Expires) {
		fence = protocol.Fence{} // reads end in any order, so neither is known to be the older
	}
	set.countKey(name)
	set.read[name] = fence
	inherit := func(name record.SourceName, count uint64) {
		if had, ok := set.inherited[name]; !ok || count < had {
			set.countKey(name)
			set.inherited[name] = count
		}
	}
	for _, tag := range v.Tags {
		inherit(record.TagSource(tag), v.Stamp.Count)
	}
	for _, source := range v.Sources {
		if !mutant.Without(mutant.InheritedSources) {
			inherit(source.Name, source.Count)
		}
	}
	if set.endsBy = earlier(set.endsBy, v.EndsBy); r.result.Stale {
		set.stale = true // its own FreshBy has passed, and would have every read load again
	} else {
		set.freshBy = earlier(set.freshBy, v.FreshBy)
	}
	set.otherGen = set.otherGen || v.HasDependencies() && v.Stamp.Gen != outer.Gen
}

// countKey counts a source that is about to be added, if it is a key and new.
func (set *sourceSet) countKey(name record.SourceName) {
	_, read := set.read[name]
	_, inherited := set.inherited[name]
	if _, _, isKey := name.Key(); isKey && !read && !inherited {
		set.count++
	}
}

// earlier returns the earlier of two times, of which 0 is none.
func earlier(a, b clock.Unix) clock.Unix { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// take returns the set, once the loader has returned. Whatever is added later is of no account.
func (s *sources) take() sourceSet {
	s.mu.Lock()
	defer s.mu.Unlock()
	set := s.set
	s.set, s.taken = sourceSet{}, true
	return set
}

func (set *sourceSet) tooMany() bool { return set.count > maxSources }

// keys returns those of the sources' records.
func (set *sourceSet) keys(names record.Names) (keys []string) {
	for name := range set.read {
		keys = append(keys, names.Source(name))
	}
	for name := range set.inherited {
		keys = append(keys, names.Source(name))
	}
	return keys
}

// list returns the sources in order, given the counts of those that the loader read itself.
func (set *sourceSet) list(countOf func(record.SourceName) uint64) (list []record.Source) {
	counts := maps.Clone(set.inherited)
	for name := range set.read {
		if had, ok := counts[name]; !ok || countOf(name) < had {
			counts[name] = countOf(name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		list = append(list, record.Source{Name: name, Count: counts[name]})
	}
	return list
}

// inherit gives the run's drafts their sources, and the limits that come with those.
func (n *Node) inherit(r *run) {
	set := &r.sources
	if set.count == 0 {
		return
	}
	if n.fitBatches(len(r.attempts), set.count); set.tooMany() {
		n.log.Trouble("corral: a value with too many sources is not kept",
			"key", r.attempts[0].flight.key.user, "keys_in_batch", len(r.attempts), "limit", maxSources)
	}
	list := set.list(func(record.SourceName) uint64 { return r.head.Count })
	for _, a := range r.attempts {
		d := a.draft
		if d == nil {
			continue
		}
		d.Lineage, d.unconfirmed = record.Lineage{Sources: list, FreshBy: set.freshBy, EndsBy: set.endsBy}, set.unconfirmed
		// What a node loads without the store is dropped anyway when the store is back.
		if set.stale || set.unconfirmed && a.flight.progress.plan != loadAlone {
			d.FreshBy = earlier(d.FreshBy, d.At.Add(doubtedFor))
		}
		if d.FreshBy != 0 {
			d.LimitFreshness(d.FreshBy)
		}
		if d.EndsBy != 0 {
			d.CutShort(d.EndsBy)
		}
		if set.otherGen && n.store != nil {
			d.Stamp.Gen = 0
		}
		if set.tooMany() {
			d.TTL, d.StaleFor, d.StaleIfError, d.KeepFor, d.Provisional = 0, 0, 0, 0, false
		}
	}
}

// confirmSources settles the counts of the run's sources, whose records have just been seen to. An error keeps its
// values out of the store.
func (n *Node) confirmSources(r *run, records protocol.TagRecords) error {
	set := &r.sources
	if set.count == 0 || set.tooMany() || records == nil {
		return nil
	}
	if _, err := records.Summary(set.keys(n.names)); err != nil {
		return err
	}
	if set.unconfirmed {
		return errUnconfirmedSource
	}
	counts := n.store.CountSources(context.Background(), set.read, r.head.Stamp, records)
	list := set.list(func(name record.SourceName) uint64 { return max(counts[name], r.head.Count) })
	for _, a := range r.attempts {
		if a.draft != nil && !a.local {
			a.draft.Sources = list
		}
	}
	return nil
}
