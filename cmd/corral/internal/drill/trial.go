package drill

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/flushmodel"
)

// hotKey is the only key, or the most popular of many.
const hotKey = 0

var errOriginDown = errors.New("the origin is down (simulated)")

// A trial is one entrant's run of the scenario, on a fleet of its own.
type trial struct {
	*Config
	Entrant Entrant
	origin  origin

	nodes     []*corral.Cache[int, int64]
	limiters  []*corral.Limiter
	start     time.Time // of the traffic
	loads     loadLog
	bystander flushmodel.Bystander

	// The scenario's fault works through these.
	storeFaults   storeFaults
	originDown    atomic.Bool
	version       atomic.Int64 // of the origin's data, and so the value that a load returns
	oldestAllowed atomic.Int64 // earlier versions have been deleted
}

func newTrial(config *Config, entrant Entrant, origin origin) *trial {
	return &trial{Config: config, Entrant: entrant, origin: origin}
}

// A request is what one caller went through.
type request struct {
	Span                                // from when it was due until it was answered
	lag                   time.Duration // how late it was sent
	waited, stale, failed bool
}

func (t *trial) run(ctx context.Context, stores *stores) (Result, error) {
	defer t.closeNodes()
	if err := t.openNodes(stores); err != nil {
		return Result{}, err
	}
	warmUpLoads, err := t.warmUp(ctx)
	if err != nil {
		return Result{}, fmt.Errorf("warming up: %w", err)
	}

	requests, faults := t.send(ctx)
	result := Result{Entrant: t.Entrant, WarmUpLoads: warmUpLoads, Faults: faults}
	result.Limit = t.nodes[0].Stats().Limiter.Limit

	// The next trial must find the origin idle: loads get as long to end as the last request had.
	idle := t.loads.close()
	select {
	case <-idle:
	case <-time.After(t.deadline() - t.now()):
	case <-ctx.Done():
	}
	if !t.storeFaults.everFrozen() {
		for _, node := range t.nodes {
			result.storeErrors += node.Stats().StoreErrors
		}
	}
	t.closeNodes()
	<-idle
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	result.summarize(t.Config, requests, t.loads.all)
	if t.Scenario.Contended {
		result.summarizeFlush(requests, t.bystander)
	}
	return result, nil
}

func (t *trial) openNodes(stores *stores) error {
	options := corral.Options[int, int64]{
		Name:         stores.newName(),
		TTL:          t.TTL,
		Strategy:     t.Entrant.Strategy,
		Beta:         t.Beta,
		Jitter:       -1, // every strategy gets the same TTL, and the time of each expiry is known
		OriginLag:    -1, // the origin changes before each Delete, and every strategy is as it was published
		LoadTimeout:  t.loadTimeout(),
		StoreTimeout: t.StoreTimeout,
		Logger:       slog.New(slog.DiscardHandler),
	}
	if options.Strategy != corral.Lock {
		options.StaleIfError = t.StaleIfError
	}
	if t.Entrant.Batches {
		options.LoadMany = t.loadMany
	}
	for _, client := range stores.clients {
		options.Store = faultyStore{client, &t.storeFaults}
		if t.Entrant.Limiter > 0 {
			options.Limiter = corral.NewLimiter(t.Entrant.Limiter)
		} else if t.Entrant.FleetCap {
			limiter, err := corral.NewFleetLimiter(corral.LimiterOptions{
				Name: options.Name, Store: options.Store, Loads: t.FleetLoads,
				StoreTimeout: options.StoreTimeout, Logger: options.Logger,
			})
			if err != nil {
				return err
			}
			options.Limiter, t.limiters = limiter, append(t.limiters, limiter)
		}
		node, err := corral.New(options)
		if err != nil {
			return err
		}
		t.nodes = append(t.nodes, node)
	}
	return nil
}

// closeNodes closes them all at once, so that no node takes over a load that another has just given up.
func (t *trial) closeNodes() {
	var closing sync.WaitGroup
	for _, node := range t.nodes {
		closing.Go(func() { _ = node.Close() }) // what it could not hand back is removed with the other keys
	}
	closing.Wait()
	for _, limiter := range t.limiters {
		closing.Go(func() { _ = limiter.Close() }) // it has no error to give
	}
	closing.Wait()
	t.nodes, t.limiters = nil, nil
}

