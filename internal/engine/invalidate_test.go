package engine_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store/memstore"
)

func forEach(
	t *testing.T, calls map[string]func(context.Context, *rig.Cache) error, test func(rig.Rig, func(*rig.Cache)),
) {
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) { test(r, func(c *rig.Cache) { r.OK(call(r.Context(), c)) }) })
		})
	}
}

func TestInvalidationRemovesAValueEvenAsStale(t *testing.T) {
	forEach(t, rig.Deletions, func(r rig.Rig, invalidate func(*rig.Cache)) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{StaleFor: time.Hour, StaleIfError: time.Hour, Adapt: rig.Tagged("t")})
		r.Get(a, o)
		r.Get(b, o)
		invalidate(b)
		o.Set(rig.LoadTime, rig.ErrOrigin)
		for _, c := range []*rig.Cache{a, b} {
			if got := r.Get(c, o); got.Value == "k1" {
				r.Fatalf("got %+v", got)
			}
		}
	})
}

func TestInvalidationBeatsARunningLoadAndItsLateJoiners(t *testing.T) {
	forEach(t, rig.Deletions, func(r rig.Rig, invalidate func(*rig.Cache)) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{Adapt: rig.Tagged("t")})
		early := r.Begin(a, o)
		rig.Pass(100 * ms)
		invalidate(b)
		late, elsewhere := r.Begin(a, o), r.Begin(b, o)
		r.Want(<-early, "k1", corral.Loaded)
		r.WantOther(<-late, "k1")
		r.WantOther(<-elsewhere, "k1")
		rig.Pass(time.Second)
		r.WantOther(r.Get(a, o), "k1")
	})
}

func TestInvalidationBeatsABackgroundRefresh(t *testing.T) {
	forEach(t, rig.Deletions, func(r rig.Rig, invalidate func(*rig.Cache)) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{Strategy: corral.SWR, Adapt: rig.Tagged("t")})
		r.Get(a, o)
		rig.Pass(time.Minute)
		r.Want(r.Get(a, o), "k1", corral.StaleHit)
		rig.Pass(100 * ms)
		invalidate(b)
		rig.Pass(rig.LoadTime)
		r.WantOther(r.Get(a, o), "k1", "k2")
		rig.Equal(r, "refused commits", a.Stats().RefusedCommits, 1)
	})
}

func TestInvalidationBeatsARunningBatch(t *testing.T) {
	forEach(t, rig.Deletions, func(r rig.Rig, invalidate func(*rig.Cache)) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{Adapt: func(k, _ string, p *corral.Policy) {
			if k == "k" {
				p.Tags = []string{"t"}
			}
		}})
		go func() { _, _ = a.GetMany(r.Context(), []string{"j", "k"}, o.LoadMany) }()
		rig.Pass(100 * ms)
		invalidate(b)
		rig.Pass(rig.LoadTime)
		r.WantOther(r.Get(b, o), "k1")
		r.Want(rig.Fetch(r.Context(), b, "j", o.Load), "j1", corral.Hit)
	})
}

func TestReadAfterDeleteDoesNotWaitForTheDoomedLoad(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := r.Node(rig.Options{})
		r.Begin(c, &rig.Origin{Delay: 20 * time.Second})
		r.OK(c.Delete(r.Context(), "k"))
		rig.Equal(r, "wait", r.Get(c, rig.SlowOrigin()).Took, rig.LoadTime)
	})
}

func TestEndlessDeletesBoundBothWaitsAndLoads(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, nodes := rig.SlowOrigin(), r.Nodes(3, rig.Options{})
		var wg sync.WaitGroup
		wg.Go(func() {
			for range 300 {
				time.Sleep(20 * ms)
				_ = nodes[0].Delete(r.Context(), "k")
			}
		})
		for _, got := range r.Steady(nodes, 7*ms, 3*time.Second, o) {
			if got.Err != nil || got.Took > 4*rig.LoadTime {
				r.Fatalf("got %+v", got)
			}
		}
		wg.Wait()
		if _, peak := o.Counts(); peak > 2*len(nodes) {
			r.Fatalf("%d loads at once on %d nodes", peak, len(nodes))
		}
	})
}

func TestExpireLeavesAValueToBeServedAsStale(t *testing.T) {
	forEach(t, rig.Expiries, func(r rig.Rig, expire func(*rig.Cache)) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{StaleFor: 10 * time.Second, Adapt: rig.Tagged("t")})
		r.Get(a, o)
		expire(b)
		r.Want(r.Get(a, o), "k1", corral.StaleHit)
		rig.Pass(rig.LoadTime)
		r.Want(r.Get(b, o), "k2", corral.Hit)
		rig.Equal(r, "loads of an invalidated key", a.Stats().LoadsBy[corral.CauseInvalidated], 1)

		expire(b)
		rig.Pass(10*time.Second + ms)
		r.Want(r.Get(a, o), "k3", corral.Loaded)
	})
}

