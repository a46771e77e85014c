package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/httpcache"
)

// A shop is one instance of the service. Instances whose groups share a store act as one cache.
type shop struct {
	db       db
	products *corral.Cache[int64, Product]
	prices   *corral.Cache[int64, Price]
	rankings *corral.Cache[int, []int64] // ids and not products, so that a new price does not cost a new ranking
	pages    *httpcache.Cache            // a page goes when a value that its handler read does
}

// newShop opens the caches. The group caps their loads across the fleet, and closes them.
func newShop(group *corral.Group, db db) (*shop, error) {
	products, err1 := corral.New(corral.Options[int64, Product]{
		Group: group, Name: "products", TTL: time.Hour, StaleIfError: time.Hour, LoadMany: db.products,
	})
	prices, err2 := corral.New(corral.Options[int64, Price]{
		Group: group, Name: "prices", TTL: 10 * time.Minute, StaleIfError: time.Hour, LoadMany: db.prices,
		Adapt: func(_ int64, p Price, policy *corral.Policy) { policy.Tags = []string{sellerTag(p.Seller)} },
	})
	rankings, err3 := corral.New(corral.Options[int, []int64]{
		Group: group, Name: "rankings", TTL: time.Minute, KeepWarm: 10 * time.Minute, Load: db.bestSellers,
	})
	pages, err4 := httpcache.New(httpcache.Options{
		Group: group, Name: "pages", TTL: func(*http.Request) time.Duration { return time.Minute },
	})
	return &shop{db, products, prices, rankings, pages}, errors.Join(err1, err2, err3, err4)
}

func sellerTag(seller int64) string { return fmt.Sprintf("seller:%d", seller) }

// An Offer is what a page shows of a product.
type Offer struct {
	Product
	Cents int64 `json:"cents"`
}

// offers returns the products that are for sale, in the order asked for.
func (s *shop) offers(ctx context.Context, ids ...int64) (offers []Offer, err error) {
	products, err1 := s.products.GetMany(ctx, ids, nil)
	prices, err2 := s.prices.GetMany(ctx, ids, nil)
	for _, id := range ids {
		if price, ok := prices[id]; ok {
			offers = append(offers, Offer{products[id], price.Cents})
		}
	}
	return offers, errors.Join(err1, err2)
}

func (s *shop) setPrice(ctx context.Context, id, cents int64) error {
	return write(ctx,
		func(ctx context.Context) error { return s.db.setPrice(ctx, id, cents) },
		func(ctx context.Context) error { return s.prices.Delete(ctx, id) })
}

func (s *shop) discount(ctx context.Context, seller, percent int64) error {
	return write(ctx,
		func(ctx context.Context) error { return s.db.discount(ctx, seller, percent) },
		func(ctx context.Context) error { return s.prices.DeleteTags(ctx, sellerTag(seller)) })
}

// errNotYetVisible is a write that is committed, while its invalidation is still being retried.
var errNotYetVisible = errors.New("saved, but the old price may show for a while")

// write commits first and invalidates after: the other way round, a load in between would cache the old row, and only
// OriginLag would limit for how long.
func write(ctx context.Context, commit, invalidate func(context.Context) error) error {
	// If a client that hangs up could end the wait for the commit, the invalidation might overtake it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	commitErr := commit(ctx)
	invalidateErr := invalidate(ctx) // even after an error, which may be a commit whose reply was lost
	if commitErr == nil && invalidateErr != nil {
		return errNotYetVisible
	}
	return commitErr
}
