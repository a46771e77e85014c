package redisstore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/store"
)

// A ring keeps each key on the shard that a [redis.Ring] gives it while all its shards are up. Left to the Ring:
//
//  1. A shard misses three pings, and its keys move to the others.
//  2. A Delete of such a key succeeds on another shard.
//  3. The shard answers again, and the key moves back to where the deleted value still is.
//
// So calls go straight to the shard's own client, and fail while the Ring leaves that shard out.
type ring struct {
	client ringClient
	addrs  map[string]string    // by the shard's name
	hash   redis.ConsistentHash // of all the names
	stores sync.Map             // *redis.Client to *Store
}

type ringClient interface {
	Options() *redis.RingOptions
	Len() int
	GetShardClientForKey(key string) (*redis.Client, error)
}

func newRing(client ringClient) *ring {
	options := client.Options()
	names := slices.Sorted(maps.Keys(options.Addrs))
	return &ring{client: client, addrs: maps.Clone(options.Addrs), hash: options.NewConsistentHash(names)}
}

func (r *ring) addrOf(key string) string {
	if len(r.addrs) == 0 {
		return unplaced
	}
	return r.addrs[r.hash.Get(hashTag(key))]
}

// hashTag returns the part of a key that a Ring hashes: what its first braces hold, or else all of it.
func hashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	tag, _, closed := strings.Cut(rest, "}")
	if !closed || tag == "" {
		return key
	}
	return tag
}

// storeOf returns a store on the key's own shard.
func (r *ring) storeOf(key string) (*Store, error) {
	upBefore := r.client.Len()
	shard, err := r.client.GetShardClientForKey(key)
	if err != nil {
		return nil, err
	}
	// With RingOptions.NewClient a shard's client may have any address. Then only the count shows that no key has moved.
	allUp := upBefore == len(r.addrs) && r.client.Len() == len(r.addrs)
	if addr := r.addrOf(key); !allUp && shard.Options().Addr != addr {
		return nil, fmt.Errorf("redisstore: the Ring's shard %s is down, or SetAddrs has moved its keys", addr)
	}
	known, ok := r.stores.Load(shard)
	if !ok {
		s := New(shard)
		s.layout.pushes = false // a script publishes on its key's shard, but a Ring subscribes on one shard only
		known, _ = r.stores.LoadOrStore(shard, s)
	}
	return known.(*Store), nil
}

// split returns the indexes of the keys that each shard has. As a rule they are all of one.
func (r *ring) split(keys []string) (map[*Store][]int, error) {
	shards := map[*Store][]int{}
	for i, key := range keys {
		s, err := r.storeOf(key)
		if err != nil {
			return nil, err
		}
		shards[s] = append(shards[s], i)
	}
	return shards, nil
}

func (r *ring) getPrefixes(ctx context.Context, keys []string, limits []int) ([][]byte, error) {
	shards, err := r.split(keys)
	if err != nil {
		return nil, err
	}
	values := make([][]byte, len(keys))
	for s, indexes := range shards {
		got, err := s.GetPrefixes(ctx, pick(keys, indexes), pick(limits, indexes))
		if err != nil {
			return nil, err
		}
		for n, i := range indexes {
			values[i] = got[n]
		}
	}
	return values, nil
}

func (r *ring) swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	keys := make([]string, len(swaps))
	for i, swap := range swaps {
		keys[i] = swap.Key
	}
	shards, err := r.split(keys)
	if err != nil {
		return nil, err
	}
	results := make([]store.Result, len(swaps))
	for s, indexes := range shards {
		got, err := s.Swap(ctx, pick(swaps, indexes))
		if err != nil {
			return nil, err
		}
		for n, i := range indexes {
			results[i] = got[n]
		}
	}
	return results, nil
}

// pick returns the elements at the indexes, or nil for a nil slice.
func pick[E any](all []E, indexes []int) []E {
	if all == nil {
		return nil
	}
	picked := make([]E, len(indexes))
	for n, i := range indexes {
		picked[n] = all[i]
	}
	return picked
}
