package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

// value is what every origin answers. A string spares all peers the cost of a codec.
var value = strings.Repeat("v", 200)

func instant(context.Context, string) (string, error) { return value, nil }

// mustHit is the loader of reads that are measured as hits.
func mustHit(_ context.Context, key string) (string, error) {
	return "", fmt.Errorf("%s should have been a hit, and was loaded", key)
}

var lastKey atomic.Int64

// newKeys returns keys that nobody has used, all of one length.
func newKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("product:%09d", lastKey.Add(1))
	}
	return keys
}

func newKey() string { return newKeys(1)[0] }

// skewed returns n draws from the keys, by Zipf's law. The seed is fixed, so every peer gets the same order.
func skewed(keys []string, n int) []string {
	random := rand.New(rand.NewPCG(1, 1))
	byRank := random.Perm(len(keys)) // or the busiest keys would lie side by side in memory
	ranks := rand.NewZipf(random, 1.01, 1, uint64(len(keys)-1))
	draws := make([]string, n)
	for i := range draws {
		draws[i] = keys[byRank[ranks.Uint64()]]
	}
	return draws
}

// read gets a key, and checks the answer.
func (n node) read(ctx context.Context, key string, load loader) error {
	got, err := n.get(ctx, key, load)
	if err == nil && len(got) != len(value) {
		return errors.New("a read returned the wrong value")
	}
	return err
}

// readEach reads each key once, with the callers spread over the fleet.
func readEach(tb testing.TB, fleet []node, callers int, keys []string, load loader) {
	var group errgroup.Group
	for caller := range callers {
		group.Go(func() error {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			for i := caller; i < len(keys); i += callers {
				if err := fleet[caller%len(fleet)].read(ctx, keys[i], load); err != nil {
					return err
				}
			}
			return nil
		})
	}
	must(tb, group.Wait())
}

// hammer has callers, spread over the fleet, read warm keys without pause. Each goes round a share of the keys that
// is its own, if there are enough, and has a context that can be cancelled, as a request's can.
func hammer(tb testing.TB, fleet []node, callers int, keys []string, length time.Duration) (int64, time.Duration) {
	var (
		group errgroup.Group
		reads atomic.Int64
		stop  atomic.Bool
	)
	start := time.Now()
	for caller := range callers {
		group.Go(func() error {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			n, first := fleet[caller%len(fleet)], caller%len(keys)
			for i, done := first, int64(1); ; done++ {
				if err := n.read(ctx, keys[i], mustHit); err != nil || stop.Load() {
					reads.Add(done)
					return err
				}
				if i += callers; i >= len(keys) {
					i = first
				}
			}
		})
	}
	time.Sleep(length)
	stop.Store(true)
	must(tb, group.Wait())
	return reads.Load(), time.Since(start)
}

const loadTime = 300 * time.Millisecond

// herd sends callers, spread over the fleet, to one cold key at once. A load ends loadTime after the last of them
// has set off. It returns the number of loads, and the time from the end of the first until all had their answer.
func herd(fleet []node, callers int, loadTime time.Duration) (loads int64, wake time.Duration, err error) {
	var (
		group   errgroup.Group
		setOff  sync.WaitGroup
		started atomic.Int64
		ended   = sync.OnceValue(time.Now)
	)
	load := func(context.Context, string) (string, error) {
		started.Add(1)
		setOff.Wait()
		time.Sleep(loadTime)
		ended()
		return value, nil
	}
	runtime.GC()
	key, gate := newKey(), make(chan struct{})
	setOff.Add(callers)
	for caller := range callers {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		group.Go(func() error {
			<-gate
			setOff.Done()
			return fleet[caller%len(fleet)].read(ctx, key, load)
		})
	}
	close(gate)
	err = group.Wait()
	return started.Load(), time.Since(ended()), err
}
