package corral

import (
	"context"
	"time"
)

// An Observer is the hook for metrics and traces; package corralotel makes one for OpenTelemetry. Any of its functions
// may be nil, and later releases may add more. They are called concurrently, and must neither block nor panic. None is
// called for a hit: counts come from [Stats]. One Observer may serve many caches.
type Observer struct {
	// Open is called by New with the cache's Name and its Stats method. Close calls the function it returns.
	Open func(name string, stats func() Stats) (closed func())

	// Load is called before each call of a loader, with the context of the caller that started it, or an empty one for
	// Options.Load and LoadMany. The loader gets the context it returns, and the function it returns is called when the
	// load has ended.
	Load func(ctx context.Context, start LoadStart) (context.Context, func(LoadEnd))

	// Wait is called after a read has waited for a load, with the reader's context.
	Wait func(ctx context.Context, wait Wait)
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
