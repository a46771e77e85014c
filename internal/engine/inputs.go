package engine

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
)

// This file collects what a running loader reads and tags. lineage.go gives that to its values.

// An inputLog is the inputs of a loader that may read on many goroutines.
type inputLog struct {
	mu    sync.Mutex
	soFar inputs
	taken bool
}

// inputs is what one call of a loader has built its values from.
type inputs struct {
	tags   []string // from corral.Tag
	direct map[record.SourceName]directRead
	shared sourceSet          // that count for all its values
	perKey map[any]*sourceSet // that count for one, by corral.PerKey

	trackers []*changes.Tracker // of the feed's sources, which the log tells apart only while they are tracked
}

// A directRead is how a key stood when the loader itself read it. It is zero if it got no value, or two that differ.
type directRead struct {
	fence       protocol.Fence
	refreshedAt clock.Tick // as in loadFacts
}

// A sourceSet is the sources of some values, and the state that they were in.
type sourceSet struct {
	since map[record.SourceName]judgedSince // the earliest that each source came with
	list  []record.Source                   // see listSources

	feed        record.FeedTimes
	unfollowed  bool       // the loader itself read what the feed cannot follow
	endsBy      clock.Unix // as in record.Lineage
	failed      bool       // one gave an error
	suspect     bool       // one was stale, or was itself built from a source that was stale or failed
	unconfirmed bool       // one was a near copy, in an outage
	unkept      bool       // one was a value that is not to be kept
	disabled    bool       // one was of a cache that is off, or was built from such a value
	dead        bool       // one's counts cannot be compared with the load's, or it is known to have been deleted

	originLag time.Duration // the longest of the caches whose reads were bypassed or may have met a replica, or 0
}

// judgedSince says which invalidations of a source count against a value: those that come later.
type judgedSince struct {
	count uint64     // in the store. A key that the loader has only read itself has notInherited
	tick  clock.Tick // in the change log, if that is after the load began; or 0
	own   bool       // it is a feed's, and came with no value that was read
}

const notInherited = math.MaxUint64

// Tag adds tags to the values of the loader that ctx is from, if there is one.
func Tag(ctx context.Context, tags []string) {
	if l := loaderOf(ctx); l != nil {
		l.inputs.mu.Lock()
		defer l.inputs.mu.Unlock()
		l.inputs.soFar.tags = append(l.inputs.soFar.tags, tags...)
	}
}

type perKeyKey struct{}

// A perKeyMark names its loader, so it means nothing to the loaders that this one's reads start.
type perKeyMark struct {
	call *Call
	list atomic.Pointer[any] // see Batch.Claim
}

func perKeyMarkOf(ctx context.Context) *perKeyMark {
	mark, _ := ctx.Value(perKeyKey{}).(*perKeyMark)
	return mark
}

// PerKey is corral.PerKey.
func PerKey(ctx context.Context) context.Context {
	return context.WithValue(ctx, perKeyKey{}, &perKeyMark{call: CallOf(ctx)})
}

// isPerKey reports whether ctx has the mark of its loader. What the loader of a bypassed read reads is for keys of its
// own, and not for the outer loader's.
func isPerKey(ctx context.Context) bool {
	mark := perKeyMarkOf(ctx)
	return mark != nil && mark.call == CallOf(ctx) && bypassedCallOf(ctx) == nil
}

// outerOf returns the loader for which a read of n with this context names a source, or nil.
func (n *Node) outerOf(ctx context.Context) *runningLoader {
	if n.group.loading.Load() == 0 || mutant.Without(mutant.Sources) {
		return nil
	}
	if l := loaderOf(ctx); l != nil && l.node.group == n.group {
		return l
	}
	return nil
}

// noteSources adds reads that have finished to the sources of the loader that made them.
func (n *Node) noteSources(ctx context.Context, outer *runningLoader, reads []*read) {
	isOwnKey := map[any]bool{}
	if isPerKey(ctx) {
		for _, user := range outer.keys {
			isOwnKey[user] = true
		}
	}
	for _, r := range reads {
		k := r.seen.key
		if r.bypassed && mutant.Without(mutant.BypassedSources) {
			continue
		}
		if k.name == "" {
			continue // a key that has no text cannot be invalidated
		}
		// A read that gave no value passes on the tags that follow from its key. So does one whose value has no stamp.
		given := r.result.from
		if given == nil || r.disabled {
			given = &Copy{details: &details{meta: &record.Value{Stamp: outer.batch.head.Stamp, Tags: n.cfg.Types.Tags(k.user)}}}
		}
		state := n.stateOfSource(r, given, outer.batch.head.Gen)
		outer.inputs.add(n.names.SourceOf(k.name), k.user, given, state, isOwnKey[k.user])
	}
}

