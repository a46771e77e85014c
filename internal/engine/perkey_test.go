package engine_test

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

// A catalogue has products that are loaded in batches, from prices that have a tag and a source each.
type catalogue struct {
	costs, prices, products *rig.Cache
}

// newCatalogue loads the products "k" and "j" in one call of a loader.
func newCatalogue(r rig.Rig, load func(catalogue) rig.LoadManyFunc, costs rig.Options) catalogue {
	r.Helper()
	var c catalogue
	costs.Group = r.PlainGroup()
	costs.Name = "costs"
	if costs.Load == nil {
		costs.Load = (&rig.Origin{}).Load
	}
	c.costs = r.Plain(costs)
	c.prices = r.Plain(rig.Options{
		Group: costs.Group, Name: "prices",
		Load: func(ctx context.Context, key string) (string, error) { return c.costs.Get(ctx, key, nil) },
		Tags: func(key string) []string { return []string{map[string]string{"k": "t", "j": "u"}[key]} },
	})
	c.products = r.Plain(rig.Options{Group: costs.Group, Name: "products", LoadMany: load(c)})
	_, _ = c.products.GetMany(r.Context(), []string{"k", "j"}, nil) // some tests make a price fail
	return c
}

// reading returns a batch loader that makes some reads, and then succeeds whatever they gave.
func reading(reads func(ctx context.Context, c catalogue, keys []string)) func(catalogue) rig.LoadManyFunc {
	return func(c catalogue) rig.LoadManyFunc {
		o := &rig.Origin{}
		return func(ctx context.Context, keys []string) (map[string]string, error) {
			reads(ctx, c, keys)
			return o.LoadMany(ctx, keys)
		}
	}
}

func pricesPerKey(ctx context.Context, c catalogue, keys []string) {
	_, _ = c.prices.GetMany(corral.PerKey(ctx), keys, nil)
}

func wantFresh(r rig.Rig, c *rig.Cache, key string) {
	r.Helper()
	got, err := c.Peek(r.Context(), key)
	if err != nil || got.Stale {
		r.Fatalf("Peek(%q) = %+v, %v, want a fresh value", key, got, err)
	}
}

func TestPerKeyGivesASourceAndItsTagsToOneValue(t *testing.T) {
	for how, change := range rig.EveryChange {
		if how == "Clear" {
			continue // which covers every price
		}
		t.Run(how, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				c := newCatalogue(r, reading(pricesPerKey), rig.Options{})
				r.OK(change(r.Context(), c.prices))
				r.WantMiss(c.products, "k")
				wantFresh(r, c.products, "j")
			})
		})
	}
}

func TestPerKeyGivesTheSourcesOfASourceToOneValue(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := newCatalogue(r, reading(pricesPerKey), rig.Options{})
		r.OK(c.costs.Delete(r.Context(), "k"))
		r.WantMiss(c.products, "k")
		wantFresh(r, c.products, "j")
	})
}

func TestPerKeyGivesTheErrorOfASourceToOneValue(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := newCatalogue(r, reading(pricesPerKey), rig.Options{Load: restingOn("k", &rig.Origin{})})
		wantFresh(r, c.products, "k")
		rig.Pass(time.Second)
		r.WantMiss(c.products, "k")
		wantFresh(r, c.products, "j")
	})
}

func TestPerKeyKeepsTheOthersOfABatchWhenOneSourceIsNotKept(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := newCatalogue(r, reading(pricesPerKey), rig.Options{Adapt: func(key, _ string, p *corral.Policy) {
			if key == "k" {
				p.TTL = 0
			}
		}})
		r.WantMiss(c.products, "k")
		wantFresh(r, c.products, "j")
	})
}

