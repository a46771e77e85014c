package corral_test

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
)

var leasing = []corral.Strategy{corral.Auto, corral.Lock, corral.SWR}

func TestColdHerdMakesOneLoad(t *testing.T) {
	for _, strategy := range leasing {
		t.Run(strategy.String(), func(t *testing.T) {
			everywhere(t, func(r rig) {
				o, leaders := slowOrigin(), 0
				for _, got := range r.herd(r.nodes(8, options{Strategy: strategy}), 400, o) {
					r.want(got, "k1", corral.Loaded, corral.Shared)
					if got.Outcome == corral.Loaded {
						leaders++
					}
					if got.took > loadTime+50*ms {
						r.Fatalf("a caller waited %v for a load of %v", got.took, loadTime)
					}
				}
				r.wantLoads(o, 1)
				equal(r, "callers whose own loader ran", leaders, 1)
			})
		})
	}
}

func TestLockFreeStrategiesLoadPerNodeOrPerCaller(t *testing.T) {
	loads := map[corral.Strategy]int{corral.XFetchSingleFlight: 4, corral.XFetch: 40, corral.Naive: 40}
	for strategy, want := range loads {
		t.Run(strategy.String(), func(t *testing.T) {
			onFleets(t, func(r rig) {
				o, nodes := slowOrigin(), r.nodes(4, options{Strategy: strategy})
				r.herd(nodes, 40, o)
				r.wantLoads(o, want)
				r.ok(r.get(nodes[0], o).err)
				r.wantLoads(o, want)
			})
		})
	}
}

func TestLoadSlowerThanTheLeaseIsStillOneLoad(t *testing.T) {
	onFleets(t, func(r rig) {
		o := &origin{delay: 20 * time.Second}
		for _, got := range r.herd(r.nodes(4, options{}), 40, o) {
			r.want(got, "k1")
		}
		r.wantLoads(o, 1)
	})
}

func TestHotKeyUnderAutoHasNobodyWaitingAndNothingStale(t *testing.T) {
	everywhere(t, func(r rig) {
		const ttl, cycles = 2 * time.Second, 5
		o, nodes := slowOrigin(), r.nodes(8, options{TTL: ttl, Jitter: 0.1})
		r.get(nodes[0], o)
		for _, got := range r.steady(nodes, 2*ms, cycles*ttl, o) {
			if got.err != nil || got.took > 0 || got.Stale || got.Age >= ttl {
				r.Fatalf("got %+v", got)
			}
		}
		r.wantPeak(o, 1)
		if loads, _ := o.counts(); float64(loads-1) > 1.7*cycles {
			r.Fatalf("%d loads in %d TTLs", loads-1, cycles)
		}
	})
}

func TestAutoRefreshesAFastLoaderInTheLastTwentieth(t *testing.T) {
	everywhere(t, func(r rig) {
		o, c := &origin{}, r.node(options{TTL: 20 * time.Second})
		r.get(c, o)
		pass(19*time.Second - ms)
		equal(r, "refreshing", r.get(c, o).Refreshing, false)
		pass(ms)
		equal(r, "refreshing", r.get(c, o).Refreshing, true)
		synctest.Wait()
		r.want(r.get(c, o), "k2", corral.Hit)
		equal(r, "early loads", c.Stats().LoadsBy[corral.CauseEarly], 1)
	})
}

func TestSWRServesStaleWhileOneLoadRuns(t *testing.T) {
	everywhere(t, func(r rig) {
		o, nodes := slowOrigin(), r.nodes(4, options{Strategy: corral.SWR, TTL: time.Second})
		r.get(nodes[0], o)
		pass(time.Second)
		for _, got := range r.herd(nodes, 40, o) {
			r.want(got, "k1", corral.StaleHit)
			equal(r, "stale, age and wait", [3]any{got.Stale, got.Age, got.took}, [3]any{true, time.Second, 0 * ms})
		}
		pass(loadTime + 50*ms)
		r.want(r.get(nodes[3], o), "k2", corral.Hit)
		pass(2 * time.Second)
		r.want(r.get(nodes[2], o), "k3", corral.Loaded)
	})
}

func TestCopyingAValueDoesNotRestartItsLife(t *testing.T) {
	onFleets(t, func(r rig) {
		o := slowOrigin()
		a, b := r.pair(options{Strategy: corral.Lock, TTL: time.Second})
		r.get(a, o)
		pass(999 * ms)
		got := r.get(b, o)
		r.want(got, "k1", corral.Hit)
		equal(r, "age", got.Age, 999*ms)
		pass(ms)
		r.want(r.get(b, o), "k2", corral.Loaded)
	})
}

func TestWaitersGetAResultWhoseTTLIsShorterThanItsLoad(t *testing.T) {
	everywhere(t, func(r rig) {
		o := slowOrigin()
		for _, got := range r.herd(r.nodes(4, options{TTL: time.Nanosecond}), 40, o) {
			r.want(got, "k1")
			equal(r, "stale", got.Stale, false)
		}
		r.wantLoads(o, 1)
	})
}

func TestCallersAreIndependent(t *testing.T) {
	type key struct{}
	everywhere(t, func(r rig) {
		o, c := slowOrigin(), r.node(options{})
		ctx, cancel := context.WithTimeout(context.WithValue(r.Context(), key{}, "kept"), 10*ms)
		defer cancel()
		first := fetch(ctx, c, "k", func(ctx context.Context, k string) (string, error) {
			v, err := o.load(ctx, k)
			return fmt.Sprint(v, ctx.Value(key{})), err
		})
		r.wantErr(first.err, context.DeadlineExceeded)
		equal(r, "wait", first.took, 10*ms)
		pass(loadTime)
		r.want(r.get(c, o), "k1kept", corral.Hit)
	})
}

