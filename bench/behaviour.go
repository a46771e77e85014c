package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
)

const (
	fleetSize = 8
	readRate  = 1000 // a second, over the fleet
)

var behaviourPeers = []peer{
	corralRedis, corralNear, goRedis, goRedisFlights, cacheLocal, rueidisAside, sturdyRedis, otterAlone,
}

// A trial is one peer's fleet, on a Redis of its own.
type trial struct {
	plan
	setup
	fleet []node
}

// A scenario plays out on a trial, and says what happened.
type scenario struct {
	name string
	ttl  time.Duration
	busy bool // it uses the processors, so the peers take turns
	play func(trial) string
}

var scenarios = []scenario{
	{"Cold herd", time.Minute, true, coldHerd},
	{"Steady expiry", 2 * time.Second, false, steadyExpiry},
	{"Slow load", time.Minute, false, slowLoad},
	{"Delete during a load", time.Minute, false, deleteDuringLoad},
	{"First caller cancels", time.Minute, false, firstCallerCancels},
	{"Failing origin", time.Minute, true, failingOrigin},
	{"Frozen Redis, warm key", time.Minute, false, func(t trial) string { return frozenRedis(t, true) }},
	{"Frozen Redis, cold key", time.Minute, false, func(t trial) string { return frozenRedis(t, false) }},
}

func printBehaviour(tb testing.TB, p plan, out io.Writer) {
	header, lines := []string{"Cache"}, make([][]string, len(behaviourPeers))
	for i, peer := range behaviourPeers {
		lines[i] = []string{peer.name}
	}
	for _, sc := range scenarios {
		tb.Logf("behaviour: %s", sc.name)
		header = append(header, sc.name)
		within(tb, func(tb testing.TB) {
			var playing sync.WaitGroup
			defer playing.Wait()
			var trials []trial
			for _, peer := range behaviourPeers {
				s := setup{redis: testserver.Redis(tb), ttl: sc.ttl, capacity: 10_000}
				trials = append(trials, trial{p, s, peer.fleet(tb, s, fleetSize)})
			}
			for i, t := range trials {
				playing.Go(func() { lines[i] = append(lines[i], sc.play(t)) })
				if sc.busy {
					playing.Wait()
				}
			}
		})
	}
	printTable(out, "Behaviour", header, lines)
}

// An origin takes a set time to answer, or to fail, unless the load's context ends first.
type origin struct {
	takes time.Duration
	err   error
	loads atomic.Int64
}

func (o *origin) load(ctx context.Context, _ string) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err // a driver would not send the query
	}
	o.loads.Add(1)
	select {
	case <-time.After(o.takes):
		return value, o.err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (o *origin) String() string { return countOf(o.loads.Load(), "load") }

// A tally is what steady callers saw.
type tally struct {
	errors, waited int64 // to wait is to take more than half of loadTime
	slowest        time.Duration
}

// steady reads a key at readRate, whether or not earlier reads have returned.
func (t trial) steady(key string, load loader, length, deadline time.Duration) (seen tally) {
	var (
		reading sync.WaitGroup
		mu      sync.Mutex
	)
	const gap = time.Second / readRate
	start := time.Now()
	for i := range int(t.span(length) / gap) {
		time.Sleep(time.Until(start.Add(time.Duration(i) * gap)))
		reading.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), deadline)
			defer cancel()
			began := time.Now()
			err := t.fleet[i%len(t.fleet)].read(ctx, key, load)
			took := time.Since(began)
			mu.Lock()
			defer mu.Unlock()
			seen.slowest = max(seen.slowest, took)
			if err != nil {
				seen.errors++
			}
			if took > loadTime/2 {
				seen.waited++
			}
		})
	}
	reading.Wait()
	return seen
}

func (t tally) anyErrors() string {
	if t.errors == 0 {
		return ""
	}
	return ", " + countOf(t.errors, "error")
}

