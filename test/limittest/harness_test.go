package limittest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/flushmodel"
	"github.com/corral/corral/internal/seeded"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
	"github.com/corral/corral/test/internal/exact"
)

type (
	options = corral.Options[int, int]
	loader  = func(context.Context, int) (int, error)
)

var (
	discard        = slog.New(slog.DiscardHandler)
	errUnreachable = errors.New("the store is unreachable (simulated)")
	errReadOnly    = errors.New("the store takes no writes (simulated)")
)

// raceDetector reports whether it is on. It makes the model ten times as slow, so the tests then send less traffic and
// check only what holds at any size.
func raceDetector() bool {
	build, _ := debug.ReadBuildInfo()
	return slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

var must = testserver.Must

// A node is a cache with a Limiter of its own.
type node struct {
	*corral.Cache[int, int]
	limiter *corral.Limiter
	link    *link
}

// newNode joins the fleet on s. The options need only what the test is about.
func newNode(t *testing.T, s store.Store, limits corral.LimiterOptions, opts options) node {
	t.Helper()
	n := node{limiter: opts.Limiter}
	n.link, _ = s.(*link)
	if n.limiter == nil {
		limits.Name, limits.Store, limits.Logger = cmp.Or(limits.Name, "origin"), s, discard
		var err error
		n.limiter, err = corral.NewFleetLimiter(limits)
		must(t, err)
	}
	opts.Name, opts.TTL = cmp.Or(opts.Name, "values"), cmp.Or(opts.TTL, time.Hour)
	opts.Store, opts.Limiter, opts.Logger, opts.StoreTimeout = s, n.limiter, discard, limits.StoreTimeout
	var err error
	n.Cache, err = corral.New(opts)
	must(t, err)
	t.Cleanup(func() {
		_ = n.Close() // it fails where a test has cut the store off
		must(t, n.limiter.Close())
	})
	return n
}

// A server is a store in memory that can lose its data.
type server struct {
	flushes atomic.Int64
	*memstore.Store
}

func newServer() *server { return &server{Store: memstore.New()} }

func (s *server) rename(key string) string { return key + strings.Repeat("'", int(s.flushes.Load())) }

// fleet returns n nodes, each with a link of its own.
func (s *server) fleet(t *testing.T, n int, limits corral.LimiterOptions, w wire) []node {
	t.Helper()
	nodes := make([]node, n)
	for i := range nodes {
		nodes[i] = newNode(t, s.link(w), limits, options{})
	}
	return nodes
}

// A wire is what is between a node and the server.
type wire struct {
	roundTrip time.Duration
	noPushes  bool // as on Memcached
}

// A link is one node's way to the server.
type link struct {
	wire
	server        *server
	cut, readOnly atomic.Bool
	frozen        atomic.Bool // calls get no answer
	limiterCalls  atomic.Int64
	limiterWatch  atomic.Int64 // watches that are in place
}

func (s *server) link(w wire) *link { return &link{wire: w, server: s} }

func (l *link) call(ctx context.Context, key string, f func() error) error {
	if l.frozen.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	if strings.Contains(key, ":limiter") {
		l.limiterCalls.Add(1)
	}
	time.Sleep(l.roundTrip / 2)
	defer time.Sleep(l.roundTrip / 2)
	if l.cut.Load() {
		return errUnreachable
	}
	return f()
}

func (l *link) Get(ctx context.Context, keys []string) (values [][]byte, err error) {
	err = l.call(ctx, keys[0], func() (err error) {
		renamed := make([]string, len(keys))
		for i, key := range keys {
			renamed[i] = l.server.rename(key)
		}
		values, err = l.server.Get(ctx, renamed)
		return err
	})
	return values, err
}

func (l *link) Swap(ctx context.Context, swaps []store.Swap) (results []store.Result, err error) {
	err = l.call(ctx, swaps[0].Key, func() (err error) {
		if l.readOnly.Load() {
			results = slices.Repeat([]store.Result{{Refused: errReadOnly}}, len(swaps))
			return nil
		}
		renamed := slices.Clone(swaps)
		for i := range renamed {
			renamed[i].Key = l.server.rename(renamed[i].Key)
		}
		results, err = l.server.Swap(ctx, renamed)
		return err
	})
	return results, err
}

func (l *link) Watch(topic string, hear func(store.Notice)) (stop func()) {
	if l.noPushes {
		return func() {}
	}
	var counted int64
	if strings.Contains(topic, ":limiter") {
		counted = 1
	}
	l.limiterWatch.Add(counted)
	stopWatch := l.server.Watch(topic, func(n store.Notice) {
		if !l.cut.Load() {
			hear(n)
		}
	})
	return func() {
		stopWatch()
		l.limiterWatch.Add(-counted)
	}
}

func (*link) Shard(string) string { return "memory" }

// sleeping returns a loader that takes d, and is counted by each of the gauges.
func sleeping(d time.Duration, gauges ...*flushmodel.Gauge) loader {
	return func(ctx context.Context, key int) (int, error) {
		for _, g := range gauges {
			defer g.Enter()()
		}
		select {
		case <-time.After(d):
			return key, nil
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

var lastKey atomic.Int64

func newKey() int { return int(lastKey.Add(1)) }

// keepBusy has so many callers load new keys on the node, one after another, until stop is called or the test ends.
func keepBusy(t *testing.T, n node, callers int, load loader) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			for ctx.Err() == nil {
				if _, err := n.Get(ctx, newKey(), load); err != nil {
					time.Sleep(10 * time.Millisecond)
				}
			}
		})
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// peakOver returns the most calls at once in the next d.
func peakOver(d time.Duration, g *flushmodel.Gauge) int {
	g.TakePeak()
	time.Sleep(d)
	return g.TakePeak()
}

// bubble runs f as a seeded test. Time stops when f and its cleanups end, so it first lets calls on their way arrive.
func bubble(t *testing.T, f func(*testing.T)) {
	t.Helper()
	seeded.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) })
		f(t)
	})
}

// exactly runs a test whose figure is close to its bound, in the same way every time. WebAssembly has no race detector,
// so a run that is to find races stays here.
func exactly(t *testing.T, f func(*testing.T)) {
	t.Helper()
	if raceDetector() {
		f(t)
		return
	}
	exact.Test(t, f)
}
