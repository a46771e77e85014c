// Package memcachestore keeps a Corral cache in one or more Memcached servers.
//
// Memcached has no pushes: nodes that wait for a load poll, and a near copy lasts its whole NearTTL.
package memcachestore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/store"
)

// Store implements [store.Store]. Any number of caches may share one.
type Store struct {
	servers []*server
}

var _ store.Store = (*Store)(nil)

// New returns a store on the servers at addrs, each a host:port. It connects, and looks names up, when it is used.
//
// Keys are placed by a consistent hash of the addresses as they are written, so every node must spell them alike, in
// any order. Adding or removing one server of n moves about 1/n of the keys.
func New(addrs ...string) (*Store, error) {
	if len(addrs) == 0 {
		return nil, errors.New("memcachestore: no server address")
	}
	s := &Store{}
	for i, addr := range addrs {
		host, port, err := net.SplitHostPort(addr)
		if n, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil || n == 0 || host == "" {
			return nil, fmt.Errorf("memcachestore: address %q is not host:port", addr)
		}
		if slices.Contains(addrs[:i], addr) {
			return nil, fmt.Errorf("memcachestore: address %q is given twice", addr)
		}
		s.servers = append(s.servers, newServer(addr))
	}
	return s, nil
}

// Close closes the store's connections, and makes later calls fail. Close the caches first.
func (s *Store) Close() error {
	var errs []error
	for _, server := range s.servers {
		errs = append(errs, server.close())
	}
	return errors.Join(errs...)
}

// Watch implements [store.Store]. It never calls hear.
func (*Store) Watch(string, func(store.Notice)) (stop func()) { return func() {} }

// Shard implements [store.Store]. It returns the address of the key's server.
func (s *Store) Shard(key string) string { return s.serverOf(key).addr }

// serverOf is rendezvous hashing: the server that scores highest with the key holds it. Nodes of different releases
// must agree on the outcome, so it cannot change.
func (s *Store) serverOf(key string) *server {
	best := s.servers[0]
	if len(s.servers) == 1 {
		return best
	}
	var pair [16]byte
	binary.LittleEndian.PutUint64(pair[:8], xxhash.Sum64String(key))
	var highest uint64
	for _, server := range s.servers {
		binary.LittleEndian.PutUint64(pair[8:], server.hash)
		if score := xxhash.Sum64(pair[:]); score > highest {
			best, highest = server, score
		}
	}
	return best
}

// Get implements [store.Store], in one round trip to each server.
func (s *Store) Get(ctx context.Context, keys []string) ([][]byte, error) {
	items, err := s.read(ctx, keys)
	if err != nil {
		return nil, err
	}
	values := make([][]byte, len(keys))
	for i, item := range items {
		values[i] = valueOf(item)
	}
	return values, nil
}

// read returns the item of each key, or nil.
func (s *Store) read(ctx context.Context, keys []string) ([]*memcache.Item, error) {
	places := map[*server][]int{}
	for i, key := range keys {
		server := s.serverOf(key)
		places[server] = append(places[server], i)
	}
	items := make([]*memcache.Item, len(keys))
	var group errgroup.Group
	for server, indexes := range places {
		ask := func() error {
			names := make([]string, len(indexes))
			for n, i := range indexes {
				names[n] = itemKey(keys[i])
			}
			found, err := server.read(ctx, names)
			for n, i := range indexes {
				items[i] = found[names[n]]
			}
			return err
		}
		if len(places) == 1 { // as a rule
			return items, ask()
		}
		group.Go(ask)
	}
	return items, group.Wait()
}

func valueOf(item *memcache.Item) []byte {
	if item == nil {
		return nil
	}
	return item.Value
}
