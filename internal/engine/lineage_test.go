package engine_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

func TestRefreshOfASourceTakesWhatWasBuiltFromIt(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		a, b := r.Shops(&rig.Origin{}, rig.Options{})
		r.Want(r.Page(a, "k"), "k1")
		r.Want(r.Page(b, "k"), "k1")
		_, err := b.Prices.Refresh(r.Context(), "k", nil)
		r.OK(err)
		r.WantMiss(b.Pages, "k")
		reachOthers(r, "Refresh")
		r.WantMiss(a.Pages, "k")
		r.Want(r.Page(a, "k"), "k2", corral.Loaded)
	})
}

func TestRefreshOfASourceThatFailsLeavesWhatWasBuiltFromIt(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Origin{}
		s := r.Shop(db, rig.Options{})
		r.Want(r.Page(s, "k"), "k1")
		db.Set(0, rig.ErrOrigin)
		_, err := s.Prices.Refresh(r.Context(), "k", nil)
		r.WantErr(err, rig.ErrOrigin)
		r.Want(r.Page(s, "k"), "k1", corral.Hit)
	})
}

func TestLoaderThatRefreshesItsSourceKeepsItsOwnValue(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g := r.PlainGroup()
		prices := r.Plain(rig.Options{Group: g, Name: "prices", Load: (&rig.Origin{}).Load})
		pages := r.Plain(rig.Options{Group: g, Name: "pages", Load: func(ctx context.Context, key string) (string, error) {
			return prices.Refresh(ctx, key, nil)
		}})
		wantKept(r, pages, "k")
	})
}

func TestValueBuiltFromOneThatIsNotKeptIsNotKept(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		a, b := r.Shops(&rig.Origin{}, rig.Options{Adapt: func(_, _ string, p *corral.Policy) { p.TTL = 0 }})
		r.Want(r.Page(a, "k"), "k1", corral.Loaded)
		r.Want(r.Page(a, "k"), "k2", corral.Loaded)
		r.Want(r.Page(b, "k"), "k3", corral.Loaded)
		r.WantMiss(a.Products, "k")
	})
}

func TestValueBuiltWhileItsSourceFailsIsFreshForASecond(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g := r.PlainGroup()
		db := &rig.Origin{Err: rig.ErrOrigin}
		prices := r.Plain(rig.Options{Group: g, Name: "prices", Load: db.Load})
		products := r.Plain(rig.Options{Group: g, Name: "products", Load: rig.BuiltFrom(prices, &rig.Origin{})})
		pages := r.Plain(rig.Options{Group: g, Name: "pages", Load: rig.BuiltFrom(products, &rig.Origin{})})
		r.Want(r.Read(pages, "k"), rig.ErrOrigin.Error())
		db.Set(0, nil)
		rig.Pass(999 * ms)
		r.Want(r.Read(pages, "k"), rig.ErrOrigin.Error(), corral.Hit)
		rig.Pass(ms)
		r.Want(r.Read(pages, "k"), "k2", corral.Loaded)
		wantKept(r, pages, "k")
	})
}

func TestSourceThatIsNotFoundOrAMissLeavesTheValueItsTTL(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g := r.PlainGroup()
		prices := r.Plain(rig.Options{Group: g, Name: "prices", Load: (&rig.Origin{Err: corral.ErrNotFound}).Load})
		pages := r.Plain(rig.Options{Group: g, Name: "pages", Load: func(ctx context.Context, _ string) (string, error) {
			_, notFound := prices.Get(ctx, "gone", nil)
			_, miss := prices.Peek(ctx, "unread")
			return errors.Join(notFound, miss).Error(), nil
		}})
		wantKept(r, pages, "k")
	})
}

// productsOf returns a batch loader that reads a price for each key, and hands on any error.
func productsOf(prices *rig.Cache, mark func(context.Context) context.Context) rig.LoadManyFunc {
	return func(ctx context.Context, keys []string) (map[string]string, error) {
		return prices.GetMany(mark(ctx), keys, nil)
	}
}

func unmarked(ctx context.Context) context.Context { return ctx }

// restingOn returns a loader that asks for an hour's rest when it is given that key.
func restingOn(key string, o *rig.Origin) rig.LoadFunc {
	return func(ctx context.Context, k string) (string, error) {
		if k == key {
			return "", corral.RetryAfter(rig.ErrOrigin, time.Hour)
		}
		return o.Load(ctx, k)
	}
}

