// Package memcachestore keeps a Corral cache in one or more Memcached servers.
//
// Memcached has no pushes: nodes that wait for a load poll, and a near copy lasts its whole NearTTL.
package memcachestore

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"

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
	values := make([][]byte, len(keys))
	err := s.eachServer(ctx, len(keys), func(i int) string { return keys[i] }, func(c *conn, indexes []int) error {
		names := make([]string, len(indexes))
		for n, i := range indexes {
			names[n] = itemKey(keys[i])
		}
		items, err := c.gets(names)
		for n, i := range indexes {
			values[i] = items[names[n]].value
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// maxPipelined is the most keys that a server is sent before its replies are read. A cache's calls have fewer.
const maxPipelined = 1024

// eachServer sorts n keys by their servers, and runs use on a connection to each with the indexes of its keys.
func (s *Store) eachServer(ctx context.Context, n int, keyOf func(int) string, use func(*conn, []int) error) error {
	places := map[*server][]int{}
	for i := range n {
		server := s.serverOf(keyOf(i))
		places[server] = append(places[server], i)
	}
	errs := make(chan error, len(places))
	for server, indexes := range places {
		call := func() error {
			for chunk := range slices.Chunk(indexes, maxPipelined) {
				if err := server.do(ctx, func(c *conn) error { return use(c, chunk) }); err != nil {
					return err
				}
			}
			return nil
		}
		if len(places) == 1 { // as a rule
			return call()
		}
		go func() { errs <- call() }()
	}
	var first error
	for range places {
		first = cmp.Or(first, <-errs)
	}
	return first
}
