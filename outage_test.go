package corral_test

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/store"
)

func TestNodeCarriesOnAloneAndThenDistrustsWhatItHeld(t *testing.T) {
	onFleets(t, func(r rig) {
		o, log := slowOrigin(), &logBook{}
		a, way := r.troubled(options{Logger: slog.New(slog.NewTextHandler(log, nil))})
		b := r.node(options{})
		r.get(a, o)

		way.inject(fault{down: true})
		r.ok(b.Set(r.Context(), "k", "set"))
		r.want(r.get(a, o), "k1", corral.NearHit)
		r.want(fetch(r.Context(), a, "j", o.load), "j2", corral.Loaded)
		r.want(fetch(r.Context(), a, "j", o.load), "j2", corral.NearHit)
		s := a.Stats()
		equal(r, "down, outages, loads", [3]any{s.StoreDown, s.Outages, s.LoadsBy[corral.CauseStoreDown]},
			[3]any{true, uint64(1), uint64(1)})

		way.inject(fault{})
		pass(time.Second)
		equal(r, "down", a.Stats().StoreDown, false)
		r.want(r.get(a, o), "set", corral.Hit)
		r.want(fetch(r.Context(), a, "j", o.load), "j3", corral.Loaded)
		equal(r, "log lines", [3]int{log.count("call failed"), log.count("unreachable"), log.count("is back")},
			[3]int{1, 1, 1})
	})
}

func TestOneFailedCallIsNoOutage(t *testing.T) {
	onFleets(t, func(r rig) {
		o := &origin{}
		r.get(r.node(options{}), o)
		c, way := r.troubled(options{})
		way.inject(fault{failNext: 1})
		r.want(r.get(c, o), "k1", corral.Hit)
		s := c.Stats()
		equal(r, "errors and outages", [2]uint64{s.StoreErrors, s.Outages}, [2]uint64{1, 0})
	})
}

func TestFrozenStoreHoldsACallerForTwoTimeoutsAtMost(t *testing.T) {
	onFleets(t, func(r rig) {
		o, thaw := &origin{}, make(chan struct{})
		defer close(thaw)
		c, way := r.troubled(options{})
		way.inject(fault{frozen: thaw})

		ctx, cancel := context.WithTimeout(r.Context(), 10*ms)
		defer cancel()
		hasty := fetch(ctx, c, "k", o.load)
		r.wantErr(hasty.err, context.DeadlineExceeded)
		equal(r, "wait of a caller with a deadline", hasty.took, 10*ms)

		for _, got := range r.steady([]*cache{c}, 3*ms, time.Second, o) {
			if r.want(got, "k1"); got.took > 500*ms {
				r.Fatalf("held for %v", got.took)
			}
		}
	})
}

func TestLeaseLeftByAnOutageIsHandedBack(t *testing.T) {
	onFleets(t, func(r rig) {
		a, way := r.troubled(options{})
		first := r.begin(a, slowOrigin())
		way.inject(fault{down: true})
		r.want(<-first, "k1", corral.Loaded)
		way.inject(fault{})
		pass(time.Second)
		equal(r, "wait", r.get(r.node(options{}), &origin{}).took, 0)
	})
}

func TestValueIsDatedByItsLoadEvenDuringASlowRenewal(t *testing.T) {
	onFleets(t, func(r rig) {
		c, way := r.troubled(options{})
		first, thaw := r.begin(c, &origin{delay: time.Second + 10*ms}), make(chan struct{})
		pass(990 * ms)
		way.inject(fault{frozen: thaw})
		pass(210 * ms)
		close(thaw)
		equal(r, "age", (<-first).Age, 190*ms)
	})
}

// slowHead is a store whose head record is on a shard that takes a long time to answer.
type slowHead struct{ store.Store }

func (slowHead) Shard(key string) string { return strconv.FormatBool(strings.HasSuffix(key, ":head")) }

func (s slowHead) Get(ctx context.Context, keys []string) ([][]byte, error) {
	if s.Shard(keys[0]) == "true" {
		select {
		case <-time.After(5 * time.Second):
		case <-ctx.Done():
		}
	}
	return s.Store.Get(ctx, keys)
}

func TestLeaseIsRenewedWhileAnotherShardIsSlow(t *testing.T) {
	onFleets(t, func(r rig) {
		r.store = slowHead{r.store}
		o := slowOrigin()
		r.herd(r.nodes(3, options{StoreTimeout: time.Minute, Adapt: tagged("t")}), 3, o)
		r.wantLoads(o, 1)
	})
}

