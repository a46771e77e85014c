package corral_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

type (
	cache   = corral.Cache[string, string]
	options = corral.Options[string, string]
	result  = corral.Result[string]
)

const (
	ms       = time.Millisecond
	loadTime = 300 * ms
)

var errOrigin = errors.New("origin is sick")

// A rig makes the nodes of one fleet. Every timing test runs on each kind.
type rig struct {
	*testing.T
	store store.Store // nil for a process-only cache
	near  time.Duration
}

// pushless is a store that announces nothing, as Memcached.
type pushless struct{ store.Store }

func (pushless) Watch(string, func(store.Notice)) func() { return func() {} }

var rigs = []struct {
	name string
	make func() rig
}{
	{"alone", func() rig { return rig{} }},
	{"store", func() rig { return rig{store: memstore.New()} }},
	{"pushless", func() rig { return rig{store: pushless{memstore.New()}} }},
	{"near", func() rig { return rig{store: memstore.New(), near: time.Minute} }},
}

// everywhere runs test under synctest, with and without a store.
func everywhere(t *testing.T, test func(rig)) { runRigs(t, 0, test) }

// onFleets runs test under synctest on each kind of store.
func onFleets(t *testing.T, test func(rig)) { runRigs(t, 1, test) }

func runRigs(t *testing.T, from int, test func(rig)) {
	for _, kind := range rigs[from:] {
		t.Run(kind.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := kind.make()
				r.T = t
				test(r)
			})
		})
	}
}

func open[K comparable, V any](t testing.TB, o corral.Options[K, V]) *corral.Cache[K, V] {
	t.Helper()
	if o.Name == "" {
		o.Name = "test"
	}
	if o.TTL == 0 {
		o.TTL = time.Minute
	}
	if o.Jitter == 0 {
		o.Jitter = -1
	}
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	c, err := corral.New(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func (r rig) node(o options) *cache {
	r.Helper()
	o.Store, o.NearTTL = r.store, r.near
	return open(r.T, o)
}

// nodes returns a fleet of n. Without a store they are all the one cache.
func (r rig) nodes(n int, o options) []*cache {
	r.Helper()
	nodes := []*cache{r.node(o)}
	for len(nodes) < n {
		if r.store == nil {
			nodes = append(nodes, nodes[0])
		} else {
			nodes = append(nodes, r.node(o))
		}
	}
	return nodes
}

func (r rig) pair(o options) (a, b *cache) {
	r.Helper()
	nodes := r.nodes(2, o)
	return nodes[0], nodes[1]
}

// An origin answers each load with the key and the number of that load: "k1", "k2".
type origin struct {
	mu            sync.Mutex
	delay         time.Duration
	err           error
	loads         int
	running, peak int
	batches       [][]string
}

func slowOrigin() *origin { return &origin{delay: loadTime} }

func (o *origin) set(delay time.Duration, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.delay, o.err = delay, err
}

func (o *origin) counts() (loads, peak int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.loads, o.peak
}

func (o *origin) load(ctx context.Context, key string) (string, error) {
	values, err := o.loadMany(ctx, []string{key})
	return values[key], err
}

func (o *origin) loadMany(ctx context.Context, keys []string) (map[string]string, error) {
	o.mu.Lock()
	o.loads++
	o.running++
	o.peak, o.batches = max(o.peak, o.running), append(o.batches, keys)
	n, delay, err := o.loads, o.delay, o.err
	o.mu.Unlock()
	defer func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.running--
	}()
	select {
	case <-time.After(delay):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for _, key := range keys {
		values[key] = key + strconv.Itoa(n)
	}
	return values, nil
}

// A reply is a finished read.
type reply struct {
	result
	err  error
	took time.Duration
}

type loadFunc = func(context.Context, string) (string, error)

func fetch(ctx context.Context, c *cache, key string, load loadFunc) reply {
	began := time.Now()
	res, err := c.Fetch(ctx, key, load)
	return reply{res, err, time.Since(began)}
}

// get reads the key "k".
func (r rig) get(c *cache, o *origin) reply { return fetch(r.Context(), c, "k", o.load) }

// begin starts a read of the key "k", and lets it get as far as it can.
func (r rig) begin(c *cache, o *origin) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- r.get(c, o) }()
	synctest.Wait()
	return done
}

// herd has n callers read the key "k" at once, spread over the nodes.
func (r rig) herd(nodes []*cache, n int, o *origin) []reply {
	replies := make([]reply, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { replies[i] = r.get(nodes[i%len(nodes)], o) })
	}
	wg.Wait()
	return replies
}

// steady reads the key "k" every so often, for a time, without waiting for one read to start the next.
func (r rig) steady(nodes []*cache, every, lasting time.Duration, o *origin) []reply {
	replies := make([]reply, lasting/every)
	var wg sync.WaitGroup
	for i := range replies {
		wg.Go(func() { replies[i] = r.get(nodes[i%len(nodes)], o) })
		time.Sleep(every)
	}
	wg.Wait()
	return replies
}

func (r rig) want(got reply, value string, outcomes ...corral.Outcome) {
	r.Helper()
	ok := len(outcomes) == 0
	for _, o := range outcomes {
		ok = ok || got.Outcome == o || o == corral.Hit && got.Outcome == corral.NearHit
	}
	if got.err != nil || got.Value != value || !ok {
		r.Fatalf("got %+v, want %q as %v", got, value, outcomes)
	}
}

func (r rig) wantErr(err, target error) {
	r.Helper()
	if !errors.Is(err, target) {
		r.Fatalf("got error %v, want %v", err, target)
	}
}

func (r rig) ok(err error) {
	r.Helper()
	r.wantErr(err, nil)
}

func (r rig) wantLoads(o *origin, want int) {
	r.Helper()
	if got, _ := o.counts(); got != want {
		r.Fatalf("%d loads, want %d", got, want)
	}
}

func (r rig) wantPeak(o *origin, want int) {
	r.Helper()
	if _, got := o.counts(); got != want {
		r.Fatalf("%d loads at once, want %d", got, want)
	}
}

func (r rig) wantMiss(c *cache, key string) {
	r.Helper()
	if res, err := c.Peek(r.Context(), key); !errors.Is(err, corral.ErrMiss) {
		r.Fatalf("Peek(%q) = %+v, %v, want a miss", key, res, err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// pass lets time go by, and everything that it sets off settle.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func tagged(tags ...string) func(string, string, *corral.Policy) {
	return func(_, _ string, p *corral.Policy) { p.Tags = tags }
}
