package rig

import (
	"context"
	"time"

	"github.com/corral/corral"
)

// A Service is one process with default options. Its prices have the tag "t".
type Service struct {
	Prices *Cache
	Front  *Cache // what its clients read: the prices, or in a group the pages that are built from them
	Close  func() error
}

// Service starts a process, with a lone cache or a group.
func (r Rig) Service(db *Database, grouped bool) Service {
	r.Helper()
	o := Options{Load: db.Read, Adapt: Tagged("t")}
	if !grouped {
		prices := r.Plain(o)
		return Service{prices, prices, prices.Close}
	}
	o.Name = "prices"
	o.Group = r.PlainGroup()
	prices := r.Plain(o)
	pages := r.Plain(Options{Name: "pages", Group: o.Group, Load: func(ctx context.Context, key string) (string, error) {
		return prices.Get(ctx, key, nil)
	}})
	return Service{prices, pages, o.Group.Close}
}

// A Shop is one process's group: a page is built from a product, and that from a price.
type Shop struct {
	*corral.Group
	Prices, Products, Pages *Cache
	Renders                 *Origin // counts the loads of pages, and can slow them once they have their product
}

// BuiltFrom returns a loader that reads the same key of another cache. Whatever that gives becomes its value.
func BuiltFrom(source *Cache, o *Origin) LoadFunc {
	return func(ctx context.Context, key string) (string, error) {
		value, err := source.Get(ctx, key, nil)
		if err != nil {
			value = err.Error()
		}
		_, err = o.Load(ctx, key)
		return value, err
	}
}

// Shop starts a process whose prices have these options.
func (r Rig) Shop(db *Origin, prices Options) Shop {
	r.Helper()
	s := Shop{Group: r.Group(corral.GroupOptions{}), Renders: &Origin{}}
	prices.Load, prices.Tags = db.Load, func(key string) []string { return []string{"price of " + key} }
	s.Prices = r.Member(s.Group, "prices", prices)
	s.Products = r.Member(s.Group, "products", Options{Load: BuiltFrom(s.Prices, &Origin{})})
	s.Pages = r.Member(s.Group, "pages", Options{Load: BuiltFrom(s.Products, s.Renders), StaleFor: time.Hour})
	return s
}

// Shops returns two processes, which without a store are one.
func (r Rig) Shops(db *Origin, prices Options) (a, b Shop) {
	if a = r.Shop(db, prices); r.Store == nil {
		return a, a
	}
	return a, r.Shop(db, prices)
}

// Page reads a page.
func (r Rig) Page(s Shop, key string) Reply { return Fetch(r.Context(), s.Pages, key, nil) }

// PriceDeletions has each way to remove the price of "k", after which its page says "k2".
var PriceDeletions = map[string]func(context.Context, Shop) error{
	"Delete":            func(ctx context.Context, s Shop) error { return s.Prices.Delete(ctx, "k") },
	"Set":               func(ctx context.Context, s Shop) error { return s.Prices.Set(ctx, "k", "k2") },
	"DeleteTags":        func(ctx context.Context, s Shop) error { return s.Pages.DeleteTags(ctx, "price of k") },
	"group DeleteTags":  func(ctx context.Context, s Shop) error { return s.DeleteTags(ctx, "price of k") },
	"Clear":             func(ctx context.Context, s Shop) error { return s.Prices.Clear(ctx) },
	"Clear of the shop": func(ctx context.Context, s Shop) error { return s.Clear(ctx) },
}

// OverloadedPage returns pages whose one source each, a list, has more tags than a value can list.
func (r Rig) OverloadedPage(g *corral.Group) (lists, pages *Cache) {
	lists = r.Member(g, "lists", Options{Load: (&Origin{}).Load, Adapt: Tagged(Numbers(0, 4100)...)})
	return lists, r.Member(g, "pages", Options{Load: BuiltFrom(lists, &Origin{})})
}