func TestSilentHolderIsTakenOverAndFencedOut(t *testing.T) {
	onFleets(t, func(r rig) {
		a, way := r.troubled(options{})
		b := r.node(options{})
		slow := r.begin(a, &origin{delay: 10 * time.Second})
		way.inject(fault{down: true})
		got := r.get(b, &origin{loads: 1})
		if r.want(got, "k2", corral.Loaded); got.took < 3*time.Second || got.took > 3*time.Second+250*ms {
			r.Fatalf("took over after %v, want LeaseTTL", got.took)
		}
		way.inject(fault{})
		r.want(<-slow, "k1")
		r.want(r.get(a, &origin{}), "k2", corral.Hit)
	})
}

func TestRequireStoreFailsRatherThanCarryOn(t *testing.T) {
	onFleets(t, func(r rig) {
		o := &origin{}
		c, way := r.troubled(options{RequireStore: true})
		way.inject(fault{down: true})
		err := r.get(c, o).err
		r.wantErr(err, corral.ErrStore)
		r.wantErr(err, errUnreachable)
		r.wantLoads(o, 0)
	})
}

func TestFailedInvalidationHoldsLocallyAndIsRetried(t *testing.T) {
	for name, call := range deletions {
		t.Run(name, func(t *testing.T) {
			onFleets(t, func(r rig) {
				o, opts := &origin{}, options{Adapt: tagged("t")}
				a, way := r.troubled(opts)
				b := r.node(opts)
				r.get(a, o)
				pass(ms)
				way.inject(fault{down: true})
				r.wantErr(call(r.Context(), a), corral.ErrStore)
				r.wantOther(r.get(a, o), "k1")
				r.want(r.get(b, o), "k1")
				if a.Stats().OwedInvalidations == 0 {
					r.Fatal("nothing is owed")
				}
				way.inject(fault{})
				for range 200 {
					if res, _ := a.Peek(r.Context(), "k"); res.Value == "k1" {
						r.Fatal("the node read back what it had invalidated")
					}
					pass(5 * ms)
				}
				r.wantMiss(b, "k")
				equal(r, "owed", a.Stats().OwedInvalidations, 0)
			})
		})
	}
}

func TestInvalidationOnACancelledContextStillHappens(t *testing.T) {
	for name, call := range deletions {
		t.Run(name, func(t *testing.T) {
			onFleets(t, func(r rig) {
				a, b := r.pair(options{Adapt: tagged("t")})
				r.get(a, &origin{})
				ctx, cancel := context.WithCancel(r.Context())
				cancel()
				r.wantErr(call(ctx, b), context.Canceled)
				pass(ms)
				r.wantMiss(a, "k")
			})
		})
	}
}

func TestBacklogPastItsBoundBecomesOneClear(t *testing.T) {
	onFleets(t, func(r rig) {
		a, way := r.troubled(options{})
		b := r.node(options{})
		r.get(b, &origin{})
		way.inject(fault{down: true})
		keys := make([]string, 10_001)
		for i := range keys {
			keys[i] = strconv.Itoa(i)
		}
		r.wantErr(a.Delete(r.Context(), keys...), corral.ErrStore)
		equal(r, "owed", a.Stats().OwedInvalidations, 1)
		way.inject(fault{})
		pass(2 * time.Second)
		r.wantMiss(b, "k")
	})
}

func TestCloseReportsInvalidationsThatAreLost(t *testing.T) {
	onFleets(t, func(r rig) {
		c, way := r.troubled(options{})
		way.inject(fault{down: true})
		r.wantErr(c.Delete(r.Context(), "k"), corral.ErrStore)
		r.wantErr(c.Close(), corral.ErrStore)
	})
}

func TestCloseMakesTheInvalidationsThatAreOwedIfItCan(t *testing.T) {
	onFleets(t, func(r rig) {
		c, way := r.troubled(options{})
		r.get(c, &origin{})
		way.inject(fault{down: true})
		r.wantErr(c.Delete(r.Context(), "k"), corral.ErrStore)
		way.inject(fault{})
		r.ok(c.Close())
		r.wantMiss(r.node(options{}), "k")
	})
}

