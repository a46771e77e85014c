package protocol

import (
	"context"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
)

// In a group, each key has a source record beside its entry, and the values built from the key treat that as a tag. An
// invalidation writes the entry first and the source record second. So a loader that still read the old entry had its
// stamp from before the source record's new count, and its value is dead.

// landsWithin is how long after raising the head's count an invalidation has written its tags' records. One that is
// slower raises the count again. See [Namespace.JudgeInherited].
const landsWithin = 250 * time.Millisecond

// sourceRecords is the source records of some entries, in the same order, and the head. Outside a group it is empty.
type sourceRecords struct {
	items []*storeclient.Item
	head  *headRead
}

func (ns *Namespace) sourceItems(entries []*storeclient.Item) (items []*storeclient.Item) {
	for i := 0; ns.Group && i < len(entries); i++ {
		items = append(items, &storeclient.Item{Key: ns.SourceKey(ns.SourceOf(entries[i].Key))})
	}
	return items
}

// readWithSources reads some items and, in a group, the entries' source records and the head in the same round trip.
func (ns *Namespace) readWithSources(ctx context.Context, entries, items []*storeclient.Item) sourceRecords {
	sources := ns.sourceItems(entries)
	if len(sources) == 0 {
		ns.client.Get(ctx, items...)
		return sourceRecords{}
	}
	return sourceRecords{items: sources, head: ns.readHead(ctx, append(sources, items...)...)}
}

// invalidateSources is the second step for the entries that op has been applied to. It gives each the error of its own.
func (ns *Namespace) invalidateSources(ctx context.Context, op Op, entries []*storeclient.Item, sources sourceRecords) {
	for i, source := range sources.items {
		if entries[i].Err != nil {
			source.Err = entries[i].Err // which skips it
		}
	}
	ns.invalidateTags(ctx, op.OnTags(), sources.items, sources.head)
	for i, source := range sources.items {
		entries[i].Err = source.Err
	}
}

// InvalidateBuiltFrom deletes the values that were built from the keys, for a Refresh that has replaced theirs. If that
// fails for a key, the key is deleted in the background, which has the same effect.
func (ns *Namespace) InvalidateBuiltFrom(ctx context.Context, keys ...string) {
	entries := itemsOf(keys)
	ns.invalidateSources(ctx, Delete, entries, ns.readWithSources(ctx, entries, nil))
	_ = ns.retryFailed(Delete, entries)
}

// CountSources is for a load with that stamp, which has read keys whose entries stood at those fences. records has
// their source records. It returns the keys that may be judged by a later count than the stamp's, with that count.
//
// Those are the ones whose record is past the stamp, though their entry has not been invalidated since it was read. A
// new record starts from its bucket, so this is what keeps other keys' invalidations from costing loads.
func (ns *Namespace) CountSources(
	ctx context.Context, read map[record.SourceName]Fence, stamp record.Stamp, records TagRecords,
) map[record.SourceName]uint64 {
	counts := map[record.SourceName]uint64{}
	var entries []*storeclient.Item
	for name, fence := range read {
		item := records[ns.SourceKey(name)]
		if item == nil || item.Err != nil || !fence.Era.Open() {
			continue
		}
		if t := record.ParseTag(item.Value); max(t.Deleted, t.Expired) > stamp.Count {
			counts[name] = max(t.Deleted, t.Expired)
			entries = append(entries, &storeclient.Item{Key: ns.EntryKeyOf(name)})
		}
	}
	ns.client.Get(ctx, entries...)
	for _, item := range entries {
		name := ns.SourceOf(item.Key)
		e, _ := record.ParseEntry(item.Value)
		if item.Err != nil || FenceOf(&e) != read[name] {
			delete(counts, name)
		}
	}
	return counts
}

// JudgeInherited is for a value that is to have [record.Everything] in place of its sources. It judges those that it
// took over from other values, which the head alone cannot:
//
//  1. A DeleteTags raises the head's count.
//  2. The load is stamped with that count, and reads a value with the tag, which is still alive.
//  3. The DeleteTags writes the tag's record, and returns.
//
// So the records are read once, when any invalidation from before the stamp has had the time to land.
func (ns *Namespace) JudgeInherited(
	ctx context.Context, key string, head *record.Head, stampedAt clock.Time, inherited []record.Source,
) Verdict {
	if len(inherited) == 0 || !ns.HasStore() {
		return Verdict{}
	}
	if clock.Wall().Sub(head.AdvancedAt) < record.MaxSkew {
		ns.wait(nil, time.After(stampedAt.Add(landsWithin).Sub(ns.Clock.Now())))
	}
	reading := ns.BeginReading()
	value := &record.Value{Stamp: head.Stamp, Lineage: record.Lineage{Sources: inherited}}
	cases := []Case{{Key: key, Value: value, LoadedAt: reading.At, Unstored: &Unstored{}}}
	ns.Gather(ctx, &reading, cases)
	return ns.Judge(&cases[0], &reading)
}
