package engine_test

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

// readsOf returns a loader that reads so many keys of a cache for each of its own.
func readsOf(source *rig.Cache, each int, o *rig.Origin) rig.LoadManyFunc {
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
		return o.LoadMany(ctx, keys)
	}
}

func TestInvalidatingASourceCostsTheSameForAnyNumberOfDependents(t *testing.T) {
	cost := func(dependents int) (swaps int) {
		synctest.Test(t, func(t *testing.T) {
			link := rig.NewFaulty()
			r := rig.Rig{T: t, Store: link}
			g := r.Group(corral.GroupOptions{})
			source := r.Member(g, "source", rig.Options{Load: (&rig.Origin{}).Load})
			build := func(ctx context.Context, keys []string) (map[string]string, error) {
				_, _ = source.Get(ctx, "k", nil)
				return (&rig.Origin{}).LoadMany(ctx, keys)
			}
			outer := r.Member(g, "outer", rig.Options{LoadMany: build})
			_, err := outer.GetMany(r.Context(), rig.KeysOf(dependents), nil)
			r.OK(err)
			link.Traffic()
			r.OK(source.Delete(r.Context(), "k"))
			_, swaps = link.Traffic()
			r.WantMiss(outer, rig.KeysOf(dependents)[dependents-1])
		})
		return swaps
	}
	rig.Equal(t, "writes for 10,000 dependents, against 10", cost(10_000), cost(10))
}

func TestDeletesOfOtherKeysCostNoLoads(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g, db, renders := r.Group(corral.GroupOptions{}), &rig.Origin{Delay: 20 * ms}, rig.SlowOrigin()
		prices := r.Member(g, "prices", rig.Options{LoadMany: db.LoadMany})
		pages := r.Member(g, "pages", rig.Options{LoadMany: readsOf(prices, 20, renders)})
		done := make(chan struct{})
		go func() {
			defer close(done)
			for i := range 1000 {
				r.OK(prices.Delete(r.Context(), "unrelated"+strconv.Itoa(i)))
				time.Sleep(10 * ms)
			}
		}()
		for range 2 {
			for _, key := range rig.KeysOf(20) {
				r.OK(rig.Fetch(r.Context(), pages, key, nil).Err)
			}
		}
		<-done
		r.WantLoads(renders, 20)
	})
}

func TestHitWithSourcesIsOneStoreCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := rig.NewFaulty()
		r := rig.Rig{T: t, Store: link}
		g := r.Group(corral.GroupOptions{})
		prices := r.Member(g, "prices", rig.Options{LoadMany: (&rig.Origin{}).LoadMany})
		pages := r.Member(g, "pages", rig.Options{LoadMany: readsOf(prices, 20, &rig.Origin{})})
		r.Want(rig.Fetch(r.Context(), pages, "k", nil), "k1")
		link.Traffic()
		r.Want(rig.Fetch(r.Context(), pages, "k", nil), "k1", corral.Hit)
		if gets, swaps := link.Traffic(); len(gets) != 1 || len(gets[0]) != 21 || swaps != 0 {
			t.Errorf("reads of %v, and %d writes", gets, swaps)
		}
	})
}

func TestValueWithTooManySourcesIsKeptUntilAnyInvalidation(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		var logged rig.LogBook
		g := r.Group(corral.GroupOptions{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		prices := r.Member(g, "prices", rig.Options{LoadMany: (&rig.Origin{}).LoadMany})
		lists := r.Member(g, "lists", rig.Options{LoadMany: readsOf(prices, 4096, &rig.Origin{})})
		pages := r.Member(g, "pages", rig.Options{Load: rig.BuiltFrom(lists, &rig.Origin{})})
		sites := r.Member(g, "sites", rig.Options{Load: rig.BuiltFrom(pages, &rig.Origin{})})
		r.Want(rig.Fetch(r.Context(), sites, "k", nil), "k1")
		for _, c := range []*rig.Cache{lists, pages, sites} {
			r.Want(rig.Fetch(r.Context(), c, "k", nil), "k1", corral.Hit)
		}
		synctest.Wait()
		rig.Equal(r, "warnings", logged.Count("too many sources"), 2)

		r.OK(prices.Delete(r.Context(), "unrelated"))
		r.Want(rig.Fetch(r.Context(), lists, "k", nil), "k1", corral.Hit)
		r.WantMiss(pages, "k")
		r.WantMiss(sites, "k")
	})
}

func TestSourceThatWasReadBeforeAndAfterItsDeleteTakesTheValue(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g, db := r.Group(corral.GroupOptions{}), &rig.Origin{}
		prices := r.Member(g, "prices", rig.Options{Load: db.Load})
		pages := r.Member(g, "pages", rig.Options{Load: func(ctx context.Context, key string) (string, error) {
			// The read that gets the old price is the last to end.
			time.AfterFunc(100*ms, func() {
				r.OK(prices.Delete(r.Context(), key))
				_, _ = prices.Get(ctx, key, nil)
			})
			values, err := prices.GetMany(ctx, []string{key, "slow"}, rig.SlowOrigin().LoadMany)
			return values[key], err
		}})
		r.Want(rig.Fetch(r.Context(), prices, "k", nil), "k1")
		r.Want(rig.Fetch(r.Context(), pages, "k", nil), "k1")
		r.WantMiss(pages, "k")
	})
}

func TestLateJoinerOfAValueWithTooManySourcesMissesNoDelete(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g, renders := r.Group(corral.GroupOptions{}), rig.SlowOrigin()
		prices := r.Member(g, "prices", rig.Options{LoadMany: (&rig.Origin{}).LoadMany, BatchWindow: -1})
		pages := r.Member(g, "pages", rig.Options{LoadMany: readsOf(prices, 4100, renders)})
		go rig.Fetch(r.Context(), pages, "k", nil)
		rig.Pass(100 * ms)
		r.OK(prices.Delete(r.Context(), "k4099"))
		r.Want(rig.Fetch(r.Context(), pages, "k", nil), "k2")
	})
}

func TestValueOnAStandInIsKeptForASecondAtEachLevel(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g, db, builds, renders := r.Group(corral.GroupOptions{}), &rig.Origin{}, &rig.Origin{}, &rig.Origin{}
		prices := r.Member(g, "prices", rig.Options{Load: db.Load, TTL: time.Minute, StaleIfError: time.Hour})
		products := r.Member(g, "products", rig.Options{Load: rig.BuiltFrom(prices, builds), StaleIfError: time.Hour})
		pages := r.Member(g, "pages", rig.Options{Load: rig.BuiltFrom(products, renders)})
		r.Want(rig.Fetch(r.Context(), prices, "k", nil), "k1")
		rig.Pass(2 * time.Minute)
		db.Set(0, rig.ErrOrigin)
		r.Want(rig.Fetch(r.Context(), products, "k", nil), "k1")
		builds.Set(0, rig.ErrOrigin)
		rig.Pass(2 * time.Second)
		for range 15 {
			r.Want(rig.Fetch(r.Context(), pages, "k", nil), "k1")
			rig.Pass(100 * ms)
		}
		r.WantLoads(renders, 2)
	})
}
