package engine

import (
	"context"
	"encoding"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
)

// This file makes what a loader reads from a feed's database a source of its values.

// A FeedRead is what one query depends on.
type FeedRead struct {
	Sources []record.SourceName

	// ByKey has further sources, under the text of the key that they are for. Under corral.PerKey they count for that
	// key's value alone. Otherwise, and if the batch has no such key, they count for all.
	ByKey map[string][]record.SourceName

	// Unfollowed says that the query also reads something whose changes the feed does not see.
	Unfollowed bool

	// Ahead says that the query will see every commit that is visible when Depend returns. One in a transaction may not.
	Ahead bool

	// FromPrimary says that no replica answers it, so that OriginLag is not needed.
	FromPrimary bool
}

// Follows reports whether ctx is from the running loader of a member of the group.
func (f *Feed) Follows(ctx context.Context) bool { return f.loaderOf(ctx) != nil }

// LoaderOutside returns the name of the cache whose running loader ctx is from, if that is no member of the group.
func (f *Feed) LoaderOutside(ctx context.Context) (cache string, ok bool) {
	l := loaderOf(ctx)
	if l == nil || l.node.group == f.group {
		return "", false
	}
	return l.node.cfg.Name, true
}

// A Batch is the keys of a loader that reads under corral.PerKey.
type Batch struct {
	Keys []string // as a database would print them
	mark *perKeyMark
}

// BatchOf returns nil unless ctx is from corral.PerKey, and each of the loader's keys has a text.
func (f *Feed) BatchOf(ctx context.Context) *Batch {
	l := f.loaderOf(ctx)
	if l == nil || !isPerKey(ctx) {
		return nil
	}
	b := &Batch{mark: perKeyMarkOf(ctx)}
	for _, user := range l.keys {
		text, ok := plainText(user)
		if !ok {
			return nil
		}
		b.Keys = append(b.Keys, text)
	}
	return b
}

// Claim reports whether a list is the first that has been taken for the keys, since that call of corral.PerKey. list
// is a pointer that stands for it.
func (b *Batch) Claim(list any) bool {
	b.mark.list.CompareAndSwap(nil, &list)
	return *b.mark.list.Load() == list
}

// OriginLagOf returns the OriginLag of the loader that the feed [Feed.Follows], or 0.
func (f *Feed) OriginLagOf(ctx context.Context) time.Duration {
	if l := f.loaderOf(ctx); l != nil {
		return l.node.cfg.OriginLag
	}
	return 0
}

// noteIfUnfed logs a member's first value that does not depend on the group's feed. Nothing else shows that a
// loader has used another context, since the feed takes such queries for those outside loaders.
func (n *Node) noteIfUnfed(kl keyLoad) {
	isUnfed := n.feedLag.MaxLag() != 0 && kl.sources.feed.ReadAt == 0 && !kl.flight.disabled
	if isUnfed && !n.loggedUnfed.Swap(true) {
		n.log.Trouble("corral: a value depends on nothing that the group's feed follows; "+
			"if its loader reads that database, it must use a traced connection and its own context", "key", kl.flight.key.user)
	}
}

func (f *Feed) loaderOf(ctx context.Context) *runningLoader {
	if f.group.loading.Load() == 0 {
		return nil
	}
	if l := loaderOf(ctx); l != nil && l.node.group == f.group {
		return l
	}
	return nil
}

// Depend gives the sources of a read to the values of the loader that the feed [Feed.Follows], and returns the feed's
// generation; or 0 if there is no such loader. If the sources were worked out in another generation, they must be
// worked out again and given too.
func (f *Feed) Depend(ctx context.Context, read FeedRead) Generation {
	l := f.loaderOf(ctx)
	if l == nil {
		return 0
	}
	byUser := l.sortByKey(ctx, read)
	p := l.prepareSources(ctx, byUser, read.Ahead)
	generation, whole := f.noteWhole(p.tags[record.WholeFeed])

	began := l.node.clock.Offset().Unix(l.batch.stampedAt)
	state := sourceSet{feed: record.FeedTimes{ReadAt: began}}
	if read.Unfollowed {
		state.feed.Until = began.Add(l.node.feedLag.MaxLag())
		state.unfollowed = true
	}
	if !read.FromPrimary {
		state.originLag = l.node.cfg.OriginLag
	}
	state.add(record.WholeFeed, p.sinceOfWhole(whole))

	l.inputs.mu.Lock()
	defer l.inputs.mu.Unlock()
	in := &l.inputs.soFar
	in.trackers = append(in.trackers, p.trackers...)
	in.shared.merge(&state)
	for user, sources := range byUser {
		set := in.setOf(user, user != forAll{})
		for _, name := range sources {
			set.add(name, p.sinceOf(name))
		}
	}
	return generation
}

