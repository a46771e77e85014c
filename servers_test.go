package corral_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

// serverNames are those of a store of several servers. "pages" has the entries of the member of that name.
var serverNames = []string{"head", "tags", "entries", "pages"}

// servers is a store whose records can be lost, or put back to a snapshot as by a restart or a failover.
type servers struct {
	store.Store
	several bool

	mu     sync.Mutex
	ends   map[string]time.Time // when each key that was ever written expires
	clears int
}

// withPrefixes makes a wrapper of memstore a store.PrefixGetter again.
type withPrefixes struct {
	store.Store
	store.PrefixGetter
}

// A layout is a kind of store that can forget.
type layout struct{ several, prefixes bool }

// onServers returns a rig on a new store with that layout.
func (r rig) onServers(l layout) (rig, *servers) {
	memory := memstore.New()
	r.store = memory
	r, s := r.rewinding()
	s.several = l.several
	if l.prefixes {
		r.store = withPrefixes{s, memory}
	}
	return r, s
}

// rewinding returns a rig whose store is one server that can forget.
func (r rig) rewinding() (rig, *servers) {
	s := &servers{Store: r.store, ends: map[string]time.Time{}}
	r.store = s
	return r, s
}

// Shard keeps each kind of record on a server of its own. Markers go by the number at their end.
func (s *servers) Shard(key string) string {
	switch {
	case !s.several:
		return "only"
	case strings.HasSuffix(key, ":head"):
		return "head"
	case strings.Contains(key, ":k:pages:"):
		return "pages"
	case strings.Contains(key, ":k:"):
		return "entries"
	case strings.Contains(key, ":m:"):
		n, _ := strconv.Atoi(key[strings.LastIndex(key, ":")+1:])
		return serverNames[n%len(serverNames)]
	}
	return "tags"
}

func (s *servers) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	results, err := s.Store.Swap(ctx, swaps)
	for i, result := range results {
		swap := swaps[i]
		if result.Done {
			s.ends[swap.Key] = time.Now().Add(swap.TTL)
		}
		if result.Done && swap.Topic != "" && record.ParseHead(swap.Value).Gen != 0 {
			s.clears++ // no other write of the head is announced
		}
	}
	return results, err
}

// clearCount returns how many Clears the store has made.
func (s *servers) clearCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clears
}

// on chooses the keys of a server, or with "" those of all.
func (s *servers) on(server string) func(key string) bool {
	return func(key string) bool { return server == "" || s.Shard(key) == server }
}

// containing chooses the keys that have this part.
func containing(part string) func(key string) bool {
	return func(key string) bool { return strings.Contains(key, part) }
}

// snapshot notes the chosen records, and returns a way back to them.
func (r rig) snapshot(s *servers, chosen func(key string) bool) (restore func()) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	values := map[string][]byte{}
	ends := map[string]time.Time{}
	for key, end := range s.ends {
		held, err := s.Get(r.Context(), []string{key})
		r.ok(err)
		values[key] = held[0]
		ends[key] = end
	}
	return func() { r.replace(s, chosen, values, ends) }
}

// evict removes the chosen records, of which there must be some.
func (r rig) evict(s *servers, chosen func(key string) bool) {
	r.Helper()
	if r.replace(s, chosen, nil, nil) == 0 {
		r.Fatal("there is no such record to evict")
	}
}

// replace gives the chosen keys those values, all at once, and returns how many keys that is.
func (r rig) replace(s *servers, chosen func(string) bool, values map[string][]byte, ends map[string]time.Time) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	var swaps []store.Swap
	for key := range s.ends {
		if !chosen(key) {
			continue
		}
		swap := store.Swap{Key: key, Force: true}
		if ends[key].After(time.Now()) {
			swap.Value = values[key]
			swap.TTL = time.Until(ends[key])
		}
		s.ends[key] = ends[key]
		swaps = append(swaps, swap)
	}
	_, err := s.Store.Swap(r.Context(), swaps)
	r.ok(err)
	return len(swaps)
}
