package main

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/maypok86/otter/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"github.com/viccon/sturdyc"
	"golang.org/x/sync/singleflight"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/redisstore"
)

type loader = func(ctx context.Context, key string) (string, error)

// A node is one instance of a cache, with connections of its own, as a process would have.
type node struct {
	get    func(ctx context.Context, key string, load loader) (string, error)
	delete func(ctx context.Context, key string) error
}

// A setup is what every peer is told. All else is its default.
type setup struct {
	redis    *testserver.Server
	relay    *relay // if set, go-redis clients reach redis through it
	ttl      time.Duration
	capacity int // entries in a node's memory
	// patient lifts Corral's deadline for store calls, so that a stall of the machine cannot pass for an outage and
	// turn reads of Redis into reads of memory.
	patient bool
}

// client returns a new go-redis client, with default options.
func (s setup) client() *redis.Client {
	if s.relay != nil {
		return s.relay.client()
	}
	return s.redis.Client()
}

// refreshAt is the age at which the peers that can refresh early are told to.
func (s setup) refreshAt() time.Duration { return s.ttl * 3 / 4 }

// A peer is a library, set up in one way. Corral is one too.
type peer struct {
	name string
	open func(testing.TB, setup) node
}

func (p peer) fleet(tb testing.TB, s setup, nodes int) []node {
	fleet := make([]node, nodes)
	for i := range fleet {
		fleet[i] = p.open(tb, s)
	}
	return fleet
}

type corralOptions = corral.Options[string, string]

var (
	corralAlone  = corralPeer("Corral, no store", func(o *corralOptions) { o.Store = nil })
	corralRedis  = corralPeer("Corral", func(*corralOptions) {})
	corralNear   = corralPeer("Corral, NearTTL", func(o *corralOptions) { o.NearTTL = min(o.TTL, time.Minute) })
	corralTagged = corralPeer("Corral, tags", func(o *corralOptions) {
		o.Adapt = func(key, _ string, policy *corral.Policy) { policy.Tags = []string{"all", "of:" + key} }
	})

	goRedis        = peer{"go-redis", openGoRedis}
	goRedisFlights = peer{"go-redis + singleflight", openGoRedisFlights}
	flightsAlone   = peer{"singleflight", openFlights}
	cacheLocal     = peer{"go-redis/cache", func(tb testing.TB, s setup) node {
		return openCache(s, rediscache.NewTinyLFU(s.capacity, min(s.ttl, time.Minute)))
	}}
	cacheRemote  = peer{"go-redis/cache", func(tb testing.TB, s setup) node { return openCache(s, nil) }}
	rueidisBare  = peer{"rueidis", openRueidis}
	rueidisAside = peer{"rueidisaside", openRueidisAside}
	sturdyAlone  = peer{"sturdyc", func(tb testing.TB, s setup) node { return openSturdy(s) }}
	sturdyRedis  = peer{"sturdyc", openSturdyRedis}
	otterAlone   = peer{"otter", openOtter}
)

func corralPeer(name string, change func(*corralOptions)) peer {
	return peer{name, func(tb testing.TB, s setup) node {
		store := redisstore.New(s.client())
		tb.Cleanup(func() { store.Close() })
		opts := corralOptions{
			Name: "bench", TTL: s.ttl, Store: store, MaxEntries: s.capacity, Logger: slog.New(slog.DiscardHandler),
		}
		if s.patient {
			opts.StoreTimeout = time.Minute
		}
		change(&opts)
		cache, err := corral.New(opts)
		must(tb, err)
		tb.Cleanup(func() { cache.Close() })
		return node{
			get: func(ctx context.Context, key string, load loader) (string, error) {
				return cache.Get(ctx, key, load)
			},
			delete: func(ctx context.Context, key string) error { return cache.Delete(ctx, key) },
		}
	}}
}

// openGoRedis is cache-aside by hand: GET, and if that fails for any reason, load and SET.
func openGoRedis(tb testing.TB, s setup) node {
	client := s.client()
	return node{
		get: func(ctx context.Context, key string, load loader) (string, error) {
			if value, err := client.Get(ctx, key).Result(); err == nil {
				return value, nil
			}
			value, err := load(ctx, key)
			if err == nil {
				client.Set(ctx, key, value, s.ttl)
			}
			return value, err
		},
		delete: func(ctx context.Context, key string) error { return client.Del(ctx, key).Err() },
	}
}

// openGoRedisFlights has the GET inside the flight, so that a caller cannot miss and then find the flight gone.
func openGoRedisFlights(tb testing.TB, s setup) node {
	plain, flights := openGoRedis(tb, s), openFlights(tb, s)
	return node{
		get: func(ctx context.Context, key string, load loader) (string, error) {
			return flights.get(ctx, key, func(ctx context.Context, key string) (string, error) {
				return plain.get(ctx, key, load)
			})
		},
		delete: func(ctx context.Context, key string) error {
			return errors.Join(plain.delete(ctx, key), flights.delete(ctx, key))
		},
	}
}

