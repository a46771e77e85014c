package faulttest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
	"github.com/corral/corral/store/redisstore"
)

func withTags(opts options) options {
	opts.Adapt = func(_ int, _ row, policy *corral.Policy) { policy.Tags = []string{"a", "b", "c"} }
	return opts
}

// readWithoutWrites has a node of a fleet whose store takes no writes read one key every 10 ms, first from an origin
// that works and then from one that fails.
func readWithoutWrites(t *testing.T, f *fleet, reads int) {
	for key, failing := range []bool{false, true} {
		f.behave(ms, failing)
		tr, began := f.newTraffic(), time.Now()
		for range reads {
			tr.read(f.nodes[0], key)
			time.Sleep(10 * ms)
		}
		loads, most := f.used().loads, 2 // a node drops its copies when it changes its mind about the store
		t.Logf("failing origin %t: %d loads in %d reads, %d outages", failing, loads, reads, f.total(outages))
		if f.nodes[0].Stats().StoreDown {
			most = max(most, 1+int(time.Since(began).Seconds())) // it trusts a copy for a second
		}
		if failing {
			tr.wantNoErrors(errOrigin, corral.ErrBackoff)
			most = 9 + int(time.Since(began).Seconds())
		} else {
			tr.wantNoErrors()
		}
		if loads > most {
			t.Errorf("%d loads, want %d at most", loads, most)
		}
	}
	if f.total(outages) > 1 || f.total(storeErrors) == 0 {
		t.Errorf("%d outages and %d errors; want errors, and one outage at most", f.total(outages), f.total(storeErrors))
	}
	f.behave(20*ms, false)
}

// readOnly is a store whose writes can be made to fail, at once or after a wait.
type readOnly struct {
	store.Store
	failing atomic.Bool
	after   time.Duration
}

func (s *readOnly) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	if !s.failing.Load() {
		return s.Store.Swap(ctx, swaps)
	}
	select {
	case <-time.After(s.after):
	case <-ctx.Done():
	}
	return nil, errors.New("writes fail")
}

func TestStoreThatFailsOnlyWritesDoesNotStopCaching(t *testing.T) {
	for name, after := range map[string]time.Duration{"at once": 0, "by hanging": time.Hour} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &readOnly{Store: memstore.New(), after: after}
				f := newFleet(t, func() store.Store { return s }, options{TTL: time.Hour, StoreTimeout: defaultStoreTimeout})
				s.failing.Store(true)
				readWithoutWrites(t, f, 1000)
				s.failing.Store(false)
				f.untilOneLoad(time.Second)
			})
		})
	}
}

// A replica refuses GETEX, with which reads begin, and the DEL that stands in for it.
func TestDemotedPrimaryDoesNotStopCaching(t *testing.T) {
	testserver.OnEachRedis(t, func(t *testing.T, start testserver.Starter) {
		for name, args := range map[string][]string{"GETEX": nil, "no GETEX": {"--rename-command", "GETEX", ""}} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				server := start(t, args...)
				f := newFleet(t, onRedis(t, server.Client), options{TTL: time.Hour})
				server.Demote()
				readWithoutWrites(t, f, 150)
				server.Do("REPLICAOF", "NO", "ONE")
				f.untilOneLoad(30 * time.Second)
			})
		}
	})
}

func TestDeleteHoldsAfterAFailoverBehindOneAddress(t *testing.T) {
	testserver.OnEachRedis(t, func(t *testing.T, start testserver.Starter) {
		old, promoted, keys := start(t), start(t), keysUpTo(20)
		promoted.Follow(old)
		address := testserver.NewLink(t, old)
		f := newFleet(t, onRedis(t, address.Client), options{TTL: time.Hour, OriginLag: noLag})
		f.behave(0, false)
		f.warm(keys)
		f.newTraffic().lasting(keys, 200*ms) // opens more connections

		promoted.Do("REPLICAOF", "NO", "ONE")
		address.Point(promoted)
		old.Demote() // it hears nothing of the new primary, and keeps its connections
		tr := f.newTraffic()
		for _, key := range keys {
			must(t, tr.invalidate(f.nodes[0], []int{key}))
			for _, node := range f.nodes {
				tr.read(node, key)
			}
		}
		if tr.wantNoErrors(); f.used().loads != len(keys) || f.total(outages) > 0 {
			t.Errorf("want one load of each key and no outage, not %d; %v", f.total(outages), tr)
		}
	})
}

