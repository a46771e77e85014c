// Package memcachestore keeps a Corral cache in one or more Memcached servers.
//
// Memcached has no pushes: nodes that wait for a load poll, and a near copy lasts its whole NearTTL.
package memcachestore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/corral/corral/store"
)

// Store implements [store.Store]. Any number of caches may share one.
type Store struct {
	own   []*server // those that it was given
	first *history  // of a namespace that has used only those

	// Tests replace these.
	now    func() time.Time
	lateBy time.Duration

	ctx    context.Context // of surveys; it ends at Close
	cancel context.CancelFunc

	mu         sync.RWMutex
	servers    map[string]*server    // by address, also those of other processes' lists
	namespaces map[string]*namespace // by prefix
}

var _ store.Store = (*Store)(nil)

// New returns a store on the servers at addrs, each a host:port. It connects, and looks names up, when it is used.
//
// Keys are placed by a consistent hash of the addresses as they are written, so every node must spell them alike, in
// any order. Adding or removing one server of n moves about 1/n of the keys.
//
// The processes of a cache all use one list. One that is given another goes by the list that it finds on the servers,
// until no process that was given that list is at work.
func New(addrs ...string) (*Store, error) {
	if len(addrs) == 0 {
		return nil, errors.New("memcachestore: no server address")
	}
	for i, addr := range addrs {
		host, port, err := net.SplitHostPort(addr)
		if n, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil || n == 0 || host == "" {
			return nil, fmt.Errorf("memcachestore: address %q is not host:port", addr)
		}
		if slices.Contains(addrs[:i], addr) {
			return nil, fmt.Errorf("memcachestore: address %q is given twice", addr)
		}
	}
	s := &Store{
		first: newHistory(0, 0, slices.Sorted(slices.Values(addrs))), now: time.Now, lateBy: lateBy,
		servers: map[string]*server{}, namespaces: map[string]*namespace{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.own = s.serversAt(addrs)
	return s, nil
}

// Close closes the store's connections, and makes later calls fail. Close the caches first.
func (s *Store) Close() error {
	s.cancel()
	s.mu.RLock()
	defer s.mu.RUnlock()
	var errs []error
	for _, server := range s.servers {
		errs = append(errs, server.close())
	}
	return errors.Join(errs...)
}

// Watch implements [store.Store]. It never calls hear.
func (*Store) Watch(string, func(store.Notice)) (stop func()) { return func() {} }

// Shard implements [store.Store]. It returns the address of the key's server.
func (s *Store) Shard(key string) string { return s.namespaceOf(key).view.Load().serverOf(key).addr }

func (s *Store) namespaceOf(key string) *namespace {
	prefix := prefixOf(key)
	s.mu.RLock()
	ns := s.namespaces[prefix]
	s.mu.RUnlock()
	if ns != nil {
		return ns
	}
	ns = newNamespace(s, strings.Clone(prefix))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.namespaces[prefix] == nil {
		s.namespaces[ns.prefix] = ns
	}
	return s.namespaces[prefix]
}

// serversAt returns the one server that the store has for each address.
func (s *Store) serversAt(addrs []string) []*server {
	s.mu.Lock()
	defer s.mu.Unlock()
	servers := make([]*server, len(addrs))
	for i, addr := range addrs {
		if s.servers[addr] == nil {
			s.servers[addr] = newServer(addr)
			s.servers[addr].closed = s.ctx.Err() != nil
		}
		servers[i] = s.servers[addr]
	}
	return servers
}

// Get implements [store.Store], in one round trip to each server.
func (s *Store) Get(ctx context.Context, keys []string) ([][]byte, error) {
	values := make([][]byte, len(keys))
	err := s.eachServer(ctx, keys, false, func(c viewConn, indexes []int) error {
		wanted := make([]string, len(indexes))
		for n, i := range indexes {
			wanted[n] = keys[i]
		}
		items, err := c.read(wanted)
		for n, item := range items {
			values[indexes[n]] = item.value
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}
