package corral_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
)

// A shop is one process's group: a page is built from a product, and that from a price.
type shop struct {
	*corral.Group
	prices, products, pages *cache
	renders                 *origin // counts the loads of pages, and can slow them once they have their product
}

func (r rig) group(o corral.GroupOptions) *corral.Group {
	r.Helper()
	o.Name, o.Store, o.Logger = "shop", r.store, cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.Limiter = cmp.Or(o.Limiter, corral.NewLimiter(math.MaxInt))
	g, err := corral.NewGroup(o)
	r.ok(err)
	r.Cleanup(func() { _ = g.Close() })
	return g
}

func (r rig) member(g *corral.Group, name string, o options) *cache {
	r.Helper()
	o.Group, o.Name, o.NearTTL, o.TTL, o.Jitter = g, name, r.near, cmp.Or(o.TTL, time.Hour), -1
	c, err := corral.New(o)
	r.ok(err)
	return c
}

// builtFrom returns a loader that reads the same key of another cache. Whatever that gives becomes its value.
func builtFrom(source *cache, o *origin) loadFunc {
	return func(ctx context.Context, key string) (string, error) {
		value, err := source.Get(ctx, key, nil)
		if err != nil {
			value = err.Error()
		}
		_, err = o.load(ctx, key)
		return value, err
	}
}

func (r rig) shop(db *origin, prices options) shop {
	r.Helper()
	s := shop{Group: r.group(corral.GroupOptions{}), renders: &origin{}}
	prices.Load, prices.Tags = db.load, func(key string) []string { return []string{"price of " + key} }
	s.prices = r.member(s.Group, "prices", prices)
	s.products = r.member(s.Group, "products", options{Load: builtFrom(s.prices, &origin{})})
	s.pages = r.member(s.Group, "pages", options{Load: builtFrom(s.products, s.renders), StaleFor: time.Hour})
	return s
}

// shops returns two processes, which without a store are one.
func (r rig) shops(db *origin, prices options) (a, b shop) {
	if a = r.shop(db, prices); r.store == nil {
		return a, a
	}
	return a, r.shop(db, prices)
}

func (r rig) page(s shop, key string) reply { return fetch(r.Context(), s.pages, key, nil) }

// reachOthers waits for as long as promise 4 lets an invalidation take to reach another node.
func (r rig) reachOthers(how string) {
	if strings.Contains(how, "Clear") {
		pass(time.Second)
	} else if r.near > 0 {
		synctest.Wait()
	}
}

// priceDeletions has each way to remove the price of "k", after which its page says "k2".
var priceDeletions = map[string]func(context.Context, shop) error{
	"Delete":            func(ctx context.Context, s shop) error { return s.prices.Delete(ctx, "k") },
	"Set":               func(ctx context.Context, s shop) error { return s.prices.Set(ctx, "k", "k2") },
	"DeleteTags":        func(ctx context.Context, s shop) error { return s.pages.DeleteTags(ctx, "price of k") },
	"group DeleteTags":  func(ctx context.Context, s shop) error { return s.DeleteTags(ctx, "price of k") },
	"Clear":             func(ctx context.Context, s shop) error { return s.prices.Clear(ctx) },
	"Clear of the shop": func(ctx context.Context, s shop) error { return s.Clear(ctx) },
}

func forEachPriceDeletion(t *testing.T, test func(r rig, how string, remove func(shop))) {
	for how, remove := range priceDeletions {
		t.Run(how, func(t *testing.T) {
			everywhere(t, func(r rig) { test(r, how, func(s shop) { r.ok(remove(r.Context(), s)) }) })
		})
	}
}

func TestValueGoesWhenItsSourceDoes(t *testing.T) {
	forEachPriceDeletion(t, func(r rig, how string, remove func(shop)) {
		a, b := r.shops(slowOrigin(), options{})
		r.want(fetch(r.Context(), a.prices, "k", nil), "k1") // so that the page finds a near copy
		r.want(r.page(a, "k"), "k1", corral.Loaded)
		r.want(r.page(b, "k"), "k1", corral.Hit)
		remove(b)
		r.wantMiss(b.pages, "k")
		r.reachOthers(how)
		r.wantMiss(a.pages, "k")
		r.wantMiss(a.products, "k")
		r.want(r.page(a, "k"), "k2", corral.Loaded)
		r.want(r.page(b, "k"), "k2", corral.Hit)
	})
}

