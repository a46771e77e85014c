package protocol

import (
	"context"
	"fmt"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// Invalidate applies op to the records under keys: entries for Delete and Expire, tags for DeleteTags and ExpireTags,
// and for Clear what Names.Cleared returns. What fails is retried, and the first error is returned.
func (ns *Namespace) Invalidate(ctx context.Context, op Op, keys ...string) (err error) {
	for _, item := range ns.invalidate(ctx, op, keys) {
		if item.Err != nil {
			ns.retryLater(invalidation{op, item.Key})
			if err == nil {
				err = item.Err
			}
		}
	}
	return err
}

func (ns *Namespace) invalidate(ctx context.Context, op Op, keys []string) []*storeclient.Item {
	items := itemsOf(keys)
	switch op {
	case Delete:
		ns.delete(ctx, items)
	case Expire:
		ns.client.Get(ctx, items...)
		ns.expire(ctx, items)
	case DeleteTags, ExpireTags:
		ns.client.Get(ctx, items...)
		ns.editTags(ctx, items, 0, op)
	case Clear:
		head, err := ns.editHead(ctx, 0, Clear, keys...)
		for _, item := range items {
			item.Value, item.Err = head.Marshal(), err
		}
	default:
		panic(fmt.Sprintf("protocol: %q is no invalidation", op))
	}
	if ns.logConfirmed(op, items); op.onEntry() {
		ns.invalidateSources(ctx, op, items)
	}
	return items
}

// delete puts a tombstone over whatever each record is. Should one land late, it costs a load and no more.
func (ns *Namespace) delete(ctx context.Context, items []*storeclient.Item) {
	// The records are read only to date the tombstones. That is not worth moving whole values, or failing the Delete.
	starts := make([]*storeclient.Item, len(items))
	for i, item := range items {
		starts[i] = &storeclient.Item{Key: item.Key, Limit: 2 * record.StartLen}
	}
	if ns.client.ReadsParts() {
		ns.client.Get(ctx, starts...)
	}
	ns.client.Update(ctx, items, storeclient.Change{Swap: func(i int, _ []byte) (store.Swap, bool) {
		now, last := clock.Wall(), record.ParseEntryStart(starts[i].Value).InvalidatedAt
		swap := entrySwap(record.Tombstone(dateAfter(last, now)), now, true)
		swap.Force = true
		return ns.announce(swap, Delete, items[i].Key), true
	}})
}

// DeleteValue puts a tombstone over a record that has been read, provided that it still has the value with this id.
func (ns *Namespace) DeleteValue(ctx context.Context, item *storeclient.Item, version record.Version, id uint64) error {
	ns.client.Update(ctx, []*storeclient.Item{item}, storeclient.Change{
		Swap: func(_ int, current []byte) (store.Swap, bool) {
			e := entryOf(current)
			if e.ValueID(version) != id {
				return store.Swap{}, false
			}
			now := clock.Wall()
			tombstone := record.Tombstone(dateAfter(e.InvalidatedAt, now))
			return ns.announce(entrySwap(tombstone, now, true), Delete, item.Key), true
		},
	})
	return item.Err
}

// dateAfter returns the time to record for an invalidation of an entry: later than the last one, even if that came from
// a clock that is ahead, since the rollback guard takes the times for their order. A time that is further ahead than
// clocks may be apart is dropped, or it would keep the record in the store, and its values cut short, until then.
func dateAfter(last, now clock.Unix) clock.Unix {
	if last < now || last > now.Add(slack) {
		return now
	}
	return last + 1
}

func (ns *Namespace) expire(ctx context.Context, items []*storeclient.Item) {
	first := make([]*record.Entry, len(items))
	ns.client.Update(ctx, items, storeclient.Change{Swap: func(i int, current []byte) (store.Swap, bool) {
		now, e := clock.Wall(), entryOf(current)
		if first[i] == nil || first[i].Era != e.Era {
			first[i] = &record.Entry{Era: e.Era, Expires: e.Expires}
		} else if e.Expires > first[i].Expires {
			return store.Swap{}, false // an Expire landed after this one began, and covers it
		}
		e.Expires++
		e.InvalidatedAt = dateAfter(e.InvalidatedAt, now)
		for j := range e.Values {
			e.Values[j].Expire(max(now, e.Values[j].At))
		}
		return ns.announce(entrySwap(&e, now, true), Expire, items[i].Key), true
	}})
}

// maxConflicts is how many conflicts make a Set or a Clear give way to a concurrent one, as if it had come just before.
const maxConflicts = 8

// Set stamps v and makes it the key's only value, in a new era. v takes the Delta of the value it replaces. If Set
// fails, the caller must Delete the key, which also shuts out a write that is still on its way.
func (ns *Namespace) Set(ctx context.Context, key string, v *record.Value) error {
	item := &storeclient.Item{Key: key}
	life := time.Duration(v.End() - v.At)
	head, err := ns.Stamp(ctx, life)
	if v.Stamp = head.Stamp; err != nil && (len(v.Tags) > 0 || head.Cleared == 0) {
		return err
	}
	tags := ns.Tags(v.Tags)
	if _, err := ns.EnsureTags(ctx, tags, v.Stamp, life).Summary(tags); err != nil {
		return err
	}
	var rounds int
	var era record.Era
	version := record.Version{Name: v.Version}
	ns.client.Get(ctx, item)
	ns.client.Update(ctx, []*storeclient.Item{item}, storeclient.Change{
		Placeholder: placeholder(false),
		Swap: func(_ int, current []byte) (store.Swap, bool) {
			now, old := clock.Wall(), entryOf(current)
			if rounds++; old.ValueID(version) == v.ID || rounds > maxConflicts &&
				old.Era != era && old.InvalidatedAt != 0 {
				return store.Swap{}, false
			}
			era = old.Era
			if replaced := old.Value(version); replaced != nil {
				v.Delta = replaced.Delta
			}
			e := record.Entry{Era: record.NewEra(), InvalidatedAt: dateAfter(old.InvalidatedAt, now)}
			e.Values = []record.Value{*v}
			return ns.announce(entrySwap(&e, now, false), Delete, item.Key), true
		},
	})
	ns.logConfirmed(Delete, []*storeclient.Item{item})
	ns.invalidateSources(ctx, Delete, []*storeclient.Item{item})
	return item.Err
}

// entryOf returns the entry in raw, or a new one if there is none that can be read, in an open era.
func entryOf(raw []byte) record.Entry {
	e, _ := record.ParseEntry(raw)
	if !e.Era.Open() {
		e.Era = record.NewEra()
	}
	return e
}

func entrySwap(e *record.Entry, now clock.Unix, urgent bool) store.Swap {
	return store.Swap{Value: e.Marshal(), TTL: e.Life(now), Urgent: urgent}
}
