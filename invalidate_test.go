package corral_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/store/memstore"
)

// deletions are the calls that promise 4 covers, for the key "k" with the tag "t".
var deletions = map[string]func(context.Context, *cache) error{
	"Delete":     func(ctx context.Context, c *cache) error { return c.Delete(ctx, "k") },
	"DeleteTags": func(ctx context.Context, c *cache) error { return c.DeleteTags(ctx, "other", "t") },
	"Set":        func(ctx context.Context, c *cache) error { return c.Set(ctx, "k", "set") },
}

var expiries = map[string]func(context.Context, *cache) error{
	"Expire":     func(ctx context.Context, c *cache) error { return c.Expire(ctx, "k") },
	"ExpireTags": func(ctx context.Context, c *cache) error { return c.ExpireTags(ctx, "t") },
}

func forEach(t *testing.T, calls map[string]func(context.Context, *cache) error, test func(rig, func(*cache))) {
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r rig) { test(r, func(c *cache) { r.ok(call(r.Context(), c)) }) })
		})
	}
}

func (r rig) wantOther(got reply, than ...string) {
	r.Helper()
	for _, old := range than {
		if got.err != nil || got.Value == old {
			r.Fatalf("got %+v, want a value other than %q", got, than)
		}
	}
}

func TestInvalidationRemovesAValueEvenAsStale(t *testing.T) {
	forEach(t, deletions, func(r rig, invalidate func(*cache)) {
		o := slowOrigin()
		a, b := r.pair(options{StaleFor: time.Hour, StaleIfError: time.Hour, Adapt: tagged("t")})
		r.get(a, o)
		r.get(b, o)
		invalidate(b)
		o.set(loadTime, errOrigin)
		for _, c := range []*cache{a, b} {
			if got := r.get(c, o); got.Value == "k1" {
				r.Fatalf("got %+v", got)
			}
		}
	})
}

func TestInvalidationBeatsARunningLoadAndItsLateJoiners(t *testing.T) {
	forEach(t, deletions, func(r rig, invalidate func(*cache)) {
		o := slowOrigin()
		a, b := r.pair(options{Adapt: tagged("t")})
		early := r.begin(a, o)
		pass(100 * ms)
		invalidate(b)
		late, elsewhere := r.begin(a, o), r.begin(b, o)
		r.want(<-early, "k1", corral.Loaded)
		r.wantOther(<-late, "k1")
		r.wantOther(<-elsewhere, "k1")
		pass(time.Second)
		r.wantOther(r.get(a, o), "k1")
	})
}

func TestInvalidationBeatsABackgroundRefresh(t *testing.T) {
	forEach(t, deletions, func(r rig, invalidate func(*cache)) {
		o := slowOrigin()
		a, b := r.pair(options{Strategy: corral.SWR, Adapt: tagged("t")})
		r.get(a, o)
		pass(time.Minute)
		r.want(r.get(a, o), "k1", corral.StaleHit)
		pass(100 * ms)
		invalidate(b)
		pass(loadTime)
		r.wantOther(r.get(a, o), "k1", "k2")
		equal(r, "refused commits", a.Stats().RefusedCommits, 1)
	})
}

func TestInvalidationBeatsARunningBatch(t *testing.T) {
	forEach(t, deletions, func(r rig, invalidate func(*cache)) {
		o := slowOrigin()
		a, b := r.pair(options{Adapt: func(k, _ string, p *corral.Policy) {
			if k == "k" {
				p.Tags = []string{"t"}
			}
		}})
		go func() { _, _ = a.GetMany(r.Context(), []string{"j", "k"}, o.loadMany) }()
		pass(100 * ms)
		invalidate(b)
		pass(loadTime)
		r.wantOther(r.get(b, o), "k1")
		r.want(fetch(r.Context(), b, "j", o.load), "j1", corral.Hit)
	})
}