// forAll stands for every key of a batch.
type forAll struct{}

// sortByKey returns the sources of a read by the key that they count for.
func (l *runningLoader) sortByKey(ctx context.Context, read FeedRead) map[any][]record.SourceName {
	shared := slices.Clone(read.Sources)
	if read.Unfollowed {
		shared = append(shared, record.AnyChange)
	}
	byUser := map[any][]record.SourceName{}
	matched := map[string]bool{}
	if len(read.ByKey) > 0 && isPerKey(ctx) {
		for _, user := range l.keys {
			if text, ok := plainText(user); ok {
				byUser[user] = read.ByKey[text]
				matched[text] = true
			}
		}
	}
	for text, sources := range read.ByKey {
		if !matched[text] {
			shared = append(shared, sources...)
		}
	}
	byUser[forAll{}] = shared
	return byUser
}

// plainText returns a key as a database would print it, if it is an integer or a string or has a text of its own.
func plainText(user any) (text string, ok bool) {
	switch v := reflect.ValueOf(user); {
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), true
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), true
	case v.Kind() == reflect.String:
		return v.String(), true
	case v.Kind() == reflect.Pointer && v.IsNil():
		return "", false
	}
	marshaler, ok := user.(encoding.TextMarshaler)
	if !ok {
		return "", false
	}
	marshaled, err := marshaler.MarshalText()
	return string(marshaled), err == nil
}

// preparedSources is how the sources of a read stood just before it.
type preparedSources struct {
	stamp    record.Stamp // of the load
	ahead    bool         // as in FeedRead
	tick     clock.Tick   // 0 unless ahead
	trackers []*changes.Tracker
	tags     map[record.SourceName]record.Tag // of those that the store was asked for
}

// prepareSources readies the store and the change log to judge the sources, and record.WholeFeed.
func (l *runningLoader) prepareSources(
	ctx context.Context, byUser map[any][]record.SourceName, ahead bool,
) *preparedSources {
	n := l.node
	p := &preparedSources{stamp: l.batch.head.Stamp, ahead: ahead}
	if ahead {
		p.tick = n.clock.Tick()
	}
	names := slices.Concat(slices.Collect(maps.Values(byUser))...)
	slices.Sort(names)
	names = slices.Compact(names)
	for _, name := range names {
		p.trackers = append(p.trackers, n.changes.Track(changes.FeedNameOf(n.names.SourceKey(name))))
	}

	if !ahead || len(names) > maxSources || mutant.Without(mutant.PreparedSources) {
		names = nil // their records could not spare the value anything
	}
	if p.stamp.Gen != 0 && l.batch.headErr == nil {
		p.tags = n.ns.PrepareSources(ctx, append(names, record.WholeFeed), &l.batch.head, n.longestLife())
	}
	return p
}

func (p *preparedSources) sinceOf(name record.SourceName) judgedSince {
	since := judgedSince{count: p.stamp.Count, tick: p.tick, own: true}
	if tag := p.tags[name]; p.ahead && tag.Gen == p.stamp.Gen {
		since.count = max(since.count, tag.Deleted)
	}
	return since
}

// sinceOfWhole is sinceOf for record.WholeFeed, given the record that the generation stands for. It goes by that
// record's count. The stamp's would not do:
//
//  1. A view is redefined, and the leader raises the head's count for that gap.
//  2. A load is stamped with that count. The record is as it was, so the load goes by the view's old tables.
//  3. The leader writes the count into the record, which leaves the value standing.
func (p *preparedSources) sinceOfWhole(tag record.Tag) judgedSince {
	since := p.sinceOf(record.WholeFeed)
	switch {
	case mutant.Without(mutant.GenerationCount):
	case tag.Gen != p.stamp.Gen:
		since.count = 0 // any gap at all may have been missed
	default:
		since.count = min(since.count, tag.Deleted)
	}
	return since
}