func TestExpireLeavesARunningLoadAloneButItsResultIsStale(t *testing.T) {
	forEach(t, rig.Expiries, func(r rig.Rig, expire func(*rig.Cache)) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{Strategy: corral.SWR, Adapt: rig.Tagged("t")})
		r.Get(a, o)
		rig.Pass(2 * time.Minute)
		early := r.Begin(a, o)
		expire(b)
		late := r.Begin(a, o)
		r.Want(<-early, "k2", corral.Loaded)
		r.Want(<-late, "k2", corral.Fallback)
		rig.Pass(rig.LoadTime)
		r.Want(r.Get(b, o), "k3", corral.Hit)
		r.WantPeak(o, 1)
	})
}

func TestDeleteTagsLeavesOtherTagsAndNamesAlone(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{}
		byKey := func(k, _ string, p *corral.Policy) { p.Tags = []string{k} }
		c, other := r.Node(rig.Options{Adapt: byKey}), r.Node(rig.Options{Name: "test:t", Adapt: byKey})
		r.Get(c, o)
		r.Get(other, o)
		r.OK(c.DeleteTags(r.Context(), "j"))
		r.Want(r.Get(c, o), "k1", corral.Hit)
		r.OK(c.DeleteTags(r.Context(), "k"))
		r.Want(r.Get(other, o), "k2", corral.Hit)
		r.Want(r.Get(c, o), "k3", corral.Loaded)
		r.Want(r.Get(c, o), "k3", corral.Hit)
	})
}

func TestDeleteTagsLeavesTheFirstLoadOfAnotherTagAlone(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o, c := rig.SlowOrigin(), r.Node(rig.Options{Adapt: rig.Tagged("t")})
		first := r.Begin(c, o)
		r.OK(c.DeleteTags(r.Context(), "other"))
		<-first
		r.Want(r.Get(c, o), "k1", corral.Hit)
	})
}

func TestKeysOwnTagsSurviveAnyNumberOfOtherInvalidations(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o, c := rig.SlowOrigin(), r.Node(rig.Options{Tags: func(k string) []string { return []string{k} }})
		first := r.Begin(c, o)
		r.OK(c.DeleteTags(r.Context(), rig.Numbers(0, 2000)...))
		<-first
		r.Want(r.Get(c, o), "k1", corral.Hit)
	})
}

func TestKeysOwnTagsCoverAKeyThatWasNotFound(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		a, b := r.Pair(rig.Options{Tags: func(string) []string { return []string{"t"} }})
		r.WantErr(r.Get(a, &rig.Origin{Err: corral.ErrNotFound}).Err, corral.ErrNotFound)
		r.OK(b.DeleteTags(r.Context(), "t"))
		r.Want(r.Get(a, &rig.Origin{}), "k1", corral.Loaded)
	})
}

func TestClearReachesEveryNodeWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.Rig{T: t, Store: rig.Pushless{Store: memstore.New()}, Near: time.Hour}
		o := &rig.Origin{}
		a, b := r.Pair(rig.Options{TTL: time.Hour})
		r.Get(a, o)
		rig.Pass(10 * time.Minute)
		r.Want(r.Get(a, o), "k1", corral.NearHit)
		r.OK(b.Clear(r.Context()))
		r.WantMiss(b, "k")
		r.WantMiss(r.Node(rig.Options{}), "k")
		rig.Pass(time.Second)
		r.Want(r.Get(a, o), "k2", corral.Loaded)
		r.Want(r.Get(b, o), "k2", corral.Hit)
	})
}

func TestClearReachesANodeThatHasOnlyWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.Rig{T: t, Store: rig.Pushless{Store: memstore.New()}, Near: time.Hour}
		a, b := r.Pair(rig.Options{})
		r.OK(a.Set(r.Context(), "k", "set"))
		r.OK(b.Clear(r.Context()))
		rig.Pass(time.Second)
		r.WantMiss(a, "k")
	})
}

func TestClearBeatsARunningLoad(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, c := rig.SlowOrigin(), r.Node(rig.Options{})
		early := r.Begin(c, o)
		r.OK(c.Clear(r.Context()))
		late := r.Begin(c, o)
		r.Want(<-early, "k1")
		r.Want(<-late, "k2")
	})
}

