package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

func batchSizes(o *rig.Origin) (sizes []int) {
	o.Mu.Lock()
	defer o.Mu.Unlock()
	for _, batch := range o.Batches {
		sizes = append(sizes, len(batch))
	}
	return sizes
}

func wantBatches(r rig.Rig, o *rig.Origin, want ...int) {
	r.Helper()
	if got := slices.Sorted(slices.Values(batchSizes(o))); !slices.Equal(got, want) {
		r.Fatalf("batches of %v, want %v", got, want)
	}
}

func TestOwnLoaderServesOnlyCallsWithoutOne(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		own, other := rig.SlowOrigin(), rig.SlowOrigin()
		c := r.Node(rig.Options{Load: own.Load})
		r.Want(rig.Fetch(r.Context(), c, "a", nil), "a1", corral.Loaded)
		r.Want(rig.Fetch(r.Context(), c, "b", other.Load), "b1", corral.Loaded)
		values, err := c.GetMany(r.Context(), []string{"a", "c", "d"}, nil)
		r.OK(err)
		rig.Equal(r, "values", len(values), 3)
		wantBatches(r, own, 1, 1, 1)
		r.WantPeak(own, 2)
	})
}

func TestLargeGetManyWithLoadFitsTheLimitersQueue(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{Delay: ms}
		c := r.Node(rig.Options{Load: o.Load, Limiter: corral.NewLimiter(2)})
		values, err := c.GetMany(r.Context(), rig.KeysOf(600), nil)
		r.OK(err)
		rig.Equal(r, "values", len(values), 600)
		r.WantPeak(o, 2)
	})
}

func TestOwnLoaderGetsNoneOfTheCallersValues(t *testing.T) {
	type user struct{}
	rig.Everywhere(t, func(r rig.Rig) {
		var linked []context.Context
		c := r.Node(rig.Options{
			Load: func(ctx context.Context, _ string) (string, error) {
				previous, _ := corral.Previous[string](ctx)
				return fmt.Sprint(previous, ctx.Value(user{})), nil
			},
			Observer: &corral.Observer{Load: func(
				ctx context.Context, _ corral.LoadStart,
			) (context.Context, func(corral.LoadEnd)) {
				rig.Equal(r, "the Observer's user", ctx.Value(user{}), nil)
				return ctx, func(end corral.LoadEnd) { linked = end.Callers }
			}},
		})
		ctx := context.WithValue(r.Context(), user{}, "signed in")
		r.Want(rig.Fetch(ctx, c, "k", nil), "<nil>")
		rig.Equal(r, "the linked caller's user", linked[0].Value(user{}), "signed in")
		again, err := c.Refresh(ctx, "k", nil)
		r.OK(err)
		rig.Equal(r, "with the previous value", again, "<nil><nil>")
	})
}

func TestUnrelatedCallersShareCallsOfLoadMany(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		c := r.Node(rig.Options{LoadMany: o.LoadMany, MaxBatch: 40})
		for i, got := range r.FetchAll(c, rig.KeysOf(100)) {
			if got.Err != nil || !strings.HasPrefix(got.Value, rig.KeysOf(100)[i]) || got.Took > rig.LoadTime+ms {
				r.Fatalf("key %d: %+v", i, got)
			}
		}
		wantBatches(r, o, 20, 40, 40)
	})
}

func TestBatchFillsWhileItWaitsForASlot(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		c := r.Node(rig.Options{LoadMany: o.LoadMany, Limiter: corral.NewLimiter(1), BatchWindow: -1})
		var wg sync.WaitGroup
		for _, key := range rig.KeysOf(21) {
			wg.Go(func() { r.OK(rig.Fetch(r.Context(), c, key, nil).Err) })
			rig.Pass(10 * ms)
		}
		wg.Wait()
		wantBatches(r, o, 1, 20)
	})
}

func TestQueuedLoadIsAnsweredByAnotherNodes(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o, hung := rig.SlowOrigin(), &rig.Origin{Delay: 20 * time.Second}
		busy, free := r.Node(rig.Options{Limiter: corral.NewLimiter(1)}), r.Node(rig.Options{})
		go rig.Fetch(r.Context(), busy, "other", hung.Load)
		rig.Pass(ms)
		queued := r.Begin(busy, o)
		r.Want(r.Get(free, o), "k1")
		got := <-queued
		r.Want(got, "k1", corral.Shared)
		if got.Took > rig.LoadTime+100*ms {
			r.Fatalf("it took %v", got.Took)
		}
	})
}

