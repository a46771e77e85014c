package corral_test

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
)

func TestFailingOriginIsRetriedOnceAndThenBackedOff(t *testing.T) {
	everywhere(t, func(r rig) {
		o := &origin{err: errOrigin}
		a, b := r.pair(options{})
		r.wantErr(r.get(a, o).err, errOrigin)
		r.wantErr(r.get(b, o).err, errOrigin)
		for _, millis := range []int{100, 200, 400, 800, 1600, 3200, 5000, 5000} {
			most := time.Duration(millis) * ms
			r.wantErr(r.get(a, o).err, corral.ErrBackoff)
			err := r.get(b, o).err // whose load failed last, so that it knows the cause
			r.wantErr(err, corral.ErrBackoff)
			wait, _ := corral.RetryIn(err)
			if wait > most || wait < most*3/4 || !strings.Contains(err.Error(), errOrigin.Error()) {
				r.Fatalf("got %q with a wait of %v, want about %v", err, wait, most)
			}
			pass(wait - time.Microsecond)
			r.wantErr(r.get(b, o).err, corral.ErrBackoff)
			pass(2 * time.Microsecond)
			r.wantErr(r.get(b, o).err, errOrigin)
		}
		r.wantLoads(o, 10)
	})
}

func TestStaleIfErrorHidesAFailingOriginUntilItRunsOut(t *testing.T) {
	everywhere(t, func(r rig) {
		o, nodes := &origin{}, r.nodes(8, options{TTL: time.Second, StaleIfError: 5 * time.Second})
		r.get(nodes[0], o)
		pass(time.Second)
		o.set(10*ms, errOrigin)
		for _, got := range r.steady(nodes, 2*ms, 3*time.Second, o) {
			r.want(got, "k1", corral.Fallback, corral.StaleHit)
			equal(r, "stale", got.Stale, true)
		}
		if loads, _ := o.counts(); loads-1 > 8 {
			r.Fatalf("%d loads in 3 s", loads-1)
		}
		pass(2 * time.Second)
		if got := r.get(nodes[0], o); got.err == nil {
			r.Fatalf("got %+v past StaleIfError", got)
		}
	})
}

func TestFailedRefreshLeavesTheGoodValue(t *testing.T) {
	everywhere(t, func(r rig) {
		o, nodes := slowOrigin(), r.nodes(2, options{TTL: 4 * time.Second})
		r.get(nodes[0], o)
		o.set(ms, errOrigin)
		for _, got := range r.steady(nodes, 2*ms, 4*time.Second, o) {
			r.want(got, "k1", corral.Hit)
		}
		if loads, _ := o.counts(); loads < 3 || loads > 9 {
			r.Fatalf("%d loads, want a few refreshes", loads)
		}
	})
}

func TestSoftTimeoutServesTheOldValueWhileTheLoadGoesOn(t *testing.T) {
	everywhere(t, func(r rig) {
		o, c := slowOrigin(), r.node(options{StaleIfError: time.Hour, SoftTimeout: 50 * ms})
		equal(r, "wait with nothing to serve", r.get(c, o).took, loadTime)
		pass(time.Minute)
		got := r.get(c, o)
		r.want(got, "k1", corral.Fallback)
		equal(r, "wait", got.took, 50*ms)
		pass(loadTime)
		r.want(r.get(c, o), "k2", corral.Hit)
	})
}

func TestValueDeletedDuringTheWaitIsNoFallback(t *testing.T) {
	everywhere(t, func(r rig) {
		o := slowOrigin()
		a, b := r.pair(options{StaleIfError: time.Hour})
		r.get(a, o)
		pass(time.Minute)
		o.set(loadTime, errOrigin)
		waiting := r.begin(a, o)
		r.ok(b.Delete(r.Context(), "k"))
		r.wantErr((<-waiting).err, errOrigin)
	})
}

func TestRetryAfterHoldsTheFleetOffUntilADeleteOrSet(t *testing.T) {
	for _, name := range []string{"Delete", "Set"} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r rig) {
				o := &origin{err: corral.RetryAfter(errOrigin, time.Hour)}
				a, b := r.pair(options{})
				r.wantErr(r.get(a, o).err, errOrigin)
				pass(59 * time.Minute)
				wait, _ := corral.RetryIn(r.get(b, o).err)
				equal(r, "time to the next try", wait, time.Minute)
				o.set(0, nil)
				r.ok(deletions[name](r.Context(), a))
				r.ok(r.get(b, o).err)
			})
		})
	}
}

