package corral_test

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral"
)

// A catalogue has products that are loaded in batches, from prices that have a tag and a source each.
type catalogue struct {
	costs, prices, products *cache
}

// catalogue loads the products "k" and "j" in one call of a loader.
func (r rig) catalogue(load func(catalogue) loadManyFunc, costs options) catalogue {
	r.Helper()
	var c catalogue
	costs.Group = r.plainGroup()
	costs.Name = "costs"
	if costs.Load == nil {
		costs.Load = (&origin{}).load
	}
	c.costs = r.plain(costs)
	c.prices = r.plain(options{
		Group: costs.Group, Name: "prices",
		Load: func(ctx context.Context, key string) (string, error) { return c.costs.Get(ctx, key, nil) },
		Tags: func(key string) []string { return []string{map[string]string{"k": "t", "j": "u"}[key]} },
	})
	c.products = r.plain(options{Group: costs.Group, Name: "products", LoadMany: load(c)})
	_, _ = c.products.GetMany(r.Context(), []string{"k", "j"}, nil) // some tests make a price fail
	return c
}

// reading returns a batch loader that makes some reads, and then succeeds whatever they gave.
func reading(reads func(ctx context.Context, c catalogue, keys []string)) func(catalogue) loadManyFunc {
	return func(c catalogue) loadManyFunc {
		o := &origin{}
		return func(ctx context.Context, keys []string) (map[string]string, error) {
			reads(ctx, c, keys)
			return o.loadMany(ctx, keys)
		}
	}
}

func pricesPerKey(ctx context.Context, c catalogue, keys []string) {
	_, _ = c.prices.GetMany(corral.PerKey(ctx), keys, nil)
}

func (r rig) wantFresh(c *cache, key string) {
	r.Helper()
	got, err := c.Peek(r.Context(), key)
	if err != nil || got.Stale {
		r.Fatalf("Peek(%q) = %+v, %v, want a fresh value", key, got, err)
	}
}

func TestPerKeyGivesASourceAndItsTagsToOneValue(t *testing.T) {
	for how, change := range everyChange {
		if how == "Clear" {
			continue // which covers every price
		}
		t.Run(how, func(t *testing.T) {
			everywhere(t, func(r rig) {
				c := r.catalogue(reading(pricesPerKey), options{})
				r.ok(change(r.Context(), c.prices))
				r.wantMiss(c.products, "k")
				r.wantFresh(c.products, "j")
			})
		})
	}
}

func TestPerKeyGivesTheSourcesOfASourceToOneValue(t *testing.T) {
	everywhere(t, func(r rig) {
		c := r.catalogue(reading(pricesPerKey), options{})
		r.ok(c.costs.Delete(r.Context(), "k"))
		r.wantMiss(c.products, "k")
		r.wantFresh(c.products, "j")
	})
}

func TestPerKeyGivesTheErrorOfASourceToOneValue(t *testing.T) {
	everywhere(t, func(r rig) {
		c := r.catalogue(reading(pricesPerKey), options{Load: restingOn("k", &origin{})})
		r.wantFresh(c.products, "k")
		pass(time.Second)
		r.wantMiss(c.products, "k")
		r.wantFresh(c.products, "j")
	})
}

func TestPerKeyKeepsTheOthersOfABatchWhenOneSourceIsNotKept(t *testing.T) {
	everywhere(t, func(r rig) {
		c := r.catalogue(reading(pricesPerKey), options{Adapt: func(key, _ string, p *corral.Policy) {
			if key == "k" {
				p.TTL = 0
			}
		}})
		r.wantMiss(c.products, "k")
		r.wantFresh(c.products, "j")
	})
}

func TestPerKeyLetsTheOthersOfABatchLoadAtOnceAfterABackoffOfOneSource(t *testing.T) {
	everywhere(t, func(r rig) {
		handOn := func(c catalogue) loadManyFunc { return productsOf(c.prices, corral.PerKey) }
		c := r.catalogue(handOn, options{Load: restingOn("k", &origin{})})
		r.ok(r.read(c.products, "j").err)
		r.wantErr(r.read(c.products, "k").err, corral.ErrBackoff)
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
			everywhere(t, func(r rig) {
				shop := r.catalogue(reading(c.reads), options{})
				r.wantFresh(shop.products, "j")
				r.ok(shop.prices.Delete(r.Context(), c.deleted))
				r.wantMiss(shop.products, "k")
				r.wantMiss(shop.products, "j")
			})
		})
	}
}

// A batch loader that a marked read starts has asserted nothing, though its context has the caller's values.
func TestPerKeyMarksOnlyTheReadsOfItsOwnLoader(t *testing.T) {
	for name, read := range map[string]func(ctx context.Context, outer *cache, inner func(context.Context)){
		"outside a loader": func(ctx context.Context, _ *cache, inner func(context.Context)) { inner(corral.PerKey(ctx)) },
		"in an outer loader": func(ctx context.Context, outer *cache, inner func(context.Context)) {
			_, _ = outer.GetMany(ctx, []string{"k", "j"}, func(ctx context.Context, _ []string) (map[string]string, error) {
				inner(corral.PerKey(ctx))
				return nil, nil
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r rig) {
				g := r.plainGroup()
				prices := r.plain(options{Group: g, Name: "prices", Load: (&origin{}).load})
				products := r.plain(options{Group: g, Name: "products"})
				read(r.Context(), r.plain(options{Group: g, Name: "pages"}), func(ctx context.Context) {
					_, err := products.GetMany(ctx, []string{"k", "j"}, productsOf(prices, unmarked))
					r.ok(err)
				})
				r.wantFresh(products, "j")
				r.ok(prices.Delete(r.Context(), "k"))
				r.wantMiss(products, "j")
			})
		})
	}
}

func TestPerKeyPassesOnlyAValuesOwnSourcesToWhatIsBuiltFromIt(t *testing.T) {
	everywhere(t, func(r rig) {
		g := r.plainGroup()
		prices := r.plain(options{Group: g, Name: "prices", Load: (&origin{}).load})
		products := r.plain(options{Group: g, Name: "products", LoadMany: productsOf(prices, corral.PerKey)})
		pages := r.plain(options{Group: g, Name: "pages", Load: builtFrom(products, &origin{})})
		_, err := products.GetMany(r.Context(), []string{"k", "j"}, nil)
		r.ok(err)
		r.ok(r.read(pages, "k").err)
		r.ok(prices.Delete(r.Context(), "j"))
		r.wantFresh(pages, "k")
		r.ok(prices.Delete(r.Context(), "k"))
		r.wantMiss(pages, "k")
	})
}
