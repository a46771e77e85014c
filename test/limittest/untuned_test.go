package limittest

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral/internal/flushmodel"
	"github.com/corral/corral/internal/testserver"
)

// These workloads had no part in choosing the search's rules and constants. Each bound is a little under what was
// measured, and is no target.
func TestTheFoundLimitOnOtherWork(t *testing.T) {
	testserver.Long(t)
	for _, c := range []healthyCase{
		{"a burst every 20 s with short deadlines", periodicBursts, 0.80},
		{"heavy tails under rising traffic", heavyTails, 0.99},
		{"an origin that stalls", anOriginThatStalls, 0.92},
		{"batches that cost by the key", batchesThatCostByTheKey, 0.99},
		{"a deploy during an overload of a pool", aDeployDuringAnOverload, 1.2},
	} {
		t.Run(c.name, c.run)
	}
}

func periodicBursts(w *world) {
	caches := w.members(w.processes(8), options{Load: sleeping(100 * ms)})
	for range 5 {
		w.warmUp(stream{caches: caches, perSecond: 10}, 20*time.Second)
		w.burst(caches, 300, 300*ms)
	}
}

func heavyTails(w *world) {
	load := taking(func(key int) time.Duration { return w.logNormal(key, 100*ms, 1.5) })
	caches := w.members(w.processes(20), options{Load: load})
	for perSecond := 50.0; perSecond < 2000; perSecond *= 3 {
		w.send(stream{caches: caches, perSecond: perSecond}, 3*time.Second)
	}
}

// anOriginThatStalls answers nothing for the last 700 ms of every 5 s.
func anOriginThatStalls(w *world) {
	const period, stall = 5 * time.Second, 700 * ms
	began := time.Now()
	caches := w.members(w.processes(8), options{Load: taking(func(int) time.Duration {
		if left := period - time.Since(began)%period; left < stall {
			return left + 50*ms
		}
		return 50 * ms
	})})
	w.send(stream{caches: caches, perSecond: 600}, 4*period)
}

func batchesThatCostByTheKey(w *world) {
	caches := w.members(w.processes(8), loadingBy(func(ctx context.Context, keys []int) error {
		_, err := sleeping(5*ms+2*ms*time.Duration(len(keys)))(ctx, 0)
		return err
	}, true))
	w.warmUp(stream{caches: caches, perSecond: 200}, 5*time.Second)
	for i := range 500 {
		w.count(time.Second, getMany(caches[i%len(caches)], 1+w.draw(i).IntN(200)))
		time.Sleep(10 * ms)
	}
}

// aDeployDuringAnOverload is a flush on an origin with 16 workers behind a queue, which finishes the work of callers
// who have left. One of 8 processes is replaced every 2 s.
func aDeployDuringAnOverload(w *world) {
	workers := make(chan struct{}, flushmodel.Cores)
	opts := options{Load: func(_ context.Context, key int) (int, error) {
		workers <- struct{}{}
		defer func() { <-workers }()
		time.Sleep(flushmodel.QueryWork)
		return key, nil
	}}
	groups := w.processes(8)
	caches, keys := w.members(groups, opts), flushmodel.SeededKeys(flushmodel.Keys, w.seed)
	for i := range groups {
		w.send(stream{caches: caches, perSecond: flushmodel.Rate, key: keys}, 2*time.Second)
		time.AfterFunc(time.Second, func() { _ = groups[i].Close() }) // its loads may be cut short
		caches[i] = w.members(w.processes(1), opts)[0]
	}
}
