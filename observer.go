package corral

import (
	"context"
	"time"
)

// An Observer is the hook for metrics and traces; package corralotel makes one for OpenTelemetry. Any of its functions
// may be nil, and later releases may add more. They are called concurrently, and must neither block nor panic. None is
// called for each hit: counts come from [Stats]. One Observer may serve many caches.
type Observer struct {
	// Open is called by New with the cache's Name and its Stats method. Close calls the function it returns.
	Open func(name string, stats func() Stats) (closed func())

	// Load is called before each call of a loader, with the context of the caller that started it, or an empty one for
	// Options.Load and LoadMany. The loader gets the context it returns, and the function it returns is called when the
	// load has ended. It is not called for a read that bypasses the cache.
	Load func(ctx context.Context, start LoadStart) (context.Context, func(LoadEnd))

	// Parent is called before Load if reads on this node have waited for the load, with the contexts of the first 128.
	// Load gets the context that it returns. It can add a caller's trace to ctx, and must add nothing of a caller's that
	// could shape the value.
	Parent func(ctx context.Context, callers []context.Context) context.Context

	// Wait is called after a read has waited for a load, with the reader's context.
	Wait func(ctx context.Context, wait Wait)

	// StoreCall is called after each call to the store, which serves many reads at once under load. It holds up the
	// next call, and must not use the cache. The members of a Group share their calls, so it hears of each once.
	StoreCall func(call StoreCall)

	// OpenFeed is called by corralpg.New, if this is the Observer of the feed's Group, with the group's Name and the
	// feed's Stats method. The feed's Close calls the function it returns.
	OpenFeed func(group string, stats func() FeedStats) (closed func())
}

// FeedStats describe one process's feed from package corralpg. Counts only rise.
type FeedStats struct {
	// Leader says that this is the process which follows the database.
	Leader bool

	// Lag is how long ago the time is before which every commit is known to have been applied here. On a healthy feed it
	// stays under a fifth of MaxLag, or about a quarter on Memcached. Until the first word of the leader, it counts from
	// New.
	Lag time.Duration

	// Err is why this process can neither lead nor rely on another leader, or why it could not connect to find out; or
	// nil.
	Err error

	// RetainedWAL is how many bytes of the database's log the slot holds back, and MaxRetainedWAL how many it may before
	// it is lost. Only the leader knows them, and while there is none, the processes that try to become it. Otherwise they
	// are 0, as the second is if there is no limit.
	RetainedWAL    int64
	MaxRetainedWAL int64

	// These count what the process did as the leader.
	Rows      uint64 // changed rows that it read
	Wildcards uint64 // times that a column had too many changed values to list, so that all its values counted as changed
	Gaps      uint64 // times that it deleted every value: after DDL, or because changes may have been missed

	// Unfollowed counts the reads by this process's loaders of something that the feed cannot follow, or that depends
	// on the database's session.
	Unfollowed uint64
}

// LoadStart describes a call of a loader that is about to be made.
type LoadStart struct {
	Name       string // of the cache
	Keys       int    // how many keys the loader is asked for
	Cause      Cause  // of the first key
	Background bool   // no caller is waiting for it yet
}

// LoadEnd describes how a call of a loader ended.
type LoadEnd struct {
	Duration time.Duration
	Err      error // nil for not found, which is a result

	// Callers holds the contexts of the reads on this node that waited for the load: the first 128 at most.
	Callers []context.Context

	Queued time.Duration // how long the call had waited for a slot of the Limiter
}

// Wait describes a read that waited for a load.
type Wait struct {
	Name     string // of the cache
	Duration time.Duration
	Outcome  Outcome // for GetMany, of the first key that it waited for
}

// StoreCall describes a call to one server of the store.
type StoreCall struct {
	Name     string // of the cache, or of its Group
	Write    bool
	Duration time.Duration
	Err      error // context.DeadlineExceeded after StoreTimeout
}