func TestPerKeyLetsTheOthersOfABatchLoadAtOnceAfterABackoffOfOneSource(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		handOn := func(c catalogue) rig.LoadManyFunc { return productsOf(c.prices, corral.PerKey) }
		c := newCatalogue(r, handOn, rig.Options{Load: restingOn("k", &rig.Origin{})})
		r.OK(r.Read(c.products, "j").Err)
		r.WantErr(r.Read(c.products, "k").Err, corral.ErrBackoff)
	})
}

func TestSourceCountsForAWholeBatchUnlessPerKeySetsItApart(t *testing.T) {
	for name, c := range map[string]struct {
		deleted string
		reads   func(ctx context.Context, c catalogue, keys []string)
	}{
		"without PerKey": {"k", func(ctx context.Context, c catalogue, keys []string) {
			_, _ = c.prices.GetMany(ctx, keys, nil)
		}},
		"no key of the batch": {"rate", func(ctx context.Context, c catalogue, keys []string) {
			pricesPerKey(ctx, c, append([]string{"rate"}, keys...))
		}},
		"also read without it, later": {"k", func(ctx context.Context, c catalogue, keys []string) {
			pricesPerKey(ctx, c, keys)
			_, _ = c.prices.Get(ctx, "k", nil)
		}},
		"also read without it, earlier": {"k", func(ctx context.Context, c catalogue, keys []string) {
			_, _ = c.prices.Get(ctx, "k", nil)
			pricesPerKey(ctx, c, keys)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				shop := newCatalogue(r, reading(c.reads), rig.Options{})
				wantFresh(r, shop.products, "j")
				r.OK(shop.prices.Delete(r.Context(), c.deleted))
				r.WantMiss(shop.products, "k")
				r.WantMiss(shop.products, "j")
			})
		})
	}
}

// A batch loader that a marked read starts has asserted nothing, though its context has the caller's values.
func TestPerKeyMarksOnlyTheReadsOfItsOwnLoader(t *testing.T) {
	for name, read := range map[string]func(ctx context.Context, outer *rig.Cache, inner func(context.Context)){
		"outside a loader": func(ctx context.Context, _ *rig.Cache, inner func(context.Context)) {
			inner(corral.PerKey(ctx))
		},
		"in an outer loader": func(ctx context.Context, outer *rig.Cache, inner func(context.Context)) {
			_, _ = outer.GetMany(ctx, []string{"k", "j"}, func(ctx context.Context, _ []string) (map[string]string, error) {
				inner(corral.PerKey(ctx))
				return nil, nil
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				g := r.PlainGroup()
				prices := r.Plain(rig.Options{Group: g, Name: "prices", Load: (&rig.Origin{}).Load})
				products := r.Plain(rig.Options{Group: g, Name: "products"})
				read(r.Context(), r.Plain(rig.Options{Group: g, Name: "pages"}), func(ctx context.Context) {
					_, err := products.GetMany(ctx, []string{"k", "j"}, productsOf(prices, unmarked))
					r.OK(err)
				})
				wantFresh(r, products, "j")
				r.OK(prices.Delete(r.Context(), "k"))
				r.WantMiss(products, "j")
			})
		})
	}
}

func TestPerKeyPassesOnlyAValuesOwnSourcesToWhatIsBuiltFromIt(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g := r.PlainGroup()
		prices := r.Plain(rig.Options{Group: g, Name: "prices", Load: (&rig.Origin{}).Load})
		products := r.Plain(rig.Options{Group: g, Name: "products", LoadMany: productsOf(prices, corral.PerKey)})
		pages := r.Plain(rig.Options{Group: g, Name: "pages", Load: rig.BuiltFrom(products, &rig.Origin{})})
		_, err := products.GetMany(r.Context(), []string{"k", "j"}, nil)
		r.OK(err)
		r.OK(r.Read(pages, "k").Err)
		r.OK(prices.Delete(r.Context(), "j"))
		wantFresh(r, pages, "k")
		r.OK(prices.Delete(r.Context(), "k"))
		r.WantMiss(pages, "k")
	})
}
