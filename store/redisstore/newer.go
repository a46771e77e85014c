package redisstore

import (
	"reflect"

	"github.com/redis/go-redis/v9"
)

// The store must heed two features that came with go-redis 9.22. Their fields are read by name, so that it does not
// force a program to upgrade that far.

// cachesReplies reports whether a client's options turn on its client-side cache.
func cachesReplies[O redis.Options | redis.ClusterOptions](options *O) bool {
	for _, name := range []string{"ClientSideCache", "ClientSideCacheConfig"} {
		if _, set := fieldOf(options, name); set {
			return true
		}
	}
	return false
}

// pipelineConns returns how many connections a client has in a separate pool for pipelines.
func pipelineConns(stats *redis.PoolStats) uint32 {
	pool, set := fieldOf(stats, "PipelineStats")
	if !set {
		return 0
	}
	return uint32(pool.Elem().FieldByName("TotalConns").Uint())
}

// fieldOf returns a struct's field, and whether it exists and is not zero.
func fieldOf[S any](s *S, name string) (field reflect.Value, set bool) {
	field = reflect.ValueOf(s).Elem().FieldByName(name)
	return field, field.IsValid() && !field.IsZero()
}
