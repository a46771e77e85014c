package engine_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

func TestFailingOriginIsRetriedOnceAndThenBackedOff(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{Err: rig.ErrOrigin}
		a, b := r.Pair(rig.Options{})
		r.WantErr(r.Get(a, o).Err, rig.ErrOrigin)
		r.WantErr(r.Get(b, o).Err, rig.ErrOrigin)
		for _, millis := range []int{100, 200, 400, 800, 1600, 3200, 5000, 5000} {
			most := time.Duration(millis) * ms
			r.WantErr(r.Get(a, o).Err, corral.ErrBackoff)
			err := r.Get(b, o).Err // whose load failed last, so that it knows the cause
			r.WantErr(err, corral.ErrBackoff)
			wait, _ := corral.RetryIn(err)
			if wait > most || wait < most*3/4 || !strings.Contains(err.Error(), rig.ErrOrigin.Error()) {
				r.Fatalf("got %q with a wait of %v, want about %v", err, wait, most)
			}
			rig.Pass(wait - time.Microsecond)
			r.WantErr(r.Get(b, o).Err, corral.ErrBackoff)
			rig.Pass(2 * time.Microsecond)
			r.WantErr(r.Get(b, o).Err, rig.ErrOrigin)
		}
		r.WantLoads(o, 10)
	})
}

func TestStaleIfErrorHidesAFailingOriginUntilItRunsOut(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, nodes := &rig.Origin{}, r.Nodes(8, rig.Options{TTL: time.Second, StaleIfError: 5 * time.Second})
		r.Get(nodes[0], o)
		rig.Pass(time.Second)
		o.Set(10*ms, rig.ErrOrigin)
		for _, got := range r.Steady(nodes, 2*ms, 3*time.Second, o) {
			r.Want(got, "k1", corral.Fallback, corral.StaleHit)
			rig.Equal(r, "stale", got.Stale, true)
		}
		if loads, _ := o.Counts(); loads-1 > 8 {
			r.Fatalf("%d loads in 3 s", loads-1)
		}
		rig.Pass(2 * time.Second)
		if got := r.Get(nodes[0], o); got.Err == nil {
			r.Fatalf("got %+v past StaleIfError", got)
		}
	})
}

func TestFailedRefreshLeavesTheGoodValue(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, nodes := rig.SlowOrigin(), r.Nodes(2, rig.Options{TTL: 4 * time.Second})
		r.Get(nodes[0], o)
		o.Set(ms, rig.ErrOrigin)
		for _, got := range r.Steady(nodes, 2*ms, 4*time.Second, o) {
			r.Want(got, "k1", corral.Hit)
		}
		if loads, _ := o.Counts(); loads < 3 || loads > 9 {
			r.Fatalf("%d loads, want a few refreshes", loads)
		}
	})
}

func TestSoftTimeoutServesTheOldValueWhileTheLoadGoesOn(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, c := rig.SlowOrigin(), r.Node(rig.Options{StaleIfError: time.Hour, SoftTimeout: 50 * ms})
		rig.Equal(r, "wait with nothing to serve", r.Get(c, o).Took, rig.LoadTime)
		rig.Pass(time.Minute)
		got := r.Get(c, o)
		r.Want(got, "k1", corral.Fallback)
		rig.Equal(r, "wait", got.Took, 50*ms)
		rig.Pass(rig.LoadTime)
		r.Want(r.Get(c, o), "k2", corral.Hit)
	})
}

func TestValueDeletedDuringTheWaitIsNoFallback(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{StaleIfError: time.Hour})
		r.Get(a, o)
		rig.Pass(time.Minute)
		o.Set(rig.LoadTime, rig.ErrOrigin)
		waiting := r.Begin(a, o)
		r.OK(b.Delete(r.Context(), "k"))
		r.WantErr((<-waiting).Err, rig.ErrOrigin)
	})
}

func TestRetryAfterHoldsTheFleetOffUntilADeleteOrSet(t *testing.T) {
	for _, name := range []string{"Delete", "Set"} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				o := &rig.Origin{Err: corral.RetryAfter(rig.ErrOrigin, time.Hour)}
				a, b := r.Pair(rig.Options{})
				r.WantErr(r.Get(a, o).Err, rig.ErrOrigin)
				rig.Pass(59 * time.Minute)
				wait, _ := corral.RetryIn(r.Get(b, o).Err)
				rig.Equal(r, "time to the next try", wait, time.Minute)
				o.Set(0, nil)
				r.OK(rig.Deletions[name](r.Context(), a))
				r.OK(r.Get(b, o).Err)
			})
		})
	}
}

