package replay

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/seeded"
	"github.com/corral/corral/store/memstore"
)

type request struct {
	at, took time.Duration
	key      string
}

// skewedTraffic has hot keys, which are read many times during a load, and keys that go unread for many TTLs. It
// begins with a rush.
func skewedTraffic(seed uint64, count int) []request {
	random := rand.New(rand.NewPCG(seed, 0))
	keys := rand.NewZipf(random, 1.3, 2, 399)
	requests, now := make([]request, count), time.Duration(0)
	for i := range requests {
		gap := 5 * time.Millisecond
		if i < 500 {
			gap /= 50
		}
		took := 50*time.Millisecond + time.Duration(random.IntN(100_000))*time.Microsecond
		requests[i] = request{now, took, fmt.Sprint("/", keys.Uint64())}
		now += 1 + time.Duration(random.ExpFloat64()*float64(gap))
	}
	return requests
}

func logOf(requests []request) string {
	var log strings.Builder
	log.WriteString("time,path,duration\n")
	for _, r := range requests {
		fmt.Fprintf(&log, "%d,%s,%v\n", start.Add(r.at).UnixNano(), r.key, r.took)
	}
	return log.String()
}

type counts struct{ loads, peakLoads, waited, stale int }

func countsOf(r Result) counts { return counts{r.Loads, r.PeakLoads, r.Waited, r.Stale} }

// throughCaches sends the requests through real caches on one store.
func throughCaches(t *testing.T, requests []request, c Config) (got counts) {
	seeded.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		running, began := 0, time.Now()
		load := func(key string, took time.Duration) (string, error) {
			mu.Lock()
			if running++; time.Since(began) <= requests[len(requests)-1].at {
				got.loads, got.peakLoads = got.loads+1, max(got.peakLoads, running)
			}
			mu.Unlock()
			time.Sleep(took)
			mu.Lock()
			defer mu.Unlock()
			running--
			return key, nil
		}
		options := corral.Options[string, string]{
			Name: "replay", Store: memstore.New(), TTL: c.TTLs[0], Strategy: c.Strategies[0].Base, KeepWarm: c.KeepWarm,
			Load: func(_ context.Context, key string) (string, error) { return load(key, c.LoadTime) },
		}
		nodes := make([]*corral.Cache[string, string], c.Nodes)
		for i := range nodes {
			var err error
			if nodes[i], err = corral.New(options); err != nil {
				t.Fatal(err)
			}
			defer nodes[i].Close()
		}

		var callers sync.WaitGroup
		for i, r := range requests {
			time.Sleep(r.at - time.Since(began))
			callers.Go(func() {
				loader := func(context.Context, string) (string, error) { return load(r.key, r.took) }
				if c.LoadTime > 0 {
					loader = nil
				}
				result, err := nodes[i%len(nodes)].Fetch(t.Context(), r.key, loader)
				if err != nil {
					t.Error(err)
				}
				mu.Lock()
				defer mu.Unlock()
				if time.Since(began) > r.at {
					got.waited++
				}
				if result.Stale {
					got.stale++
				}
			})
		}
		callers.Wait()
		time.Sleep(time.Minute) // for the loads that nobody waits for
	})
	return got
}

func wantAgreement(t *testing.T, requests []request, c Config, tolerance float64) {
	t.Helper()
	got, want := countsOf(replayOf(t, logOf(requests), c).Results[0]), throughCaches(t, requests, c)
	t.Logf("%s: replay %+v, caches %+v", t.Name(), got, want)
	agree := func(got, want int) bool { return math.Abs(float64(got-want)) <= tolerance*float64(want) }
	if !agree(got.loads, want.loads) || !agree(got.peakLoads, want.peakLoads) || !agree(got.waited, want.waited) ||
		!agree(got.stale, want.stale) {
		t.Errorf("they differ by more than %.0f%%", 100*tolerance)
	}
}

func TestCountsAgreeWithRealCaches(t *testing.T) {
	for _, test := range []struct {
		strategy                Strategy
		nodes                   int
		ttl, loadTime, keepWarm time.Duration
		tolerance               float64
	}{
		{strategy: Naive, nodes: 1},
		{strategy: Naive, nodes: 8},
		{strategy: Naive, nodes: 8, ttl: 20 * ms}, // shorter than a load
		{strategy: Lock, nodes: 1},
		{strategy: Lock, nodes: 8},
		{strategy: Lock, nodes: 8, ttl: 20 * ms},
		{strategy: SWR, nodes: 1},
		{strategy: SWR, nodes: 8},
		{strategy: SWR, nodes: 8, ttl: 20 * ms},
		{strategy: Auto, nodes: 1, tolerance: 0.05},
		{strategy: Auto, nodes: 8, tolerance: 0.05},
		{strategy: Auto, nodes: 8, ttl: 200 * ms, tolerance: 0.05},
		{strategy: Strategy{Base: corral.XFetch}, nodes: 8, tolerance: 0.05},
		{strategy: Strategy{Base: corral.XFetchSingleFlight}, nodes: 1, tolerance: 0.05},
		{strategy: Strategy{Base: corral.XFetchSingleFlight}, nodes: 8, tolerance: 0.05},
		{strategy: AutoWarm, nodes: 1, loadTime: 50 * ms, keepWarm: 5000 * ms, tolerance: 0.05},
		{strategy: AutoWarm, nodes: 8, loadTime: 50 * ms, keepWarm: 5000 * ms, tolerance: 0.05},
		{strategy: AutoWarm, nodes: 8, loadTime: 50 * ms, keepWarm: 1000 * ms, tolerance: 0.05},
	} {
		t.Run(fmt.Sprint(test.strategy, "/", test.nodes, "/", test.ttl, "/", test.keepWarm), func(t *testing.T) {
			requests := skewedTraffic(1, 4000)
			if test.tolerance > 0 { // the caches draw their own random numbers, so the counts have to be large
				requests = skewedTraffic(1, 16_000)
			}
			c := Config{
				TTLs: ttls(cmp.Or(test.ttl, 2*time.Second)), Strategies: []Strategy{test.strategy},
				Nodes: test.nodes, LoadTime: test.loadTime, KeepWarm: test.keepWarm,
			}
			wantAgreement(t, requests, c, test.tolerance)
		})
	}
}

// Reads never overlap here, so the most loads at once are those that KeepWarm gathers.
func TestKeepWarmsBatchesAgreeWithARealCache(t *testing.T) {
	var requests []request
	for i := range 3000 {
		requests = append(requests, request{time.Duration(i) * 100 * ms, 0, fmt.Sprint("/", i)})
	}
	requests = append(requests, request{3 * time.Hour, 0, "/last"})
	wantAgreement(t, requests, Config{
		TTLs: ttls(time.Hour), Strategies: []Strategy{AutoWarm}, Nodes: 1, LoadTime: 50 * ms, KeepWarm: 2 * time.Hour,
	}, 0.05)
}
