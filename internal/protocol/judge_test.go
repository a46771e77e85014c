package protocol_test

import (
	"cmp"
	"testing"
	"time"

	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/rig"
)

// A trial is a page that has just been loaded, with the tag "t" and a price as its source.
type trial struct {
	rig.Rig
	ns          *protocol.Namespace
	way         *rig.Faulty
	page, price string // the keys of their entries
	judged      protocol.Case
}

func newTrial(r rig.Rig) *trial {
	r, way := r.TroubledRig()
	names := record.GroupNames("shop")
	ns := protocol.Open(protocol.Config{Store: r.Store, Names: names, Timeout: time.Second})
	r.Cleanup(func() { _ = ns.Close() })
	page := names.OfMember("pages").EntryKey("k")
	price := names.OfMember("prices").EntryKey("k")

	head, err := ns.Stamp(r.Context(), ns.ReadForStamp(r.Context(), nil), time.Hour)
	r.OK(err)
	value := &record.Value{Stamp: head.Stamp, Tags: []string{"t"}}
	value.Sources = []record.Source{{Name: names.SourceOf(price), Count: head.Count}}
	ns.EnsureTags(r.Context(), names.Dependencies(value), time.Hour)
	return &trial{r, ns, way, page, price, protocol.Case{Key: page, Value: value, LoadedAt: ns.Clock.Tick()}}
}

func (t *trial) send(op protocol.Op, key string) { t.OK(t.ns.Invalidate(t.Context(), op, key)) }

// failToSend leaves an invalidation waiting for its retry.
func (t *trial) failToSend(op protocol.Op, key string) {
	t.way.Inject(rig.Fault{ReadOnly: true})
	if t.ns.Invalidate(t.Context(), op, key) == nil {
		t.Fatal("the store took the invalidation")
	}
}

// unstored makes the page one that is not in its record, which stood at era 1 when it was loaded.
func (t *trial) unstored(now protocol.Fence) {
	t.judged.Unstored = &protocol.Unstored{Was: protocol.Fence{Era: 1}, Now: now}
}

// describe names a verdict, and checks that Stands agrees.
func describe(r rig.Rig, v protocol.Verdict) (name string) {
	switch {
	case v.KeyDeleted:
		name = "key deleted"
	case v.Deleted:
		name = "deleted"
	case v.Err != nil:
		name = "unknown"
	case v.SourceExpired:
		name = "source expired"
	case v.ExpiredAt != 0:
		name = "expired"
	}
	rig.Equal(r, "Stands", v.Stands(), name == "")
	return cmp.Or(name, "stands")
}