func TestEveryLoadEnds(t *testing.T) {
	type test struct {
		load func(ctx context.Context, c *cache, stuck <-chan struct{})
		want string
	}
	for name, test := range map[string]test{
		"panic":    {func(context.Context, *cache, <-chan struct{}) { panic("boom") }, "panic in a load: boom"},
		"Goexit":   {func(context.Context, *cache, <-chan struct{}) { runtime.Goexit() }, "Goexit"},
		"deadline": {func(_ context.Context, _ *cache, stuck <-chan struct{}) { <-stuck }, "LoadTimeout"},
		"own key": {func(ctx context.Context, c *cache, _ <-chan struct{}) {
			_, err := c.Get(ctx, "other", func(ctx context.Context, _ string) (string, error) {
				return c.Get(ctx, "k", (&origin{}).load)
			})
			panic(err)
		}, "read the key that it is loading"},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r rig) {
				stuck := make(chan struct{})
				defer close(stuck)
				a, b := r.pair(options{})
				got := fetch(r.Context(), a, "k", func(ctx context.Context, _ string) (string, error) {
					test.load(ctx, a, stuck)
					return "late", nil
				})
				if got.err == nil || !strings.Contains(got.err.Error(), test.want) {
					r.Fatalf("got %+v, want an error with %q", got, test.want)
				}
				next := r.get(b, &origin{})
				r.want(next, "k1", corral.Loaded)
				equal(r, "wait for the freed key", next.took, 0)
			})
		})
	}
}

func TestPanicInAnOptionFailsTheLoad(t *testing.T) {
	everywhere(t, func(r rig) {
		c := r.node(options{Adapt: func(string, string, *corral.Policy) { panic(errOrigin) }})
		r.wantErr(r.get(c, &origin{}).err, errOrigin)
		c = r.node(options{Name: "other", Tags: func(string) []string { panic(errOrigin) }})
		r.wantErr(r.get(c, &origin{}).err, errOrigin)
	})
}

func TestNotFoundIsAResult(t *testing.T) {
	everywhere(t, func(r rig) {
		o := slowOrigin()
		a, b := r.pair(options{TTL: 10 * time.Second, StaleIfError: time.Hour})
		r.get(a, o)
		pass(10 * time.Second)
		o.set(loadTime, fmt.Errorf("no row: %w", corral.ErrNotFound))
		for _, got := range r.herd([]*cache{a, b}, 10, o) {
			r.wantErr(got.err, corral.ErrNotFound)
		}
		_, err := b.Peek(r.Context(), "k")
		r.wantErr(err, corral.ErrNotFound)
		r.wantLoads(o, 2)
		equal(r, "load errors", a.Stats().LoadErrors+b.Stats().LoadErrors, 0)
		pass(5 * time.Second)
		o.set(0, nil)
		r.want(r.get(b, o), "k3", corral.Loaded)
	})
}

func TestResultThatIsNotKeptDoesNotQueueTheNodes(t *testing.T) {
	onFleets(t, func(r rig) {
		o := slowOrigin()
		nodes := r.nodes(6, options{Adapt: func(_, _ string, p *corral.Policy) { p.TTL = 0 }})
		for round, most := range []time.Duration{2*loadTime + 50*ms, loadTime} {
			for _, got := range r.herd(nodes, 60, o) {
				if got.err != nil || got.took > most {
					r.Fatalf("round %d: got %+v, want a value within %v", round, got, most)
				}
			}
			r.wantLoads(o, 6*(round+1))
		}
		r.wantMiss(nodes[0], "k")
	})
}

func TestCloseCancelsLoadsAndHandsLeasesBack(t *testing.T) {
	onFleets(t, func(r rig) {
		a, b := r.pair(options{})
		first := r.begin(a, &origin{delay: time.Hour})
		second := r.begin(b, &origin{})
		r.ok(a.Close())
		r.wantErr((<-first).err, corral.ErrClosed)
		got := <-second
		if r.want(got, "k1", corral.Loaded); got.took > 50*ms {
			r.Fatalf("the other node waited %v", got.took)
		}
	})
}

func TestClosedCacheRefusesEveryCall(t *testing.T) {
	everywhere(t, func(r rig) {
		o, c, ctx := &origin{}, r.node(options{}), r.Context()
		r.get(c, o)
		r.ok(errors.Join(c.Close(), c.Close()))
		_, many := c.GetMany(ctx, []string{"k"}, o.loadMany)
		_, peek := c.Peek(ctx, "k")
		for _, err := range []error{
			r.get(c, o).err, many, peek, c.Set(ctx, "k", "v"), c.Delete(ctx, "k"), c.Expire(ctx, "k"),
			c.DeleteTags(ctx, "t"), c.ExpireTags(ctx, "t"), c.Clear(ctx),
		} {
			r.wantErr(err, corral.ErrClosed)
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
			everywhere(t, func(r rig) {
				a, b := r.pair(options{Adapt: func(_, _ string, p *corral.Policy) { p.TTL, p.KeepFor = ttl, time.Minute }})
				r.want(fetch(r.Context(), a, "k", appendX), "x", corral.Loaded)
				pass(30 * time.Second)
				r.wantMiss(b, "k")
				r.want(fetch(r.Context(), b, "k", appendX), "xx", corral.Loaded)
				r.ok(a.Delete(r.Context(), "k"))
				r.want(fetch(r.Context(), b, "k", appendX), "x", corral.Loaded)
				pass(time.Minute + ttl)
				r.want(fetch(r.Context(), b, "k", appendX), "x", corral.Loaded)
			})
		})
	}
}
