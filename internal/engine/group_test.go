package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

// reachOthers waits for as long as promise 4 lets an invalidation take to reach another node.
func reachOthers(r rig.Rig, how string) {
	if strings.Contains(how, "Clear") {
		rig.Pass(time.Second)
	} else if r.Near > 0 {
		synctest.Wait()
	}
}

func forEachPriceDeletion(t *testing.T, test func(r rig.Rig, how string, remove func(rig.Shop))) {
	for how, remove := range rig.PriceDeletions {
		t.Run(how, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) { test(r, how, func(s rig.Shop) { r.OK(remove(r.Context(), s)) }) })
		})
	}
}

func TestValueGoesWhenItsSourceDoes(t *testing.T) {
	forEachPriceDeletion(t, func(r rig.Rig, how string, remove func(rig.Shop)) {
		a, b := r.Shops(rig.SlowOrigin(), rig.Options{})
		r.Want(rig.Fetch(r.Context(), a.Prices, "k", nil), "k1") // so that the page finds a near copy
		r.Want(r.Page(a, "k"), "k1", corral.Loaded)
		r.Want(r.Page(b, "k"), "k1", corral.Hit)
		remove(b)
		r.WantMiss(b.Pages, "k")
		reachOthers(r, how)
		r.WantMiss(a.Pages, "k")
		r.WantMiss(a.Products, "k")
		r.Want(r.Page(a, "k"), "k2", corral.Loaded)
		r.Want(r.Page(b, "k"), "k2", corral.Hit)
	})
}

func TestSourceThatGoesDuringTheOuterLoadTakesItsResult(t *testing.T) {
	forEachPriceDeletion(t, func(r rig.Rig, how string, remove func(rig.Shop)) {
		a, b := r.Shops(&rig.Origin{}, rig.Options{})
		a.Renders.Set(2*time.Second, nil)
		early := make(chan rig.Reply)
		go func() { early <- r.Page(a, "k") }()
		rig.Pass(100 * ms)
		remove(b)
		reachOthers(r, how)
		late := make(chan rig.Reply)
		go func() { late <- r.Page(a, "k") }()
		r.Want(<-early, "k1")
		r.Want(<-late, "k2")
		r.Want(r.Page(b, "k"), "k2", corral.Hit)
	})
}

func TestSourceFromAFlightThatBeganEarlierIsConfirmed(t *testing.T) {
	forEachPriceDeletion(t, func(r rig.Rig, how string, remove func(rig.Shop)) {
		a, b := r.Shops(&rig.Origin{Delay: 2 * time.Second}, rig.Options{})
		go rig.Fetch(r.Context(), a.Prices, "k", nil)
		rig.Pass(100 * ms)
		remove(b)
		reachOthers(r, how)
		r.Want(r.Page(a, "k"), "k2")
	})
}

func TestOuterLoadDoesNotBuildOnANearCopyThatHasHeardNothing(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		db, other := rig.SlowOrigin(), r
		r.Store, r.Near = rig.Pushless{Store: r.Store}, time.Minute
		a, b := r.Shop(db, rig.Options{}), other.Shop(db, rig.Options{})
		r.Want(rig.Fetch(r.Context(), a.Prices, "k", nil), "k1")
		r.OK(b.Prices.Delete(r.Context(), "k"))
		r.Want(rig.Fetch(r.Context(), a.Prices, "k", nil), "k1", corral.NearHit)
		r.Want(r.Page(a, "k"), "k2")
	})
}

func TestSourceIsNamedWhateverItGave(t *testing.T) {
	for gave, outcome := range map[error]corral.Outcome{corral.ErrNotFound: corral.Hit, rig.ErrOrigin: corral.StaleHit} {
		forEachPriceDeletion(t, func(r rig.Rig, how string, remove func(rig.Shop)) {
			db := &rig.Origin{Err: gave}
			a, b := r.Shops(db, rig.Options{})
			r.Want(r.Page(a, "k"), gave.Error())
			db.Set(0, nil)
			rig.Pass(10 * time.Minute)
			held, err := a.Pages.Peek(r.Context(), "k")
			r.Want(rig.Reply{Result: held, Err: err}, gave.Error(), outcome)
			remove(b)
			reachOthers(r, how)
			r.Want(r.Page(a, "k"), "k2")
		})
	}
}

func TestEveryKindOfReadNamesASource(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g, db := r.Group(corral.GroupOptions{}), &rig.Origin{}
		inner := r.Member(g, "inner", rig.Options{Load: db.Load})
		lone := r.Node(rig.Options{Load: rig.BuiltFrom(inner, &rig.Origin{})})
		outer := r.Member(g, "outer", rig.Options{Load: func(ctx context.Context, _ string) (string, error) {
			_, _ = inner.Peek(ctx, "peeked")
			_, _ = inner.Refresh(ctx, "refreshed", nil)
			_, _ = inner.GetMany(ctx, []string{"many"}, nil)
			_, _ = inner.Fetch(ctx, "fetched", nil)
			_, _ = lone.Get(ctx, "through a lone cache", nil)
			_, _ = inner.Get(r.Context(), "with another context", nil)
			return "v", nil
		}})
		for key, source := range map[string]bool{
			"peeked": true, "refreshed": true, "many": true, "fetched": true,
			"through a lone cache": false, "with another context": false,
		} {
			r.Want(rig.Fetch(r.Context(), outer, "k", nil), "v")
			r.Want(rig.Fetch(r.Context(), outer, "k", nil), "v", corral.Hit)
			r.OK(errors.Join(inner.Delete(r.Context(), key), lone.Delete(r.Context(), key)))
			_, err := outer.Peek(r.Context(), "k")
			rig.Equal(r, "gone with the key "+key, errors.Is(err, corral.ErrMiss), source)
		}
	})
}

