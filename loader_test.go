package corral_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
)

type loadManyFunc = func(context.Context, []string) (map[string]string, error)

// fetchAll reads each key at once, on a goroutine of its own and with the cache's loader.
func (r rig) fetchAll(c *cache, keys []string) []reply {
	replies := make([]reply, len(keys))
	var wg sync.WaitGroup
	for i, key := range keys {
		wg.Go(func() { replies[i] = fetch(r.Context(), c, key, nil) })
	}
	wg.Wait()
	return replies
}

func keysOf(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = "key" + strconv.Itoa(i) + "-"
	}
	return keys
}

func (o *origin) batchSizes() (sizes []int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, batch := range o.batches {
		sizes = append(sizes, len(batch))
	}
	return sizes
}

func (r rig) wantBatches(o *origin, want ...int) {
	r.Helper()
	if got := slices.Sorted(slices.Values(o.batchSizes())); !slices.Equal(got, want) {
		r.Fatalf("batches of %v, want %v", got, want)
	}
}

func TestOwnLoaderServesOnlyCallsWithoutOne(t *testing.T) {
	everywhere(t, func(r rig) {
		own, other := slowOrigin(), slowOrigin()
		c := r.node(options{Load: own.load})
		r.want(fetch(r.Context(), c, "a", nil), "a1", corral.Loaded)
		r.want(fetch(r.Context(), c, "b", other.load), "b1", corral.Loaded)
		values, err := c.GetMany(r.Context(), []string{"a", "c", "d"}, nil)
		r.ok(err)
		equal(r, "values", len(values), 3)
		r.wantBatches(own, 1, 1, 1)
		r.wantPeak(own, 2)
	})
}

func TestLargeGetManyWithLoadFitsTheLimitersQueue(t *testing.T) {
	everywhere(t, func(r rig) {
		o := &origin{delay: ms}
		c := r.node(options{Load: o.load, Limiter: corral.NewLimiter(2)})
		values, err := c.GetMany(r.Context(), keysOf(600), nil)
		r.ok(err)
		equal(r, "values", len(values), 600)
		r.wantPeak(o, 2)
	})
}

func TestOwnLoaderGetsNoneOfTheCallersValues(t *testing.T) {
	type user struct{}
	everywhere(t, func(r rig) {
		var linked []context.Context
		c := r.node(options{
			Load: func(ctx context.Context, _ string) (string, error) {
				previous, _ := corral.Previous[string](ctx)
				return fmt.Sprint(previous, ctx.Value(user{})), nil
			},
			Observer: &corral.Observer{Load: func(
				ctx context.Context, _ corral.LoadStart,
			) (context.Context, func(corral.LoadEnd)) {
				equal(r, "the Observer's user", ctx.Value(user{}), nil)
				return ctx, func(end corral.LoadEnd) { linked = end.Callers }
			}},
		})
		ctx := context.WithValue(r.Context(), user{}, "signed in")
		r.want(fetch(ctx, c, "k", nil), "<nil>")
		equal(r, "the linked caller's user", linked[0].Value(user{}), "signed in")
		again, err := c.Refresh(ctx, "k", nil)
		r.ok(err)
		equal(r, "with the previous value", again, "<nil><nil>")
	})
}

func TestUnrelatedCallersShareCallsOfLoadMany(t *testing.T) {
	everywhere(t, func(r rig) {
		o := slowOrigin()
		c := r.node(options{LoadMany: o.loadMany, MaxBatch: 40})
		for i, got := range r.fetchAll(c, keysOf(100)) {
			if got.err != nil || !strings.HasPrefix(got.Value, keysOf(100)[i]) || got.took > loadTime+ms {
				r.Fatalf("key %d: %+v", i, got)
			}
		}
		r.wantBatches(o, 20, 40, 40)
	})
}

func TestBatchFillsWhileItWaitsForASlot(t *testing.T) {
	everywhere(t, func(r rig) {
		o := slowOrigin()
		c := r.node(options{LoadMany: o.loadMany, Limiter: corral.NewLimiter(1), BatchWindow: -1})
		var wg sync.WaitGroup
		for _, key := range keysOf(21) {
			wg.Go(func() { r.ok(fetch(r.Context(), c, key, nil).err) })
			pass(10 * ms)
		}
		wg.Wait()
		r.wantBatches(o, 1, 20)
	})
}

func TestQueuedLoadIsAnsweredByAnotherNodes(t *testing.T) {
	onFleets(t, func(r rig) {
		o, hung := slowOrigin(), &origin{delay: 20 * time.Second}
		busy, free := r.node(options{Limiter: corral.NewLimiter(1)}), r.node(options{})
		go fetch(r.Context(), busy, "other", hung.load)
		pass(ms)
		queued := r.begin(busy, o)
		r.want(r.get(free, o), "k1")
		got := <-queued
		r.want(got, "k1", corral.Shared)
		if got.took > loadTime+100*ms {
			r.Fatalf("it took %v", got.took)
		}
	})
}