// warmUp opens the connections and, unless the scenario starts cold, fills the cache. It returns the loads it made.
func (t *trial) warmUp(ctx context.Context) (int, error) {
	if err := t.origin.connect(ctx); err != nil {
		return 0, err
	}
	for _, node := range t.nodes {
		if _, err := node.Peek(ctx, hotKey); !errors.Is(err, corral.ErrMiss) {
			return 0, fmt.Errorf("reading a key that was never written: %w", err)
		}
	}
	switch {
	case t.Scenario.Burst && t.Scenario.ManyKeys:
		return t.prime(ctx)
	case t.Scenario.Burst:
		return 0, nil
	}
	keys := make([]int, t.keys())
	for i := range keys {
		keys[i] = i
	}
	// One real load stands for a whole batch, so that every key starts with a true delta.
	var loads atomic.Int64
	_, err := t.nodes[0].GetMany(ctx, keys, func(ctx context.Context, keys []int) (map[int]int64, error) {
		loads.Add(1)
		values := make(map[int]int64, len(keys))
		for _, key := range keys {
			values[key] = t.version.Load()
		}
		return values, t.origin.load(ctx, keys[0])
	})
	if err != nil || !t.Entrant.FleetCap {
		return int(loads.Load()), err
	}
	return int(loads.Load()) + usualLoads, t.loadAsUsual(ctx)
}

const usualLoads = 16

// loadAsUsual makes loads one at a time, on each node in turn. A found limit then knows how long they take on a quiet
// origin, as it does in a fleet that has been running.
func (t *trial) loadAsUsual(ctx context.Context) error {
	load := func(ctx context.Context, key int) (int64, error) { return t.version.Load(), t.origin.load(ctx, key) }
	for i := range usualLoads {
		if _, err := t.nodes[i%len(t.nodes)].Refresh(ctx, i%t.keys(), load); err != nil {
			return err
		}
	}
	return nil
}

// prime gives every trial an origin in the same state. Otherwise the first would pay for the first query on each
// connection, and the caps of the later ones would seem to cost less than they do.
func (t *trial) prime(ctx context.Context) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, t.loadTimeout())
	defer cancel()
	loads, err := t.origin.prime(ctx, t.keys())
	if err != nil {
		return 0, fmt.Errorf("running --query on every connection at once: %w", err)
	}
	return loads, nil
}

// send starts the clock and the fault, and sends each request when it is due, whatever became of the earlier ones. It
// returns when all have been answered.
func (t *trial) send(ctx context.Context) (requests []request, faults []Span) {
	nextKey := t.keySource()
	requests = make([]request, t.requests())
	started := make(chan struct{})
	var running sync.WaitGroup
	launch := func(i int) {
		node, key := t.nodes[i%len(t.nodes)], nextKey()
		running.Go(func() {
			<-started
			requests[i] = t.request(ctx, node, key, t.due(i))
		})
	}

	// A burst lines up first, or its early callers would keep the later ones from being launched.
	next := 0
	for ; next < len(requests) && t.due(next) == 0; next++ {
		launch(next)
	}
	t.start = time.Now()
	close(started)
	if inject := t.Scenario.inject; inject != nil {
		running.Go(func() { faults = inject(ctx, t) })
	}
	if t.Scenario.Contended {
		running.Go(func() { t.bystander = flushmodel.RunBystander(ctx, t.Duration, t.bystand) })
	}
	for ; next < len(requests) && t.sleepUntil(ctx, t.due(next)); next++ {
		launch(next)
	}
	running.Wait()
	return requests, faults
}

func (t *trial) request(ctx context.Context, node *corral.Cache[int, int64], key int, due time.Duration) request {
	ctx, cancel := context.WithDeadline(ctx, t.start.Add(due+t.Timeout))
	defer cancel()
	lag, oldestAllowed := t.now()-due, t.oldestAllowed.Load()
	load := t.load
	if t.Entrant.Batches {
		load = nil // the cache's own
	}
	answer, err := node.Fetch(ctx, key, load)
	return request{
		Span:   Span{due, t.now()},
		lag:    lag,
		waited: answer.Outcome == corral.Loaded || answer.Outcome == corral.Shared || answer.Outcome == corral.Fallback,
		stale:  err == nil && (answer.Stale || answer.Value < oldestAllowed),
		failed: err != nil,
	}
}

func (t *trial) load(ctx context.Context, key int) (int64, error) { return t.query(ctx, key) }

func (t *trial) loadMany(ctx context.Context, keys []int) (map[int]int64, error) {
	version, err := t.query(ctx, keys...)
	values := make(map[int]int64, len(keys))
	for _, key := range keys {
		values[key] = version
	}
	return values, err
}

// query is one load. It returns the version of the origin's data, which is the value of every key.
func (t *trial) query(ctx context.Context, keys ...int) (int64, error) {
	version := t.version.Load()
	return version, t.loads.record(t.now, func() error {
		if t.originDown.Load() {
			return errOriginDown
		}
		return t.origin.load(ctx, keys...)
	})
}

func (t *trial) bystand(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	return t.origin.bystand(ctx)
}

func (t *trial) now() time.Duration { return time.Since(t.start) }

// sleepUntil reports false if ctx ended first.
func (t *trial) sleepUntil(ctx context.Context, at time.Duration) bool {
	return sleep(ctx, at-t.now()) == nil
}

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
