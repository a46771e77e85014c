package redisstore_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testserver"
)

// Nodes of d7a5376 leave placement to the Ring, and must find the same records.
func TestKeysStayWhereAWholeRingPutsThem(t *testing.T) {
	t.Parallel()
	away := testserver.Redis(t)
	ring := closing(t, redis.NewRing(&redis.RingOptions{
		Addrs:              map[string]string{"a": testserver.Redis(t).Addr, "b": testserver.Redis(t).Addr, "c": away.Addr},
		HeartbeatFrequency: 10 * time.Millisecond,
	}))
	homes := map[string]string{}
	for i := range 20 {
		for _, format := range []string{"corral:%d", "corral:{%d}x", "corral:{}%d", "corral:}%d{", "corral:{{%d}}"} {
			key := fmt.Sprintf(format, i)
			shard, err := ring.GetShardClientForKey(key)
			testserver.Must(t, err)
			testserver.Must(t, ring.Set(t.Context(), key, "v", time.Hour).Err())
			homes[key] = shard.Options().Addr
		}
	}

	away.Do("ACL", "SETUSER", "default", "-ping")
	testserver.Await(t, "the Ring to leave a shard out", func() bool { return ring.Len() == 2 })
	s := open(t, ring)
	for key, home := range homes {
		values, err := s.Get(t.Context(), []string{key})
		if s.Shard(key) != home || (err != nil) != (home == away.Addr) || err == nil && string(values[0]) != "v" {
			t.Errorf("%s belongs on %s, is placed on %s, and gave %q and error %v", key, home, s.Shard(key), values, err)
		}
	}
}

func TestARingMayMakeItsOwnClients(t *testing.T) {
	t.Parallel()
	servers := map[string]*testserver.Server{"first": testserver.Redis(t), "second": testserver.Redis(t)}
	s := open(t, closing(t, redis.NewRing(&redis.RingOptions{
		Addrs:     map[string]string{"a": "first", "b": "second"},
		NewClient: func(options *redis.Options) *redis.Client { return servers[options.Addr].Client() },
	})))
	for i := range 10 {
		wantDone(t, s, write(fmt.Sprint("corral:", i), nil, newValue()))
	}
}