func TestKeyErrorsFailOnlyTheirKeys(t *testing.T) {
	load := func(context.Context, []string) (map[string]string, error) {
		failed := corral.KeyErrors[string]{"bad": rig.ErrOrigin, "gone": corral.ErrNotFound, "good": nil}
		return map[string]string{"good": "g", "bad": "b", "gone": "x"}, fmt.Errorf("wrapped: %w", failed)
	}
	rig.Everywhere(t, func(r rig.Rig) {
		got := r.FetchAll(r.Node(rig.Options{LoadMany: load}), []string{"good", "bad", "gone", "left out"})
		r.Want(got[0], "g")
		rig.Equal(r, "the key's own error", got[1].Err, rig.ErrOrigin)
		r.WantErr(got[2].Err, corral.ErrNotFound)
		r.WantErr(got[3].Err, corral.ErrNotFound)

		c := r.Node(rig.Options{Name: "callers"})
		values, err := c.GetMany(r.Context(), []string{"good", "bad", "gone"}, load)
		rig.Equal(r, "the error", err, rig.ErrOrigin)
		rig.Equal(r, "values", fmt.Sprint(values), "map[good:g]")
		values, err = c.GetMany(r.Context(), []string{"new"}, func(context.Context, []string) (map[string]string, error) {
			return map[string]string{"new": "n"}, corral.KeyErrors[string]{}
		})
		r.OK(err)
		rig.Equal(r, "with an empty KeyErrors", values["new"], "n")
	})
}

// byParent builds the value of "a/b" from that of "a", which it reads from the same cache.
func byParent(c **rig.Cache) rig.LoadManyFunc {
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
	rig.Everywhere(t, func(r rig.Rig) {
		var c *rig.Cache
		c = r.Node(rig.Options{LoadMany: byParent(&c), Limiter: corral.NewLimiter(1)})
		got := r.FetchAll(c, []string{"a/b/c", "a/b", "a", "self"})
		r.Want(got[0], "+++")
		r.Want(got[1], "++")
		r.Want(got[2], "+")
		if err := got[3].Err; err == nil || !strings.Contains(err.Error(), "read the key that it is loading") {
			r.Fatalf("a key that reads itself: %v", err)
		}
		if got[3].Took > time.Second {
			r.Fatalf("it took %v", got[3].Took)
		}
	})
}

func TestBatchesOnTwoNodesThatReadEachOthersKeysDoNotWait(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		var a, b *rig.Cache
		a, b = r.Node(rig.Options{LoadMany: byParent(&a)}), r.Node(rig.Options{LoadMany: byParent(&b)})
		other := make(chan []rig.Reply)
		go func() { other <- r.FetchAll(a, []string{"x", "y/1"}) }()
		for _, got := range append(r.FetchAll(b, []string{"y", "x/1"}), <-other...) {
			if got.Err != nil || got.Took > 100*ms {
				r.Fatalf("got %+v", got)
			}
		}
	})
}

func TestLoadsThatWaitForEachOtherFailAtOnce(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		var c *rig.Cache
		c = r.Node(rig.Options{Load: func(ctx context.Context, key string) (string, error) {
			time.Sleep(10 * ms)
			return c.Get(ctx, map[string]string{"a": "b", "b": "a"}[key], nil)
		}})
		for _, got := range r.FetchAll(c, []string{"a", "b"}) {
			if got.Err == nil || got.Took > 100*ms {
				r.Fatalf("got %+v", got)
			}
		}
	})
}

func TestPauseFailsLoadsAndStartsNoBackoff(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, limiter := rig.SlowOrigin(), corral.NewLimiter(4)
		inner, outer := r.Node(rig.Options{Limiter: limiter}), r.Node(rig.Options{Name: "outer"})
		nested := func(ctx context.Context, key string) (string, error) { return inner.Get(ctx, key, o.Load) }
		r.OK(limiter.Pause(r.Context(), time.Minute))
		for range 3 {
			err := rig.Fetch(r.Context(), outer, "k", nested).Err
			if wait, _ := corral.RetryIn(err); !errors.Is(err, corral.ErrBackoff) || wait != time.Minute {
				r.Fatalf("got %v, with a wait of %v", err, wait)
			}
		}
		r.OK(limiter.Pause(r.Context(), 0))
		r.Want(rig.Fetch(r.Context(), outer, "k", nested), "k1")
	})
}