func TestFullStoreCostsOneLoadPerNodeAndStillInvalidates(t *testing.T) {
	for _, name := range []string{"Delete", "DeleteTags"} {
		t.Run(name, func(t *testing.T) {
			onFleets(t, func(r rig) {
				full := &faulty{Store: r.store, fault: fault{full: true}}
				r.store = full
				o, nodes := slowOrigin(), r.nodes(3, options{Adapt: tagged("t")})
				for _, got := range r.steady(nodes, 10*ms, 3*time.Second, o) {
					r.ok(got.err)
				}
				r.wantLoads(o, 3)
				equal(r, "outages", nodes[0].Stats().Outages, 0)
				r.ok(deletions[name](r.Context(), nodes[0]))
				r.wantOther(r.get(nodes[1], o), "k1", "k2", "k3")
			})
		})
	}
}

func TestStoreThatFillsDuringALoadDoesNotMakeEveryReadLoad(t *testing.T) {
	onFleets(t, func(r rig) {
		o := slowOrigin()
		c, way := r.troubled(options{})
		first := r.begin(c, o)
		way.inject(fault{full: true})
		r.want(<-first, "k1")
		pass(time.Second)
		r.want(r.get(c, o), "k1", corral.Hit)
	})
}

func TestValueOverTheSizeLimitIsServedButNotKept(t *testing.T) {
	onFleets(t, func(r rig) {
		log, large := &logBook{}, strings.Repeat("x", 2000)
		c, way := r.troubled(options{Logger: slog.New(slog.NewTextHandler(log, nil))})
		way.inject(fault{maxBytes: 1000})
		for range 20 {
			r.want(fetch(r.Context(), c, "k", func(context.Context, string) (string, error) { return large, nil }),
				large, corral.Loaded)
		}
		equal(r, "not kept, and logged", [2]int{int(c.Stats().NotKept), log.count("would not keep")}, [2]int{20, 1})

		r.ok(c.Set(r.Context(), "k", "small"))
		r.wantErr(c.Set(r.Context(), "k", large), corral.ErrStore)
		r.wantMiss(c, "k")
	})
}

func TestDamagedEntryIsAMiss(t *testing.T) {
	for _, garbage := range []string{"x", strings.Repeat("\x00", 64), `{"json":"from another cache"}`} {
		onFleets(t, func(r rig) {
			o := slowOrigin()
			r.overwrite("corral:test:k:k", []byte(garbage))
			r.overwrite("corral:test:t:t", []byte(garbage))
			r.overwrite("corral:test:head", []byte(garbage))
			nodes := r.nodes(4, options{Adapt: tagged("t")})
			for _, got := range r.herd(nodes, 20, o) {
				r.want(got, "k1")
			}
			var loads uint64
			for _, c := range nodes {
				loads += c.Stats().LoadsBy[corral.CauseUndecodable]
			}
			equal(r, "loads of an undecodable key", loads, 1)
		})
	}
}

func TestLostTagRecordNeverRevivesAValue(t *testing.T) {
	onFleets(t, func(r rig) {
		o, c := &origin{}, r.node(options{Adapt: tagged("t")})
		r.get(c, o)
		r.ok(c.DeleteTags(r.Context(), "t"))
		r.overwrite("corral:test:t:t", nil)
		r.wantMiss(c, "k")
		fetch(r.Context(), c, "j", o.load) // which makes the record anew
		r.wantMiss(r.node(options{}), "k")
	})
}

func TestOldValueThatOutlivesItsTagRecordIsNotTakenForTheAwaitedOne(t *testing.T) {
	onFleets(t, func(r rig) {
		o := slowOrigin()
		a, b := r.pair(options{TTL: 10 * ms, Adapt: tagged("t")})
		r.get(a, o)
		pass(time.Second)
		o.set(2*time.Second, nil)
		r.begin(a, o)
		r.overwrite("corral:test:t:t", nil)
		waiting := r.begin(b, o)
		fetch(r.Context(), a, "j", (&origin{}).load) // which makes the record anew
		r.want(<-waiting, "k2")
	})
}

func TestLostHeadIsPutBackWithoutEmptyingTheCacheOrUndoingAClear(t *testing.T) {
	onFleets(t, func(r rig) {
		o, c := &origin{}, r.node(options{})
		fetch(r.Context(), c, "cleared", o.load)
		r.ok(c.Clear(r.Context()))
		r.get(c, o)
		r.overwrite("corral:test:head", nil)
		pass(time.Second)
		newcomer := r.node(options{})
		r.want(r.get(newcomer, o), "k2", corral.Hit)
		r.wantMiss(newcomer, "cleared")
	})
}
