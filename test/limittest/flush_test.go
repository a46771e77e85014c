package limittest

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/flushmodel"
	"github.com/corral/corral/internal/testserver"
)

// A flush is a run of the flush model under a fixed limit, and what it must show.
type flush struct {
	name string

	nodes    int // 8, unless set
	loads    int // of the fleet's limiter
	eachNode int // if set, each node has NewLimiter of so many instead
	batches  bool
	wire     wire
	long     bool // it is left to scripts/test-long
	exact    bool // its figure is within a point of its target

	answered float64 // at least
	atOnce   int     // at most, if set
}

var redisLike, memcachedLike = wire{roundTrip: time.Millisecond}, wire{roundTrip: time.Millisecond, noPushes: true}

var flushes = []flush{
	{name: "16 loads", loads: 16, answered: 0.92, atOnce: 16},
	{name: "16 loads, 80 nodes", long: true, nodes: 80, loads: 16, answered: 0.92, atOnce: 16},
	{
		name: "16 loads, 80 nodes, 1 ms away", long: true, exact: true,
		nodes: 80, loads: 16, wire: redisLike, answered: 0.92, atOnce: 16,
	},
	{
		name: "16 loads, 80 nodes, no pushes", long: true, exact: true,
		nodes: 80, loads: 16, wire: memcachedLike, answered: 0.91, atOnce: 16,
	},
	{name: "16 loads in batches", loads: 16, batches: true, answered: 0.99, atOnce: 16},
	{name: "16 loads in batches, 80 nodes", long: true, nodes: 80, loads: 16, batches: true, answered: 0.99, atOnce: 16},
	{name: "2 on each node", eachNode: 2, answered: 0.88, atOnce: 16},
}

func TestTheOriginStaysUpThroughAFlush(t *testing.T) {
	for _, f := range flushes {
		t.Run(f.name, func(t *testing.T) {
			if f.long {
				testserver.Long(t)
			}
			run := func(t *testing.T) { bubble(t, f.run) }
			if f.exact {
				exactly(t, run)
			} else {
				run(t)
			}
		})
	}
}

func (f flush) run(t *testing.T) {
	origin := flushmodel.NewOrigin(flushmodel.Cores)
	var queries flushmodel.Gauge
	query := func(ctx context.Context, keys []int) error {
		defer queries.Enter()()
		return origin.Query(ctx, flushmodel.Work(flushmodel.QueryWork, len(keys)))
	}
	opts := loadingBy(query, f.batches)

	s, nodes := newServer(), make([]node, cmp.Or(f.nodes, 8))
	for i := range nodes {
		if f.eachNode > 0 {
			opts.Limiter = corral.NewLimiter(f.eachNode)
		}
		nodes[i] = newNode(t, s.link(f.wire), corral.LimiterOptions{Loads: f.loads}, opts)
	}

	traffic := flushmodel.Flush()
	if raceDetector() {
		traffic.Duration = time.Second
	}
	bystander := watchBystander(origin, traffic.Duration)
	answered, sent := traffic.Send(func(ctx context.Context, i, key int) error {
		_, err := nodes[i%len(nodes)].Get(ctx, key, nil)
		return err
	})
	share, peak, b := float64(answered)/float64(sent), queries.TakePeak(), bystander()
	var calls int64
	for _, n := range nodes {
		calls += n.link.limiterCalls.Load()
	}
	t.Logf("%.1f%% answered; %d queries, %d at once; %d store calls by limiters; the bystander's median is %v",
		100*share, queries.Total(), peak, calls, b.Percentile(50))

	if share < f.answered && !raceDetector() {
		t.Errorf("%.1f%% of reads were answered, want %.0f%%", 100*share, 100*f.answered)
	}
	if f.atOnce > 0 && peak > f.atOnce {
		t.Errorf("%d queries ran at once, want %d at most", peak, f.atOnce)
	}
	if b.Failed() > 0 || b.Percentile(50) > 2*flushmodel.BystanderWork {
		t.Errorf("the bystander was refused %d times, and its median is %v", b.Failed(), b.Percentile(50))
	}
}

// watchBystander runs the origin's other client for d. The function that it returns waits for the end.
func watchBystander(origin *flushmodel.Origin, d time.Duration) func() flushmodel.Bystander {
	result := make(chan flushmodel.Bystander, 1)
	go func() {
		result <- flushmodel.RunBystander(context.Background(), d, func(ctx context.Context) error {
			return origin.Query(ctx, flushmodel.BystanderWork)
		})
	}()
	return func() flushmodel.Bystander { return <-result }
}

func TestTenTimesTheCapacityKeepsTheOriginAtUsefulWork(t *testing.T) {
	testserver.Long(t)
	const cores, capacity = 4, 100 // queries a second
	for name, c := range map[string]struct{ nodes, loads int }{
		"one node": {1, cores}, "8 nodes": {8, cores}, "8 nodes that find the limit": {8, 0},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				origin := flushmodel.NewOrigin(cores)
				load := func(ctx context.Context, key int) (int, error) { return key, origin.Query(ctx, flushmodel.QueryWork) }
				s, nodes := newServer(), make([]node, c.nodes)
				for i := range nodes {
					// All that is kept for a time must have reached its bound before usage is first measured.
					nodes[i] = newNode(t, s.link(wire{}), corral.LimiterOptions{Loads: c.loads},
						options{TTL: time.Second, LoadTimeout: 5 * time.Second, MaxEntries: 100})
				}
				traffic := flushmodel.Traffic{Rate: 10 * capacity, Duration: time.Minute, Deadline: time.Second, NextKey: newKey}
				if raceDetector() {
					traffic.Duration /= 6
				}

				var early, late usage
				var measuring sync.WaitGroup
				measuring.Go(func() {
					early = peakUsage(traffic.Duration / 2)
					late = peakUsage(traffic.Duration / 2)
				})
				start := time.Now()
				answered, _ := traffic.Send(func(ctx context.Context, i, key int) error {
					_, err := nodes[i%len(nodes)].Get(ctx, key, load)
					return err
				})
				measuring.Wait()
				share := float64(answered) / (capacity * traffic.Duration.Seconds())
				t.Logf("callers got %.1f%% of the capacity; in use early %+v, and late %+v", 100*share, early, late)
				if share < 0.9 {
					t.Errorf("callers got %.1f%% of the origin's capacity, want 90%%", 100*share)
				}
				// The heap takes over 10 s to reach its bound, so only the full minute can judge it.
				if late.goroutines > early.goroutines*5/4 || late.heap > early.heap*5/4 && !raceDetector() {
					t.Errorf("usage grew from %+v to %+v", early, late)
				}

				time.Sleep(time.Until(start.Add(traffic.Duration + 2*time.Second)))
				for i, n := range nodes {
					if stats := n.limiter.Stats(); stats.Running+stats.Queued > 0 {
						t.Errorf("2 s after the overload, node %d has %+v", i, stats)
					}
				}
				asked := time.Now()
				if _, err := nodes[0].Get(t.Context(), newKey(), load); err != nil || time.Since(asked) > flushmodel.QueryWork {
					t.Errorf("2 s after the overload, a read took %v and gave error %v", time.Since(asked), err)
				}
			})
		})
	}
}

type usage struct{ goroutines, heap int }

// peakUsage returns the most that is in use at ten times in the next d. Stopped timers hold memory until the runtime
// sweeps them, so one time would say little.
func peakUsage(d time.Duration) (peak usage) {
	for range 10 {
		time.Sleep(d / 10)
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		peak = usage{max(peak.goroutines, runtime.NumGoroutine()), max(peak.heap, int(m.HeapAlloc))}
	}
	return peak
}
