package engine_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

var leasing = []corral.Strategy{corral.Auto, corral.Lock, corral.SWR}

func TestColdHerdMakesOneLoad(t *testing.T) {
	for _, strategy := range leasing {
		t.Run(strategy.String(), func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				o, leaders := rig.SlowOrigin(), 0
				for _, got := range r.Herd(r.Nodes(8, rig.Options{Strategy: strategy}), 400, o) {
					r.Want(got, "k1", corral.Loaded, corral.Shared)
					if got.Outcome == corral.Loaded {
						leaders++
					}
					if got.Took > rig.LoadTime+50*ms {
						r.Fatalf("a caller waited %v for a load of %v", got.Took, rig.LoadTime)
					}
				}
				r.WantLoads(o, 1)
				rig.Equal(r, "callers whose own loader ran", leaders, 1)
			})
		})
	}
}

func TestLockFreeStrategiesLoadPerNodeOrPerCaller(t *testing.T) {
	loads := map[corral.Strategy]int{corral.XFetchSingleFlight: 4, corral.XFetch: 40, corral.Naive: 40}
	for strategy, want := range loads {
		t.Run(strategy.String(), func(t *testing.T) {
			rig.OnFleets(t, func(r rig.Rig) {
				o, nodes := rig.SlowOrigin(), r.Nodes(4, rig.Options{Strategy: strategy})
				r.Herd(nodes, 40, o)
				r.WantLoads(o, want)
				r.OK(r.Get(nodes[0], o).Err)
				r.WantLoads(o, want)
			})
		})
	}
}

func TestLoadSlowerThanTheLeaseIsStillOneLoad(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o := &rig.Origin{Delay: 20 * time.Second}
		for _, got := range r.Herd(r.Nodes(4, rig.Options{}), 40, o) {
			r.Want(got, "k1")
		}
		r.WantLoads(o, 1)
	})
}

func TestHotKeyUnderAutoHasNobodyWaitingAndNothingStale(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		const ttl, cycles = 2 * time.Second, 5
		o, nodes := rig.SlowOrigin(), r.Nodes(8, rig.Options{TTL: ttl, Jitter: 0.1})
		r.Get(nodes[0], o)
		for _, got := range r.Steady(nodes, 2*ms, cycles*ttl, o) {
			if got.Err != nil || got.Took > 0 || got.Stale || got.Age >= ttl {
				r.Fatalf("got %+v", got)
			}
		}
		r.WantPeak(o, 1)
		if loads, _ := o.Counts(); float64(loads-1) > 1.7*cycles {
			r.Fatalf("%d loads in %d TTLs", loads-1, cycles)
		}
	})
}

func TestAutoRefreshesAFastLoaderInTheLastTwentieth(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, c := &rig.Origin{}, r.Node(rig.Options{TTL: 20 * time.Second})
		r.Get(c, o)
		rig.Pass(19*time.Second - ms)
		rig.Equal(r, "refreshing", r.Get(c, o).Refreshing, false)
		rig.Pass(ms)
		rig.Equal(r, "refreshing", r.Get(c, o).Refreshing, true)
		synctest.Wait()
		r.Want(r.Get(c, o), "k2", corral.Hit)
		rig.Equal(r, "early loads", c.Stats().LoadsBy[corral.CauseEarly], 1)
	})
}

func TestSWRServesStaleWhileOneLoadRuns(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, nodes := rig.SlowOrigin(), r.Nodes(4, rig.Options{Strategy: corral.SWR, TTL: time.Second})
		r.Get(nodes[0], o)
		rig.Pass(time.Second)
		for _, got := range r.Herd(nodes, 40, o) {
			r.Want(got, "k1", corral.StaleHit)
			rig.Equal(r, "stale, age and wait", [3]any{got.Stale, got.Age, got.Took}, [3]any{true, time.Second, 0 * ms})
		}
		rig.Pass(rig.LoadTime + 50*ms)
		r.Want(r.Get(nodes[3], o), "k2", corral.Hit)
		rig.Pass(2 * time.Second)
		r.Want(r.Get(nodes[2], o), "k3", corral.Loaded)
	})
}

