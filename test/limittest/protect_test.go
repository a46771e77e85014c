package limittest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/internal/flushmodel"
	"github.com/corral/corral/internal/testserver"
)

// A foundFlush is a run of the flush model under a group's default Limiter, and what it must show.
type foundFlush struct {
	name string

	nodes, cores, members int     // 8, 16 and 1, unless set
	sigma                 float64 // of the logarithm of a query's work
	batches               bool
	long                  bool // it is left to scripts/test-long

	answered  float64 // at least
	anyMedian bool    // the bystander may be slowed
}

var foundFlushes = []foundFlush{
	{name: "1 node", nodes: 1, answered: 0.90, long: true},
	{name: "8 nodes", answered: 0.90},
	{name: "80 nodes", nodes: 80, answered: 0.90, long: true},
	{name: "1 node, log-normal times", nodes: 1, sigma: 1, answered: 0.88, long: true},
	{name: "8 nodes, log-normal times", sigma: 1, answered: 0.88, long: true},
	{name: "80 nodes, log-normal times", nodes: 80, sigma: 1, answered: 0.88, long: true},
	{name: "1 node, batches", nodes: 1, batches: true, answered: 0.99, long: true},
	{name: "8 nodes, batches", batches: true, answered: 0.99},
	{name: "80 nodes, batches", nodes: 80, batches: true, answered: 0.99, long: true},
	{name: "4 cores", cores: 4, answered: 0.57},
	{name: "200 cores", cores: 200, answered: 0.99, long: true},
	{name: "three members", members: 3, answered: 0.88, anyMedian: true, long: true},
}

func TestTheFoundLimitProtectsTheOriginInAFlush(t *testing.T) {
	for _, f := range foundFlushes {
		for _, warm := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, warm=%v", f.name, warm), func(t *testing.T) {
				if f.long {
					testserver.Long(t)
				}
				f.check(t, warm)
			})
		}
	}
}

func (f foundFlush) check(t *testing.T, warm bool) {
	var shares []float64
	var medians []time.Duration
	var refused, peak int
	for seed := range uint64(seeds()) {
		shares = append(shares, inWorld(t, seed+1, false, func(w *world) {
			bystander, atOnce := f.run(w, warm)
			medians = append(medians, bystander.Percentile(50))
			refused, peak = refused+bystander.Failed(), max(peak, atOnce)
		}))
	}
	share, worst := medianAndWorst(shares)
	slices.Sort(medians)
	median := medians[len(medians)/2]
	t.Logf("%s answered, and %s at worst; %d queries at once at most; the bystander's median is %v, and %v at worst",
		percent(share), percent(worst), peak, median.Round(ms/10), slices.Max(medians).Round(ms/10))
	if refused > 0 {
		t.Errorf("the bystander was refused %d times", refused)
	}
	if raceDetector() {
		return
	}
	if share < f.answered {
		t.Errorf("%s of reads were answered, want %s", percent(share), percent(f.answered))
	}
	if median > 2*flushmodel.BystanderWork && !f.anyMedian {
		t.Errorf("the bystander's median is %v, want twice its usual at most", median)
	}
}

// run returns what the bystander went through, and the most queries at once. A warm fleet has been making loads at a
// quarter of the origin's capacity, until its store is flushed.
func (f foundFlush) run(w *world, warm bool) (flushmodel.Bystander, int) {
	cores := cmp.Or(f.cores, flushmodel.Cores)
	origin := flushmodel.NewOrigin(cores)
	var queries flushmodel.Gauge
	query := func(ctx context.Context, keys []int) error {
		defer queries.Enter()()
		return origin.Query(ctx, w.logNormal(keys[0], flushmodel.Work(flushmodel.QueryWork, len(keys)), f.sigma))
	}
	opts := loadingBy(query, f.batches)
	groups := w.processes(cmp.Or(f.nodes, 8))
	members := make([][]*cache, cmp.Or(f.members, 1))
	for i := range members {
		opts.Name = fmt.Sprint("member", i)
		members[i] = w.members(groups, opts)
	}
	if warm {
		usual := float64(min(cores, flushmodel.Cores)) / flushmodel.QueryWork.Seconds() / 4
		otherKey := func() int { return -newKey() }
		w.warmUp(stream{caches: slices.Concat(members...), perSecond: usual, key: otherKey}, 15*time.Second)
		w.server.flushes.Add(1)
	}

	traffic := flushmodel.Flush()
	traffic.NextKey = flushmodel.SeededKeys(flushmodel.Keys, w.seed)
	if raceDetector() {
		traffic.Duration = time.Second
	}
	bystander := watchBystander(origin, traffic.Duration)
	answered, sent := traffic.Send(func(ctx context.Context, i, key int) error {
		return get(members[key%len(members)][i%len(groups)], key)(ctx)
	})
	w.answered.Add(int64(answered))
	w.sent.Add(int64(sent))
	return bystander(), queries.TakePeak()
}
