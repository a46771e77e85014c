// Package memstore is a store in the memory of one process, so that several caches there act as a fleet. It is for
// tests and drills, and works under testing/synctest. A single cache needs no store at all.
package memstore

import (
	"bytes"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/corral/corral/store"
)

// Store implements [store.Store]. It starts no goroutine and needs no closing. It never evicts: what it holds is
// bounded by what has not yet expired.
type Store struct {
	mu       sync.Mutex
	items    map[string]item
	sweepIn  int // writes until expired items are dropped
	watchers map[*watcher]struct{}
}

type item struct {
	value   []byte
	expires time.Time
}

type watcher struct {
	topic string
	hear  func(store.Notice)
}

// New returns an empty store.
func New() *Store {
	return &Store{items: map[string]item{}, watchers: map[*watcher]struct{}{}}
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, keys []string) ([][]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	values := make([][]byte, len(keys))
	for i, key := range keys {
		values[i] = s.value(key, now)
	}
	return values, nil
}

// Swap implements [store.Store]. Watchers hear of a swap before it returns.
func (s *Store) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	results := make([]store.Result, len(swaps))
	for i, swap := range swaps {
		results[i] = s.swap(swap, now)
	}
	// Sweeping once per len(items) writes keeps the cost of a write constant.
	if s.sweepIn -= len(swaps); s.sweepIn < 0 {
		maps.DeleteFunc(s.items, func(_ string, it item) bool { return !now.Before(it.expires) })
		s.sweepIn = len(s.items)
	}
	return results, nil
}

func (s *Store) value(key string, now time.Time) []byte {
	if it := s.items[key]; now.Before(it.expires) {
		return it.value
	}
	return nil
}

func (s *Store) swap(swap store.Swap, now time.Time) store.Result {
	current := s.value(swap.Key, now)
	if held := store.Revision(current); !swap.Force && !bytes.Equal(held, swap.Old) {
		if bytes.Equal(held, store.Revision(swap.Value)) {
			return store.Result{Done: true}
		}
		return store.Result{Current: current}
	}
	if len(swap.Value) == 0 {
		delete(s.items, swap.Key)
	} else {
		s.items[swap.Key] = item{swap.Value, now.Add(swap.TTL)}
	}
	if swap.Topic != "" {
		for w := range s.watchers {
			if w.topic == swap.Topic {
				w.hear(store.Notice{Message: swap.Message})
			}
		}
	}
	return store.Result{Done: true}
}

// Watch implements [store.Store]. No notice is ever lost.
func (s *Store) Watch(topic string, hear func(store.Notice)) (stop func()) {
	w := &watcher{topic, hear}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers[w] = struct{}{}
	hear(store.Notice{Kind: store.Listening})
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, w)
	}
}

// Shard implements [store.Store].
func (*Store) Shard(string) string { return "memory" }
