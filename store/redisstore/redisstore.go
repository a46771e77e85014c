// Package redisstore keeps a Corral cache in Redis or Valkey: one server, Sentinel or Cluster.
//
// It uses the application's own client, and adds one connection on which it hears of changes. A Redis user needs
// these rights:
//
//	~corral:* &corral:* +get +mget +getex +getrange +getbit +set +del +eval +evalsha +publish +subscribe +unsubscribe +ping
//
//nolint:lll // the rights are one line to copy
package redisstore

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/store"
)

// Store implements [store.Store]. Any number of caches may share one.
type Store struct {
	client redis.UniversalClient
	layout layout
	hub    hub

	lacking    atomic.Pointer[lack] // the optional commands that the server turned down lately, or nil
	scriptSent atomic.Bool          // until then, naming the script by its hash would likely waste a round trip

	redialFailed atomic.Pointer[time.Time] // when new connections last got NOREPLICAS too, or nil
}

var (
	_ store.Store        = (*Store)(nil)
	_ store.PrefixGetter = (*Store)(nil)
)

// New returns a store on client, without waiting for a server. The client stays the caller's to close.
//
// Reads go to primaries, even if a Cluster client routes others to replicas. A [redis.Ring] has no pushes, and the keys
// of a shard that is down do not move.
func New(client redis.UniversalClient) *Store {
	s := &Store{client: client, layout: layoutOf(client)}
	s.hub.client = client
	s.layout.relearn()
	return s
}

// Close ends every watch, and leaves the client open. Close the caches first.
func (s *Store) Close() error {
	s.hub.close()
	return nil
}

// Shard implements [store.Store]. On a Cluster it names the key's primary.
func (s *Store) Shard(key string) string { return s.layout.shard(key) }

// Watch implements [store.Store]. A connection that stalls without closing is found out within 4 s.
func (s *Store) Watch(topic string, hear func(store.Notice)) (stop func()) {
	if !s.layout.pushes {
		return func() {}
	}
	return s.hub.watch(topic, hear)
}

// bytesOf spares a copy of each value. It is safe because the contract forbids changing the slice.
func bytesOf(s string) []byte {
	if s == "" {
		return nil
	}
	return unsafe.Slice(unsafe.StringData(s), len(s))
}
