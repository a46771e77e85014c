package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// A layout is all that differs between kinds of client.
type layout struct {
	read   readCommand
	pushes bool
	shard  func(key string) string
	// relearn has the client look up, in the background, which server holds what. After a failed pipeline go-redis
	// does not, and would go on calling a dead primary for a minute.
	relearn func()
}

type readCommand string

const (
	mget readCommand = "mget" // all keys are on one server
	get  readCommand = "get"  // a Cluster refuses an MGET across slots
	// getex, without options, is a GET that counts as a write: no client answers it from a cache of its own or sends
	// it to a replica, and a primary that has just been demoted redirects it.
	getex readCommand = "getex"
)

// unplaced is the shard of a key whose server is not known.
const unplaced = "redis"

// The kinds of client are told by their methods, so that a type which embeds one counts as one.
type (
	singleClient interface {
		Options() *redis.Options
	}
	clusterClient interface {
		Options() *redis.ClusterOptions
		MasterForKey(ctx context.Context, key string) (*redis.Client, error)
		ReloadState(ctx context.Context)
	}
	ringClient interface {
		GetShardClientForKey(key string) (*redis.Client, error)
	}
)

func layoutOf(client redis.UniversalClient) layout {
	l := layout{read: getex, pushes: true, shard: func(string) string { return unplaced }, relearn: func() {}}
	switch client := client.(type) {
	case singleClient:
		options := client.Options()
		if options.ClientSideCache == nil && options.ClientSideCacheConfig == nil {
			l.read = mget
		}
		addr := options.Addr
		if addr == "FailoverClient" { // what go-redis has for an address under Sentinel
			addr = "the Sentinel primary"
		}
		l.shard = func(string) string { return addr }
	case clusterClient:
		if options := client.Options(); !options.ReadOnly && options.ClientSideCacheConfig == nil {
			l.read = get
		}
		// The client's own table of slots is the one that routes calls, and follows every redirection.
		l.shard = func(key string) string { return nameOf(client.MasterForKey(noIO, key)) }
		l.relearn = func() { client.ReloadState(context.Background()) }
	case ringClient:
		// A script publishes on its key's shard, but a Ring subscribes on one shard only.
		l.read, l.pushes = get, false
		l.shard = func(key string) string { return nameOf(client.GetShardClientForKey(key)) }
	}
	return l
}

func nameOf(server *redis.Client, err error) string {
	if err != nil {
		return unplaced
	}
	return server.Options().Addr
}

// noIO is a context that has ended. With it go-redis uses the table or the connection that it has, and gets no other.
var noIO = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()