// stateOfSource returns the state that a read found its key in. gen is that of the loader's stamp.
func (n *Node) stateOfSource(r *read, given *Copy, gen uint64) *sourceSet {
	state := &sourceSet{
		feed:        given.meta.Feed,
		endsBy:      given.meta.EndsBy,
		failed:      r.result.from == nil && !errors.Is(r.result.Err, ErrMiss),
		suspect:     r.result.Stale || given.meta.FreshBy != 0,
		unconfirmed: given.unconfirmed || r.result.from != nil && r.seen.item.Err != nil && r.result.Outcome != Loaded,
		unkept:      given.unkept,
		disabled:    r.disabled || n.Disabled(),
		dead:        given.meta.HasDependencies() && given.meta.Stamp.Gen != gen,
	}
	if r.bypassed {
		state.originLag = n.cfg.OriginLag
	}
	if r.result.Stale && !given.state().TrustedAt(n.clock.Now()) {
		// It stood in for a load that failed. Like any value that is built on such a one, the new value has a second.
		state.feed.ReadAt = clock.Wall()
		if state.feed.Until != 0 {
			state.feed.Until = state.feed.ReadAt.Add(suspectFor)
		}
	}
	return state
}

// add notes one read of a key, and the copy that it gave.
func (log *inputLog) add(name record.SourceName, user any, given *Copy, state *sourceSet, perKey bool) {
	log.mu.Lock()
	defer log.mu.Unlock()
	in := &log.soFar
	if in.direct == nil {
		in.direct = map[record.SourceName]directRead{}
	}
	direct := directRead{refreshedAt: given.refreshedAt}
	if given.stored != nil {
		direct.fence = given.stored.fence
	}
	if had, ok := in.direct[name]; ok && had != direct {
		direct = directRead{} // reads end in any order, so neither is known to be the older
	}
	in.direct[name] = direct

	set := in.setOf(user, perKey)
	set.add(name, judgedSince{count: notInherited})
	set.inherit(given)
	set.merge(state)
}

// setOf returns the set to add to: that of one key, or else the shared one.
func (in *inputs) setOf(user any, perKey bool) *sourceSet {
	if !perKey {
		return &in.shared
	}
	if in.perKey == nil {
		in.perKey = map[any]*sourceSet{}
	}
	if in.perKey[user] == nil {
		in.perKey[user] = new(sourceSet)
	}
	return in.perKey[user]
}

func (set *sourceSet) add(name record.SourceName, since judgedSince) {
	if set.since == nil {
		set.since = map[record.SourceName]judgedSince{}
	}
	if had, ok := set.since[name]; ok {
		since.count = min(since.count, had.count)
		since.tick = min(since.tick, had.tick)
		since.own = since.own && had.own
	}
	set.since[name] = since
}

// inherit adds the tags and the sources of a copy. If one of them had expired when the copy was read, that Expire does
// not count again: the new value would be stale from the start, and every read would load it.
func (set *sourceSet) inherit(c *Copy) {
	sinceOf := func(i int) judgedSince {
		count := c.meta.StampFor(i).Count
		if c.stored != nil && i < len(c.stored.expiredCounts) {
			count = max(count, c.stored.expiredCounts[i])
		}
		return judgedSince{count: count}
	}
	for i, tag := range c.meta.Tags {
		set.add(record.TagSource(tag), sinceOf(i))
	}
	for i := 0; i < len(c.meta.Sources) && !mutant.Without(mutant.InheritedSources); i++ {
		set.add(c.meta.Sources[i].Name, sinceOf(len(c.meta.Tags)+i))
	}
}

func (set *sourceSet) merge(other *sourceSet) {
	for name, since := range other.since {
		set.add(name, since)
	}
	set.feed.ReadAt = earlier(set.feed.ReadAt, other.feed.ReadAt)
	set.feed.Until = earlier(set.feed.Until, other.feed.Until)
	set.unfollowed = set.unfollowed || other.unfollowed
	set.endsBy = earlier(set.endsBy, other.endsBy)
	set.failed = set.failed || other.failed
	set.suspect = set.suspect || other.suspect
	set.unconfirmed = set.unconfirmed || other.unconfirmed
	set.unkept = set.unkept || other.unkept
	set.disabled = set.disabled || other.disabled
	set.dead = set.dead || other.dead
	set.originLag = max(set.originLag, other.originLag)
}

// earlier returns the earlier of two times, of which 0 is none.
func earlier(a, b clock.Unix) clock.Unix { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// take returns the inputs once the loader has returned, with the shared sources added to those of each key. Whatever is
// noted later is of no account.
func (log *inputLog) take() *inputs {
	log.mu.Lock()
	defer log.mu.Unlock()
	in := log.soFar
	log.soFar = inputs{}
	log.taken = true
	for _, set := range in.perKey {
		set.merge(&in.shared)
	}
	return &in
}

// keepFrom gives the inputs the tags and the sources of the value that the loader got from Previous, and has returned.
func (in *inputs) keepFrom(previous *record.Value) {
	in.tags = slices.Concat(in.tags, previous.Tags)
	kept := sourceSet{feed: previous.Feed}
	for _, s := range previous.Sources {
		kept.add(s.Name, judgedSince{count: s.Count})
	}
	in.shared.merge(&kept)
	for _, set := range in.perKey {
		set.merge(&kept)
	}
}

// sourcesOf returns the sources of one key's value.
func (in *inputs) sourcesOf(user any) *sourceSet { return cmp.Or(in.perKey[user], &in.shared) }