func TestExpiredSourceMakesTheValueStaleAndItsRefreshWaitsForTheSource(t *testing.T) {
	for _, expire := range []func(context.Context, rig.Shop) error{
		func(ctx context.Context, s rig.Shop) error { return s.Prices.Expire(ctx, "k") },
		func(ctx context.Context, s rig.Shop) error { return s.ExpireTags(ctx, "price of k") },
	} {
		rig.Everywhere(t, func(r rig.Rig) {
			a, b := r.Shops(rig.SlowOrigin(), rig.Options{StaleFor: time.Hour, OriginLag: -1})
			r.Want(r.Page(a, "k"), "k1")
			r.OK(expire(r.Context(), b))
			synctest.Wait()
			r.Want(r.Page(a, "k"), "k1", corral.StaleHit)
			rig.Pass(time.Second)
			r.Want(r.Page(a, "k"), "k2", corral.Hit)
		})
	}
}

func TestSourceThatAgesOrIsLoadedAgainLeavesTheValueAndCanStillTakeIt(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		a, b := r.Shops(rig.SlowOrigin(), rig.Options{TTL: time.Second})
		r.Want(r.Page(a, "k"), "k1")
		rig.Pass(2 * time.Second)
		r.Want(rig.Fetch(r.Context(), b.Prices, "k", nil), "k2", corral.Loaded)
		rig.Pass(50 * time.Minute)
		r.Want(r.Page(a, "k"), "k1", corral.Hit)
		r.OK(b.Prices.Delete(r.Context(), "k"))
		synctest.Wait()
		r.Want(r.Page(a, "k"), "k3")
	})
}

func TestValueBuiltOnAStaleStandInIsFreshForASecond(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Origin{}
		s := r.Shop(db, rig.Options{TTL: time.Minute, StaleIfError: time.Hour})
		r.Want(rig.Fetch(r.Context(), s.Prices, "k", nil), "k1")
		rig.Pass(2 * time.Minute)
		db.Set(0, rig.ErrOrigin)
		r.Want(r.Page(s, "k"), "k1")
		rig.Pass(900 * ms)
		r.Want(r.Page(s, "k"), "k1", corral.Hit)
		db.Set(0, nil)
		rig.Pass(101 * ms)
		r.Want(r.Page(s, "k"), "k1", corral.StaleHit)
		rig.Pass(ms)
		r.Want(r.Page(s, "k"), "k3", corral.Hit)
	})
}

func TestValueBuiltOnOneThatOriginLagCutShortEndsWithIt(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		a, b := r.Shops(&rig.Origin{}, rig.Options{OriginLag: 5 * time.Second})
		r.OK(a.Prices.Delete(r.Context(), "k"))
		r.Want(rig.Fetch(r.Context(), a.Prices, "k", nil), "k1")
		rig.Pass(4 * time.Second)
		r.Want(r.Page(b, "k"), "k1")
		rig.Pass(time.Second)
		r.Want(r.Page(b, "k"), "k2", corral.Loaded)
		rig.Pass(time.Minute)
		r.Want(r.Page(b, "k"), "k2", corral.Hit)
	})
}

func TestClearOfAMemberLeavesWhatWasNotBuiltFromIt(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		a, b := r.Shops(&rig.Origin{}, rig.Options{})
		r.Want(r.Page(a, "k"), "k1")
		r.OK(b.Products.Clear(r.Context()))
		rig.Pass(time.Second)
		r.WantMiss(a.Pages, "k")
		r.Want(rig.Fetch(r.Context(), a.Prices, "k", nil), "k1", corral.Hit)
		r.Want(r.Page(a, "k"), "k1", corral.Loaded)
		r.Want(r.Page(b, "k"), "k1", corral.Hit)
	})
}

func TestTagReachesTheInnermostLoadEvenIfItFindsNothing(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		corral.Tag(r.Context(), "outside")
		lone, g := r.Node(rig.Options{}), r.Group(corral.GroupOptions{})
		for _, c := range []*rig.Cache{lone, r.Member(g, "member", rig.Options{})} {
			_, err := c.Get(r.Context(), "k", func(ctx context.Context, _ string) (string, error) {
				corral.Tag(ctx, "outer")
				_, _ = lone.Get(ctx, "inner", func(ctx context.Context, _ string) (string, error) {
					corral.Tag(ctx, "inner")
					return "v", nil
				})
				return "", corral.ErrNotFound
			})
			r.WantErr(err, corral.ErrNotFound)
			r.OK(c.DeleteTags(r.Context(), "inner"))
			r.WantMiss(lone, "inner")
			_, err = c.Peek(r.Context(), "k")
			r.WantErr(err, corral.ErrNotFound)
			r.OK(c.DeleteTags(r.Context(), "outer"))
			r.WantMiss(c, "k")
			if c == lone {
				lone = r.Node(rig.Options{Name: "unused", Adapt: func(_, _ string, p *corral.Policy) { p.TTL = 0 }})
			}
		}
	})
}

