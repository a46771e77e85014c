package faulttest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/seeded"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

const (
	outageLasts   = 3 * time.Second
	outageLoad    = 20 * ms
	hurry         = 100 * ms // the deadline of the callers who have one
	outageKeys    = 16
	outageKeysTTL = time.Second
)

// An outage is what a fleet's callers saw while its store was gone.
type outage struct {
	plain, hurried *traffic
	recovery       time.Duration
}

// rideOut takes the store from a busy fleet for three seconds, and checks what a slow machine cannot change.
func rideOut(t *testing.T, connect func() store.Store, stop, resume func()) (o outage) {
	f, keys := newFleet(t, connect, options{TTL: outageKeysTTL, StoreTimeout: defaultStoreTimeout}), keysUpTo(outageKeys)
	f.behave(outageLoad, false)
	f.warm(keys)
	o.plain, o.hurried = f.newTraffic(), f.newTraffic()
	o.hurried.deadline = hurry
	began := time.Now()
	o.plain.during(keys, func() {
		time.Sleep(300 * ms)
		stop()
		for until := time.Now().Add(outageLasts); time.Now().Before(until); time.Sleep(10 * ms) {
			o.hurried.readers.Go(func() { o.hurried.read(f.nodes[0], 0) })
		}
	})
	o.hurried.readers.Wait()
	used, cycles := f.used(), 2+int(time.Since(began)/(outageKeysTTL*45/100)) // Auto may refresh at half of a jittered TTL
	resume()
	o.recovery = f.untilOneLoad(30 * time.Second)

	t.Logf("%d loads, back to one load after %v; %v", used.loads, o.recovery.Round(ms), o.plain)
	t.Logf("with a deadline of %v: %v", hurry, o.hurried)
	o.plain.wantNoErrors()
	o.hurried.wantNoErrors(context.DeadlineExceeded)
	if most := nodes * outageKeys * cycles; used.loads > most {
		t.Errorf("%d loads; nodes that carry on alone make %d at most", used.loads, most)
	}
	if n := f.total(outages); n < nodes {
		t.Errorf("the nodes counted %d outages, not one each", n)
	}
	return o
}

func TestFleetRidesOutAFrozenOrKilledRedis(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string][2]func(*testserver.Server){
		"frozen": {(*testserver.Server).Freeze, (*testserver.Server).Thaw},
		"killed": {(*testserver.Server).Kill, (*testserver.Server).Restart},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.Redis(t)
			// The client never gives up, and the server is back only once every read has returned. So a cache that left its
			// callers to the client would never get to the end.
			patient := func() *redis.Client {
				client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1})
				t.Cleanup(func() { _ = client.Close() })
				return client
			}
			rideOut(t, onRedis(t, patient), func() { fault[0](server) }, func() { fault[1](server) })
		})
	}
}

// A freezer is a store that can stop answering. Like go-redis, it pays no heed to a context.
type freezer struct {
	store.Store
	thawed atomic.Pointer[chan struct{}]
}

func (f *freezer) freeze() (thaw func()) {
	thawed := make(chan struct{})
	f.thawed.Store(&thawed)
	return sync.OnceFunc(func() { close(thawed) })
}

func (f *freezer) wait() context.Context {
	if thawed := f.thawed.Load(); thawed != nil {
		<-*thawed
	}
	return context.Background()
}

func (f *freezer) Get(_ context.Context, keys []string) ([][]byte, error) {
	return f.Store.Get(f.wait(), keys)
}

func (f *freezer) Swap(_ context.Context, swaps []store.Swap) ([]store.Result, error) {
	return f.Store.Swap(f.wait(), swaps)
}

func TestFrozenStoreHoldsNobodyPastTwoStoreTimeouts(t *testing.T) {
	seeded.Test(t, func(t *testing.T) {
		s := &freezer{Store: memstore.New()}
		var thaw func()
		o := rideOut(t, func() store.Store { return s }, func() { thaw = s.freeze() }, func() { thaw() })
		if longest := o.plain.quantile(1); longest > 2*defaultStoreTimeout+outageLoad {
			t.Errorf("a read took %v, which is more than two StoreTimeouts and a load", longest)
		}
		if longest := o.hurried.quantile(1); longest > hurry {
			t.Errorf("a read with a deadline of %v took %v", hurry, longest)
		}
		if o.recovery > time.Second {
			t.Errorf("the fleet was back to one load only after %v", o.recovery)
		}
	})
}

func TestDeadShardCostsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	for name, hasHead := range map[string]bool{"with the head": true, "without the head": false} {
		t.Run("cluster, "+name, func(t *testing.T) {
			t.Parallel()
			cluster := testserver.RedisCluster(t)
			loseShard(t, onRedis(t, cluster.Client), cluster.Servers, hasHead)
		})
		t.Run("memcached, "+name, func(t *testing.T) {
			t.Parallel()
			pool := testserver.MemcachedPool(t, 3)
			loseShard(t, onMemcached(t, pool.Addrs()...), pool.Servers, hasHead)
		})
	}
}

func loseShard(t *testing.T, connect func() store.Store, servers []*testserver.Server, hasHead bool) {
	const warmKeys = 60
	placer := connect()
	testserver.Await(t, "the store to know its servers", func() bool {
		return slices.ContainsFunc(servers, func(s *testserver.Server) bool { return s.Addr == placer.Shard(names.Head) })
	})
	victim := servers[slices.IndexFunc(servers, func(s *testserver.Server) bool {
		return hasHead == (s.Addr == placer.Shard(names.Head))
	})]
	keys, lost := keysUpTo(2*warmKeys), map[int]bool{}
	for _, key := range keys {
		lost[key] = placer.Shard(recordOf(key)) == victim.Addr
	}

	f := newFleet(t, connect, options{TTL: time.Hour, StoreTimeout: 2 * time.Second})
	began := time.Now()
	f.warm(keys[:warmKeys])
	victim.Kill()
	tr := f.newTraffic().during(keys, func() {
		testserver.Await(t, "every node to give up on the shard", func() bool { return f.total(outages) >= nodes })
		time.Sleep(500 * ms)
	})
	tr.wantNoErrors()

	used := f.used()
	reloads := nodes * int(time.Since(began)/time.Second) // a node trusts for a second what it cannot confirm
	var lostLoads, lostKeys int
	for _, key := range keys {
		least := 1
		if key < warmKeys {
			least = 0
		}
		most := least
		if lost[key] {
			most = least*nodes + reloads
			lostLoads += used.byKey[key]
			lostKeys++
		}
		if n := used.byKey[key]; n < least || n > most {
			t.Errorf("key %d (on the dead shard: %t) was loaded %d times; want %d to %d", key, lost[key], n, least, most)
		}
	}
	t.Logf("in %v, %d loads of %d keys on the dead shard, %d of the other %d; %v",
		time.Since(began).Round(ms), lostLoads, lostKeys, used.loads-lostLoads, len(keys)-lostKeys, tr)

	live := slices.DeleteFunc(keys, func(key int) bool { return lost[key] })
	tr = f.newTraffic()
	must(t, tr.invalidate(f.nodes[0], live))
	if tr.lasting(live, 200*ms).wantNoErrors(); f.used().peakPerKey != 1 {
		t.Error("after a Delete on the live shards, want one load of each key at a time")
	}
}
