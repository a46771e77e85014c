package rig

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/store"
)

// Pushless is a store that announces nothing, as Memcached.
type Pushless struct{ store.Store }

// Watch implements store.Store.
func (Pushless) Watch(string, func(store.Notice)) func() { return func() {} }

// Distant is a store whose every call takes a fixed time.
type Distant struct {
	store.Store
	RoundTrip time.Duration
}

// Travel waits for one round trip.
func (s Distant) Travel(ctx context.Context) {
	select {
	case <-time.After(s.RoundTrip):
	case <-ctx.Done():
	}
}

// Get implements store.Store.
func (s Distant) Get(ctx context.Context, keys []string) ([][]byte, error) {
	s.Travel(ctx)
	return s.Store.Get(ctx, keys)
}

// Swap implements store.Store.
func (s Distant) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	s.Travel(ctx)
	return s.Store.Swap(ctx, swaps)
}

// Interrupted is a store that forces a race: it runs a test's own steps just before one of a node's calls.
type Interrupted struct {
	store.Store
	read, write atomic.Pointer[interruption]
}

type interruption struct {
	part  string
	steps func()
}

// BeforeRead has steps run once, before the next read of a key that has this part.
func (s *Interrupted) BeforeRead(part string, steps func()) { s.read.Store(&interruption{part, steps}) }

// BeforeWrite is BeforeRead for a write.
func (s *Interrupted) BeforeWrite(part string, steps func()) {
	s.write.Store(&interruption{part, steps})
}

// Happened reports whether the steps have begun.
func (s *Interrupted) Happened() bool { return s.read.Load() == nil && s.write.Load() == nil }

func interrupt(next *atomic.Pointer[interruption], keys ...string) {
	i := next.Load()
	due := i != nil && slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(key, i.part) })
	if due && next.CompareAndSwap(i, nil) {
		i.steps()
	}
}

// Get implements store.Store.
func (s *Interrupted) Get(ctx context.Context, keys []string) ([][]byte, error) {
	interrupt(&s.read, keys...)
	return s.Store.Get(ctx, keys)
}

// Swap implements store.Store.
func (s *Interrupted) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	for _, swap := range swaps {
		interrupt(&s.write, swap.Key)
	}
	return s.Store.Swap(ctx, swaps)
}

// Interruptible returns a rig whose nodes reach the store by a way that can be interrupted.
func (r Rig) Interruptible() (Rig, *Interrupted) {
	way := &Interrupted{Store: r.Store}
	r.Store = way
	return r, way
}

// Keeping is a store that keeps a copy of what was last written to each key.
type Keeping struct {
	store.Store
	Mu     *sync.Mutex
	Values map[string][]byte
}

// Swap implements store.Store.
func (k Keeping) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	k.Mu.Lock()
	defer k.Mu.Unlock()
	for _, swap := range swaps {
		k.Values[swap.Key] = swap.Value
	}
	return k.Store.Swap(ctx, swaps)
}
