//go:build !race

package costtest

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/internal/seeded"
	"github.com/corral/corral/store/memstore"
)

// skewedTraffic sends 200 reads a second over 2,000 keys to 8 nodes, and counts once 5 minutes have passed.
func skewedTraffic(t *testing.T, keepWarm time.Duration) (reads, waited, stale, loads int) {
	seeded.Test(t, func(t *testing.T) {
		shared, o := memstore.New(), originOf(10)
		load := func(ctx context.Context, key string) (string, error) {
			defer time.Sleep(40 * ms)
			return o.load(ctx, key)
		}
		nodes := make([]*cache, 8)
		for i := range nodes {
			nodes[i] = newNode(t, shared, options{TTL: time.Minute, Load: load, KeepWarm: keepWarm, Jitter: 0.1})
		}
		keys := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, 1999)
		const warmUp, all = 200 * 300, 200 * 480
		var waits, stales atomic.Int64
		var callers sync.WaitGroup
		for i := range all {
			if i == warmUp {
				o.loads.Store(0)
			}
			key := strconv.FormatUint(keys.Uint64(), 10)
			callers.Go(func() {
				began := time.Now()
				got, err := nodes[i%len(nodes)].Fetch(t.Context(), key, nil)
				if i >= warmUp && time.Since(began) > 0 {
					waits.Add(1)
				}
				if got.Stale || err != nil {
					stales.Add(1)
				}
			})
			time.Sleep(5 * ms)
		}
		callers.Wait()
		reads, waited, stale, loads = all-warmUp, int(waits.Load()), int(stales.Load()), int(o.loads.Load())
		for _, node := range nodes {
			must(t, node.Close())
		}
		time.Sleep(time.Second) // for the loaders to return
	})
	return reads, waited, stale, loads
}

func TestKeepWarmSparesSkewedTrafficItsWaits(t *testing.T) {
	reads, waitedWithout, _, loadsWithout := skewedTraffic(t, 0)
	_, waited, stale, loads := skewedTraffic(t, 5*time.Minute)
	share, ratio := 100*float64(waited)/float64(reads), float64(loads)/float64(loadsWithout)
	t.Logf("%.2f%% of reads waited, against %.2f%%, for %.2f times the loads",
		share, 100*float64(waitedWithout)/float64(reads), ratio)
	if share > 0.3 || stale > 0 || ratio > 1.7 {
		t.Errorf("want at most 0.3%% and 1.7 times; %d reads were stale or failed", stale)
	}
}
