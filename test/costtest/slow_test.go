//go:build !race

package costtest

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/internal/seeded"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

// A slowStore takes a fixed time for each call, and counts the keys that it is asked to read.
type slowStore struct {
	store.Store
	takes time.Duration
	keys  atomic.Int64
}

func (s *slowStore) Get(ctx context.Context, keys []string) ([][]byte, error) {
	s.keys.Add(int64(len(keys)))
	time.Sleep(s.takes)
	return s.Store.Get(ctx, keys)
}

func (s *slowStore) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	time.Sleep(s.takes)
	return s.Store.Swap(ctx, swaps)
}

// A stallingStore answers in a millisecond or, while it is stalled, not before the stall ends. Like go-redis by
// default, it ignores its callers' contexts.
type stallingStore struct {
	store.Store
	until atomic.Int64 // Unix nanoseconds
}

func (s *stallingStore) wait() { time.Sleep(max(ms, time.Until(time.Unix(0, s.until.Load())))) }

func (s *stallingStore) Get(ctx context.Context, keys []string) ([][]byte, error) {
	s.wait()
	return s.Store.Get(ctx, keys)
}

func (s *stallingStore) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	s.wait()
	return s.Store.Swap(ctx, swaps)
}

func TestCallersWhoLeftDoNotHoldUpALiveOne(t *testing.T) {
	seeded.Test(t, func(t *testing.T) {
		// The odd nanoseconds keep callers, their deadlines and the store's answers from falling due together. Go would
		// take those in a random order.
		const perSecond, leaveAfter, seconds = 5000, 50*ms + 1009, 10
		shared, o, warm := memstore.New(), originOf(200), numbered("warm", seconds)
		o.read(t, newNode(t, shared, options{}), warm)
		slow := &slowStore{Store: shared, takes: 200*ms + 7}
		node := newNode(t, slow, options{})
		o.read(t, node, []string{"first"}) // a node's first read also waits for the head

		var callers sync.WaitGroup
		hits, loads := make([]time.Duration, seconds), make([]time.Duration, seconds)
		stay := func(key string, took *time.Duration) {
			began := time.Now()
			if value, err := node.Get(t.Context(), key, o.load); err != nil || value != o.value {
				t.Errorf("a live caller got %.20q and error %v", value, err)
			}
			*took = time.Since(began)
		}
		for i := range perSecond * seconds {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), leaveAfter)
				defer cancel()
				_, _ = node.Get(ctx, strconv.Itoa(i), o.load)
			})
			// One in each second, at a different point of the store's calls each time.
			if n := i / perSecond; i%perSecond == perSecond-1-n*110 {
				callers.Go(func() { stay(warm[n], &hits[n]) })
				callers.Go(func() { stay("cold"+warm[n], &loads[n]) })
			}
			time.Sleep(time.Second / perSecond)
		}
		time.Sleep(leaveAfter)
		before := slow.keys.Load()
		callers.Wait()
		time.Sleep(time.Minute)
		afterwards := slow.keys.Load() - before

		t.Logf("slowest hit %v, slowest load %v; %d keys were read after the last caller left",
			slices.Max(hits), slices.Max(loads), afterwards)
		if max(slices.Max(hits), slices.Max(loads)) > time.Second {
			t.Error("want every live caller answered within a second")
		}
		if afterwards > 100 || node.Stats().Outages > 0 {
			t.Errorf("%d outages; want none, and only the live callers' and the head's reads", node.Stats().Outages)
		}
	})
}
