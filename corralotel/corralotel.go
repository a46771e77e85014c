// Package corralotel reports what caches and feeds do to OpenTelemetry.
//
// Counts are read from [corral.Cache.Stats] when the SDK collects, so a hit costs nothing more than it does unobserved.
// Every metric of a cache has the attribute cache, which is the cache's Name, or for corral.store.duration that of its
// group. No key is ever an attribute.
//
// # Metrics
//
//	corral.reads               counter    keys read, by outcome
//	corral.loads               counter    keys loaded, by cause
//	corral.loads.failed        counter    keys whose load failed
//	corral.loads.saved         counter    reads that would have loaded, but for another's load
//	corral.loads.shed          counter    loads not made because the Limiter had no room
//	corral.loads.not_kept      counter    results dropped for their Policy, their size or a full store
//	corral.commits.refused     counter    results dropped for an invalidation or a lost lease
//	corral.backoffs            counter    reads that did not load because the fleet was backing off
//	corral.undecodable         counter    damaged or foreign entries met in the store
//	corral.invalidations       counter    keys and tags deleted, expired or set, and Clears
//	corral.store.errors        counter    store calls that failed, and writes that were refused
//	corral.store.outages       counter    times that a server of the store was given up on
//	corral.store.head_losses   counter    times that the store lost the head record
//	corral.store.down          up-down    nodes that are without some server of the store now
//	corral.disabled            up-down    nodes that Disable has turned off
//	corral.invalidations.owed  up-down    invalidations that failed and are being retried
//	corral.entries             up-down    keys held in this process
//	corral.memory.usage        up-down    bytes of their values, as MaxBytes measures them
//	corral.loads.running       up-down    slots of the Limiter that the cache's loads are using
//	corral.loads.queued        up-down    calls of a loader that wait for a slot
//	corral.loads.limit         gauge      the cache's found limit, or its Limiter's fixed one, if it has one
//	corral.load.batch_size     histogram  keys in one call of a loader
//	corral.queue.duration      histogram  seconds that one call of a loader had waited for a slot
//	corral.load.duration       histogram  seconds in one call of a loader, by cause, failed and error.type
//	corral.wait.duration       histogram  seconds that one read waited for loads, by outcome
//	corral.store.duration      histogram  seconds in one call to the store, by operation (read, write) and error.type
//
// Only a failure has error.type. It is timeout, canceled, backoff, overloaded, store, closed, no_loader or
// retry_after if the error is one of those, and otherwise its Go type, or what its method ErrorType returns.
//
// # Metrics of a feed
//
// A feed from package corralpg reports its [corral.FeedStats] to the Observer of its Group. Each of these metrics has
// the attribute group, which is the group's Name.
//
//	corral.feed.lag           gauge    seconds that this process may be behind the database's commits
//	corral.feed.leaders       up-down  feeds that follow the database
//	corral.feed.wal.retained  gauge    bytes of WAL that the replication slot holds back; not reported while 0
//	corral.feed.wal.limit     gauge    bytes that it may hold back before it is lost; not reported while 0
//	corral.feed.rows          counter  changed rows that the leader read
//	corral.feed.wildcards     counter  times that a column had too many changed values to list
//	corral.feed.gaps          counter  times that the leader deleted every value of the feed
//	corral.feed.unfollowed    counter  reads by loaders of something that the feed cannot follow
//
// # Traces
//
// Each call of a loader runs in a span named corral.load, which is linked to the spans of the callers on that node who
// shared it. It is a child of the caller that started it or, if that one is not sampled, of a waiting caller who is.
// That holds for Options.Load and LoadMany too, which get the span and nothing else of the caller's context. A
// background refresh does not delay any caller, so it is the root of a trace of its own, linked to the caller whose
// loader it has. A load that fails has error.type, and the error's text as its status.
//
// A read that waited adds the event corral.wait to its caller's span, also when the load ran on another node. A
// bypassed read has no span: its loader runs in the caller's.
package corralotel

import (
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/corral/corral"
)

const scope = "github.com/corral/corral/corralotel"

const (
	cacheKey      = attribute.Key("cache")
	groupKey      = attribute.Key("group")
	outcomeKey    = attribute.Key("outcome")
	causeKey      = attribute.Key("cause")
	operationKey  = attribute.Key("operation")
	failedKey     = attribute.Key("failed")
	keysKey       = attribute.Key("keys")
	backgroundKey = attribute.Key("background")
	secondsKey    = attribute.Key("seconds")
)

// Options says where telemetry goes.
type Options struct {
	// MeterProvider gets the metrics. The default is the global one.
	MeterProvider metric.MeterProvider

	// TracerProvider gets the spans. The default is the global one.
	TracerProvider trace.TracerProvider
}

// New returns an observer for [corral.Options.Observer]. Make one for the process and give it to every cache: it stays
// registered for as long as the MeterProvider lives.
//
// Caches that have the same Name are summed, as are feeds whose groups do; a gauge has the greatest of their values.
// The counts of a closed cache or feed stay in the sum, so counters never fall.
func New(opts Options) (*corral.Observer, error) {
	if opts.MeterProvider == nil {
		opts.MeterProvider = otel.GetMeterProvider()
	}
	if opts.TracerProvider == nil {
		opts.TracerProvider = otel.GetTracerProvider()
	}
	meter := opts.MeterProvider.Meter(scope)
	loadTime, loadErr := newTimer(meter, "corral.load.duration", "Time in one call of a loader.")
	waitTime, waitErr := newTimer(meter, "corral.wait.duration", "Time that one read waited for loads.")
	queueTime, queueErr := newTimer(meter, "corral.queue.duration", "Time that one call of a loader waited for a slot.")
	storeTime, storeErr := meter.Float64Histogram("corral.store.duration",
		metric.WithUnit("s"), metric.WithDescription("Time in one call to the store."),
		metric.WithExplicitBucketBoundaries(.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1))
	batchSize, batchErr := meter.Int64Histogram("corral.load.batch_size",
		metric.WithUnit("{key}"), metric.WithDescription("Keys in one call of a loader."),
		metric.WithExplicitBucketBoundaries(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048))
	if err := errors.Join(loadErr, waitErr, queueErr, storeErr, batchErr); err != nil {
		return nil, fmt.Errorf("corralotel: %w", err)
	}
	caches, err := newCensus(meter, cacheFigures)
	if err != nil {
		return nil, fmt.Errorf("corralotel: %w", err)
	}
	feeds, err := newCensus(meter, feedFigures)
	if err != nil {
		return nil, fmt.Errorf("corralotel: %w", err)
	}
	r := &recorder{opts.TracerProvider.Tracer(scope), loadTime, waitTime, queueTime, storeTime, batchSize}
	return &corral.Observer{
		Open: caches.open, OpenFeed: feeds.open, Parent: parent, Load: r.load, Wait: r.wait, StoreCall: r.storeCall,
	}, nil
}

// newTimer returns a histogram of seconds. The SDK's default buckets are made for milliseconds.
func newTimer(meter metric.Meter, name, description string) (metric.Float64Histogram, error) {
	return meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
		metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60))
}
