package engine

import (
	"context"
	"encoding"
	"reflect"
	"slices"
	"strconv"

	"github.com/corral/corral/internal/changes"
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

// A FeedLoad is a call of a member's loader. Those of the same call are equal.
type FeedLoad struct {
	feed   *Feed
	loader *runningLoader
}

// LoadOf returns the call that ctx is from, if that is of a member of the group and is still running.
func (f *Feed) LoadOf(ctx context.Context) (_ FeedLoad, ok bool) {
	if f.group.loading.Load() == 0 {
		return FeedLoad{}, false
	}
	l := loaderOf(ctx)
	if l == nil || l.node.group != f.group {
		return FeedLoad{}, false
	}
	return FeedLoad{f, l}, true
}

// ForCallerOnly gives the call's results to nobody but the caller whose loader it is. See calleronly.go.
func (fl FeedLoad) ForCallerOnly() { fl.loader.batch.callerOnly.Store(true) }

// Depend gives the call's values the sources of a read, and returns the feed's generation. If the sources were worked
// out in another, they must be worked out again and given too. ctx is the query's.
func (fl FeedLoad) Depend(ctx context.Context, read FeedRead) Generation {
	l := fl.loader
	byUser := l.sortByKey(ctx, read)
	names := []record.SourceName{record.WholeFeed}
	for _, sources := range byUser {
		names = append(names, sources...)
	}
	since, trackers, generation := fl.prepare(ctx, names, read.Ahead)

	began := l.node.clock.Offset().Unix(l.batch.stampedAt)
	state := sourceSet{feed: record.FeedTimes{ReadAt: began}}
	if read.Unfollowed {
		state.feed.Until = began.Add(fl.feed.maxLag)
		state.unfollowed = true
	}
	if !read.FromPrimary {
		state.originLag = l.node.cfg.OriginLag
	}
	state.add(record.WholeFeed, since[record.WholeFeed])

	l.inputs.mu.Lock()
	defer l.inputs.mu.Unlock()
	in := &l.inputs.soFar
	in.trackers = append(in.trackers, trackers...)
	in.shared.merge(&state)
	for user, sources := range byUser {
		set := in.setOf(user, user != forAll{})
		for _, name := range sources {
			set.add(name, since[name])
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
	for i := 0; len(read.ByKey) > 0 && isPerKey(ctx) && i < len(l.keys); i++ {
		if text, ok := plainText(l.keys[i]); ok {
			byUser[l.keys[i]] = read.ByKey[text]
			matched[text] = true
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

// prepare readies the store and the change log to judge some sources, of which the first is record.WholeFeed. It
// returns from when each is to be judged.
func (fl FeedLoad) prepare(
	ctx context.Context, names []record.SourceName, ahead bool,
) (map[record.SourceName]judgedSince, []*changes.Tracker, Generation) {
	n := fl.loader.node
	stamp := fl.loader.batch.head.Stamp
	base := judgedSince{count: stamp.Count, own: true}
	if ahead {
		base.tick = n.clock.Tick()
	}
	since := make(map[record.SourceName]judgedSince, len(names))
	var distinct []record.SourceName
	var keys []string
	var trackers []*changes.Tracker
	for _, name := range names {
		if _, seen := since[name]; !seen {
			since[name] = base
			distinct = append(distinct, name)
			keys = append(keys, n.names.SourceKey(name))
			trackers = append(trackers, n.changes.Track(changes.FeedNameOf(keys[len(keys)-1])))
		}
	}

	if !ahead || len(keys) > maxSources || mutant.Without(mutant.PreparedSources) {
		keys = keys[:1] // the others' records could not spare the value anything
	}
	tags := make([]record.Tag, 1)
	if stamp.Gen != 0 && fl.loader.batch.headErr == nil {
		tags = n.ns.PrepareSources(ctx, keys, n.longestLife())
	}
	for i, tag := range tags {
		if ahead && tag.Gen == stamp.Gen {
			later := base
			later.count = max(base.count, tag.Deleted)
			since[distinct[i]] = later
		}
	}

	// The whole feed is judged by the count in the record that the generation stands for. The stamp's would not do:
	//
	//  1. A view is redefined, and the leader raises the head's count for that gap.
	//  2. A load is stamped with that count. The record is as it was, so it goes by the view's old tables.
	//  3. The leader writes the count into the record, which leaves the value standing.
	generation, whole := fl.feed.noteWhole(tags[0])
	base.count = 0
	if whole.Gen == stamp.Gen {
		base.count = whole.Deleted
	}
	if !ahead {
		base.count = min(base.count, stamp.Count)
	}
	if !mutant.Without(mutant.GenerationCount) {
		since[record.WholeFeed] = base
	}
	return since, trackers, generation
}
