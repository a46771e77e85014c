package limittest

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/test/internal/connect"
)

// oneRound is a store that answers one read and one write, but only once it has both. So neither can depend on the
// other, and on a network they would travel together. Later calls hang until the round is over, and then fail.
type oneRound struct {
	store.Store
	read, write            atomic.Bool
	readAsked, wrote, over chan struct{}
}

func (r *oneRound) Get(ctx context.Context, keys []string) ([][]byte, error) {
	if r.read.Swap(true) {
		<-r.over
		return nil, errUnreachable
	}
	close(r.readAsked)
	<-r.wrote
	return r.Store.Get(ctx, keys)
}

func (r *oneRound) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	if r.write.Swap(true) {
		<-r.over
		return nil, errUnreachable
	}
	<-r.readAsked
	defer close(r.wrote)
	return r.Store.Swap(ctx, swaps)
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
				r := &oneRound{
					Store: client, readAsked: make(chan struct{}), wrote: make(chan struct{}), over: make(chan struct{}),
				}
				// The first write under a name also records the list of Memcached servers.
				name := rand.Text()
				_, err := client.Swap(t.Context(), []store.Swap{{Key: "corral:" + name + ":first", Force: true}})
				must(t, err)
				limiter, err := corral.NewFleetLimiter(
					corral.LimiterOptions{Name: name, Store: r, StoreTimeout: time.Minute, Logger: discard})
				must(t, err)
				defer limiter.Close()
				defer close(r.over)
				ctx, cancel := context.WithTimeout(t.Context(), storeTimeout)
				defer cancel()
				before := link.RoundTrips()
				n, err := newNode(t, nil, corral.LimiterOptions{}, options{Limiter: limiter}).Get(ctx, 1,
					func(context.Context, int) (int, error) { return link.RoundTrips() - before, nil })
				must(t, err)
				return n
			}
			exchanges() // opens the connections
			if got := exchanges(); got != 2 {
				t.Errorf("the read and the write took %d exchanges with the server, want one each", got)
			}
		})
	}
}