func TestReadAfterDeleteDoesNotWaitForTheDoomedLoad(t *testing.T) {
	everywhere(t, func(r rig) {
		c := r.node(options{})
		r.begin(c, &origin{delay: 20 * time.Second})
		r.ok(c.Delete(r.Context(), "k"))
		equal(r, "wait", r.get(c, slowOrigin()).took, loadTime)
	})
}

func TestEndlessDeletesBoundBothWaitsAndLoads(t *testing.T) {
	everywhere(t, func(r rig) {
		o, nodes := slowOrigin(), r.nodes(3, options{})
		var wg sync.WaitGroup
		wg.Go(func() {
			for range 300 {
				time.Sleep(20 * ms)
				_ = nodes[0].Delete(r.Context(), "k")
			}
		})
		for _, got := range r.steady(nodes, 7*ms, 3*time.Second, o) {
			if got.err != nil || got.took > 4*loadTime {
				r.Fatalf("got %+v", got)
			}
		}
		wg.Wait()
		if _, peak := o.counts(); peak > 2*len(nodes) {
			r.Fatalf("%d loads at once on %d nodes", peak, len(nodes))
		}
	})
}

func TestExpireLeavesAValueToBeServedAsStale(t *testing.T) {
	forEach(t, expiries, func(r rig, expire func(*cache)) {
		o := slowOrigin()
		a, b := r.pair(options{StaleFor: 10 * time.Second, Adapt: tagged("t")})
		r.get(a, o)
		expire(b)
		r.want(r.get(a, o), "k1", corral.StaleHit)
		pass(loadTime)
		r.want(r.get(b, o), "k2", corral.Hit)
		equal(r, "loads of an invalidated key", a.Stats().LoadsBy[corral.CauseInvalidated], 1)

		expire(b)
		pass(10*time.Second + ms)
		r.want(r.get(a, o), "k3", corral.Loaded)
	})
}

func TestExpireLeavesARunningLoadAloneButItsResultIsStale(t *testing.T) {
	forEach(t, expiries, func(r rig, expire func(*cache)) {
		o := slowOrigin()
		a, b := r.pair(options{Strategy: corral.SWR, Adapt: tagged("t")})
		r.get(a, o)
		pass(2 * time.Minute)
		early := r.begin(a, o)
		expire(b)
		late := r.begin(a, o)
		r.want(<-early, "k2", corral.Loaded)
		r.want(<-late, "k2", corral.Fallback)
		pass(loadTime)
		r.want(r.get(b, o), "k3", corral.Hit)
		r.wantPeak(o, 1)
	})
}

func TestDeleteTagsLeavesOtherTagsAndNamesAlone(t *testing.T) {
	everywhere(t, func(r rig) {
		o := &origin{}
		byKey := func(k, _ string, p *corral.Policy) { p.Tags = []string{k} }
		c, other := r.node(options{Adapt: byKey}), r.node(options{Name: "test:t", Adapt: byKey})
		r.get(c, o)
		r.get(other, o)
		r.ok(c.DeleteTags(r.Context(), "j"))
		r.want(r.get(c, o), "k1", corral.Hit)
		r.ok(c.DeleteTags(r.Context(), "k"))
		r.want(r.get(other, o), "k2", corral.Hit)
		r.want(r.get(c, o), "k3", corral.Loaded)
		r.want(r.get(c, o), "k3", corral.Hit)
	})
}

func TestDeleteTagsLeavesTheFirstLoadOfAnotherTagAlone(t *testing.T) {
	onFleets(t, func(r rig) {
		o, c := slowOrigin(), r.node(options{Adapt: tagged("t")})
		first := r.begin(c, o)
		r.ok(c.DeleteTags(r.Context(), "other"))
		<-first
		r.want(r.get(c, o), "k1", corral.Hit)
	})
}

func TestKeysOwnTagsSurviveAnyNumberOfOtherInvalidations(t *testing.T) {
	onFleets(t, func(r rig) {
		o, c := slowOrigin(), r.node(options{Tags: func(k string) []string { return []string{k} }})
		first := r.begin(c, o)
		r.ok(c.DeleteTags(r.Context(), numbers(0, 2000)...))
		<-first
		r.want(r.get(c, o), "k1", corral.Hit)
	})
}