func TestCopyingAValueDoesNotRestartItsLife(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{Strategy: corral.Lock, TTL: time.Second})
		r.Get(a, o)
		rig.Pass(999 * ms)
		got := r.Get(b, o)
		r.Want(got, "k1", corral.Hit)
		rig.Equal(r, "age", got.Age, 999*ms)
		rig.Pass(ms)
		r.Want(r.Get(b, o), "k2", corral.Loaded)
	})
}

func TestWaitersGetAResultWhoseTTLIsShorterThanItsLoad(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		for _, got := range r.Herd(r.Nodes(4, rig.Options{TTL: time.Nanosecond}), 40, o) {
			r.Want(got, "k1")
			rig.Equal(r, "stale", got.Stale, false)
		}
		r.WantLoads(o, 1)
	})
}

func TestCallersAreIndependent(t *testing.T) {
	type key struct{}
	rig.Everywhere(t, func(r rig.Rig) {
		o, c := rig.SlowOrigin(), r.Node(rig.Options{})
		ctx, cancel := context.WithTimeout(context.WithValue(r.Context(), key{}, "kept"), 10*ms)
		defer cancel()
		first := rig.Fetch(ctx, c, "k", func(ctx context.Context, k string) (string, error) {
			v, err := o.Load(ctx, k)
			return fmt.Sprint(v, ctx.Value(key{})), err
		})
		r.WantErr(first.Err, context.DeadlineExceeded)
		rig.Equal(r, "wait", first.Took, 10*ms)
		rig.Pass(rig.LoadTime)
		r.Want(r.Get(c, o), "k1kept", corral.Hit)
	})
}

func TestEveryLoadEnds(t *testing.T) {
	type test struct {
		load func(ctx context.Context, c *rig.Cache, stuck <-chan struct{})
		want string
	}
	for name, test := range map[string]test{
		"panic":    {func(context.Context, *rig.Cache, <-chan struct{}) { panic("boom") }, "panic in a load: boom"},
		"Goexit":   {func(context.Context, *rig.Cache, <-chan struct{}) { runtime.Goexit() }, "Goexit"},
		"deadline": {func(_ context.Context, _ *rig.Cache, stuck <-chan struct{}) { <-stuck }, "LoadTimeout"},
		"own key": {func(ctx context.Context, c *rig.Cache, _ <-chan struct{}) {
			_, err := c.Get(ctx, "other", func(ctx context.Context, _ string) (string, error) {
				return c.Get(ctx, "k", (&rig.Origin{}).Load)
			})
			panic(err)
		}, "read the key that it is loading"},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				stuck := make(chan struct{})
				defer close(stuck)
				a, b := r.Pair(rig.Options{})
				got := rig.Fetch(r.Context(), a, "k", func(ctx context.Context, _ string) (string, error) {
					test.load(ctx, a, stuck)
					return "late", nil
				})
				if got.Err == nil || !strings.Contains(got.Err.Error(), test.want) {
					r.Fatalf("got %+v, want an error with %q", got, test.want)
				}
				next := r.Get(b, &rig.Origin{})
				r.Want(next, "k1", corral.Loaded)
				rig.Equal(r, "wait for the freed key", next.Took, 0)
			})
		})
	}
}

func TestPanicInAnOptionFailsTheLoad(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := r.Node(rig.Options{Adapt: func(string, string, *corral.Policy) { panic(rig.ErrOrigin) }})
		r.WantErr(r.Get(c, &rig.Origin{}).Err, rig.ErrOrigin)
		c = r.Node(rig.Options{Name: "other", Tags: func(string) []string { panic(rig.ErrOrigin) }})
		r.WantErr(r.Get(c, &rig.Origin{}).Err, rig.ErrOrigin)
	})
}

