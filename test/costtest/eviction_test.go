//go:build !race

package costtest

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/test/internal/connect"
)

// A node reads 100 tagged keys ten times a second, while another cache, whose values live longer, fills the server's
// memory about three times over. Losing the head would cost every one of the tagged values.
func TestHeadInUseOutlastsEviction(t *testing.T) {
	for _, policy := range []string{"allkeys-lru", "volatile-lru", "allkeys-lfu", "memcached"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			var server *testserver.Server
			var evictions func() int
			if policy == "memcached" {
				server = testserver.Memcached(t, "-m", "8")
				evictions = func() int { return server.Stat("evictions") }
			} else {
				server = testserver.Redis(t, "--maxmemory", "8mb", "--maxmemory-policy", policy)
				evictions = func() int { return server.Info("evicted_keys") }
			}
			s, keys, o := connect.Store(t, server.URL()), numbered("hot", 100), originOf(200)
			node := newNode(t, s, options{StoreTimeout: patient, Tags: func(string) []string { return []string{"tag"} }})
			o.read(t, node, keys)
			head := func() []byte {
				values, err := s.Get(t.Context(), []string{record.NamesOf("cost").Head})
				must(t, err)
				return values[0]
			}
			first, loads := head(), 0
			for round := range 150 {
				others := make([]store.Swap, 400)
				for i := range others {
					// Of the head's size, since Memcached evicts within a class of sizes.
					key := "other:" + strconv.Itoa(round*len(others)+i)
					others[i] = store.Swap{Key: key, Value: first, Force: true, TTL: 24 * time.Hour}
				}
				_, err := s.Swap(t.Context(), others)
				must(t, err)
				loads += o.read(t, node, keys)
				time.Sleep(100 * ms)
			}
			kept := record.ParseHead(head()).Gen == record.ParseHead(first).Gen
			t.Logf("%d evictions; head kept: %t; %d loads of the %d keys in use", evictions(), kept, loads, len(keys))
			if !kept || evictions() < 10_000 {
				t.Error("want the head kept through many evictions")
			}
		})
	}
}

func TestBusiestKeysAreNotEvicted(t *testing.T) {
	c, err := corral.New(corral.Options[uint64, int]{MaxEntries: 1000, TTL: time.Hour})
	must(t, err)
	defer c.Close()
	keys, reloads := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, 20_000), -200
	for range 300_000 {
		_, err := c.Get(t.Context(), keys.Uint64(), func(_ context.Context, key uint64) (int, error) {
			if key < 200 {
				reloads++
			}
			return 0, nil
		})
		must(t, err)
	}
	// otter by itself evicts them about 150 times, and ten times as often if it sees only a sample of their reads.
	t.Logf("the 200 busiest keys were loaded again %d times", reloads)
	if reloads > 800 {
		t.Error("want 800 at most")
	}
}