func TestKeysOwnTagsCoverAKeyThatWasNotFound(t *testing.T) {
	everywhere(t, func(r rig) {
		a, b := r.pair(options{Tags: func(string) []string { return []string{"t"} }})
		r.wantErr(r.get(a, &origin{err: corral.ErrNotFound}).err, corral.ErrNotFound)
		r.ok(b.DeleteTags(r.Context(), "t"))
		r.want(r.get(a, &origin{}), "k1", corral.Loaded)
	})
}

func TestTagsOutliveTheirValues(t *testing.T) {
	onFleets(t, func(r rig) {
		o := &origin{}
		c := r.node(options{Adapt: func(k, _ string, p *corral.Policy) {
			if p.Tags = []string{"t"}; k == "k" {
				p.TTL = 31 * 24 * time.Hour
			}
		}})
		fetch(r.Context(), c, "short", o.load)
		r.get(c, o)
		r.ok(c.Close())
		pass(20 * 24 * time.Hour)
		r.want(r.get(r.node(options{}), o), "k2", corral.Hit)
	})
}

func TestClearReachesEveryNodeWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig{T: t, store: pushless{memstore.New()}, near: time.Hour}
		o := &origin{}
		a, b := r.pair(options{TTL: time.Hour})
		r.get(a, o)
		pass(10 * time.Minute)
		r.want(r.get(a, o), "k1", corral.NearHit)
		r.ok(b.Clear(r.Context()))
		r.wantMiss(b, "k")
		r.wantMiss(r.node(options{}), "k")
		pass(time.Second)
		r.want(r.get(a, o), "k2", corral.Loaded)
		r.want(r.get(b, o), "k2", corral.Hit)
	})
}

func TestClearReachesANodeThatHasOnlyWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig{T: t, store: pushless{memstore.New()}, near: time.Hour}
		a, b := r.pair(options{})
		r.ok(a.Set(r.Context(), "k", "set"))
		r.ok(b.Clear(r.Context()))
		pass(time.Second)
		r.wantMiss(a, "k")
	})
}

func TestClearBeatsARunningLoad(t *testing.T) {
	everywhere(t, func(r rig) {
		o, c := slowOrigin(), r.node(options{})
		early := r.begin(c, o)
		r.ok(c.Clear(r.Context()))
		late := r.begin(c, o)
		r.want(<-early, "k1")
		r.want(<-late, "k2")
	})
}

func TestConcurrentInvalidationsAllSucceed(t *testing.T) {
	calls := map[string]func(context.Context, *cache) error{
		"Clear": func(ctx context.Context, c *cache) error { return c.Clear(ctx) },
	}
	calls["distinct tags"] = func(ctx context.Context, c *cache) error { return c.DeleteTags(ctx, rand.Text()) }
	maps.Copy(calls, deletions)
	maps.Copy(calls, expiries)
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				far := newFaulty()
				far.delay = ms // so that every call is in the same race
				r := rig{T: t, store: far}
				nodes, errs := r.nodes(4, options{Adapt: tagged("t")}), make([]error, 100)
				var wg sync.WaitGroup
				for i := range errs {
					wg.Go(func() { errs[i] = call(r.Context(), nodes[i%len(nodes)]) })
				}
				wg.Wait()
				r.ok(errors.Join(errs...))
			})
		})
	}
}