// flood reads n distinct keys at once, and returns how many were shed.
func (r rig) flood(c *cache, n int, o *origin) (shed int) {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = fetch(r.Context(), c, strconv.Itoa(i), o.load).err })
	}
	wg.Wait()
	for _, err := range errs {
		if errors.Is(err, corral.ErrOverloaded) {
			shed++
		} else {
			r.ok(err)
		}
	}
	return shed
}

func TestLimiterCapsLoadsAndShedsWithoutBackoff(t *testing.T) {
	everywhere(t, func(r rig) {
		o, c := &origin{delay: 10 * ms}, r.node(options{Limiter: corral.NewLimiter(2)})
		equal(r, "shed", r.flood(c, 400, o), 400-2-256)
		equal(r, "counted", c.Stats().LoadsShed, 400-2-256)
		equal(r, "shed the second time", r.flood(c, 400, o), 0)
		r.wantLoads(o, 400)
		r.wantPeak(o, 2)
	})
}

func TestOverloadPermitsStaleIfError(t *testing.T) {
	everywhere(t, func(r rig) {
		stuck := make(chan struct{})
		defer close(stuck)
		o, c := &origin{}, r.node(options{Limiter: corral.NewLimiter(1), StaleIfError: time.Hour})
		r.get(c, o)
		pass(time.Minute)
		fetch(r.Context(), c, "hog", func(context.Context, string) (string, error) { <-stuck; return "", nil })
		r.want(r.get(c, o), "k1", corral.Fallback)
		r.wantErr(fetch(r.Context(), c, "j", o.load).err, corral.ErrOverloaded)
	})
}

func TestWaitingCallersGoBeforeBackgroundRefreshes(t *testing.T) {
	everywhere(t, func(r rig) {
		o, c := slowOrigin(), r.node(options{Strategy: corral.SWR, Limiter: corral.NewLimiter(1)})
		r.get(c, o)
		pass(time.Minute)
		go fetch(r.Context(), c, "hog", o.load)
		synctest.Wait()
		r.want(r.get(c, o), "k1", corral.StaleHit)
		synctest.Wait()
		r.want(fetch(r.Context(), c, "j", o.load), "j3", corral.Loaded)
		pass(loadTime)
		r.want(r.get(c, o), "k4", corral.Hit)
	})
}

func TestNestedLoadsShareTheirSlotEvenWithOneThatIsQueued(t *testing.T) {
	everywhere(t, func(r rig) {
		limiter, o := corral.NewLimiter(1), slowOrigin()
		outer, inner := r.node(options{Name: "outer", Limiter: limiter}), r.node(options{Limiter: limiter})
		go func() {
			time.Sleep(ms)
			r.get(inner, o) // queues behind the outer load, which is about to want the same key
		}()
		got := fetch(r.Context(), outer, "k", func(ctx context.Context, _ string) (string, error) {
			j, err1 := inner.Get(ctx, "j", o.load)
			k, err2 := inner.Get(ctx, "k", o.load)
			return j + k, errors.Join(err1, err2)
		})
		r.want(got, "j1k2")
		equal(r, "wait", got.took, 2*loadTime)
	})
}

func TestOnlyDeleteAndSetEndABackoff(t *testing.T) {
	calls := map[string]func(context.Context, *cache) error{
		"Clear":      func(ctx context.Context, c *cache) error { return c.Clear(ctx) },
		"DeleteTags": deletions["DeleteTags"], "Expire": expiries["Expire"], "ExpireTags": expiries["ExpireTags"],
	}
	forEach(t, calls, func(r rig, invalidate func(*cache)) {
		o, c := &origin{}, r.node(options{StaleIfError: ms, Adapt: tagged("t")})
		r.get(c, o)
		pass(time.Minute)
		o.set(0, corral.RetryAfter(errOrigin, time.Hour))
		r.get(c, o)
		invalidate(c)
		pass(2 * time.Minute)
		r.wantErr(r.get(c, o).err, corral.ErrBackoff)
		r.wantLoads(o, 2)
	})
}

type queryError struct{ query string }

func (e *queryError) Error() string { return e.query }

func TestErrorThatIsANilPointerFailsOnlyItsLoad(t *testing.T) {
	everywhere(t, func(r rig) {
		c, err := r.node(options{}), (*queryError)(nil)
		r.wantErr(r.get(c, &origin{err: err}).err, err)
		r.want(r.get(c, &origin{}), "k1")
	})
}
