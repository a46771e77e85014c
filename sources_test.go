package corral_test

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

// readsOf returns a loader that reads so many keys of a cache for each of its own.
func readsOf(source *cache, each int, o *origin) loadManyFunc {
	return func(ctx context.Context, keys []string) (map[string]string, error) {
		var sources []string
		for _, key := range keys {
			for i := range each {
				sources = append(sources, key+strconv.Itoa(i))
			}
		}
		if _, err := source.GetMany(ctx, sources, nil); err != nil {
			return nil, err
		}
		return o.loadMany(ctx, keys)
	}
}

// forget removes from the store each record that has been written under a key with that part.
func (r rig) forget(written map[string][]byte, part string) {
	for key := range written {
		if strings.Contains(key, part) {
			_, err := r.store.(keeping).Store.Swap(r.Context(), []store.Swap{{Key: key, Force: true}})
			r.ok(err)
		}
	}
}

func TestEvictedRecordNeverRevivesAValue(t *testing.T) {
	for _, evicted := range []string{":s:", ":t:", ":head", ":k:prices:"} {
		for how, remove := range priceDeletions {
			synctest.Test(t, func(t *testing.T) {
				written := map[string][]byte{}
				r, db := rig{T: t, store: keeping{memstore.New(), &sync.Mutex{}, written}}, &origin{}
				a, b := r.shops(db, options{})
				r.want(r.page(a, "k"), "k1")
				r.ok(remove(r.Context(), b))
				pass(time.Second)
				r.forget(written, evicted)
				// Another value makes the records anew.
				other := r.member(b.Group, "other", options{Load: builtFrom(b.prices, &origin{})})
				r.ok(fetch(r.Context(), other, "k", nil).err)
				if got := r.page(r.shop(db, options{}), "k"); got.Value == "k1" || got.err != nil {
					t.Errorf("after %s, without %s: %+v", how, evicted, got)
				}
			})
		}
	}
}

func TestInvalidatingASourceCostsTheSameForAnyNumberOfDependents(t *testing.T) {
	cost := func(dependents int) (swaps int) {
		synctest.Test(t, func(t *testing.T) {
			link := newFaulty()
			r := rig{T: t, store: link}
			g := r.group(corral.GroupOptions{})
			source := r.member(g, "source", options{Load: (&origin{}).load})
			outer := r.member(g, "outer", options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
				_, _ = source.Get(ctx, "k", nil)
				return (&origin{}).loadMany(ctx, keys)
			}})
			_, err := outer.GetMany(r.Context(), keysOf(dependents), nil)
			r.ok(err)
			link.traffic()
			r.ok(source.Delete(r.Context(), "k"))
			_, swaps = link.traffic()
			r.wantMiss(outer, keysOf(dependents)[dependents-1])
		})
		return swaps
	}
	equal(t, "writes for 10,000 dependents, against 10", cost(10_000), cost(10))
}

func TestWhatAGroupLeavesInTheStoreExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		written := map[string][]byte{}
		r := rig{T: t, store: keeping{memstore.New(), &sync.Mutex{}, written}}
		s := r.shop(&origin{}, options{})
		r.want(r.page(s, "k"), "k1")
		r.ok(s.prices.Delete(r.Context(), "never read"))
		r.ok(s.Close())
		pass(5 * time.Hour)
		for key := range written {
			values, err := r.store.Get(r.Context(), []string{key})
			r.ok(err)
			equal(t, "bytes under "+key, len(values[0]), 0)
		}
	})
}

func TestDeletesOfOtherKeysCostNoLoads(t *testing.T) {
	everywhere(t, func(r rig) {
		g, db, renders := r.group(corral.GroupOptions{}), &origin{delay: 20 * ms}, slowOrigin()
		prices := r.member(g, "prices", options{LoadMany: db.loadMany})
		pages := r.member(g, "pages", options{LoadMany: readsOf(prices, 20, renders)})
		done := make(chan struct{})
		go func() {
			defer close(done)
			for i := range 1000 {
				r.ok(prices.Delete(r.Context(), "unrelated"+strconv.Itoa(i)))
				time.Sleep(10 * ms)
			}
		}()
		for range 2 {
			for _, key := range keysOf(20) {
				r.ok(fetch(r.Context(), pages, key, nil).err)
			}
		}
		<-done
		r.wantLoads(renders, 20)
	})
}

func TestHitWithSourcesIsOneStoreCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := newFaulty()
		r := rig{T: t, store: link}
		g := r.group(corral.GroupOptions{})
		prices := r.member(g, "prices", options{LoadMany: (&origin{}).loadMany})
		pages := r.member(g, "pages", options{LoadMany: readsOf(prices, 20, &origin{})})
		r.want(fetch(r.Context(), pages, "k", nil), "k1")
		link.traffic()
		r.want(fetch(r.Context(), pages, "k", nil), "k1", corral.Hit)
		if gets, swaps := link.traffic(); len(gets) != 1 || len(gets[0]) != 21 || swaps != 0 {
			t.Errorf("reads of %v, and %d writes", gets, swaps)
		}
	})
}

