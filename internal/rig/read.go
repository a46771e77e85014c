package rig

import (
	"context"
	"sync"
	"testing/synctest"
	"time"
)

// A Reply is a finished read.
type Reply struct {
	Result
	Err  error
	Took time.Duration
}

// Fetch reads a key, and times that.
func Fetch(ctx context.Context, c *Cache, key string, load LoadFunc) Reply {
	began := time.Now()
	res, err := c.Fetch(ctx, key, load)
	return Reply{res, err, time.Since(began)}
}

// Get reads the key "k".
func (r Rig) Get(c *Cache, o *Origin) Reply { return Fetch(r.Context(), c, "k", o.Load) }

// Begin starts a read of the key "k", and lets it get as far as it can.
func (r Rig) Begin(c *Cache, o *Origin) <-chan Reply {
	done := make(chan Reply, 1)
	go func() { done <- r.Get(c, o) }()
	synctest.Wait()
	return done
}

// Herd has n callers read the key "k" at once, spread over the nodes.
func (r Rig) Herd(nodes []*Cache, n int, o *Origin) []Reply {
	replies := make([]Reply, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { replies[i] = r.Get(nodes[i%len(nodes)], o) })
	}
	wg.Wait()
	return replies
}

// Steady reads the key "k" every so often, for a time, without waiting for one read to start the next.
func (r Rig) Steady(nodes []*Cache, every, lasting time.Duration, o *Origin) []Reply {
	replies := make([]Reply, lasting/every)
	var wg sync.WaitGroup
	for i := range replies {
		wg.Go(func() { replies[i] = r.Get(nodes[i%len(nodes)], o) })
		time.Sleep(every)
	}
	wg.Wait()
	return replies
}

// GetMany reads keys that must all have a value.
func (r Rig) GetMany(c *Cache, keys []string, o *Origin) map[string]string {
	values, err := c.GetMany(r.Context(), keys, o.LoadMany)
	if err != nil || len(values) != len(keys) {
		r.Errorf("got %d of %d values and the error %v", len(values), len(keys), err)
	}
	return values
}

// Read reads a key with the cache's own loader.
func (r Rig) Read(c *Cache, key string) Reply { return Fetch(r.Context(), c, key, nil) }

// FetchAll reads each key at once, on a goroutine of its own and with the cache's loader.
func (r Rig) FetchAll(c *Cache, keys []string) []Reply {
	replies := make([]Reply, len(keys))
	var wg sync.WaitGroup
	for i, key := range keys {
		wg.Go(func() { replies[i] = Fetch(r.Context(), c, key, nil) })
	}
	wg.Wait()
	return replies
}
