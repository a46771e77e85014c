package main

import (
	"context"
	"log/slog"
	"math"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/store/redisstore"
)

// memberHits compares the near hits of a group's member, whose values have so many sources, with a lone cache's.
func memberHits(sources int) func(testing.TB, plan) []contender {
	return onCores(1, hits(1, 1024, []peer{memberPeer(sources, false), corralNear}))
}

// busyMemberHits is memberHits in a group that is in use: a read must then look at its context, and at its sources.
func busyMemberHits(tb testing.TB, p plan) []contender {
	return onCores(1, hits(1, 1024, []peer{memberPeer(20, true), corralNear}))(tb, p)
}

func memberPeer(sources int, busy bool) peer {
	return peer{"Corral, member", func(tb testing.TB, s setup) node {
		store := redisstore.New(s.client())
		tb.Cleanup(func() { store.Close() })
		group, err := corral.NewGroup(corral.GroupOptions{
			Name: "bench", Store: store, StoreTimeout: time.Minute, Limiter: corral.NewLimiter(math.MaxInt),
			Logger: slog.New(slog.DiscardHandler),
		})
		must(tb, err)
		tb.Cleanup(func() { group.Close() })
		prices, err := corral.New(corralOptions{Group: group, Name: "prices", TTL: s.ttl, Load: instant})
		must(tb, err)
		var loaded sync.Map
		pages, err := corral.New(corralOptions{
			Group: group, Name: "pages", TTL: s.ttl, NearTTL: min(s.ttl, time.Minute), MaxEntries: s.capacity,
			Load: func(ctx context.Context, key string) (string, error) {
				if _, again := loaded.Swap(key, true); again {
					return mustHit(ctx, key)
				}
				keys := make([]string, sources)
				for i := range keys {
					keys[i] = key + "/" + strconv.Itoa(i)
				}
				if _, err := prices.GetMany(ctx, keys, nil); err != nil {
					return "", err
				}
				return instant(ctx, key)
			},
		})
		must(tb, err)
		if busy {
			keepBusy(tb, prices)
		}
		return node{get: func(ctx context.Context, key string, _ loader) (string, error) {
			return pages.Get(ctx, key, nil)
		}}
	}}
}

// keepBusy has a load running at all times, and deletes a key that nothing is built from 100 times a second.
func keepBusy(tb testing.TB, c *corral.Cache[string, string]) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			_, _ = c.Get(ctx, "slow"+strconv.Itoa(i), func(ctx context.Context, key string) (string, error) {
				time.Sleep(time.Second)
				return instant(ctx, key)
			})
		}
	})
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			_ = c.Delete(ctx, "unrelated")
		}
	})
	tb.Cleanup(func() {
		cancel()
		running.Wait()
	})
}
