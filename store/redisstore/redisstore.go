// Package redisstore keeps a Corral cache in Redis or Valkey: one server, Sentinel or Cluster.
//
// It uses the application's own client, and adds one connection on which it hears of changes. A Redis user needs
// these rights:
//
//	~corral:* &corral:* +get +mget +getex +getbit +set +del +eval +evalsha +publish +subscribe +unsubscribe +ping
package redisstore

import (
	"context"
	"errors"
	"sync/atomic"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/store"
)

// Store implements [store.Store]. Any number of caches may share one.
type Store struct {
	client redis.UniversalClient
	layout layout
	hub    hub

	scriptSent atomic.Bool // until then, naming the script by its hash would likely waste a round trip
}

var _ store.Store = (*Store)(nil)

// New returns a store on client, without waiting for a server. The client stays the caller's to close.
//
// Reads go to primaries, even if a Cluster client routes others to replicas. A [redis.Ring] has no pushes.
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

// Get implements [store.Store], in one round trip to each server.
func (s *Store) Get(ctx context.Context, keys []string) ([][]byte, error) {
	switch {
	case len(keys) == 0:
		return nil, nil
	case s.layout.read == mget:
		return s.getTogether(ctx, keys)
	}
	values, err := s.getEach(ctx, keys)
	if err != nil {
		s.layout.relearn()
	}
	return values, err
}

func (s *Store) getTogether(ctx context.Context, keys []string) ([][]byte, error) {
	args := make([]any, 1+len(keys))
	args[0] = string(mget)
	for i, key := range keys {
		args[1+i] = key
	}
	cmd := redis.NewStringSliceCmd(ctx, args...)
	if err := s.client.Process(ctx, cmd); err != nil {
		return nil, err
	}
	if len(cmd.Val()) != len(keys) {
		return nil, errBadReply
	}
	values := make([][]byte, len(keys))
	for i, value := range cmd.Val() {
		values[i] = bytesOf(value)
	}
	return values, nil
}

func (s *Store) getEach(ctx context.Context, keys []string) ([][]byte, error) {
	name := any(string(s.layout.read))
	cmds := make([]redis.Cmder, len(keys))
	for i, key := range keys {
		cmds[i] = redis.NewStringCmd(ctx, name, key)
	}
	if err := s.send(ctx, cmds); err != nil {
		return nil, err
	}
	values := make([][]byte, len(keys))
	for i, cmd := range cmds {
		value, err := cmd.(*redis.StringCmd).Result()
		//nolint:errorlint // a wrapped Nil is a sentinel that knows no primary, not an absent key
		if err != nil && err != redis.Nil && !redis.HasErrorPrefix(err, "WRONGTYPE") {
			return nil, err
		}
		values[i] = bytesOf(value)
	}
	return values, nil
}

// send runs cmds in one pipeline. An error that a server answered is left in its command.
func (s *Store) send(ctx context.Context, cmds []redis.Cmder) error {
	pipe := s.client.Pipeline()
	if err := pipe.BatchProcess(ctx, cmds...); err != nil {
		return err
	}
	if _, err := pipe.Exec(ctx); err != nil && !answered(err) {
		return err
	}
	return nil
}

// answered reports that err is a server's reply, not a failure to get one.
func answered(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

var errBadReply = errors.New("redisstore: the server's reply has the wrong shape")

// bytesOf spares a copy of each value. It is safe because the contract forbids changing the slice.
func bytesOf(s string) []byte {
	if s == "" {
		return nil
	}
	return unsafe.Slice(unsafe.StringData(s), len(s))
}