func TestValueWithTooManySourcesIsKeptUntilAnyInvalidation(t *testing.T) {
	everywhere(t, func(r rig) {
		var logged logBook
		g := r.group(corral.GroupOptions{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		prices := r.member(g, "prices", options{LoadMany: (&origin{}).loadMany})
		lists := r.member(g, "lists", options{LoadMany: readsOf(prices, 4096, &origin{})})
		pages := r.member(g, "pages", options{Load: builtFrom(lists, &origin{})})
		sites := r.member(g, "sites", options{Load: builtFrom(pages, &origin{})})
		r.want(fetch(r.Context(), sites, "k", nil), "k1")
		for _, c := range []*cache{lists, pages, sites} {
			r.want(fetch(r.Context(), c, "k", nil), "k1", corral.Hit)
		}
		synctest.Wait()
		equal(r, "warnings", logged.count("too many sources"), 2)

		r.ok(prices.Delete(r.Context(), "unrelated"))
		r.want(fetch(r.Context(), lists, "k", nil), "k1", corral.Hit)
		r.wantMiss(pages, "k")
		r.wantMiss(sites, "k")
	})
}

func TestFailedDeleteOfASourceHoldsInTheGroupAndIsRetried(t *testing.T) {
	onFleets(t, func(r rig) {
		db, other := &origin{}, r
		link := &faulty{Store: r.store}
		r.store = link
		a, b := r.shop(db, options{}), other.shop(db, options{})
		r.want(r.page(a, "k"), "k1")
		link.inject(fault{readOnly: true})
		r.wantErr(a.prices.Delete(r.Context(), "k"), corral.ErrStore)
		r.wantMiss(a.pages, "k")
		r.want(r.page(b, "k"), "k1")
		link.inject(fault{})
		pass(time.Second)
		r.wantMiss(b.pages, "k")
	})
}

func TestSourceThatWasReadBeforeAndAfterItsDeleteTakesTheValue(t *testing.T) {
	everywhere(t, func(r rig) {
		g, db := r.group(corral.GroupOptions{}), &origin{}
		prices := r.member(g, "prices", options{Load: db.load})
		pages := r.member(g, "pages", options{Load: func(ctx context.Context, key string) (string, error) {
			// The read that gets the old price is the last to end.
			time.AfterFunc(100*ms, func() {
				r.ok(prices.Delete(r.Context(), key))
				_, _ = prices.Get(ctx, key, nil)
			})
			values, err := prices.GetMany(ctx, []string{key, "slow"}, slowOrigin().loadMany)
			return values[key], err
		}})
		r.want(fetch(r.Context(), prices, "k", nil), "k1")
		r.want(fetch(r.Context(), pages, "k", nil), "k1")
		r.wantMiss(pages, "k")
	})
}

func TestLateJoinerOfAValueWithTooManySourcesMissesNoDelete(t *testing.T) {
	everywhere(t, func(r rig) {
		g, renders := r.group(corral.GroupOptions{}), slowOrigin()
		prices := r.member(g, "prices", options{LoadMany: (&origin{}).loadMany, BatchWindow: -1})
		pages := r.member(g, "pages", options{LoadMany: readsOf(prices, 4100, renders)})
		go fetch(r.Context(), pages, "k", nil)
		pass(100 * ms)
		r.ok(prices.Delete(r.Context(), "k4099"))
		r.want(fetch(r.Context(), pages, "k", nil), "k2")
	})
}

func TestValueOnAStandInIsKeptForASecondAtEachLevel(t *testing.T) {
	everywhere(t, func(r rig) {
		g, db, builds, renders := r.group(corral.GroupOptions{}), &origin{}, &origin{}, &origin{}
		prices := r.member(g, "prices", options{Load: db.load, TTL: time.Minute, StaleIfError: time.Hour})
		products := r.member(g, "products", options{Load: builtFrom(prices, builds), StaleIfError: time.Hour})
		pages := r.member(g, "pages", options{Load: builtFrom(products, renders)})
		r.want(fetch(r.Context(), prices, "k", nil), "k1")
		pass(2 * time.Minute)
		db.set(0, errOrigin)
		r.want(fetch(r.Context(), products, "k", nil), "k1")
		builds.set(0, errOrigin)
		pass(2 * time.Second)
		for range 15 {
			r.want(fetch(r.Context(), pages, "k", nil), "k1")
			pass(100 * ms)
		}
		r.wantLoads(renders, 2)
	})
}
