package limittest

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/test/internal/connect"
)

// slotWrites is a store that passes on only the writes of slots. Reads find nothing, and the census is taken as
// written.
type slotWrites struct{ store.Store }

func (slotWrites) Get(_ context.Context, keys []string) ([][]byte, error) {
	return make([][]byte, len(keys)), nil
}

func (s slotWrites) Shard(key string) string {
	if strings.HasSuffix(key, ":census") {
		return "census" // so that it shares no call with a slot
	}
	return s.Store.Shard(key)
}

func (s slotWrites) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	if strings.HasSuffix(swaps[0].Key, ":census") {
		return []store.Result{{Done: true}}, nil
	}
	return s.Store.Swap(ctx, swaps)
}

func TestAFreeSlotCostsOneRoundTripOn(t *testing.T) {
	for name, start := range map[string]func(testing.TB, ...string) *testserver.Server{
		"redis": testserver.Redis, "valkey": testserver.Valkey, "memcached": testserver.Memcached,
	} {
		t.Run(name, func(t *testing.T) {
			link := testserver.NewLink(t, start(t))
			client := connect.Store(t, link.URL())
			// exchanges returns how many the link carries before a new limiter lets a load begin.
			exchanges := func() int {
				// The first write under a name also records the list of Memcached servers.
				name := rand.Text()
				_, err := client.Swap(t.Context(), []store.Swap{{Key: "corral:" + name + ":first", Force: true}})
				must(t, err)
				limiter, err := corral.NewFleetLimiter(corral.LimiterOptions{
					Name: name, Store: slotWrites{client}, Loads: slots, StoreTimeout: storeTimeout, Logger: discard,
				})
				must(t, err)
				defer limiter.Close()
				before := link.RoundTrips()
				n, err := newNode(t, nil, corral.LimiterOptions{}, options{Limiter: limiter}).Get(t.Context(), 1,
					func(context.Context, int) (int, error) { return link.RoundTrips() - before, nil })
				must(t, err)
				return n
			}
			exchanges() // opens the connections
			if got := exchanges(); got != 1 {
				t.Errorf("the slot's two records took %d exchanges with the server, want one", got)
			}
		})
	}
}
