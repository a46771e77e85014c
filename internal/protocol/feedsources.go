package protocol

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
)

// A feed's sources have the records of tags. They differ in that most of those which change are in no value, so only
// the records that exist are written.

// NameOf returns the name that the change log has for the record of a tag or a source.
func (ns *Namespace) NameOf(key string) changes.Name {
	if ns.IsFeedSource(key) {
		return changes.FeedNameOf(key)
	}
	return changes.NameOf(key)
}

// PrepareSources gives sources records that outlast life, before the loader reads what they stand for. A record that
// was made after that would start from its bucket, which a busy feed raises all the time, and the value would be dead
// on arrival.
//
// It returns the records, with the zero Tag for one that could not be read. For one that the store would not make, it
// goes by the head that the load was stamped with.
func (ns *Namespace) PrepareSources(
	ctx context.Context, names []record.SourceName, head *record.Head, life time.Duration,
) map[record.SourceName]record.Tag {
	items := make([]*storeclient.Item, len(names))
	for i, name := range names {
		items[i] = &storeclient.Item{Key: ns.SourceKey(name)}
	}
	ns.client.Get(ctx, items...)
	ns.keepTags(ctx, items, new(headRead), life)

	tags := make(map[record.SourceName]record.Tag, len(names))
	for i, item := range items {
		tag := record.ParseTag(item.Value)
		if tag.Gen != head.Gen && errors.Is(item.Err, storeclient.ErrRefused) {
			tag = record.Tag{Gen: head.Gen, Deleted: *head.Bucket(item.Key)}
		}
		tags[names[i]] = tag
	}
	return tags
}

// deleteSources makes one try to delete the sources with those keys.
//
// It raises their buckets before it looks for their records. Otherwise:
//
//  1. A load reads a row, and the record of its source is evicted.
//  2. The row changes, and the feed finds no record.
//  3. The load's commit makes the record anew, from a bucket that does not show the change.
func (ns *Namespace) deleteSources(ctx context.Context, keys []string) (err error) {
	if len(keys) == 0 || !ns.HasStore() {
		return nil
	}
	items := itemsOf(keys)
	read := ns.readHead(ctx)
	var head record.Head
	if !mutant.Without(mutant.FeedBuckets) {
		head, err = ns.updateHead(ctx, read, 0, countOf(items))
		if err != nil {
			return err
		}
	}

	ns.client.Get(ctx, items...)
	var present []*storeclient.Item
	var absent []string
	for _, item := range items {
		if item.Err == nil && len(item.Value) == 0 {
			absent = append(absent, item.Key)
		} else {
			present = append(present, item)
		}
	}
	ns.invalidateTags(ctx, DeleteTags, present, read)
	ns.witnessAbsent(absent, head.Stamp)
	for _, item := range present {
		err = cmp.Or(err, item.Err)
	}
	return err
}

// witnessAbsent has the rollback guard watch the sources that were skipped, since a server that goes back in time may
// bring back a record that it had evicted. They fill half a server's witnesses at most, and so push out no others.
func (ns *Namespace) witnessAbsent(keys []string, stamp record.Stamp) {
	w := witness{left: position{stamp.Gen, stamp.Count}, at: clock.Wall(), absent: true}
	for _, key := range keys {
		w.invalidation = invalidation{DeleteTags, key}
		ns.withServer(key, func(s *server) {
			if len(s.recent) < maxWitnesses/2 {
				ns.addWitness(s, w)
			}
		})
	}
}
