package protocol

import (
	"cmp"
	"context"
	"slices"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
)

// A Query asks about the invalidations that a value's own record does not show: those of its tags and its sources, a
// Clear, and any that this node is retrying.
type Query struct {
	Key      string
	Value    *record.Value       // nil skips the query
	Tags     []*storeclient.Item // the records of Value's Dependencies, if they were read along with it
	ReadAt   clock.Tick          // from before it was read
	LoadedAt clock.Tick          // from before its load, if this node made it; or 0
}

// Invalidations answers a [Query].
type Invalidations struct {
	Deleted   bool
	ExpiredAt clock.Unix // when the value was made stale, or 0
	Err       error      // a tag could not be read
}

func (inv *Invalidations) expire(at clock.Unix) {
	if inv.ExpiredAt == 0 || at < inv.ExpiredAt {
		inv.ExpiredAt = at
	}
}

// An ItemSet gathers the records that are to be read in one call, each once.
type ItemSet struct {
	Items []*storeclient.Item
	byKey map[string]*storeclient.Item
}

// Add returns an item for each of the keys, which are distinct. last says that no more will be added.
func (s *ItemSet) Add(keys []string, last bool) []*storeclient.Item {
	items, fresh := make([]*storeclient.Item, len(keys)), []storeclient.Item(nil)
	if s.byKey == nil && !last {
		s.byKey = make(map[string]*storeclient.Item, len(keys))
	}
	for i, key := range keys {
		if items[i] = s.byKey[key]; items[i] != nil {
			continue
		}
		if fresh == nil {
			fresh = make([]storeclient.Item, len(keys))
		}
		fresh[i].Key, items[i] = key, &fresh[i]
		if s.Items = append(s.Items, items[i]); !last {
			s.byKey[key] = items[i]
		}
	}
	return items
}

// Check answers each query. It costs no store call for values without tags or sources while the node is in steady use.
func (ns *Namespace) Check(ctx context.Context, queries []Query) []Invalidations {
	answers := make([]Invalidations, len(queries))
	if !slices.ContainsFunc(queries, func(q Query) bool { return q.Value != nil }) {
		return answers
	}
	var unread ItemSet
	for i := range queries {
		if q := &queries[i]; q.Value != nil && q.Tags == nil && q.Value.HasDependencies() {
			q.Tags = unread.Add(ns.Dependencies(q.Value), i == len(queries)-1)
		}
	}
	ns.client.Get(ctx, unread.Items...)
	marks := ns.clearMarks(ctx)
	for i := range queries {
		if q := &queries[i]; q.Value != nil {
			answers[i] = ns.check(q, marks)
			if err := ctx.Err(); err != nil {
				answers[i].Err = err // the head may have gone unread
			}
		}
	}
	return answers
}

func (ns *Namespace) check(q *Query, marks record.Marks) Invalidations {
	v, inv := q.Value, ns.checkPending(q)
	if !ns.Group && v.Stamp.Cleared > ns.knownMarks()[""] { // in a group it may be any member's mark
		ns.learnClears(record.Marks{"": v.Stamp.Cleared}, false)
	}
	inv.Deleted = inv.Deleted || marks.Kills(ns.MemberOf(q.Key), v)
	for i, item := range q.Tags {
		switch t, stamp := record.ParseTag(item.Value), v.StampFor(i); {
		case item.Err != nil:
			inv.Err = item.Err
		case t.Gen == 0 && mutant.Without(mutant.EvictedIsChanged):
		case t.Kills(stamp):
			inv.Deleted = true
		case t.Expires(stamp):
			inv.expire(t.ExpiredAt)
		}
	}
	if inv.Deleted {
		return Invalidations{Deleted: true}
	}
	if inv.ExpiredAt != 0 {
		inv.ExpiredAt = max(inv.ExpiredAt, v.At)
	}
	return inv
}

// Unchanged reports whether a value that is not in the store has been neither deleted nor expired by way of its tags,
// its sources or a Clear. Those that have no record are judged by their buckets. An error comes with true, and means
// that what it could read shows no change.
func (ns *Namespace) Unchanged(ctx context.Context, key string, v *record.Value) (bool, error) {
	var err error
	if items := itemsOf(ns.Dependencies(v)); len(items) > 0 {
		ns.client.Get(ctx, items...)
		var h record.Head
		h, err = ns.ReadHead(ctx)
		for i, item := range items {
			t, stamp := record.ParseTag(item.Value), v.StampFor(i)
			if t.Gen != 0 && t.Gen == stamp.Gen {
				if t.Kills(stamp) || t.Expires(stamp) {
					return false, nil
				}
			} else if err == nil && (h.Gen != stamp.Gen || *h.Bucket(item.Key) > stamp.Count) {
				return false, nil
			}
		}
	}
	ns.clearMarks(ctx)
	if ns.knownMarks().Kills(ns.MemberOf(key), v) {
		return false, nil
	}
	return true, cmp.Or(err, ctx.Err()) // the head may have gone unread
}