func TestNestedLoadsUnderALimitOfOneFinish(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g, db := r.Group(corral.GroupOptions{Limiter: corral.NewLimiter(1)}), &rig.Origin{Delay: 10 * ms}
		prices := r.Member(g, "prices", rig.Options{LoadMany: db.LoadMany})
		pages := r.Member(g, "pages", rig.Options{Load: func(ctx context.Context, key string) (string, error) {
			var wg sync.WaitGroup
			for _, price := range []string{key, "shared", key + "2"} {
				wg.Go(func() { r.OK(rig.Fetch(ctx, prices, price, nil).Err) })
			}
			wg.Wait()
			return key, nil
		}})
		go rig.Fetch(r.Context(), prices, "shared", nil)
		for _, got := range r.FetchAll(pages, rig.KeysOf(20)) {
			r.OK(got.Err)
		}
		r.WantPeak(db, 1)
	})
}

func TestCycleEndsInAnErrorAndFreesItsKeys(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		process := func() (hens, eggs *rig.Cache) {
			g := r.Group(corral.GroupOptions{})
			from := func(c **rig.Cache) rig.LoadFunc {
				return func(ctx context.Context, key string) (string, error) {
					time.Sleep(10 * ms)
					return (*c).Get(ctx, key, nil)
				}
			}
			hens, eggs = r.Member(g, "hens", rig.Options{Load: from(&eggs)}), r.Member(g, "eggs", rig.Options{Load: from(&hens)})
			return hens, eggs
		}
		hens, eggs := process()
		if r.Store != nil {
			_, eggs = process()
		}
		other := make(chan rig.Reply)
		go func() { other <- rig.Fetch(r.Context(), eggs, "k", nil) }()
		for _, got := range []rig.Reply{rig.Fetch(r.Context(), hens, "k", nil), <-other} {
			if got.Err == nil || got.Took > 2*time.Second {
				r.Fatalf("got %+v", got)
			}
		}
		rig.Pass(10 * time.Second)
		o := &rig.Origin{}
		r.Want(r.Get(hens, o), "k1")
		r.Want(r.Get(eggs, o), "k2")
	})
}

func TestCloseOfAGroupClosesItsMembersAndOnlyItsOwnLimiter(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		for _, given := range []*corral.Limiter{nil, corral.NewLimiter(1)} {
			g, err := corral.NewGroup(corral.GroupOptions{Name: "shop", Store: r.Store, Limiter: given})
			r.OK(err)
			o, c := &rig.Origin{}, r.Member(g, fmt.Sprint(given == nil), rig.Options{})
			r.Want(r.Get(c, o), "k1")
			r.OK(errors.Join(g.Close(), g.Close(), c.Close()))
			r.WantErr(r.Get(c, o).Err, corral.ErrClosed)
			r.WantErr(g.DeleteTags(r.Context(), "t"), corral.ErrClosed)
			_, err = corral.New(rig.Options{Group: g, Name: "late", TTL: time.Minute})
			r.WantErr(err, corral.ErrClosed)
			rig.Equal(r, "the limiter is closed", errors.Is(g.Limiter().Pause(r.Context(), 0), corral.ErrClosed), given == nil)
		}
	})
}

// The list reads page "a". Only the batch ties that to page "b", which reads the list.
func TestBatchThatOnlySeemsToBeInACycleAcrossNodesFinishes(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		process := func() (pages, lists *rig.Cache) {
			g := r.Group(corral.GroupOptions{})
			build := func(ctx context.Context, keys []string) (map[string]string, error) {
				time.Sleep(10 * ms)
				if !slices.Contains(keys, "b") {
					return map[string]string{"a": "a"}, nil
				}
				list, err := lists.Get(ctx, "k", nil)
				return map[string]string{"a": "a", "b": "b of " + list}, err
			}
			pages = r.Member(g, "pages", rig.Options{LoadMany: build})
			lists = r.Member(g, "lists", rig.Options{Load: func(ctx context.Context, _ string) (string, error) {
				time.Sleep(10 * ms)
				return pages.Get(ctx, "a", nil)
			}})
			return pages, lists
		}
		pages, lists := process()
		if r.Store != nil {
			_, lists = process()
		}
		list := make(chan rig.Reply)
		go func() { list <- rig.Fetch(r.Context(), lists, "k", nil) }()
		got := r.FetchAll(pages, []string{"a", "b"})
		r.Want(got[1], "b of a")
		r.Want(<-list, "a")
		if got[1].Took > 2*time.Second {
			r.Fatalf("it took %v", got[1].Took)
		}
	})
}
