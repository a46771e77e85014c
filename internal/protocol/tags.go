package protocol

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// TagRecords has, by key, the record of each tag or why it has none that a value can rely on.
type TagRecords map[string]*storeclient.Item

// Of returns the records under the keys, and the error of any.
func (r TagRecords) Of(keys []string) (items []*storeclient.Item, err error) {
	for _, key := range keys {
		items = append(items, r[key])
		err = cmp.Or(err, r[key].Err)
	}
	return items, err
}

// EnsureTags sees to it that the head, and the tags with those keys, have records that outlast life. It comes before
// the commit of values that have those tags, since a value whose tag has no record is dead.
func (ns *Namespace) EnsureTags(ctx context.Context, keys []string, life time.Duration) TagRecords {
	if h := ns.rememberedHead(); extend(h.Until, clock.Wall(), life) != h.Until {
		_, _ = ns.updateHead(ctx, ns.readHead(ctx), life, nil) // if this fails, a later poll puts the head back
	}
	var set ItemSet
	set.Add(keys, false)
	ns.client.Get(ctx, set.Items...)
	ns.keepTags(ctx, set.Items, new(headRead), life)
	return set.byKey
}

// keepTags makes those of the tags' records that are missing, and extends those that would not outlast life. If it
// reads the head for that, it leaves it in head.
func (ns *Namespace) keepTags(ctx context.Context, items []*storeclient.Item, head *headRead, life time.Duration) {
	if len(items) == 0 {
		return
	}
	ns.learnCounts(items)
	now := clock.Wall()
	gen := ns.rememberedHead().Gen
	lacking := slices.DeleteFunc(slices.Clone(items), func(item *storeclient.Item) bool {
		t := record.ParseTag(item.Value)
		return item.Key == ns.Head || t.Gen == gen && extend(t.Until, now, life) == t.Until
	})
	var h record.Head
	ns.client.Update(ctx, lacking, storeclient.Change{
		Placeholder: placeholder(false),
		Before: func() (err error) {
			ns.learnCounts(lacking)
			*head = *ns.readHead(ctx)
			h, err = ns.updateHead(ctx, head, life, nil)
			return err
		},
		Swap: func(i int, current []byte) (store.Swap, bool) {
			t := tagIn(&h, lacking[i].Key, current, life)
			return tagSwap(t, false), t != record.ParseTag(current)
		},
	})
	ns.noteWrites(lacking)
}

// tagIn returns a tag's record in the generation of the head, extended to outlast life.
//
// A missing record is made anew as deleted whenever a tag of its bucket last was. So the head must be from after the
// record's revision was seen. Otherwise a DeleteTags and an eviction could both pass unnoticed before the swap, which
// would then write a count that lets the deleted values live.
func tagIn(head *record.Head, key string, current []byte, life time.Duration) record.Tag {
	t := record.ParseTag(current)
	if t.Gen != head.Gen {
		t = record.Tag{Gen: head.Gen, Deleted: *head.Bucket(key), DeletedAt: max(t.DeletedAt, t.ExpiredAt)}
	}
	t.Until = extend(t.Until, clock.Wall(), life)
	return t
}

func tagSwap(t record.Tag, urgent bool) store.Swap {
	return store.Swap{Value: t.Marshal(), TTL: t.Until.Sub(clock.Wall()), Urgent: urgent}
}

// invalidateTags raises the count in the head, and then writes it into the tags' records. The items and the head have
// been read.
func (ns *Namespace) invalidateTags(ctx context.Context, op Op, items []*storeclient.Item, head *headRead) {
	var h, first record.Head
	var counted clock.Time
	began := clock.Wall()
	ns.client.Update(ctx, items, storeclient.Change{
		Placeholder: placeholder(true),
		Before: func() (err error) {
			ns.learnCounts(items)
			// The head that was read with the tags will do, since the swap fails if it has changed.
			read := record.ParseHead(head.Value)
			if head.Err != nil || read.Behind(new(ns.rememberedHead())) {
				head = ns.readHead(ctx)
			}
			counted = ns.Clock.Now()
			h, err = ns.updateHead(ctx, head, 0, countOf(items))
			if first.Gen != h.Gen {
				first = h
			}
			return err
		},
		Swap: func(i int, current []byte) (store.Swap, bool) {
			t := tagIn(&h, items[i].Key, current, 0)
			changed := t != record.ParseTag(current)
			// A count that has reached this call's first one was put there by a call that covers this one; or it is the
			// bucket's, in a record that was made anew and has yet to get the time that OriginLag counts from.
			switch {
			case op == DeleteTags && (t.Deleted < first.Count || t.DeletedAt < began):
				t.Deleted = max(t.Deleted, h.Count)
				t.DeletedAt = clock.Wall()
			case op == ExpireTags && t.Expired < first.Count:
				t.Expired = h.Count
				t.ExpiredAt = clock.Wall()
			case !changed && !h.Equal(&first):
				return store.Swap{}, false
			}
			// At first it is written even if unchanged, since whoever made the record anew told nobody.
			return ns.announce(tagSwap(t, true), op, items[i].Key), true
		},
	})
	if ns.Group && counted != 0 && ns.Clock.Now().Sub(counted) > landsWithin {
		_, err := ns.updateHead(ctx, ns.readHead(ctx), 0, countOf(items))
		for _, item := range items {
			item.Err = cmp.Or(item.Err, err)
		}
	}
	ns.witnessOwn(op, items)
}