func TestSourceThatGoesDuringTheOuterLoadTakesItsResult(t *testing.T) {
	forEachPriceDeletion(t, func(r rig, how string, remove func(shop)) {
		a, b := r.shops(&origin{}, options{})
		a.renders.set(2*time.Second, nil)
		early := make(chan reply)
		go func() { early <- r.page(a, "k") }()
		pass(100 * ms)
		remove(b)
		r.reachOthers(how)
		late := make(chan reply)
		go func() { late <- r.page(a, "k") }()
		r.want(<-early, "k1")
		r.want(<-late, "k2")
		r.want(r.page(b, "k"), "k2", corral.Hit)
	})
}

func TestSourceFromAFlightThatBeganEarlierIsConfirmed(t *testing.T) {
	forEachPriceDeletion(t, func(r rig, how string, remove func(shop)) {
		a, b := r.shops(&origin{delay: 2 * time.Second}, options{})
		go fetch(r.Context(), a.prices, "k", nil)
		pass(100 * ms)
		remove(b)
		r.reachOthers(how)
		r.want(r.page(a, "k"), "k2")
	})
}

func TestOuterLoadDoesNotBuildOnANearCopyThatHasHeardNothing(t *testing.T) {
	onFleets(t, func(r rig) {
		db, other := slowOrigin(), r
		r.store, r.near = pushless{r.store}, time.Minute
		a, b := r.shop(db, options{}), other.shop(db, options{})
		r.want(fetch(r.Context(), a.prices, "k", nil), "k1")
		r.ok(b.prices.Delete(r.Context(), "k"))
		r.want(fetch(r.Context(), a.prices, "k", nil), "k1", corral.NearHit)
		r.want(r.page(a, "k"), "k2")
	})
}

func TestSourceIsNamedWhateverItGave(t *testing.T) {
	for gave, outcome := range map[error]corral.Outcome{corral.ErrNotFound: corral.Hit, errOrigin: corral.StaleHit} {
		forEachPriceDeletion(t, func(r rig, how string, remove func(shop)) {
			db := &origin{err: gave}
			a, b := r.shops(db, options{})
			r.want(r.page(a, "k"), gave.Error())
			db.set(0, nil)
			pass(10 * time.Minute)
			held, err := a.pages.Peek(r.Context(), "k")
			r.want(reply{result: held, err: err}, gave.Error(), outcome)
			remove(b)
			r.reachOthers(how)
			r.want(r.page(a, "k"), "k2")
		})
	}
}