func TestOriginLagKeepsAnEarlyLoadOnlyUntilTheTimeIsUp(t *testing.T) {
	calls := map[string]func(context.Context, *cache) error{
		"Delete": deletions["Delete"], "DeleteTags": deletions["DeleteTags"], "Expire": expiries["Expire"],
		"Clear": func(ctx context.Context, c *cache) error { return c.Clear(ctx) },
	}
	forEach(t, calls, func(r rig, invalidate func(*cache)) {
		o := slowOrigin()
		a, b := r.pair(options{OriginLag: 2 * time.Second, StaleIfError: time.Hour, Adapt: tagged("t")})
		r.get(a, o)
		pass(3 * time.Second)
		r.want(r.get(a, o), "k1", corral.Hit)
		invalidate(b)
		r.want(r.get(b, o), "k2", corral.Loaded)
		pass(2*time.Second - loadTime - ms)
		r.want(r.get(a, o), "k2", corral.Hit)
		pass(2 * ms)
		r.want(r.get(a, o), "k2", corral.StaleHit)
		pass(loadTime - ms/2) // it is served for one load's time at most
		r.want(r.get(b, o), "k3", corral.Shared)
		pass(10 * time.Second)
		r.want(r.get(b, o), "k3", corral.Hit)
	})
}

func TestVersionsShareInvalidationsButNotValues(t *testing.T) {
	type old struct{ Name string }
	type renamed struct{ Title string }
	onFleets(t, func(r rig) {
		ctx, loads := r.Context(), 0
		a := open(r, corral.Options[int, old]{Store: r.store})
		b := open(r, corral.Options[int, renamed]{Store: r.store})
		both := func() string {
			x, err1 := a.Get(ctx, 7, func(context.Context, int) (old, error) {
				loads++
				return old{fmt.Sprint("a", loads)}, nil
			})
			y, err2 := b.Get(ctx, 7, func(context.Context, int) (renamed, error) {
				loads++
				return renamed{fmt.Sprint("b", loads)}, nil
			})
			r.ok(errors.Join(err1, err2))
			return x.Name + " " + y.Title
		}
		equal(r, "first", both(), "a1 b2")
		equal(r, "again", both(), "a1 b2")
		r.ok(b.Delete(ctx, 7))
		equal(r, "after Delete", both(), "a3 b4")
		r.ok(a.Set(ctx, 7, old{"set"}))
		equal(r, "after Set", both(), "set b5")
	})
}

func TestSetKeepsTheLoadTimeThatPacesRefreshes(t *testing.T) {
	everywhere(t, func(r rig) {
		o := slowOrigin()
		a, b := r.pair(options{TTL: 2 * time.Second})
		r.get(a, o)
		r.ok(b.Set(r.Context(), "k", "set"))
		for _, got := range r.steady([]*cache{a, b}, 2*ms, 3*time.Second, o) {
			equal(r, "wait", got.took, 0)
		}
	})
}

func TestLateJoinerOfAValueTooLargeToKeepMissesNoDeleteOfItsTag(t *testing.T) {
	for tag, loads := range map[string]int{"its own": 2, "another": 1} {
		onFleets(t, func(r rig) {
			o, key := slowOrigin(), strings.Repeat("k", 2000)
			c, link := r.troubled(options{Adapt: tagged("its own")})
			link.inject(fault{maxBytes: len(key)})
			go fetch(r.Context(), c, key, o.load)
			pass(100 * ms)
			r.ok(c.DeleteTags(r.Context(), tag))
			r.ok(fetch(r.Context(), c, key, o.load).err)
			r.wantLoads(o, loads)
		})
	}
}

func TestReadThatRunsOutOfTimeConfirmsNoValueThatAFullStoreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, o := rig{T: t, store: pushless{memstore.New()}}, &origin{}
		other := r.node(options{})
		r.ok(other.DeleteTags(r.Context(), "tag"))
		link := &faulty{Store: r.store, delay: 10 * ms, fault: fault{full: true}}
		r.store = link
		t.Cleanup(func() { pass(time.Second) }) // for the calls that Close leaves in the link
		c := r.node(options{Adapt: tagged("tag")})
		r.want(r.get(c, o), "k1")
		r.want(r.get(c, o), "k1", corral.Hit)
		r.ok(other.DeleteTags(r.Context(), "tag"))
		for timeout := 5 * ms; timeout < 50*ms; timeout += 10 * ms {
			ctx, cancel := context.WithTimeout(r.Context(), timeout)
			got, err := c.Peek(ctx, "k")
			if cancel(); err == nil {
				t.Fatalf("with %v to answer: %+v", timeout, got)
			}
		}
	})
}
