package limittest

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/random"
)

type cache = corral.Cache[int, int]

// A world is one run of a workload: processes that each have a group, on a store that is 1 ms away.
type world struct {
	*testing.T
	seed     uint64
	uncapped bool // the groups have no cap, in place of their default Limiter
	server   *server
	links    []*link

	reads          sync.WaitGroup
	answered, sent atomic.Int64
}

// seeds is how many runs a figure is the median of.
func seeds() int {
	if os.Getenv("CORRAL_TEST_LONG") != "" {
		return 7
	}
	return 1
}

// inWorld runs a workload in simulated time, and returns the share of the reads that it counted which were answered.
func inWorld(t *testing.T, seed uint64, uncapped bool, workload func(*world)) (share float64) {
	t.Helper()
	bubble(t, func(t *testing.T) {
		defer random.Seed(seed)()
		lastKey.Store(0)
		w := &world{T: t, seed: seed, uncapped: uncapped, server: newServer()}
		workload(w)
		w.reads.Wait()
		share = float64(w.answered.Load()) / float64(w.sent.Load())
	})
	return share
}

// medianAndWorst is of shares, of which more is better.
func medianAndWorst(shares []float64) (median, worst float64) {
	slices.Sort(shares)
	return shares[len(shares)/2], shares[0]
}

// process starts a group. Zero limits give it its default Limiter.
func (w *world) process(limits corral.LimiterOptions) *corral.Group {
	l := w.server.link(redisLike)
	w.links = append(w.links, l)
	opts := corral.GroupOptions{Name: "shop", Store: l, Logger: discard}
	if w.uncapped {
		opts.Limiter = corral.NewLimiter(math.MaxInt)
	} else if limits.Loads > 0 {
		limits.Name, limits.Store, limits.Logger = opts.Name, l, discard
		var err error
		opts.Limiter, err = corral.NewFleetLimiter(limits)
		must(w, err)
	}
	g, err := corral.NewGroup(opts)
	must(w, err)
	w.Cleanup(func() {
		_ = g.Close() // it fails where a test has cut the store off
		must(w, g.Limiter().Close())
	})
	return g
}

func (w *world) processes(n int) []*corral.Group {
	groups := make([]*corral.Group, n)
	for i := range groups {
		groups[i] = w.process(corral.LimiterOptions{})
	}
	return groups
}

// members returns a member of each group.
func (w *world) members(groups []*corral.Group, opts options) []*cache {
	caches := make([]*cache, len(groups))
	for i, g := range groups {
		opts.Group, opts.Name, opts.TTL = g, cmp.Or(opts.Name, "values"), cmp.Or(opts.TTL, time.Hour)
		var err error
		caches[i], err = corral.New(opts)
		must(w, err)
	}
	return caches
}

// count starts a read, and counts whether it is answered within its deadline.
func (w *world) count(deadline time.Duration, read func(context.Context) error) {
	w.sent.Add(1)
	w.start(deadline, func(ctx context.Context) error {
		err := read(ctx)
		if err == nil && ctx.Err() == nil {
			w.answered.Add(1)
		}
		return err
	})
}

// start starts a read that does not count.
func (w *world) start(deadline time.Duration, read func(context.Context) error) {
	w.reads.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), deadline)
		defer cancel()
		_ = read(ctx)
	})
}

func get(c *cache, key int) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := c.Get(ctx, key, nil)
		return err
	}
}

func getMany(c *cache, n int) func(context.Context) error {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = newKey()
	}
	return func(ctx context.Context) error {
		_, err := c.GetMany(ctx, keys, nil)
		return err
	}
}

// burst asks for so many new keys at once, dealt round the caches.
func (w *world) burst(caches []*cache, keys int, deadline time.Duration) {
	for i := range keys {
		w.count(deadline, get(caches[i%len(caches)], newKey()))
	}
}

// A stream is reads at random times, each from a random cache.
type stream struct {
	caches    []*cache
	perSecond float64
	deadline  time.Duration // 1 s, unless set
	key       func() int    // a new one, unless set
	uncounted bool
}

// send returns when it has begun the last read.
func (w *world) send(s stream, d time.Duration) {
	r := rand.New(rand.NewPCG(w.seed, math.Float64bits(s.perSecond)))
	begin, key := w.count, newKey
	if s.uncounted {
		begin = w.start
	}
	if s.key != nil {
		key = s.key
	}
	for end := time.Now().Add(d); time.Now().Before(end); {
		begin(cmp.Or(s.deadline, time.Second), get(s.caches[r.IntN(len(s.caches))], key()))
		time.Sleep(time.Duration(r.ExpFloat64() / s.perSecond * float64(time.Second)))
	}
}

// sendBeside is send in the background.
func (w *world) sendBeside(s stream, d time.Duration) { w.reads.Go(func() { w.send(s, d) }) }

// warmUp sends reads that do not count.
func (w *world) warmUp(s stream, d time.Duration) {
	s.uncounted = true
	w.send(s, d)
}

// draw returns the random numbers of one key, which are the same with a cap and without.
func (w *world) draw(key int) *rand.Rand { return rand.New(rand.NewPCG(w.seed, uint64(key))) }

// logNormal returns a time with this mean, whose logarithm has a standard deviation of sigma.
func (w *world) logNormal(key int, mean time.Duration, sigma float64) time.Duration {
	return time.Duration(float64(mean) * math.Exp(sigma*w.draw(key).NormFloat64()-sigma*sigma/2))
}

// taking returns a loader on an origin that is no bottleneck.
func taking(timeOf func(key int) time.Duration) loader {
	return func(ctx context.Context, key int) (int, error) { return sleeping(timeOf(key))(ctx, key) }
}

// loadingBy returns options with a loader that makes one query for each call.
func loadingBy(query func(ctx context.Context, keys []int) error, batches bool) options {
	if !batches {
		return options{Load: func(ctx context.Context, key int) (int, error) { return key, query(ctx, []int{key}) }}
	}
	return options{LoadMany: func(ctx context.Context, keys []int) (map[int]int, error) {
		values := make(map[int]int, len(keys))
		for _, key := range keys {
			values[key] = key
		}
		return values, query(ctx, keys)
	}}
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