func TestJudgeGoesByTheStore(t *testing.T) {
	for _, c := range []struct {
		name, want string
		happen     func(*trial)
	}{
		{"nothing", "stands", func(*trial) {}},
		{"its tag is deleted", "deleted", func(t *trial) { t.send(protocol.DeleteTags, t.ns.Tag("t")) }},
		{"its tag is expired", "expired", func(t *trial) { t.send(protocol.ExpireTags, t.ns.Tag("t")) }},
		{"another tag is deleted", "stands", func(t *trial) { t.send(protocol.DeleteTags, t.ns.Tag("u")) }},
		{"its tag's record is evicted", "deleted", func(t *trial) { t.Overwrite(t.ns.Tag("t"), nil) }},
		{"its source is deleted", "deleted", func(t *trial) { t.send(protocol.Delete, t.price) }},
		{"its source is expired", "source expired", func(t *trial) { t.send(protocol.Expire, t.price) }},
		{"a deletion beside an expiry", "deleted", func(t *trial) {
			t.send(protocol.ExpireTags, t.ns.Tag("t"))
			t.send(protocol.Delete, t.price)
		}},
		{"the group is cleared", "deleted", func(t *trial) { t.send(protocol.Clear, t.ns.Cleared("")) }},
		{"its member is cleared", "deleted", func(t *trial) { t.send(protocol.Clear, t.ns.Cleared("pages")) }},
		{"its source's member is cleared", "deleted", func(t *trial) { t.send(protocol.Clear, t.ns.Cleared("prices")) }},
		{"another member is cleared", "stands", func(t *trial) { t.send(protocol.Clear, t.ns.Cleared("users")) }},
		{"the store is down", "unknown", func(t *trial) { t.way.Inject(rig.Fault{Down: true}) }},

		{"a Delete of it has failed", "deleted", func(t *trial) { t.failToSend(protocol.Delete, t.page) }},
		{"an Expire of it has failed", "expired", func(t *trial) { t.failToSend(protocol.Expire, t.page) }},
		{"a Delete of its source has failed", "deleted", func(t *trial) { t.failToSend(protocol.Delete, t.price) }},
		{"a DeleteTags has failed", "deleted", func(t *trial) { t.failToSend(protocol.DeleteTags, t.ns.Tag("t")) }},
		{"a Clear has failed", "deleted", func(t *trial) { t.failToSend(protocol.Clear, t.ns.Cleared("")) }},
		{"a Delete had failed before its load", "stands", func(t *trial) {
			t.failToSend(protocol.Delete, t.page)
			t.judged.LoadedAt = t.ns.Clock.Tick()
		}},

		{"unstored", "stands", func(t *trial) { t.unstored(protocol.Fence{Era: 1}) }},
		{"unstored, in a new era", "key deleted", func(t *trial) { t.unstored(protocol.Fence{Era: 3}) }},
		{"unstored, refreshed", "key deleted", func(t *trial) { t.unstored(protocol.Fence{Era: 1, Refreshed: 5}) }},
		{"unstored, expired", "expired", func(t *trial) {
			t.unstored(protocol.Fence{Era: 1, Expires: 1, InvalidatedAt: clock.Wall()})
		}},
		{"unstored, and its tag has no record", "stands", func(t *trial) {
			t.unstored(protocol.Fence{Era: 1})
			t.Overwrite(t.ns.Tag("t"), nil)
		}},
		{"unstored, and its deleted tag has no record", "deleted", func(t *trial) {
			t.unstored(protocol.Fence{Era: 1})
			t.send(protocol.DeleteTags, t.ns.Tag("t"))
			t.Overwrite(t.ns.Tag("t"), nil)
		}},

		{"too many sources", "stands", func(t *trial) { t.judged.Value.Sources[0].Name = record.Everything }},
		{"too many sources, and any invalidation", "deleted", func(t *trial) {
			t.judged.Value.Sources[0].Name = record.Everything
			t.send(protocol.ExpireTags, t.ns.Tag("u"))
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			rig.OnMemstore(t, 0, func(r rig.Rig) {
				page := newTrial(r)
				c.happen(page)
				reading := page.ns.BeginReading()
				cases := []protocol.Case{page.judged}
				page.ns.Gather(r.Context(), &reading, cases)
				rig.Equal(r, "verdict", describe(r, page.ns.Judge(&cases[0], &reading)), c.want)
			})
		})
	}
}

func TestJudgeGoesByTheNodesChangesSinceATick(t *testing.T) {
	for _, c := range []struct {
		changed string
		kind    changes.Kind
		want    string
	}{
		{"key", changes.Deleted, "key deleted"},
		{"key", changes.Expired, "expired"},
		{"cache", changes.Deleted, "deleted"},
		{"tag", changes.Deleted, "deleted"},
		{"tag", changes.Expired, "expired"},
		{"source", changes.Deleted, "deleted"},
		{"source", changes.Expired, "source expired"},
		{"refreshed source", changes.Deleted, "stands"},
		{"another", changes.Deleted, "stands"},
	} {
		rig.OnMemstore(t, 0, func(r rig.Rig) {
			ns := newTrial(r).ns
			track := func(name string) *changes.Tracker { return ns.Changes.Track(changes.NameOf(name)) }
			before := ns.Clock.Tick()
			tick := ns.Changes.Record(changes.NameOf(c.changed), c.kind)
			watch := &changes.Watch{Key: track("key"), Cache: track("cache"), Others: []changes.Dependency{
				{Tracker: track("tag")},
				{Tracker: track("source"), IsSource: true},
				{Tracker: track("refreshed source"), IsSource: true, Includes: tick},
			}}
			rig.Equal(r, c.changed, describe(r, ns.Judge(&protocol.Case{Watch: watch, Since: before}, nil)), c.want)
			rig.Equal(r, c.changed+", later", describe(r, ns.Judge(&protocol.Case{Watch: watch, Since: tick}, nil)), "stands")
		})
	}
}