// openFlights shares loads, and keeps nothing.
func openFlights(testing.TB, setup) node {
	var group singleflight.Group
	return node{
		get: func(ctx context.Context, key string, load loader) (string, error) {
			value, err, _ := group.Do(key, func() (any, error) { return load(ctx, key) })
			return value.(string), err
		},
		delete: func(_ context.Context, key string) error { group.Forget(key); return nil },
	}
}

func openCache(s setup, local rediscache.LocalCache) node {
	cache := rediscache.New(&rediscache.Options{Redis: s.client(), LocalCache: local})
	return node{
		get: func(ctx context.Context, key string, load loader) (value string, err error) {
			err = cache.Once(&rediscache.Item{
				Ctx: ctx, Key: key, Value: &value, TTL: max(s.ttl, time.Second), // it takes less for an hour
				Do: func(item *rediscache.Item) (any, error) { return load(item.Context(), item.Key) },
			})
			return value, err
		},
		delete: cache.Delete,
	}
}

func rueidisOptions(s setup) rueidis.ClientOption {
	return rueidis.ClientOption{InitAddress: []string{s.redis.Addr}}
}

// openRueidis is openGoRedis with a client that pipelines concurrent commands. No experiment deletes from it.
func openRueidis(tb testing.TB, s setup) node {
	client, err := rueidis.NewClient(rueidisOptions(s))
	must(tb, err)
	tb.Cleanup(client.Close)
	return node{get: func(ctx context.Context, key string, load loader) (string, error) {
		if value, err := client.Do(ctx, client.B().Get().Key(key).Build()).ToString(); err == nil {
			return value, nil
		}
		value, err := load(ctx, key)
		if err == nil {
			client.Do(ctx, client.B().Set().Key(key).Value(value).Px(s.ttl).Build())
		}
		return value, err
	}}
}

func openRueidisAside(tb testing.TB, s setup) node {
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: rueidisOptions(s)})
	must(tb, err)
	tb.Cleanup(client.Close)
	return node{
		get: func(ctx context.Context, key string, load loader) (string, error) {
			return client.Get(ctx, s.ttl, key, load)
		},
		delete: client.Del,
	}
}

func newSturdy[V any](s setup, more ...sturdyc.Option) *sturdyc.Client[V] {
	const shards, evictPercent, retryDelay = 10, 10, 10 * time.Millisecond // as in its README
	return sturdyc.New[V](s.capacity, shards, s.ttl, evictPercent, append(more,
		sturdyc.WithEarlyRefreshes(s.refreshAt()-s.ttl/20, s.refreshAt()+s.ttl/20, s.ttl, retryDelay),
		sturdyc.WithNoContinuousEvictions(), // that goroutine cannot be stopped, and would keep the cache on the heap
	)...)
}

func openSturdy(s setup, more ...sturdyc.Option) node {
	cache := newSturdy[string](s, more...)
	return node{
		get: func(ctx context.Context, key string, load loader) (string, error) {
			return cache.GetOrFetch(ctx, key, func(ctx context.Context) (string, error) { return load(ctx, key) })
		},
		delete: func(_ context.Context, key string) error { cache.Delete(key); return nil },
	}
}

func openSturdyRedis(tb testing.TB, s setup) node {
	storage := sturdyStorage{client: s.client(), ttl: s.ttl}
	n := openSturdy(s, sturdyc.WithDistributedStorageEarlyRefreshes(storage, s.ttl/2))
	return node{get: n.get, delete: func(ctx context.Context, key string) error {
		storage.Delete(ctx, key)
		return n.delete(ctx, key)
	}}
}

// sturdyStorage is the adapter to Redis that sturdyc leaves to its user.
type sturdyStorage struct {
	sturdyc.DistributedStorageWithDeletions
	client *redis.Client
	ttl    time.Duration
}

func (s sturdyStorage) Get(ctx context.Context, key string) ([]byte, bool) {
	value, err := s.client.Get(ctx, key).Bytes()
	return value, err == nil
}

func (s sturdyStorage) Set(ctx context.Context, key string, value []byte) {
	s.client.Set(ctx, key, value, s.ttl)
}

func (s sturdyStorage) Delete(ctx context.Context, key string) { s.client.Del(ctx, key) }

func newOtter[V any](tb testing.TB, s setup) *otter.Cache[string, V] {
	cache, err := otter.New(&otter.Options[string, V]{
		MaximumSize:       s.capacity,
		ExpiryCalculator:  otter.ExpiryWriting[string, V](s.ttl),
		RefreshCalculator: otter.RefreshWriting[string, V](s.refreshAt()),
		Logger:            &otter.NoopLogger{},
	})
	must(tb, err)
	tb.Cleanup(func() { cache.StopAllGoroutines() })
	return cache
}

func openOtter(tb testing.TB, s setup) node {
	cache := newOtter[string](tb, s)
	return node{
		get: func(ctx context.Context, key string, load loader) (string, error) {
			return cache.Get(ctx, key, otter.LoaderFunc[string, string](load))
		},
		delete: func(_ context.Context, key string) error { cache.Invalidate(key); return nil },
	}
}
