package upgradetest

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/redisstore"
)

// followFeed has this process load prices under a feed, and the last release read them and build on them.
func followFeed(t *testing.T, redis *testserver.Server, released node) {
	ctx := t.Context()
	store := redisstore.New(redis.Client())
	defer store.Close()
	group, err := corral.NewGroup(corral.GroupOptions{
		Name: "shop", Store: store, StoreTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
	})
	testserver.Must(t, err)
	defer group.Close()
	feed, err := engine.GroupOf(group).OpenFeed(time.Hour)
	testserver.Must(t, err)
	current := &rig.FeedNode{Feed: feed, DB: &rig.Table{}}
	leader, err := current.TryToLead(ctx, current.DB.End())
	testserver.Must(t, err)
	testserver.Must(t, leader.Publish(ctx))
	prices, err := corral.New(corral.Options[int, string]{
		Group: group, Name: "prices", TTL: time.Hour,
		Load: func(ctx context.Context, key int) (string, error) { return current.LoadRow(ctx, strconv.Itoa(key)) },
	})
	testserver.Must(t, err)

	_, err = prices.Get(ctx, 1, nil)
	testserver.Must(t, err)
	released.want("get page 1 needless", "0")

	current.DB.Change("2")
	testserver.Must(t, leader.Publish(ctx))
	released.want("get page 1 needless", "0")

	current.DB.Change("1")
	testserver.Must(t, leader.Publish(ctx))
	released.want("get page 1 changed", "changed")
}
