//go:build !race

package costtest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/internal/seeded"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

// A narrowStore is behind a link whose bandwidth all calls share. Like go-redis by default, it ignores its callers'
// contexts, so a call that has timed out still takes up the link.
type narrowStore struct {
	store.Store
	mu     sync.Mutex
	freeAt time.Time // when the packets that the link has accepted will have been sent
}

func (s *narrowStore) carry(bytes int) {
	const bytesPerSecond, packet = 50_000_000, 50_000
	time.Sleep(ms)
	for ; bytes > 0; bytes -= packet {
		takes := time.Duration(min(bytes, packet)) * time.Second / bytesPerSecond
		s.mu.Lock()
		wait := max(time.Until(s.freeAt), 0) + takes
		s.freeAt = time.Now().Add(wait)
		s.mu.Unlock()
		time.Sleep(wait)
	}
}

func (s *narrowStore) Get(ctx context.Context, keys []string) ([][]byte, error) {
	values, err := s.Store.Get(context.WithoutCancel(ctx), keys)
	bytes := 0
	for _, value := range values {
		bytes += len(value)
	}
	s.carry(bytes)
	return values, err
}

func (s *narrowStore) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	bytes := 0
	for _, swap := range swaps {
		bytes += len(swap.Value)
	}
	s.carry(bytes)
	return s.Store.Swap(context.WithoutCancel(ctx), swaps)
}

func TestBatchOfLargeValuesIsNoOutage(t *testing.T) {
	keys, o, small := numbered("k", 100), originOf(large), originOf(200)
	for _, c := range []struct {
		name  string
		warm  []string // large values that are in the store
		first []string // small values, which the node reads beforehand
	}{
		{name: "cold"},
		{name: "warm", warm: keys},
		{name: "warm, after small values", warm: keys, first: numbered("small", 1000)},
	} {
		t.Run(c.name, func(t *testing.T) {
			seeded.Test(t, func(t *testing.T) {
				defer time.Sleep(time.Minute) // for the calls that timed out
				shared := memstore.New()
				other, node := newNode(t, shared, options{}), newNode(t, &narrowStore{Store: shared}, options{})
				o.read(t, other, c.warm)
				small.read(t, other, c.first)
				small.read(t, node, c.first)

				began := time.Now()
				loads, stats := o.read(t, node, keys), node.Stats()
				t.Logf("%v, %d loads, %d outages, %d store errors",
					time.Since(began).Round(ms), loads, stats.Outages, stats.StoreErrors)
				if want := len(keys) - len(c.warm); loads != want || stats.Outages > 0 {
					t.Errorf("want %d loads and no outage", want)
				}
			})
		})
	}
}
