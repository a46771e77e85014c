package corral_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
)

func TestRefreshOfASourceTakesWhatWasBuiltFromIt(t *testing.T) {
	everywhere(t, func(r rig) {
		a, b := r.shops(&origin{}, options{})
		r.want(r.page(a, "k"), "k1")
		r.want(r.page(b, "k"), "k1")
		_, err := b.prices.Refresh(r.Context(), "k", nil)
		r.ok(err)
		r.wantMiss(b.pages, "k")
		r.reachOthers("Refresh")
		r.wantMiss(a.pages, "k")
		r.want(r.page(a, "k"), "k2", corral.Loaded)
	})
}

func TestRefreshOfASourceThatFailsLeavesWhatWasBuiltFromIt(t *testing.T) {
	everywhere(t, func(r rig) {
		db := &origin{}
		s := r.shop(db, options{})
		r.want(r.page(s, "k"), "k1")
		db.set(0, errOrigin)
		_, err := s.prices.Refresh(r.Context(), "k", nil)
		r.wantErr(err, errOrigin)
		r.want(r.page(s, "k"), "k1", corral.Hit)
	})
}

func TestLoaderThatRefreshesItsSourceKeepsItsOwnValue(t *testing.T) {
	everywhere(t, func(r rig) {
		g := r.plainGroup()
		prices := r.plain(options{Group: g, Name: "prices", Load: (&origin{}).load})
		pages := r.plain(options{Group: g, Name: "pages", Load: func(ctx context.Context, key string) (string, error) {
			return prices.Refresh(ctx, key, nil)
		}})
		r.wantKept(pages, "k")
	})
}

func TestValueBuiltFromOneThatIsNotKeptIsNotKept(t *testing.T) {
	everywhere(t, func(r rig) {
		a, b := r.shops(&origin{}, options{Adapt: func(_, _ string, p *corral.Policy) { p.TTL = 0 }})
		r.want(r.page(a, "k"), "k1", corral.Loaded)
		r.want(r.page(a, "k"), "k2", corral.Loaded)
		r.want(r.page(b, "k"), "k3", corral.Loaded)
		r.wantMiss(a.products, "k")
	})
}

func TestValueBuiltWhileItsSourceFailsIsFreshForASecond(t *testing.T) {
	everywhere(t, func(r rig) {
		g := r.plainGroup()
		db := &origin{err: errOrigin}
		prices := r.plain(options{Group: g, Name: "prices", Load: db.load})
		products := r.plain(options{Group: g, Name: "products", Load: builtFrom(prices, &origin{})})
		pages := r.plain(options{Group: g, Name: "pages", Load: builtFrom(products, &origin{})})
		r.want(r.read(pages, "k"), errOrigin.Error())
		db.set(0, nil)
		pass(999 * ms)
		r.want(r.read(pages, "k"), errOrigin.Error(), corral.Hit)
		pass(ms)
		r.want(r.read(pages, "k"), "k2", corral.Loaded)
		r.wantKept(pages, "k")
	})
}

func TestSourceThatIsNotFoundOrAMissLeavesTheValueItsTTL(t *testing.T) {
	everywhere(t, func(r rig) {
		g := r.plainGroup()
		prices := r.plain(options{Group: g, Name: "prices", Load: (&origin{err: corral.ErrNotFound}).load})
		pages := r.plain(options{Group: g, Name: "pages", Load: func(ctx context.Context, _ string) (string, error) {
			_, notFound := prices.Get(ctx, "gone", nil)
			_, miss := prices.Peek(ctx, "unread")
			return errors.Join(notFound, miss).Error(), nil
		}})
		r.wantKept(pages, "k")
	})
}

// productsOf returns a batch loader that reads a price for each key, and hands on any error.
func productsOf(prices *cache, mark func(context.Context) context.Context) loadManyFunc {
	return func(ctx context.Context, keys []string) (map[string]string, error) {
		return prices.GetMany(mark(ctx), keys, nil)
	}
}

func unmarked(ctx context.Context) context.Context { return ctx }

// restingOn returns a loader that asks for an hour's rest when it is given that key.
func restingOn(key string, o *origin) loadFunc {
	return func(ctx context.Context, k string) (string, error) {
		if k == key {
			return "", corral.RetryAfter(errOrigin, time.Hour)
		}
		return o.load(ctx, k)
	}
}