func TestClearOnAnotherDatabaseLeavesTheFleetAlone(t *testing.T) {
	t.Parallel()
	server, keys := testserver.Redis(t), keysUpTo(10)
	onDatabase := func(db int) *fleet {
		f := newFleet(t, onRedis(t, func() *redis.Client {
			client := redis.NewClient(&redis.Options{Addr: server.Addr, DB: db})
			t.Cleanup(func() { client.Close() })
			return client
		}), options{TTL: time.Hour, NearTTL: time.Minute})
		f.warm(keys)
		return f
	}
	staging, production := onDatabase(0), onDatabase(1)
	testserver.Await(t, "every node to subscribe", func() bool {
		return server.Client().PubSubNumSub(t.Context(), names.Topic).Val()[names.Topic] == 2*nodes
	})

	must(t, staging.nodes[0].Clear(t.Context()))
	production.newTraffic().lasting(keys, 1200*ms).wantNoErrors() // a Clear reaches every node within a second
	staging.newTraffic().lasting(keys, 100*ms).wantNoErrors()
	if cleared, other := staging.used().loads, production.used().loads; cleared == 0 || other != 0 {
		t.Errorf("%d loads on the database that was cleared, and %d on the other", cleared, other)
	}
}

func TestClusterOfOneShardServesTagsAndBatchesToAPlainClient(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis(t, testserver.RedisOneShard(t).Client), withTags(options{TTL: time.Hour, OriginLag: noLag}))
	keys := keysUpTo(50)
	for round := range 2 {
		for _, node := range f.nodes {
			_, err := node.GetMany(t.Context(), keys, f.loadMany)
			must(t, err)
		}
		if loads := f.used().loads; loads != len(keys) || f.total(storeErrors) > 0 {
			t.Fatalf("round %d: %d loads of %d keys, %d errors and %d outages",
				round, loads, len(keys), f.total(storeErrors), f.total(outages))
		}
		must(t, f.nodes[0].DeleteTags(t.Context(), "a", "b"))
	}
}

// A listening store counts its node's subscriptions, and the Deletes that it has heard of.
type listening struct {
	*redisstore.Store
	subscribed, deletes *atomic.Int32
}

func (s listening) Watch(topic string, hear func(store.Notice)) (stop func()) {
	return s.Store.Watch(topic, func(n store.Notice) {
		hear(n)
		switch {
		case topic != names.Topic:
		case n.Kind == store.Listening:
			s.subscribed.Add(1)
		case n.Kind == store.Changed && n.Message[0] == byte(protocol.Delete):
			s.deletes.Add(1)
		}
	})
}

func TestFullServerIsNoOutageInAnyVersion(t *testing.T) {
	testserver.OnEachRedis(t, func(t *testing.T, start testserver.Starter) {
		server, keys := start(t, "--maxmemory-policy", "noeviction"), keysUpTo(4)
		var subscribed, deletes atomic.Int32
		f := newFleet(t, onRedis(t, server.Client), options{TTL: time.Hour, OriginLag: noLag}, func(o *options) {
			o.Store = listening{o.Store.(*redisstore.Store), &subscribed, &deletes}
		})
		f.warm(keys[:2])
		testserver.Await(t, "every node to subscribe", func() bool { return subscribed.Load() == nodes })
		server.Do("CONFIG", "SET", "maxmemory", 1)
		tr := f.newTraffic()
		if err := tr.invalidate(f.nodes[0], keys); err != nil {
			t.Fatalf("Delete: %v", err)
		}
		// A node that heard of the Delete during a load could not tell which began first, and would rightly load again.
		testserver.Await(t, "every node to hear of the Delete", func() bool { return int(deletes.Load()) == nodes*len(keys) })
		tr.lasting(keys, 500*ms).wantNoErrors()
		if loads := f.used().loads; loads > nodes*len(keys) || f.total(outages) > 0 || f.total(storeErrors) == 0 {
			t.Errorf("%d loads and %d outages; want a load for each node and key, and refused writes but no outage",
				loads, f.total(outages))
		}
	})
}
