package rig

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

// ServerNames are those of a store of several servers. "pages" has the entries of the member of that name.
var ServerNames = []string{"head", "tags", "entries", "pages"}

// Servers is a store whose records can be lost, or put back to a snapshot as by a restart or a failover.
type Servers struct {
	store.Store
	several bool

	mu     sync.Mutex
	ends   map[string]time.Time // when each key that was ever written expires
	clears int
}

// WithPrefixes makes a wrapper of memstore a store.PrefixGetter again.
type WithPrefixes struct {
	store.Store
	store.PrefixGetter
}

// A Layout is a kind of store that can forget.
type Layout struct{ Several, Prefixes bool }

// OnServers returns a rig on a new store with that layout.
func (r Rig) OnServers(l Layout) (Rig, *Servers) {
	memory := memstore.New()
	r.Store = memory
	r, s := r.Rewinding()
	s.several = l.Several
	if l.Prefixes {
		r.Store = WithPrefixes{s, memory}
	}
	return r, s
}

// Rewinding returns a rig whose store is one server that can forget.
func (r Rig) Rewinding() (Rig, *Servers) {
	s := &Servers{Store: r.Store, ends: map[string]time.Time{}}
	r.Store = s
	return r, s
}

// Shard keeps each kind of record on a server of its own. Markers go by the number at their end.
func (s *Servers) Shard(key string) string {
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
		return ServerNames[n%len(ServerNames)]
	}
	return "tags"
}

// Swap implements store.Store.
func (s *Servers) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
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

// ClearCount returns how many Clears the store has made.
func (s *Servers) ClearCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clears
}

// On chooses the keys of a server, or with "" those of all.
func (s *Servers) On(server string) func(key string) bool {
	return func(key string) bool { return server == "" || s.Shard(key) == server }
}

// Containing chooses the keys that have this part.
func Containing(part string) func(key string) bool {
	return func(key string) bool { return strings.Contains(key, part) }
}

// Snapshot notes the chosen records, and returns a way back to them.
func (r Rig) Snapshot(s *Servers, chosen func(key string) bool) (restore func()) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	values := map[string][]byte{}
	ends := map[string]time.Time{}
	for key, end := range s.ends {
		held, err := s.Get(r.Context(), []string{key})
		r.OK(err)
		values[key] = held[0]
		ends[key] = end
	}
	return func() { r.replace(s, chosen, values, ends) }
}

// Evict removes the chosen records, of which there must be some.
func (r Rig) Evict(s *Servers, chosen func(key string) bool) {
	r.Helper()
	if r.replace(s, chosen, nil, nil) == 0 {
		r.Fatal("there is no such record to evict")
	}
}

// replace gives the chosen keys those values, all at once, and returns how many keys that is.
func (r Rig) replace(s *Servers, chosen func(string) bool, values map[string][]byte, ends map[string]time.Time) int {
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
	r.OK(err)
	return len(swaps)
}