func TestBackoffOfASourceDoesNotHoldTheOtherKeysOfABatch(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g := r.PlainGroup()
		prices := r.Plain(rig.Options{Group: g, Name: "prices", Load: restingOn("bad", &rig.Origin{})})
		products := r.Plain(rig.Options{Group: g, Name: "products", LoadMany: productsOf(prices, unmarked)})
		_, err := products.GetMany(r.Context(), append(rig.KeysOf(20), "bad"), nil)
		r.WantErr(err, rig.ErrOrigin)
		rig.Pass(time.Second)
		held := slices.DeleteFunc(r.FetchAll(products, rig.KeysOf(20)), func(got rig.Reply) bool { return got.Err == nil })
		r.AtMost("of 20 other keys, those that still fail after a second", len(held), 0)
	})
}

func TestLoaderThatHandsOnABackoffIsTriedAgainInASecond(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g := r.PlainGroup()
		db := &rig.Origin{Err: corral.RetryAfter(rig.ErrOrigin, time.Hour)}
		prices := r.Plain(rig.Options{Group: g, Name: "prices", Load: db.Load})
		products := r.Plain(rig.Options{Group: g, Name: "products", LoadMany: productsOf(prices, unmarked)})
		rig.Repeat(100*ms, 20*time.Second, func() {
			if r.Read(products, "k").Err == nil {
				r.Fatal("the product has a value without its price")
			}
		})
		r.WantLoads(db, 1)
		r.OK(prices.Set(r.Context(), "k", "set"))
		rig.Pass(time.Second)
		r.Want(r.Read(products, "k"), "set")
	})
}

// Each product has 256 sources, as one from a full batch has.
func TestPageOfProductsFromSixteenFullBatchesIsKept(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		var logged rig.LogBook
		g := r.Group(corral.GroupOptions{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		prices := r.Member(g, "prices", rig.Options{LoadMany: (&rig.Origin{}).LoadMany})
		products := r.Member(g, "products", rig.Options{LoadMany: readsOf(prices, 256, &rig.Origin{})})
		shown := rig.KeysOf(16)
		for _, key := range shown {
			r.OK(r.Read(products, key).Err)
		}
		renders := &rig.Origin{}
		pages := r.Member(g, "pages", rig.Options{Load: func(ctx context.Context, key string) (string, error) {
			_, err := products.GetMany(ctx, shown, nil)
			r.OK(err)
			return renders.Load(ctx, key)
		}})
		loads := renders.Calls(func() { rig.Repeat(time.Second, 10*time.Second, func() { r.OK(r.Read(pages, "k").Err) }) })
		r.AtMost("loads for 10 reads", loads, 1)
		rig.Equal(r, "warnings", logged.Count("too many sources"), 1)

		r.OK(prices.Delete(r.Context(), shown[15]+"0"))
		r.WantMiss(pages, "k")
	})
}

func TestHitReadsFewRecordsHoweverManyTagsAreInherited(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		r, way := r.TroubledRig()
		_, pages := r.OverloadedPage(r.Group(corral.GroupOptions{}))
		r.Want(r.Read(pages, "k"), "k1")
		synctest.Wait()
		way.KeysRead.Store(0)
		r.Want(r.Read(pages, "k"), "k1", corral.Hit)
		r.AtMost("records read by a hit", int(way.KeysRead.Load()), 3)
	})
}

func TestValueWithTooManySourcesGoesOnEveryKindOfChangeInItsGroup(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		r.Store = rig.Pushless{Store: r.Store}
		g := r.Group(corral.GroupOptions{})
		absent := r.Member(g, "absent", rig.Options{LoadMany: (&rig.Origin{}).LoadMany})
		renders := &rig.Origin{}
		pages := r.Member(g, "pages", rig.Options{Load: func(ctx context.Context, key string) (string, error) {
			for _, source := range rig.Numbers(0, 4097) {
				_, _ = absent.Peek(ctx, source) // a miss names a source too
			}
			return renders.Load(ctx, key)
		}})
		elsewhere := r.Member(r.Group(corral.GroupOptions{}), "unrelated", rig.Options{Load: (&rig.Origin{}).Load})
		for how, change := range rig.EveryChange {
			wantKept(r, pages, "page")
			r.OK(change(r.Context(), elsewhere))
			reachOthers(r, how)
			r.WantMiss(pages, "page")
		}
	})
}