func TestOriginLagKeepsAnEarlyLoadOnlyUntilTheTimeIsUp(t *testing.T) {
	calls := map[string]func(context.Context, *rig.Cache) error{
		"Delete": rig.Deletions["Delete"], "DeleteTags": rig.Deletions["DeleteTags"], "Expire": rig.Expiries["Expire"],
		"Clear": func(ctx context.Context, c *rig.Cache) error { return c.Clear(ctx) },
	}
	forEach(t, calls, func(r rig.Rig, invalidate func(*rig.Cache)) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{OriginLag: 2 * time.Second, StaleIfError: time.Hour, Adapt: rig.Tagged("t")})
		r.Get(a, o)
		rig.Pass(3 * time.Second)
		r.Want(r.Get(a, o), "k1", corral.Hit)
		invalidate(b)
		r.Want(r.Get(b, o), "k2", corral.Loaded)
		rig.Pass(2*time.Second - rig.LoadTime - ms)
		r.Want(r.Get(a, o), "k2", corral.Hit)
		rig.Pass(2 * ms)
		r.Want(r.Get(a, o), "k2", corral.StaleHit)
		rig.Pass(rig.LoadTime - ms/2) // it is served for one load's time at most
		r.Want(r.Get(b, o), "k3", corral.Shared)
		rig.Pass(10 * time.Second)
		r.Want(r.Get(b, o), "k3", corral.Hit)
	})
}

func TestVersionsShareInvalidationsButNotValues(t *testing.T) {
	type old struct{ Name string }
	type renamed struct{ Title string }
	rig.OnFleets(t, func(r rig.Rig) {
		ctx, loads := r.Context(), 0
		a := rig.Open(r, corral.Options[int, old]{Store: r.Store})
		b := rig.Open(r, corral.Options[int, renamed]{Store: r.Store})
		both := func() string {
			x, err1 := a.Get(ctx, 7, func(context.Context, int) (old, error) {
				loads++
				return old{fmt.Sprint("a", loads)}, nil
			})
			y, err2 := b.Get(ctx, 7, func(context.Context, int) (renamed, error) {
				loads++
				return renamed{fmt.Sprint("b", loads)}, nil
			})
			r.OK(errors.Join(err1, err2))
			return x.Name + " " + y.Title
		}
		rig.Equal(r, "first", both(), "a1 b2")
		rig.Equal(r, "again", both(), "a1 b2")
		r.OK(b.Delete(ctx, 7))
		rig.Equal(r, "after Delete", both(), "a3 b4")
		r.OK(a.Set(ctx, 7, old{"set"}))
		rig.Equal(r, "after Set", both(), "set b5")
	})
}

func TestSetKeepsTheLoadTimeThatPacesRefreshes(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{TTL: 2 * time.Second})
		r.Get(a, o)
		r.OK(b.Set(r.Context(), "k", "set"))
		for _, got := range r.Steady([]*rig.Cache{a, b}, 2*ms, 3*time.Second, o) {
			rig.Equal(r, "wait", got.Took, 0)
		}
	})
}

func TestLateJoinerOfAValueTooLargeToKeepMissesNoDeleteOfItsTag(t *testing.T) {
	for tag, loads := range map[string]int{"its own": 2, "another": 1} {
		rig.OnFleets(t, func(r rig.Rig) {
			o, key := rig.SlowOrigin(), strings.Repeat("k", 2000)
			c, link := r.Troubled(rig.Options{Adapt: rig.Tagged("its own")})
			link.Inject(rig.Fault{MaxBytes: len(key)})
			go rig.Fetch(r.Context(), c, key, o.Load)
			rig.Pass(100 * ms)
			r.OK(c.DeleteTags(r.Context(), tag))
			r.OK(rig.Fetch(r.Context(), c, key, o.Load).Err)
			r.WantLoads(o, loads)
		})
	}
}

func TestReadThatRunsOutOfTimeConfirmsNoValueThatAFullStoreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, o := rig.Rig{T: t, Store: rig.Pushless{Store: memstore.New()}}, &rig.Origin{}
		other := r.Node(rig.Options{})
		r.OK(other.DeleteTags(r.Context(), "tag"))
		link := &rig.Faulty{Store: r.Store, Delay: 10 * ms, Fault: rig.Fault{Full: true}}
		r.Store = link
		t.Cleanup(func() { rig.Pass(time.Second) }) // for the calls that Close leaves in the link
		c := r.Node(rig.Options{Adapt: rig.Tagged("tag")})
		r.Want(r.Get(c, o), "k1")
		r.Want(r.Get(c, o), "k1", corral.Hit)
		r.OK(other.DeleteTags(r.Context(), "tag"))
		for timeout := 5 * ms; timeout < 50*ms; timeout += 10 * ms {
			ctx, cancel := context.WithTimeout(r.Context(), timeout)
			got, err := c.Peek(ctx, "k")
			if cancel(); err == nil {
				t.Fatalf("with %v to answer: %+v", timeout, got)
			}
		}
	})
}
