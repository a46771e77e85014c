package faulttest

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memcachestore"
	"github.com/corral/corral/store/redisstore"
)

const (
	ms    = time.Millisecond
	nodes = 8

	defaultStoreTimeout = 250 * ms
	// patient is the StoreTimeout of tests that are not about it, so that a busy machine causes no outage.
	patient = 20 * time.Second
	// noLag is the OriginLag of tests that count the loads after an invalidation. On a busy machine the default would be
	// up before they end, and add a load.
	noLag = -1
)

var (
	names     = record.NamesOf("fault")
	errOrigin = errors.New("the origin failed")
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis prints each connection that fails
	// A fleet's traffic takes much of a core, and more fleets at once could not hold the rate.
	flag.Parse()
	if err := flag.Set("test.parallel", strconv.Itoa(runtime.GOMAXPROCS(0)+1)); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// A row is a key's content at the origin.
type row struct{ Key, Version int }

type options = corral.Options[int, row]

// An origin counts what is asked of it. All its rows have one version.
type origin struct {
	mu      sync.Mutex
	takes   time.Duration
	failing bool
	version int
	running map[int]int // by key
	calls   int         // that are running
	usage
}

type usage struct {
	loads      int
	byKey      map[int]int
	peakPerKey int // loads at once
	peakCalls  int
}

func (o *origin) behave(takes time.Duration, failing bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.takes, o.failing = takes, failing
}

// used returns the usage since it was last called.
func (o *origin) used() usage {
	o.mu.Lock()
	defer o.mu.Unlock()
	u := o.usage
	o.usage = usage{byKey: map[int]int{}}
	return u
}

func (o *origin) write() (version int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.version++
	return o.version
}

func (o *origin) loadMany(ctx context.Context, keys []int) (map[int]row, error) {
	rows := make(map[int]row, len(keys))
	o.mu.Lock()
	takes, failing := o.takes, o.failing
	o.calls++
	o.loads, o.peakCalls = o.loads+len(keys), max(o.peakCalls, o.calls)
	for _, key := range keys {
		o.byKey[key]++
		o.running[key]++
		rows[key], o.peakPerKey = row{key, o.version}, max(o.peakPerKey, o.running[key])
	}
	o.mu.Unlock()

	select {
	case <-time.After(takes):
	case <-ctx.Done():
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	o.calls--
	for _, key := range keys {
		if o.running[key]--; o.running[key] == 0 {
			delete(o.running, key)
		}
	}
	if failing {
		return nil, errOrigin
	}
	return rows, ctx.Err()
}

func (o *origin) load(ctx context.Context, key int) (row, error) {
	rows, err := o.loadMany(ctx, []int{key})
	return rows[key], err
}

// A fleet is eight nodes in front of one origin.
type fleet struct {
	*origin
	t     *testing.T
	nodes []*corral.Cache[int, row]
}

// newFleet starts the nodes, each on the store that connect gives it. tweak adjusts each node's options.
func newFleet(t *testing.T, connect func() store.Store, opts options, tweak ...func(*options)) *fleet {
	f := &fleet{t: t, origin: &origin{takes: 20 * ms, running: map[int]int{}}}
	f.used()
	opts.Name, opts.Logger = "fault", slog.New(slog.DiscardHandler)
	opts.StoreTimeout = cmp.Or(opts.StoreTimeout, patient)
	for range nodes {
		opts.Store = connect()
		for _, tweak := range tweak {
			tweak(&opts)
		}
		c, err := corral.New(opts)
		must(t, err)
		t.Cleanup(func() { _ = c.Close() })
		f.nodes = append(f.nodes, c)
	}
	return f
}

// onRedis gives each node the client that it gets from newClient.
func onRedis[C redis.UniversalClient](t *testing.T, newClient func() C) func() store.Store {
	return func() store.Store {
		s := redisstore.New(newClient())
		t.Cleanup(func() { _ = s.Close() })
		return s
	}
}

func onMemcached(t *testing.T, addrs ...string) func() store.Store {
	return func() store.Store {
		s, err := memcachestore.New(addrs...)
		must(t, err)
		t.Cleanup(func() { _ = s.Close() })
		return s
	}
}

// onEachServer runs a test on Redis and on Memcached.
func onEachServer(t *testing.T, test func(t *testing.T, connect func() store.Store)) {
	t.Parallel()
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, onRedis(t, testserver.Redis(t).Client))
	})
	t.Run("memcached", func(t *testing.T) {
		t.Parallel()
		test(t, onMemcached(t, testserver.Memcached(t).Addr))
	})
}

// warm has every node read the keys, and forgets the loads.
func (f *fleet) warm(keys []int) {
	f.t.Helper()
	for _, c := range f.nodes {
		_, err := c.GetMany(f.t.Context(), keys, f.loadMany)
		must(f.t, err)
	}
	f.used()
}

// total sums a count of the nodes' Stats.
func (f *fleet) total(count func(corral.Stats) uint64) (n uint64) {
	for _, c := range f.nodes {
		n += count(c.Stats())
	}
	return n
}

func outages(s corral.Stats) uint64     { return s.Outages }
func storeErrors(s corral.Stats) uint64 { return s.StoreErrors }

func (f *fleet) storeIsUp() bool {
	return !slices.ContainsFunc(f.nodes, func(c *corral.Cache[int, row]) bool { return c.Stats().StoreDown })
}

// untilOneLoad returns how long it is before a herd on a cold key makes one load.
func (f *fleet) untilOneLoad(within time.Duration) time.Duration {
	f.t.Helper()
	began := time.Now()
	for key := 1_000_000; time.Since(began) < within; key++ {
		if f.herd(8*nodes, key).wantNoErrors(); f.used().byKey[key] == 1 && f.storeIsUp() {
			return time.Since(began)
		}
	}
	f.t.Fatalf("the fleet is not back to one load after %v", within)
	return 0
}

func keysUpTo(n int) (keys []int) {
	for key := range n {
		keys = append(keys, key)
	}
	return keys
}

func recordOf(key int) string { return names.EntryKey(strconv.Itoa(key)) }

var must = testserver.Must