func TestEveryKindOfReadNamesASource(t *testing.T) {
	everywhere(t, func(r rig) {
		g, db := r.group(corral.GroupOptions{}), &origin{}
		inner := r.member(g, "inner", options{Load: db.load})
		lone := r.node(options{Load: builtFrom(inner, &origin{})})
		outer := r.member(g, "outer", options{Load: func(ctx context.Context, _ string) (string, error) {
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
			r.want(fetch(r.Context(), outer, "k", nil), "v")
			r.want(fetch(r.Context(), outer, "k", nil), "v", corral.Hit)
			r.ok(errors.Join(inner.Delete(r.Context(), key), lone.Delete(r.Context(), key)))
			_, err := outer.Peek(r.Context(), "k")
			equal(r, "gone with the key "+key, errors.Is(err, corral.ErrMiss), source)
		}
	})
}

func TestExpiredSourceMakesTheValueStaleAndItsRefreshWaitsForTheSource(t *testing.T) {
	for _, expire := range []func(context.Context, shop) error{
		func(ctx context.Context, s shop) error { return s.prices.Expire(ctx, "k") },
		func(ctx context.Context, s shop) error { return s.ExpireTags(ctx, "price of k") },
	} {
		everywhere(t, func(r rig) {
			a, b := r.shops(slowOrigin(), options{StaleFor: time.Hour, OriginLag: -1})
			r.want(r.page(a, "k"), "k1")
			r.ok(expire(r.Context(), b))
			synctest.Wait()
			r.want(r.page(a, "k"), "k1", corral.StaleHit)
			pass(time.Second)
			r.want(r.page(a, "k"), "k2", corral.Hit)
		})
	}
}

func TestSourceThatAgesOrIsLoadedAgainLeavesTheValueAndCanStillTakeIt(t *testing.T) {
	everywhere(t, func(r rig) {
		a, b := r.shops(slowOrigin(), options{TTL: time.Second})
		r.want(r.page(a, "k"), "k1")
		pass(2 * time.Second)
		r.want(fetch(r.Context(), b.prices, "k", nil), "k2", corral.Loaded)
		pass(50 * time.Minute)
		r.want(r.page(a, "k"), "k1", corral.Hit)
		r.ok(b.prices.Delete(r.Context(), "k"))
		synctest.Wait()
		r.want(r.page(a, "k"), "k3")
	})
}

func TestValueBuiltOnAStaleStandInIsFreshForASecond(t *testing.T) {
	everywhere(t, func(r rig) {
		db := &origin{}
		s := r.shop(db, options{TTL: time.Minute, StaleIfError: time.Hour})
		r.want(fetch(r.Context(), s.prices, "k", nil), "k1")
		pass(2 * time.Minute)
		db.set(0, errOrigin)
		r.want(r.page(s, "k"), "k1")
		pass(900 * ms)
		r.want(r.page(s, "k"), "k1", corral.Hit)
		db.set(0, nil)
		pass(101 * ms)
		r.want(r.page(s, "k"), "k1", corral.StaleHit)
		pass(ms)
		r.want(r.page(s, "k"), "k3", corral.Hit)
	})
}

func TestValueBuiltOnOneThatOriginLagCutShortEndsWithIt(t *testing.T) {
	everywhere(t, func(r rig) {
		a, b := r.shops(&origin{}, options{OriginLag: 5 * time.Second})
		r.ok(a.prices.Delete(r.Context(), "k"))
		r.want(fetch(r.Context(), a.prices, "k", nil), "k1")
		pass(4 * time.Second)
		r.want(r.page(b, "k"), "k1")
		pass(time.Second)
		r.want(r.page(b, "k"), "k2", corral.Loaded)
		pass(time.Minute)
		r.want(r.page(b, "k"), "k2", corral.Hit)
	})
}

func TestClearOfAMemberLeavesWhatWasNotBuiltFromIt(t *testing.T) {
	everywhere(t, func(r rig) {
		a, b := r.shops(&origin{}, options{})
		r.want(r.page(a, "k"), "k1")
		r.ok(b.products.Clear(r.Context()))
		pass(time.Second)
		r.wantMiss(a.pages, "k")
		r.want(fetch(r.Context(), a.prices, "k", nil), "k1", corral.Hit)
		r.want(r.page(a, "k"), "k1", corral.Loaded)
		r.want(r.page(b, "k"), "k1", corral.Hit)
	})
}

func TestTagReachesTheInnermostLoadEvenIfItFindsNothing(t *testing.T) {
	everywhere(t, func(r rig) {
		corral.Tag(r.Context(), "outside")
		lone, g := r.node(options{}), r.group(corral.GroupOptions{})
		for _, c := range []*cache{lone, r.member(g, "member", options{})} {
			_, err := c.Get(r.Context(), "k", func(ctx context.Context, _ string) (string, error) {
				corral.Tag(ctx, "outer")
				_, _ = lone.Get(ctx, "inner", func(ctx context.Context, _ string) (string, error) {
					corral.Tag(ctx, "inner")
					return "v", nil
				})
				return "", corral.ErrNotFound
			})
			r.wantErr(err, corral.ErrNotFound)
			r.ok(c.DeleteTags(r.Context(), "inner"))
			r.wantMiss(lone, "inner")
			_, err = c.Peek(r.Context(), "k")
			r.wantErr(err, corral.ErrNotFound)
			r.ok(c.DeleteTags(r.Context(), "outer"))
			r.wantMiss(c, "k")
			if c == lone {
				lone = r.node(options{Name: "unused", Adapt: func(_, _ string, p *corral.Policy) { p.TTL = 0 }})
			}
		}
	})
}

func TestNestedLoadsUnderALimitOfOneFinish(t *testing.T) {
	everywhere(t, func(r rig) {
		g, db := r.group(corral.GroupOptions{Limiter: corral.NewLimiter(1)}), &origin{delay: 10 * ms}
		prices := r.member(g, "prices", options{LoadMany: db.loadMany})
		pages := r.member(g, "pages", options{Load: func(ctx context.Context, key string) (string, error) {
			var wg sync.WaitGroup
			for _, price := range []string{key, "shared", key + "2"} {
				wg.Go(func() { r.ok(fetch(ctx, prices, price, nil).err) })
			}
			wg.Wait()
			return key, nil
		}})
		go fetch(r.Context(), prices, "shared", nil)
		for _, got := range r.fetchAll(pages, keysOf(20)) {
			r.ok(got.err)
		}
		r.wantPeak(db, 1)
	})
}

func TestCycleEndsInAnErrorAndFreesItsKeys(t *testing.T) {
	everywhere(t, func(r rig) {
		process := func() (hens, eggs *cache) {
			g := r.group(corral.GroupOptions{})
			from := func(c **cache) loadFunc {
				return func(ctx context.Context, key string) (string, error) {
					time.Sleep(10 * ms)
					return (*c).Get(ctx, key, nil)
				}
			}
			hens, eggs = r.member(g, "hens", options{Load: from(&eggs)}), r.member(g, "eggs", options{Load: from(&hens)})
			return hens, eggs
		}
		hens, eggs := process()
		if r.store != nil {
			_, eggs = process()
		}
		other := make(chan reply)
		go func() { other <- fetch(r.Context(), eggs, "k", nil) }()
		for _, got := range []reply{fetch(r.Context(), hens, "k", nil), <-other} {
			if got.err == nil || got.took > 2*time.Second {
				r.Fatalf("got %+v", got)
			}
		}
		pass(10 * time.Second)
		o := &origin{}
		r.want(r.get(hens, o), "k1")
		r.want(r.get(eggs, o), "k2")
	})
}

func TestGroupOptionsAndMembersAreChecked(t *testing.T) {
	onFleets(t, func(r rig) {
		for field, o := range map[string]corral.GroupOptions{
			"Name": {Store: r.store}, "StoreTimeout": {StoreTimeout: -1}, "Limiter": {Limiter: corral.NewLimiter(0)},
		} {
			_, err := corral.NewGroup(o)
			wantErrorWith(r, err, "GroupOptions."+field)
		}
		g := r.group(corral.GroupOptions{})
		first := r.member(g, "taken", options{})
		for field, o := range map[string]options{
			"Name is required": {Group: g}, `Name "taken"`: {Group: g, Name: "taken"},
			"Store": {Group: g, Name: "a", Store: r.store}, "Group": {Group: &corral.Group{}, Name: "a"},
		} {
			o.TTL = time.Minute
			_, err := corral.New(o)
			wantErrorWith(r, err, "Options."+field)
		}
		r.ok(first.Set(r.Context(), "k", "v"))
		r.ok(first.Close())
		r.want(fetch(r.Context(), r.member(g, "taken", options{StoreTimeout: time.Second}), "k", nil), "v")
		r.wantMiss(r.node(options{Name: "taken"}), "k")
		r.wantMiss(r.node(options{Name: "shop"}), "k")
	})
}

func TestCloseOfAGroupClosesItsMembersAndOnlyItsOwnLimiter(t *testing.T) {
	everywhere(t, func(r rig) {
		for _, given := range []*corral.Limiter{nil, corral.NewLimiter(1)} {
			g, err := corral.NewGroup(corral.GroupOptions{Name: "shop", Store: r.store, Limiter: given})
			r.ok(err)
			o, c := &origin{}, r.member(g, fmt.Sprint(given == nil), options{})
			r.want(r.get(c, o), "k1")
			r.ok(errors.Join(g.Close(), g.Close(), c.Close()))
			r.wantErr(r.get(c, o).err, corral.ErrClosed)
			r.wantErr(g.DeleteTags(r.Context(), "t"), corral.ErrClosed)
			_, err = corral.New(options{Group: g, Name: "late", TTL: time.Minute})
			r.wantErr(err, corral.ErrClosed)
			equal(r, "the limiter is closed", errors.Is(g.Limiter().Pause(r.Context(), 0), corral.ErrClosed), given == nil)
		}
	})
}

// The list reads page "a". Only the batch ties that to page "b", which reads the list.
func TestBatchThatOnlySeemsToBeInACycleAcrossNodesFinishes(t *testing.T) {
	everywhere(t, func(r rig) {
		process := func() (pages, lists *cache) {
			g := r.group(corral.GroupOptions{})
			pages = r.member(g, "pages", options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
				time.Sleep(10 * ms)
				if !slices.Contains(keys, "b") {
					return map[string]string{"a": "a"}, nil
				}
				list, err := lists.Get(ctx, "k", nil)
				return map[string]string{"a": "a", "b": "b of " + list}, err
			}})
			lists = r.member(g, "lists", options{Load: func(ctx context.Context, _ string) (string, error) {
				time.Sleep(10 * ms)
				return pages.Get(ctx, "a", nil)
			}})
			return pages, lists
		}
		pages, lists := process()
		if r.store != nil {
			_, lists = process()
		}
		list := make(chan reply)
		go func() { list <- fetch(r.Context(), lists, "k", nil) }()
		got := r.fetchAll(pages, []string{"a", "b"})
		r.want(got[1], "b of a")
		r.want(<-list, "a")
		if got[1].took > 2*time.Second {
			r.Fatalf("it took %v", got[1].took)
		}
	})
}