// warm has every node read the key. If that fails, the scenario shows it.
func (t trial) warm(key string, load loader) {
	var reading sync.WaitGroup
	for _, n := range t.fleet {
		reading.Go(func() {
			for range 2 { // the second read fills a local copy that the load did not
				_ = n.read(context.Background(), key, load)
			}
		})
	}
	reading.Wait()
}

func coldHerd(t trial) string {
	loads, _, err := herd(t.fleet, t.count(10_000), t.span(loadTime))
	if err != nil {
		return countOf(loads, "load") + ", and errors"
	}
	return countOf(loads, "load")
}

func steadyExpiry(t trial) string {
	key, o := newKey(), &origin{takes: loadTime}
	t.warm(key, (&origin{takes: loadTime}).load)
	seen := t.steady(key, o.load, 10*time.Second, time.Minute)
	return fmt.Sprintf("%v, %s waited%s", o, commas(seen.waited), seen.anyErrors())
}

func slowLoad(t trial) string {
	const slow = 5 * time.Second // longer than Corral's lease
	o := &origin{takes: t.span(slow)}
	seen := t.steady(newKey(), o.load, slow, time.Minute)
	return o.String() + seen.anyErrors()
}

// deleteDuringLoad changes the origin after a load has read it and before that load returns. It deletes on every
// node, as a service must whose caches do not hear from each other.
func deleteDuringLoad(t trial) string {
	ctx, key := context.Background(), newKey()
	hasRead, deleted := make(chan struct{}), make(chan struct{})
	var first atomic.Bool
	load := func(context.Context, string) (string, error) {
		if first.Swap(true) {
			return "new", nil
		}
		close(hasRead)
		<-deleted
		return "old", nil
	}
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		_, _ = t.fleet[0].get(ctx, key, load) // it began first, so either value is right
	}()
	select {
	case <-hasRead:
	case <-returned:
		return "errors"
	}
	var errs []error
	for _, n := range t.fleet {
		errs = append(errs, n.delete(ctx, key))
	}
	close(deleted)
	<-returned
	time.Sleep(t.span(loadTime)) // for writes in the background

	old := 0
	for _, n := range t.fleet {
		got, err := n.get(ctx, key, load)
		if errs = append(errs, err); got == "old" {
			old++
		}
	}
	switch {
	case errors.Join(errs...) != nil:
		return "errors"
	case old > 0:
		return "old value on " + countOf(old, "node")
	}
	return "new value"
}

// firstCallerCancels has 99 callers join the first on its node, which then leaves halfway through its load.
func firstCallerCancels(t trial) string {
	var (
		reading sync.WaitGroup
		failed  atomic.Int64
	)
	key, n, o := newKey(), t.fleet[0], &origin{takes: t.span(2 * time.Second)}
	ctx, cancel := context.WithCancel(context.Background())
	reading.Go(func() { _ = n.read(ctx, key, o.load) })
	time.Sleep(o.takes / 4)
	for range 99 {
		reading.Go(func() {
			if n.read(context.Background(), key, o.load) != nil {
				failed.Add(1)
			}
		})
	}
	time.Sleep(o.takes / 4)
	cancel()
	reading.Wait()
	return fmt.Sprintf("%v, %s", o, countOf(failed.Load(), "error"))
}

func failingOrigin(t trial) string {
	o := &origin{takes: time.Millisecond, err: errors.New("the origin is down")}
	t.steady(newKey(), o.load, 3*time.Second, time.Second)
	return o.String()
}

func frozenRedis(t trial, warm bool) string {
	const outage = 3 * time.Second
	key, o := newKey(), &origin{takes: 10 * time.Millisecond}
	if t.warm(key, instant); !warm {
		key = newKey()
	}
	t.redis.Freeze()
	thawed := make(chan struct{})
	time.AfterFunc(t.span(outage), func() {
		t.redis.Thaw()
		close(thawed)
	})
	seen := t.steady(key, o.load, outage, time.Second)
	<-thawed
	return fmt.Sprintf("%s, slowest %s", countOf(seen.errors, "error"), nanoseconds(float64(seen.slowest)))
}