func TestBackoffOfASourceDoesNotHoldTheOtherKeysOfABatch(t *testing.T) {
	everywhere(t, func(r rig) {
		g := r.plainGroup()
		prices := r.plain(options{Group: g, Name: "prices", Load: restingOn("bad", &origin{})})
		products := r.plain(options{Group: g, Name: "products", LoadMany: productsOf(prices, unmarked)})
		_, err := products.GetMany(r.Context(), append(keysOf(20), "bad"), nil)
		r.wantErr(err, errOrigin)
		pass(time.Second)
		held := slices.DeleteFunc(r.fetchAll(products, keysOf(20)), func(got reply) bool { return got.err == nil })
		r.atMost("of 20 other keys, those that still fail after a second", len(held), 0)
	})
}

func TestLoaderThatHandsOnABackoffIsTriedAgainInASecond(t *testing.T) {
	everywhere(t, func(r rig) {
		g := r.plainGroup()
		db := &origin{err: corral.RetryAfter(errOrigin, time.Hour)}
		prices := r.plain(options{Group: g, Name: "prices", Load: db.load})
		products := r.plain(options{Group: g, Name: "products", LoadMany: productsOf(prices, unmarked)})
		repeat(100*ms, 20*time.Second, func() {
			if r.read(products, "k").err == nil {
				r.Fatal("the product has a value without its price")
			}
		})
		r.wantLoads(db, 1)
		r.ok(prices.Set(r.Context(), "k", "set"))
		pass(time.Second)
		r.want(r.read(products, "k"), "set")
	})
}

// Each product has 256 sources, as one from a full batch has.
func TestPageOfProductsFromSixteenFullBatchesIsKept(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		var logged logBook
		g := r.group(corral.GroupOptions{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		prices := r.member(g, "prices", options{LoadMany: (&origin{}).loadMany})
		products := r.member(g, "products", options{LoadMany: readsOf(prices, 256, &origin{})})
		shown := keysOf(16)
		for _, key := range shown {
			r.ok(r.read(products, key).err)
		}
		renders := &origin{}
		pages := r.member(g, "pages", options{Load: func(ctx context.Context, key string) (string, error) {
			_, err := products.GetMany(ctx, shown, nil)
			r.ok(err)
			return renders.load(ctx, key)
		}})
		loads := renders.calls(func() { repeat(time.Second, 10*time.Second, func() { r.ok(r.read(pages, "k").err) }) })
		r.atMost("loads for 10 reads", loads, 1)
		equal(r, "warnings", logged.count("too many sources"), 1)

		r.ok(prices.Delete(r.Context(), shown[15]+"0"))
		r.wantMiss(pages, "k")
	})
}

// overloadedPage returns pages whose one source each, a list, has more tags than a value can list.
func (r rig) overloadedPage(g *corral.Group) (lists, pages *cache) {
	lists = r.member(g, "lists", options{Load: (&origin{}).load, Adapt: tagged(numbers(0, 4100)...)})
	return lists, r.member(g, "pages", options{Load: builtFrom(lists, &origin{})})
}

func TestHitReadsFewRecordsHoweverManyTagsAreInherited(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		r, way := r.troubledRig()
		_, pages := r.overloadedPage(r.group(corral.GroupOptions{}))
		r.want(r.read(pages, "k"), "k1")
		synctest.Wait()
		way.keysRead.Store(0)
		r.want(r.read(pages, "k"), "k1", corral.Hit)
		r.atMost("records read by a hit", int(way.keysRead.Load()), 3)
	})
}

func TestValueWithTooManySourcesGoesOnEveryKindOfChangeInItsGroup(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		r.store = pushless{r.store}
		g := r.group(corral.GroupOptions{})
		absent := r.member(g, "absent", options{LoadMany: (&origin{}).loadMany})
		renders := &origin{}
		pages := r.member(g, "pages", options{Load: func(ctx context.Context, key string) (string, error) {
			for _, source := range numbers(0, 4097) {
				_, _ = absent.Peek(ctx, source) // a miss names a source too
			}
			return renders.load(ctx, key)
		}})
		elsewhere := r.member(r.group(corral.GroupOptions{}), "unrelated", options{Load: (&origin{}).load})
		for how, change := range everyChange {
			r.wantKept(pages, "page")
			r.ok(change(r.Context(), elsewhere))
			r.reachOthers(how)
			r.wantMiss(pages, "page")
		}
	})
}
