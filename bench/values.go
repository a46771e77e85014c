package main

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	rediscache "github.com/go-redis/cache/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/store/redisstore"
)

// A row has nothing mutable behind it.
type row struct {
	ID       int64
	Email    string
	Balance  float64
	Verified bool
	Created  time.Time
}

// An order is about 1 KB as JSON.
type order struct {
	ID       int64
	Customer string
	Address  string
	Note     string
	Created  time.Time
	Tags     []string
	Coupons  []int64
	Lines    []orderLine
}

type orderLine struct {
	SKU, Title string
	Quantity   int
	Price      float64
}

var created = time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)

func newRow() row {
	return row{ID: 123456, Email: "guest@example.com", Balance: 19.99, Verified: true, Created: created}
}

func newOrder() order {
	o := order{
		ID: 123456, Customer: "guest@example.com", Address: strings.Repeat("street ", 8), Note: strings.Repeat("note ", 20),
		Created: created, Tags: []string{"gift", "express", "returning", "mobile"}, Coupons: []int64{1001, 1002, 1003},
	}
	for i := range 8 {
		o.Lines = append(o.Lines, orderLine{"SKU-00012345", "A cast iron pot, 24 cm", i + 1, 19.99})
	}
	return o
}

// structNode makes a node of a cache of structs. get returns a field of the struct, which has to be the one loaded.
func structNode(get func(ctx context.Context, key string, load loader) (id int64, err error)) node {
	return node{get: func(ctx context.Context, key string, load loader) (string, error) {
		id, err := get(ctx, key, load)
		if err == nil && id != 123456 {
			err = errors.New("a read returned the wrong struct")
		}
		return value, err
	}}
}

// corralOf is Corral with NearTTL, on a struct.
func corralOf[V any](name string, loaded V, id func(V) int64, shared bool) peer {
	return peer{name, func(tb testing.TB, s setup) node {
		store := redisstore.New(s.client())
		tb.Cleanup(func() { store.Close() })
		cache, err := corral.New(corral.Options[string, V]{
			Name: "bench", TTL: s.ttl, Store: store, MaxEntries: s.capacity, Logger: slog.New(slog.DiscardHandler),
			StoreTimeout: time.Minute, NearTTL: time.Minute, Shared: shared,
		})
		must(tb, err)
		tb.Cleanup(func() { cache.Close() })
		return structNode(func(ctx context.Context, key string, load loader) (int64, error) {
			got, err := cache.Get(ctx, key, nil)
			if err != nil {
				_, err = load(ctx, key)
				return id(loaded), errors.Join(err, cache.Set(ctx, key, loaded))
			}
			return id(got), nil
		})
	}}
}

var cacheLocalOrders = peer{"go-redis/cache", func(_ testing.TB, s setup) node {
	local := rediscache.NewTinyLFU(s.capacity, time.Minute)
	cache := rediscache.New(&rediscache.Options{Redis: s.client(), LocalCache: local})
	return structNode(func(ctx context.Context, key string, load loader) (int64, error) {
		var got order
		err := cache.Once(&rediscache.Item{
			Ctx: ctx, Key: key, Value: &got, TTL: s.ttl,
			Do: func(*rediscache.Item) (any, error) {
				_, err := load(ctx, key)
				return newOrder(), err
			},
		})
		return got.ID, err
	})
}}

var (
	flatPeers = []peer{
		corralOf("Corral", newRow(), func(r row) int64 { return r.ID }, false),
		corralOf("Corral, Shared", newRow(), func(r row) int64 { return r.ID }, true),
	}
	orderPeers = []peer{
		corralOf("Corral", newOrder(), func(o order) int64 { return o.ID }, false),
		cacheLocalOrders,
		corralOf("Corral, Shared", newOrder(), func(o order) int64 { return o.ID }, true),
	}
)

// decoding measures the default codec and JSON on an order.
func decoding(tb testing.TB, p plan) []contender {
	side := func(name string, codec corral.Codec[order]) contender {
		data, err := codec.Marshal(newOrder())
		must(tb, err)
		return contender{name: name, round: func() sample {
			count := 0
			start := time.Now()
			for ; time.Since(start) < p.length; count += 100 {
				for range 100 {
					_, err := codec.Unmarshal(data)
					if err != nil {
						tb.Fatal(err)
					}
				}
			}
			return sample{cost: float64(time.Since(start)) / float64(count)}
		}}
	}
	return []contender{side("CBOR", corral.CBOR[order]()), side("JSON", corral.JSON[order]())}
}
