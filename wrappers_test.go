package corral_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/corral/corral/store"
)

// distant is a store whose every call takes a fixed time.
type distant struct {
	store.Store
	roundTrip time.Duration
}

func (s distant) travel(ctx context.Context) {
	select {
	case <-time.After(s.roundTrip):
	case <-ctx.Done():
	}
}

func (s distant) Get(ctx context.Context, keys []string) ([][]byte, error) {
	s.travel(ctx)
	return s.Store.Get(ctx, keys)
}

func (s distant) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	s.travel(ctx)
	return s.Store.Swap(ctx, swaps)
}

// interrupted is a store that forces a race: it runs a test's own steps just before one of a node's calls.
type interrupted struct {
	store.Store
	read, write atomic.Pointer[interruption]
}

type interruption struct {
	part  string
	steps func()
}

// beforeRead has steps run once, before the next read of a key that has this part.
func (s *interrupted) beforeRead(part string, steps func()) { s.read.Store(&interruption{part, steps}) }

// beforeWrite is beforeRead for a write.
func (s *interrupted) beforeWrite(part string, steps func()) {
	s.write.Store(&interruption{part, steps})
}

// happened reports whether the steps have begun.
func (s *interrupted) happened() bool { return s.read.Load() == nil && s.write.Load() == nil }

func interrupt(next *atomic.Pointer[interruption], keys ...string) {
	i := next.Load()
	due := i != nil && slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(key, i.part) })
	if due && next.CompareAndSwap(i, nil) {
		i.steps()
	}
}

func (s *interrupted) Get(ctx context.Context, keys []string) ([][]byte, error) {
	interrupt(&s.read, keys...)
	return s.Store.Get(ctx, keys)
}

func (s *interrupted) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	for _, swap := range swaps {
		interrupt(&s.write, swap.Key)
	}
	return s.Store.Swap(ctx, swaps)
}

// interruptible returns a rig whose nodes reach the store by a way that can be interrupted.
func (r rig) interruptible() (rig, *interrupted) {
	way := &interrupted{Store: r.store}
	r.store = way
	return r, way
}

// troubledRig returns a rig whose nodes share one faulty way to the store.
func (r rig) troubledRig() (rig, *faulty) {
	way := &faulty{Store: r.store}
	r.store = way
	return r, way
}
