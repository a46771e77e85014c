package faulttest

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/redis/go-redis/v9"
	"github.com/rs/zerolog"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
)

// A network is toxiproxy in front of a Redis server.
type network struct {
	t     *testing.T
	proxy *toxiproxy.Proxy
}

func newNetwork(t *testing.T, server *testserver.Server) network {
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(api, "redis", testserver.FreeAddr(t), server.Addr)
	must(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	return network{t, proxy}
}

func (n network) client() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: n.proxy.Listen})
	n.t.Cleanup(func() { _ = client.Close() })
	return client
}

// poison applies a toxic to the server's replies, on a share of the connections.
func (n network) poison(kind string, share float64, attributes map[string]int) (cure func()) {
	toxic, err := json.Marshal(map[string]any{"name": kind, "type": kind, "toxicity": share, "attributes": attributes})
	must(n.t, err)
	_, err = n.proxy.Toxics.AddToxicJson(strings.NewReader(string(toxic)))
	must(n.t, err)
	return func() { must(n.t, n.proxy.Toxics.RemoveToxic(n.t.Context(), kind)) }
}

func TestLatencyCostsNoLoads(t *testing.T) {
	t.Parallel()
	n, keys := newNetwork(t, testserver.Redis(t)), keysUpTo(20)
	n.poison("latency", 1, map[string]int{"latency": 40, "jitter": 30})
	f := newFleet(t, onRedis(t, n.client), options{TTL: time.Hour, OriginLag: noLag})
	tr := f.newTraffic().lasting(keys, time.Second)
	tr.wantNoErrors()
	after := f.newTraffic()
	must(t, after.invalidate(f.nodes[0], keys))
	after.lasting(keys, 500*ms).wantNoErrors()
	loads := f.used().loads
	if t.Logf("%d loads; %v", loads, tr); loads != 2*len(keys) {
		t.Errorf("want each of %d keys loaded once, and once more after its Delete", len(keys))
	}
}

// With RequireStore no node carries on alone, so no read has an excuse for a deleted value.
func TestInvalidationWinsThroughResetsAndLostReplies(t *testing.T) {
	t.Parallel()
	for name, toxic := range map[string]struct {
		kind    string
		timeout int
	}{
		"resets": {"reset_peer", 0},
		// The command runs, its reply is dropped and the connection is closed, so the client sends it again.
		"lost replies": {"timeout", 20},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const rounds = 12
			server, keys := testserver.Redis(t), keysUpTo(4)
			n := newNetwork(t, server)
			f := newFleet(t, onRedis(t, n.client), options{TTL: time.Hour, RequireStore: true})
			f.warm(keys)
			tr, deleted := f.newTraffic(), 0
			before := connections(t, server)
			tr.during(keys, func() {
				for i := range rounds {
					cure := n.poison(toxic.kind, 0.3, map[string]int{"timeout": toxic.timeout})
					if tr.invalidate(f.nodes[i%nodes], keys) == nil {
						deleted++
					}
					time.Sleep(60 * ms)
					cure()
					time.Sleep(60 * ms)
				}
			})
			loads, redialled := f.used().loads, connections(t, server)-before
			t.Logf("%d of %d Deletes returned nil, %d loads, %d new connections; %v", deleted, rounds, loads, redialled, tr)
			if redialled < 2*nodes {
				t.Error("the network broke too few connections to show anything")
			}
			// A Delete that is sent again can void a load again, and each node may then have made one.
			if tr.wantNoErrors(corral.ErrStore); deleted == 0 || loads > rounds*len(keys)*nodes {
				t.Errorf("want some Deletes to work, and %d loads at most", rounds*len(keys)*nodes)
			}
			testserver.Await(t, "the store to be back", f.storeIsUp)
			f.untilOneLoad(30 * time.Second)
		})
	}
}

// connections returns how many the server has accepted.
func connections(t *testing.T, server *testserver.Server) int {
	n, err := strconv.Atoi(server.Client().InfoMap(t.Context()).Item("Stats", "total_connections_received"))
	must(t, err)
	return n
}

// watchingVia is a store whose subscription takes another way than its calls.
type watchingVia struct {
	store.Store
	watcher store.Store
}

func (s watchingVia) Watch(topic string, hear func(store.Notice)) (stop func()) {
	return s.watcher.Watch(topic, hear)
}

func TestStalledSubscriptionDelaysAnInvalidationByNearTTLAtMost(t *testing.T) {
	t.Parallel()
	const nearTTL = 500 * ms
	server := testserver.Redis(t)
	n := newNetwork(t, server)
	direct, proxied := onRedis(t, server.Client), onRedis(t, n.client)
	f := newFleet(t, func() store.Store { return watchingVia{direct(), proxied()} },
		options{TTL: time.Hour, NearTTL: nearTTL, OriginLag: noLag})
	f.warm(hot)
	admin := server.Client()
	subscribed := func() bool { return admin.PubSubNumSub(t.Context(), names.Topic).Val()[names.Topic] == nodes }
	testserver.Await(t, "every node to subscribe", subscribed)

	cure := n.poison("timeout", 1, nil) // drops all, and closes nothing
	tr := f.newTraffic()
	tr.during(hot, func() {
		time.Sleep(100 * ms)
		version := f.write()
		must(t, f.nodes[0].Delete(t.Context(), 0))
		time.Sleep(nearTTL)
		tr.floor.Store(int64(version))
		time.Sleep(300 * ms)
	})
	tr.wantNoErrors()
	herd := f.herd(100, 1) // whose waiters only a poll can wake
	herd.wantNoErrors()
	loads := f.used().loads
	t.Logf("%d loads; %v; on a cold key: %v", loads, tr, herd)
	if loads != 2 || tr.outcomes[corral.NearHit] == 0 {
		t.Error("want near hits, one load after the Delete, and one of the cold key")
	}
	cure()
	testserver.Await(t, "every node to subscribe again", subscribed)
}