func TestKeyErrorsFailOnlyTheirKeys(t *testing.T) {
	load := func(context.Context, []string) (map[string]string, error) {
		failed := corral.KeyErrors[string]{"bad": errOrigin, "gone": corral.ErrNotFound, "good": nil}
		return map[string]string{"good": "g", "bad": "b", "gone": "x"}, fmt.Errorf("wrapped: %w", failed)
	}
	everywhere(t, func(r rig) {
		got := r.fetchAll(r.node(options{LoadMany: load}), []string{"good", "bad", "gone", "left out"})
		r.want(got[0], "g")
		equal(r, "the key's own error", got[1].err, errOrigin)
		r.wantErr(got[2].err, corral.ErrNotFound)
		r.wantErr(got[3].err, corral.ErrNotFound)

		c := r.node(options{Name: "callers"})
		values, err := c.GetMany(r.Context(), []string{"good", "bad", "gone"}, load)
		equal(r, "the error", err, errOrigin)
		equal(r, "values", fmt.Sprint(values), "map[good:g]")
		values, err = c.GetMany(r.Context(), []string{"new"}, func(context.Context, []string) (map[string]string, error) {
			return map[string]string{"new": "n"}, corral.KeyErrors[string]{}
		})
		r.ok(err)
		equal(r, "with an empty KeyErrors", values["new"], "n")
	})
}

// byParent builds the value of "a/b" from that of "a", which it reads from the same cache.
func byParent(c **cache) loadManyFunc {
	return func(ctx context.Context, keys []string) (map[string]string, error) {
		time.Sleep(10 * ms)
		values, failed := map[string]string{}, corral.KeyErrors[string]{}
		for _, key := range keys {
			parent := ""
			if i := strings.LastIndex(key, "/"); i >= 0 {
				parent, failed[key] = (*c).Get(ctx, key[:i], nil)
			} else if key == "self" {
				parent, failed[key] = (*c).Get(ctx, key, nil)
			}
			values[key] = parent + "+"
		}
		return values, failed
	}
}

func TestLoadManyMayReadKeysOfItsOwnBatch(t *testing.T) {
	everywhere(t, func(r rig) {
		var c *cache
		c = r.node(options{LoadMany: byParent(&c), Limiter: corral.NewLimiter(1)})
		got := r.fetchAll(c, []string{"a/b/c", "a/b", "a", "self"})
		r.want(got[0], "+++")
		r.want(got[1], "++")
		r.want(got[2], "+")
		if err := got[3].err; err == nil || !strings.Contains(err.Error(), "read the key that it is loading") {
			r.Fatalf("a key that reads itself: %v", err)
		}
		if got[3].took > time.Second {
			r.Fatalf("it took %v", got[3].took)
		}
	})
}

func TestBatchesOnTwoNodesThatReadEachOthersKeysDoNotWait(t *testing.T) {
	onFleets(t, func(r rig) {
		var a, b *cache
		a, b = r.node(options{LoadMany: byParent(&a)}), r.node(options{LoadMany: byParent(&b)})
		other := make(chan []reply)
		go func() { other <- r.fetchAll(a, []string{"x", "y/1"}) }()
		for _, got := range append(r.fetchAll(b, []string{"y", "x/1"}), <-other...) {
			if got.err != nil || got.took > 100*ms {
				r.Fatalf("got %+v", got)
			}
		}
	})
}

func TestLoadsThatWaitForEachOtherFailAtOnce(t *testing.T) {
	everywhere(t, func(r rig) {
		var c *cache
		c = r.node(options{Load: func(ctx context.Context, key string) (string, error) {
			time.Sleep(10 * ms)
			return c.Get(ctx, map[string]string{"a": "b", "b": "a"}[key], nil)
		}})
		for _, got := range r.fetchAll(c, []string{"a", "b"}) {
			if got.err == nil || got.took > 100*ms {
				r.Fatalf("got %+v", got)
			}
		}
	})
}

func TestPauseFailsLoadsAndStartsNoBackoff(t *testing.T) {
	everywhere(t, func(r rig) {
		o, limiter := slowOrigin(), corral.NewLimiter(4)
		inner, outer := r.node(options{Limiter: limiter}), r.node(options{Name: "outer"})
		nested := func(ctx context.Context, key string) (string, error) { return inner.Get(ctx, key, o.load) }
		r.ok(limiter.Pause(r.Context(), time.Minute))
		for range 3 {
			err := fetch(r.Context(), outer, "k", nested).err
			if wait, _ := corral.RetryIn(err); !errors.Is(err, corral.ErrBackoff) || wait != time.Minute {
				r.Fatalf("got %v, with a wait of %v", err, wait)
			}
		}
		r.ok(limiter.Pause(r.Context(), 0))
		r.want(fetch(r.Context(), outer, "k", nested), "k1")
	})
}
