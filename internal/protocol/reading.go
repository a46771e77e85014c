package protocol

import (
	"context"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
)

// A Reading is one look at the store, and what [Namespace.Judge] needs of it for all the values that it finds.
type Reading struct {
	At clock.Tick // from before its first call

	FeedUntil clock.Time // [FeedLag.Until], also from before that

	failed *failedCalls // those that the store had not been told of by then, or nil

	// Set by Gather.
	marks    record.Marks
	switches record.Switches
	head     *record.Head // nil unless some case needs it
	headErr  error
	err      error
}

// BeginReading is called before the store calls whose answers are to be judged.
func (ns *Namespace) BeginReading() Reading {
	// The tick comes first, so that an invalidation which failed before it is in the list. If one has left the list
	// since, the store has it, and the calls that follow see it there.
	at := ns.Clock.Tick()
	return Reading{At: at, FeedUntil: ns.progress.lag.Until(), failed: ns.retries.failed.Load()}
}

// Read fills in the items from the store. If that answers, the node then knows the switches of under a second ago.
func (ns *Namespace) Read(ctx context.Context, items ...*storeclient.Item) {
	ns.readWithSwitches(ctx, trustFor, items)
}

// Gather reads what is still needed to judge the cases. While the node is in steady use, that takes no store call for
// cases that come with their Records.
func (ns *Namespace) Gather(ctx context.Context, r *Reading, cases []Case) {
	var unread ItemSet
	anyValue := false
	for i := range cases {
		c := &cases[i]
		anyValue = anyValue || c.Value != nil
		if c.Value != nil && c.Records == nil && c.Value.HasDependencies() {
			c.Records = unread.Add(ns.Dependencies(c.Value), i == len(cases)-1)
		}
	}
	if !anyValue {
		return
	}
	ns.client.Get(ctx, unread.Items...)
	if needsHead(cases) {
		head, err := ns.ReadHead(ctx)
		r.head = &head
		r.headErr = err
	}
	r.marks = ns.clearMarks(ctx, cases)
	r.switches = ns.Switches()
	r.err = ctx.Err() // the head may have gone unread
}

func needsHead(cases []Case) bool {
	for _, c := range cases {
		for i := 0; c.Unstored != nil && i < len(c.Records); i++ {
			if lacksRecord(c.Records[i], c.Value.Stamp) {
				return true
			}
		}
	}
	return false
}

// An ItemSet gathers the records that are to be read in one call, each once.
type ItemSet struct {
	Items []*storeclient.Item
	byKey map[string]*storeclient.Item
}

// Add returns an item for each of the keys. last says that no more will be added, which spares a hit the map.
func (s *ItemSet) Add(keys []string, last bool) []*storeclient.Item {
	if s.byKey == nil && !last {
		s.byKey = make(map[string]*storeclient.Item, len(keys))
	}
	items := make([]*storeclient.Item, len(keys))
	room := make([]storeclient.Item, len(keys))
	for i, key := range keys {
		items[i] = s.byKey[key]
		if items[i] != nil {
			continue
		}
		room[i].Key = key
		items[i] = &room[i]
		s.Items = append(s.Items, items[i])
		if !last {
			s.byKey[key] = items[i]
		}
	}
	return items
}

func itemsOf(keys []string) []*storeclient.Item { return new(ItemSet).Add(keys, true) }
