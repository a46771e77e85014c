// Package memo remembers what has been worked out from a database's schema, until the feed's next gap.
package memo

import (
	"context"
	"sync"
	"time"

	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/mutant"
)

const (
	// maxEntries is for one Map. Past it, a new entry takes the place of any other.
	maxEntries = 20_000

	// patience is how long a caller waits for another that is at the same work. That one may be waiting for a lock,
	// behind a migration which is waiting for this one's transaction.
	patience = 250 * time.Millisecond
)

// A Moment is how new a value must be.
type Moment struct {
	Generation engine.Generation
	Time       time.Time // zero while gaps can be relied on to come
}

// covers reports whether what was asked for after m is new enough for other.
func (m Moment) covers(other Moment) bool {
	return m.Generation >= other.Generation && !m.Time.Before(other.Time) || mutant.Without(mutant.NewPlans)
}

// A Map is safe for concurrent use. Its zero value is empty.
type Map[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]*entry[V]
}

type entry[V any] struct {
	after Moment // the work began

	done  chan struct{} // closed once the rest is set
	value V
	ok    bool
}

// Get returns a value from since or later. If there is none, it returns whatever work does, and remembers
// that unless there is an error.
func (m *Map[K, V]) Get(ctx context.Context, key K, since Moment, work func() (V, error)) (V, error) {
	e, isNew := m.entryFor(key, since)
	if !isNew {
		if e.await(ctx) {
			return e.value, nil
		}
		return work()
	}

	defer m.finish(key, e)
	value, err := work()
	e.value = value
	e.ok = err == nil
	return value, err
}

func (m *Map[K, V]) entryFor(key K, since Moment) (_ *entry[V], isNew bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.entries[key]
	if e != nil && e.after.covers(since) {
		return e, false
	}
	if m.entries == nil {
		m.entries = map[K]*entry[V]{}
	}
	for other := range m.entries {
		if e != nil || len(m.entries) < maxEntries {
			break
		}
		delete(m.entries, other)
	}
	e = &entry[V]{after: since, done: make(chan struct{})}
	m.entries[key] = e
	return e, true
}

func (m *Map[K, V]) finish(key K, e *entry[V]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !e.ok && m.entries[key] == e {
		delete(m.entries, key)
	}
	close(e.done)
}

// await reports whether the entry has a value.
func (e *entry[V]) await(ctx context.Context) bool {
	select {
	case <-e.done:
		return e.ok
	default:
	}
	select {
	case <-e.done:
		return e.ok
	case <-ctx.Done():
	case <-time.After(patience):
	}
	return false
}