func TestNotFoundIsAResult(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{TTL: 10 * time.Second, StaleIfError: time.Hour})
		r.Get(a, o)
		rig.Pass(10 * time.Second)
		o.Set(rig.LoadTime, fmt.Errorf("no row: %w", corral.ErrNotFound))
		for _, got := range r.Herd([]*rig.Cache{a, b}, 10, o) {
			r.WantErr(got.Err, corral.ErrNotFound)
		}
		_, err := b.Peek(r.Context(), "k")
		r.WantErr(err, corral.ErrNotFound)
		r.WantLoads(o, 2)
		rig.Equal(r, "load errors", a.Stats().LoadErrors+b.Stats().LoadErrors, 0)
		rig.Pass(5 * time.Second)
		o.Set(0, nil)
		r.Want(r.Get(b, o), "k3", corral.Loaded)
	})
}

func TestResultThatIsNotKeptDoesNotQueueTheNodes(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		nodes := r.Nodes(6, rig.Options{Adapt: func(_, _ string, p *corral.Policy) { p.TTL = 0 }})
		for round, most := range []time.Duration{2*rig.LoadTime + 50*ms, rig.LoadTime} {
			for _, got := range r.Herd(nodes, 60, o) {
				if got.Err != nil || got.Took > most {
					r.Fatalf("round %d: got %+v, want a value within %v", round, got, most)
				}
			}
			r.WantLoads(o, 6*(round+1))
		}
		r.WantMiss(nodes[0], "k")
	})
}

func TestCloseCancelsLoadsAndHandsLeasesBack(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		a, b := r.Pair(rig.Options{})
		first := r.Begin(a, &rig.Origin{Delay: time.Hour})
		second := r.Begin(b, &rig.Origin{})
		r.OK(a.Close())
		r.WantErr((<-first).Err, corral.ErrClosed)
		got := <-second
		if r.Want(got, "k1", corral.Loaded); got.Took > 50*ms {
			r.Fatalf("the other node waited %v", got.Took)
		}
	})
}

func TestClosedCacheRefusesEveryCall(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, c, ctx := &rig.Origin{}, r.Node(rig.Options{}), r.Context()
		r.Get(c, o)
		r.OK(errors.Join(c.Close(), c.Close()))
		_, many := c.GetMany(ctx, []string{"k"}, o.LoadMany)
		_, peek := c.Peek(ctx, "k")
		for _, err := range []error{
			r.Get(c, o).Err, many, peek, c.Set(ctx, "k", "v"), c.Delete(ctx, "k"), c.Expire(ctx, "k"),
			c.DeleteTags(ctx, "t"), c.ExpireTags(ctx, "t"), c.Clear(ctx),
		} {
			r.WantErr(err, corral.ErrClosed)
		}
	})
}

func TestPreviousIsTheValueBeingReplaced(t *testing.T) {
	appendX := func(ctx context.Context, _ string) (string, error) {
		old, _ := corral.Previous[string](ctx)
		return old + "x", nil
	}
	for name, ttl := range map[string]time.Duration{"kept": time.Second, "held for Previous alone": 0} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				a, b := r.Pair(rig.Options{Adapt: func(_, _ string, p *corral.Policy) { p.TTL, p.KeepFor = ttl, time.Minute }})
				r.Want(rig.Fetch(r.Context(), a, "k", appendX), "x", corral.Loaded)
				rig.Pass(30 * time.Second)
				r.WantMiss(b, "k")
				r.Want(rig.Fetch(r.Context(), b, "k", appendX), "xx", corral.Loaded)
				r.OK(a.Delete(r.Context(), "k"))
				r.Want(rig.Fetch(r.Context(), b, "k", appendX), "x", corral.Loaded)
				rig.Pass(time.Minute + ttl)
				r.Want(rig.Fetch(r.Context(), b, "k", appendX), "x", corral.Loaded)
			})
		})
	}
}
