package faulttest

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
)

// wantNoOldValues has a node read the keys, and fails the test for those that have a version before the given one.
func (f *fleet) wantNoOldValues(node *corral.Cache[int, row], keys []int, version int) {
	f.t.Helper()
	rows, err := node.GetMany(f.t.Context(), keys, f.loadMany)
	must(f.t, err)
	old := 0
	for _, row := range rows {
		if row.Version < version {
			old++
		}
	}
	if old > 0 {
		f.t.Errorf("%d of %d invalidated values were served", old, len(keys))
	}
}

func TestShardOfARingThatIsAwayBringsNoDeletedValueBack(t *testing.T) {
	t.Parallel()
	away := testserver.Redis(t)
	addrs := map[string]string{"a": testserver.Redis(t).Addr, "b": away.Addr}
	var rings []*redis.Ring
	newRing := func() *redis.Ring {
		ring := redis.NewRing(&redis.RingOptions{Addrs: addrs, HeartbeatFrequency: 10 * ms})
		t.Cleanup(func() { ring.Close() })
		rings = append(rings, ring)
		return ring
	}
	f := newFleet(t, onRedis(t, newRing), options{TTL: time.Hour})
	keys := keysUpTo(40)
	f.warm(keys)
	awaitShards := func(n int) {
		testserver.Await(t, "the Rings to count their shards", func() bool {
			return rings[0].Len() == n && rings[1].Len() == n
		})
	}

	away.Do("ACL", "SETUSER", "default", "-ping") // which is how a Ring tells that a shard is there
	awaitShards(1)
	version := f.write()
	err := f.nodes[0].Delete(t.Context(), keys...)
	if !errors.Is(err, corral.ErrStore) {
		t.Errorf("a Delete that did not reach the shard gave error %v", err)
	}

	away.Do("ACL", "SETUSER", "default", "+ping")
	awaitShards(2)
	testserver.Await(t, "the Delete to be sent again", func() bool {
		return f.nodes[0].Stats().OwedInvalidations == 0 && f.storeIsUp()
	})
	f.wantNoOldValues(f.nodes[1], keys, version)
}

func TestInvalidationsHoldWhileADeployChangesTheMemcachedServers(t *testing.T) {
	t.Parallel()
	keys := keysUpTo(40)
	opts := options{TTL: time.Hour}
	opts.Adapt = func(key int, _ row, policy *corral.Policy) { policy.Tags = []string{strconv.Itoa(key)} }
	var tags []string
	for _, key := range keys {
		tags = append(tags, strconv.Itoa(key))
	}
	type node = *corral.Cache[int, row]
	invalidations := []func(context.Context, node) error{
		func(ctx context.Context, c node) error { return c.Delete(ctx, keys...) },
		func(ctx context.Context, c node) error { return c.DeleteTags(ctx, tags...) },
		func(ctx context.Context, c node) error { return c.Clear(ctx) },
	}
	for change, lists := range map[string][2][]int{
		"add":     {{0}, {0, 1}},
		"remove":  {{0, 1, 2}, {0}},
		"replace": {{0, 1}, {0, 2}},
	} {
		t.Run(change, func(t *testing.T) {
			pool := testserver.MemcachedPool(t, 3)
			start := func(list []int) *fleet {
				var addrs []string
				for _, i := range list {
					addrs = append(addrs, pool.Servers[i].Addr)
				}
				return newFleet(t, onMemcached(t, addrs...), opts)
			}
			before := start(lists[0])
			before.behave(0, false)
			before.wantNoOldValues(before.nodes[0], keys, 0)
			after := start(lists[1])
			after.origin = before.origin
			after.wantNoOldValues(after.nodes[0], keys, 0)

			for i, invalidate := range invalidations {
				// Each reader is new, so that it need not wait to hear of a Clear.
				version := before.write()
				must(t, invalidate(t.Context(), after.nodes[0]))
				before.wantNoOldValues(before.nodes[1+i], keys, version)
				after.wantNoOldValues(after.nodes[1+i], keys, version)

				version = before.write()
				must(t, invalidate(t.Context(), before.nodes[0]))
				after.wantNoOldValues(after.nodes[4+i], keys, version)
			}
			if loads := before.used().loads; loads != 7*len(keys) {
				t.Errorf("%d loads, want %d: the old and the new nodes should share theirs", loads, 7*len(keys))
			}
		})
	}
}

// This takes over 15 s, since a list stays in force for 5 s after its last use.
func TestRollbackOfADeployThatAddedAMemcachedServerBringsNothingBack(t *testing.T) {
	testserver.Long(t)
	t.Parallel()
	pool := testserver.MemcachedPool(t, 3)
	keys := keysUpTo(40)
	first := newFleet(t, onMemcached(t, pool.Addrs()[:2]...), options{TTL: time.Hour})
	first.warm(keys)
	for _, node := range first.nodes {
		must(t, node.Close())
	}

	added := newFleet(t, onMemcached(t, pool.Addrs()...), options{TTL: time.Hour})
	added.origin = first.origin
	testserver.Await(t, "the new server to be used", func() bool {
		added.wantNoOldValues(added.nodes[0], keys, 0)
		return added.used().loads > 0
	})
	version := added.write()
	must(t, added.nodes[0].Delete(t.Context(), keys...))
	added.warm(keys)
	for _, node := range added.nodes {
		must(t, node.Close())
	}

	pool.Servers[2].Kill()
	back := newFleet(t, onMemcached(t, pool.Addrs()[:2]...), options{TTL: time.Hour})
	back.origin = first.origin
	testserver.Await(t, "the dead server to be given up", func() bool {
		back.wantNoOldValues(back.nodes[0], keys, version)
		return back.storeIsUp()
	})
	back.wantNoOldValues(back.nodes[1], keys, version)
}