// flood reads n distinct keys at once, and returns how many were shed.
func flood(r rig.Rig, c *rig.Cache, n int, o *rig.Origin) (shed int) {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = rig.Fetch(r.Context(), c, strconv.Itoa(i), o.Load).Err })
	}
	wg.Wait()
	for _, err := range errs {
		if errors.Is(err, corral.ErrOverloaded) {
			shed++
		} else {
			r.OK(err)
		}
	}
	return shed
}

func TestLimiterCapsLoadsAndShedsWithoutBackoff(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		const begunInTime = 2 * 150
		o := &rig.Origin{Delay: 10 * ms}
		c := r.Node(rig.Options{Limiter: corral.NewLimiter(2), LoadTimeout: 1495 * ms})
		rig.Equal(r, "shed", flood(r, c, 400, o), 400-begunInTime)
		rig.Equal(r, "counted", c.Stats().LoadsShed, 400-begunInTime)
		rig.Equal(r, "shed the second time", flood(r, c, 400, o), 0)
		r.WantLoads(o, 400)
		r.WantPeak(o, 2)
	})
}

func TestOverloadPermitsStaleIfError(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		stuck := make(chan struct{})
		defer close(stuck)
		o, c := &rig.Origin{}, r.Node(rig.Options{Limiter: corral.NewLimiter(1), StaleIfError: time.Hour})
		r.Get(c, o)
		rig.Pass(time.Minute)
		rig.Fetch(r.Context(), c, "hog", func(context.Context, string) (string, error) { <-stuck; return "", nil })
		r.Want(r.Get(c, o), "k1", corral.Fallback)
		r.WantErr(rig.Fetch(r.Context(), c, "j", o.Load).Err, corral.ErrOverloaded)
	})
}

func TestWaitingCallersGoBeforeBackgroundRefreshes(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, c := rig.SlowOrigin(), r.Node(rig.Options{Strategy: corral.SWR, Limiter: corral.NewLimiter(1)})
		r.Get(c, o)
		rig.Pass(time.Minute)
		go rig.Fetch(r.Context(), c, "hog", o.Load)
		synctest.Wait()
		r.Want(r.Get(c, o), "k1", corral.StaleHit)
		synctest.Wait()
		r.Want(rig.Fetch(r.Context(), c, "j", o.Load), "j3", corral.Loaded)
		rig.Pass(rig.LoadTime)
		r.Want(r.Get(c, o), "k4", corral.Hit)
	})
}

func TestNestedLoadsShareTheirSlotEvenWithOneThatIsQueued(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		limiter, o := corral.NewLimiter(1), rig.SlowOrigin()
		outer, inner := r.Node(rig.Options{Name: "outer", Limiter: limiter}), r.Node(rig.Options{Limiter: limiter})
		go func() {
			time.Sleep(ms)
			r.Get(inner, o) // queues behind the outer load, which is about to want the same key
		}()
		got := rig.Fetch(r.Context(), outer, "k", func(ctx context.Context, _ string) (string, error) {
			j, err1 := inner.Get(ctx, "j", o.Load)
			k, err2 := inner.Get(ctx, "k", o.Load)
			return j + k, errors.Join(err1, err2)
		})
		r.Want(got, "j1k2")
		rig.Equal(r, "wait", got.Took, 2*rig.LoadTime)
	})
}

func TestOnlyDeleteAndSetEndABackoff(t *testing.T) {
	calls := map[string]func(context.Context, *rig.Cache) error{
		"Clear":      func(ctx context.Context, c *rig.Cache) error { return c.Clear(ctx) },
		"DeleteTags": rig.Deletions["DeleteTags"], "Expire": rig.Expiries["Expire"], "ExpireTags": rig.Expiries["ExpireTags"],
	}
	forEach(t, calls, func(r rig.Rig, invalidate func(*rig.Cache)) {
		o, c := &rig.Origin{}, r.Node(rig.Options{StaleIfError: ms, Adapt: rig.Tagged("t")})
		r.Get(c, o)
		rig.Pass(time.Minute)
		o.Set(0, corral.RetryAfter(rig.ErrOrigin, time.Hour))
		r.Get(c, o)
		invalidate(c)
		rig.Pass(2 * time.Minute)
		r.WantErr(r.Get(c, o).Err, corral.ErrBackoff)
		r.WantLoads(o, 2)
	})
}

type queryError struct{ query string }

func (e *queryError) Error() string { return e.query }

func TestErrorThatIsANilPointerFailsOnlyItsLoad(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c, err := r.Node(rig.Options{}), (*queryError)(nil)
		r.WantErr(r.Get(c, &rig.Origin{Err: err}).Err, err)
		r.Want(r.Get(c, &rig.Origin{}), "k1")
	})
}
