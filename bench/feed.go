package main

import (
	"context"
	"log/slog"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store/redisstore"
)

// feedPeers compares the hits of a member whose values each depend on one row with those of a member that has no feed.
func feedPeers(nearTTL time.Duration) []peer {
	return []peer{
		{"Corral, with a feed", func(tb testing.TB, s setup) node { return rowsNode(tb, s, nearTTL, true) }},
		{"Corral, member", func(tb testing.TB, s setup) node { return rowsNode(tb, s, nearTTL, false) }},
	}
}

func rowsNode(tb testing.TB, s setup, nearTTL time.Duration, withFeed bool) node {
	store := redisstore.New(s.client())
	tb.Cleanup(func() { store.Close() })
	name := "plain"
	if withFeed {
		name = "fed"
	}
	group, err := corral.NewGroup(corral.GroupOptions{
		Name: name, Store: store, StoreTimeout: time.Minute, Limiter: corral.NewLimiter(math.MaxInt),
		Logger: slog.New(slog.DiscardHandler),
	})
	must(tb, err)
	tb.Cleanup(func() { group.Close() })

	readRow := func(context.Context, string) {}
	if withFeed {
		readRow = startFeed(tb, group)
	}
	var loaded sync.Map
	rows, err := corral.New(corralOptions{
		Group: group, Name: "rows", TTL: s.ttl, NearTTL: min(s.ttl, nearTTL), MaxEntries: s.capacity,
		Load: func(ctx context.Context, key string) (string, error) {
			if _, again := loaded.Swap(key, true); again {
				return mustHit(ctx, key)
			}
			readRow(ctx, key)
			return instant(ctx, key)
		},
	})
	must(tb, err)
	if withFeed { // so that some of the changes are to a row that the node holds
		_, err = rows.Get(context.Background(), "changing", nil)
		must(tb, err)
	}
	return node{get: func(ctx context.Context, key string, _ loader) (string, error) { return rows.Get(ctx, key, nil) }}
}

// startFeed has the group lead a feed that changes another row 100 times a second. It returns what a loader calls for a
// lookup by primary key.
func startFeed(tb testing.TB, group *corral.Group) (readRow func(ctx context.Context, key string)) {
	feed, err := engine.GroupOf(group).OpenFeed(5 * time.Second)
	must(tb, err)
	ctx, cancel := context.WithCancel(context.Background())
	changes := protocol.Changes{
		Sources: []record.SourceName{record.FeedSource("rows"), record.FeedSource("rows.id=changing")},
		End:     record.Position{Epoch: 1},
	}
	leader, err := feed.Lead(ctx, changes.End)
	must(tb, err)
	publish := func() error {
		changes.End.Offset++
		changes.AsOf = feed.Now()
		return leader.Publish(ctx, changes)
	}
	must(tb, publish())

	var running sync.WaitGroup
	running.Go(func() {
		for publish() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	})
	tb.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return func(ctx context.Context, key string) {
		sources := []record.SourceName{record.FeedSource("rows.id"), record.FeedSource("rows.id=" + key)}
		feed.Depend(ctx, engine.FeedRead{Sources: sources, Ahead: true, FromPrimary: true})
	}
}
