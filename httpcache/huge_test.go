package httpcache_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memcachestore"
	"github.com/corral/corral/store/memstore"
)

// The bound on the memory of huge records is tested on real processes. These tests are of the harm that it could do.

const roundTrip = 20 * time.Millisecond

// A distantStore takes a round trip over each read, cannot read a part, and counts the huge records that it returns.
type distantStore struct {
	store.Store
	hugeReads atomic.Int64
}

func (s *distantStore) Get(ctx context.Context, keys []string) ([][]byte, error) {
	return s.arrive(s.Store.Get(ctx, keys))
}

func (s *distantStore) arrive(values [][]byte, err error) ([][]byte, error) {
	for _, value := range values {
		if len(value) > 500_000 {
			s.hugeReads.Add(1)
		}
	}
	time.Sleep(roundTrip)
	return values, err
}

type distantStoreWithParts struct{ *distantStore }

func (s distantStoreWithParts) GetPrefixes(ctx context.Context, keys []string, limits []int) ([][]byte, error) {
	return s.arrive(s.Store.(store.PrefixGetter).GetPrefixes(ctx, keys, limits))
}

// onDistantStores runs a test on a store that can read parts and on one that cannot. start returns a new instance.
func onDistantStores(t *testing.T, size int, test func(t *testing.T, s *distantStore, start func() http.Handler)) {
	origin := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		addFields(w.Header(), []string{forAMinute})
		fmt.Fprint(w, strings.Repeat("x", size))
	})
	for _, parts := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			t.Cleanup(func() { time.Sleep(time.Minute) }) // for reads to end, once the caches have closed
			distant := &distantStore{Store: memstore.New()}
			opts := httpcache.Options{Name: "site", Store: distant}
			if parts {
				opts.Store = distantStoreWithParts{distant}
			}
			test(t, distant, func() http.Handler { return newCache(t, opts).Handler(origin) })
		})
	}
}

// headAll sends n requests at once, and returns how long they took.
func headAll(cached http.Handler, n int, pathOf func(i int) string) time.Duration {
	var clients sync.WaitGroup
	start := time.Now()
	for i := range n {
		r := httptest.NewRequest(http.MethodHead, pathOf(i), nil)
		clients.Go(func() { cached.ServeHTTP(httptest.NewRecorder(), r) })
	}
	clients.Wait()
	return time.Since(start)
}

func TestAHerdSharesItsReadsOfAHugeRecordThatWasPurged(t *testing.T) {
	onDistantStores(t, 1e6, func(t *testing.T, s *distantStore, start func() http.Handler) {
		root, first := func(int) string { return "/" }, start()
		headAll(first, 1, root)
		first.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil))
		s.hugeReads.Store(0)
		headAll(start(), 300, root)
		if got := s.hugeReads.Load(); got > 20 {
			t.Errorf("the record was read %d times", got)
		}
	})
}

func TestSmallRecordsDoNotTakeTurns(t *testing.T) {
	onDistantStores(t, 10, func(t *testing.T, _ *distantStore, start func() http.Handler) {
		pathOf := func(i int) string { return fmt.Sprint("/", i) }
		headAll(start(), 1000, pathOf)
		if took := headAll(start(), 1000, pathOf); took > 25*roundTrip {
			t.Errorf("1,000 hits took %d round trips", took/roundTrip)
		}
	})
}

func TestAResponseTooLargeForMemcachedStaysOnEachInstanceUntilItIsPurged(t *testing.T) {
	memcached, err := memcachestore.New(testserver.Memcached(t).Addr)
	must(t, err)
	t.Cleanup(func() { memcached.Close() })
	var loads atomic.Int64
	origin := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		addFields(w.Header(), []string{"Cache-Control: max-age=3600"})
		fmt.Fprint(w, strings.Repeat(fmt.Sprint(loads.Add(1)), 2e6))
	})
	opts := httpcache.Options{
		Name: "site", Store: memcached, StoreTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
		OriginLag: -1, // or the number of loads would depend on the machine's speed
	}
	first := newCache(t, opts)
	second := newCache(t, opts)
	want := func(cache *httpcache.Cache, digit string) {
		t.Helper()
		s := &site{T: t, handlers: []http.Handler{cache.Handler(origin)}}
		for range 3 {
			s.get("/").wantBody(strings.Repeat(digit, 2e6))
		}
	}

	want(first, "1")
	must(t, second.PurgeURL(t.Context(), "http://example.com/"))
	want(first, "2")
	want(second, "3")
	want(first, "2")
	must(t, first.PurgeAll(t.Context()))
	want(second, "4")
}
