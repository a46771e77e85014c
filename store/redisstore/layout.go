package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// A layout is all that differs between kinds of client.
type layout struct {
	single bool // all keys are behind one address
	// optional is the commands that reads use if the server allows them.
	optional commandSet
	// onlyGetex says that the client may answer a read-only command from a replica or from a cache of its own.
	onlyGetex bool
	pushes    bool
	shard     func(key string) string
	// relearn has the client look up, in the background, which server holds what. After a failed pipeline go-redis
	// does not, and would go on calling a dead primary for a minute.
	relearn func()
	ring    *ring // makes the calls in place of a Ring, or is nil
}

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
)

func layoutOf(client redis.UniversalClient) layout {
	l := layout{onlyGetex: true, pushes: true, shard: func(string) string { return unplaced }, relearn: func() {}}
	switch client := client.(type) {
	case singleClient:
		options := client.Options()
		if !cachesReplies(options) {
			l.onlyGetex, l.optional = false, getex|mget|getrange|del
		}
		l.single = true
		addr := options.Addr
		if addr == "FailoverClient" { // what go-redis has for an address under Sentinel
			addr = "the Sentinel primary"
		}
		l.shard = func(string) string { return addr }
	case clusterClient:
		if options := client.Options(); !options.ReadOnly && !cachesReplies(options) {
			l.onlyGetex, l.optional = false, getrange // a demoted primary redirects reads by itself
		}
		// The client's own table of slots is the one that routes calls, and follows every redirection.
		l.shard = func(key string) string { return nameOf(client.MasterForKey(noIO, key)) }
		l.relearn = func() { client.ReloadState(context.Background()) }
	case ringClient:
		l.ring = newRing(client)
		l.pushes = false
		l.shard = l.ring.addrOf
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
