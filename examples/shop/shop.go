package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/corralpg"
	"github.com/corral/corral/httpcache"
)

// A shop is one instance of the service. Instances whose groups share a store act as one cache.
type shop struct {
	db       db
	feed     *corralpg.Feed
	products *corral.Cache[int64, Product]
	prices   *corral.Cache[int64, Price]
	rankings *corral.Cache[int, []int64] // ids and not products, so that a new price does not cost a new ranking
	pages    *httpcache.Cache            // a page goes when a value that its handler read does
}

// newShop opens the caches. The group caps their loads across the fleet, and closes them.
func newShop(group *corral.Group, feed *corralpg.Feed, db db) (*shop, error) {
	products, err1 := corral.New(corral.Options[int64, Product]{
		Group: group, Name: "products", TTL: time.Hour, StaleIfError: time.Hour, LoadMany: db.products,
	})
	prices, err2 := corral.New(corral.Options[int64, Price]{
		Group: group, Name: "prices", TTL: time.Hour, StaleIfError: time.Hour, LoadMany: db.prices,
	})
	rankings, err3 := corral.New(corral.Options[int, []int64]{
		Group: group, Name: "rankings", TTL: time.Minute, KeepWarm: 10 * time.Minute, Load: db.bestSellers,
	})
	pages, err4 := httpcache.New(httpcache.Options{
		Group: group, Name: "pages", TTL: func(*http.Request) time.Duration { return time.Minute },
	})
	return &shop{db, feed, products, prices, rankings, pages}, errors.Join(err1, err2, err3, err4)
}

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

// errNotYetVisible is a write that is committed, and that the feed has yet to bring.
var errNotYetVisible = errors.New("saved, but the old price may show for 5 seconds")

// setPrice deletes nothing. It waits for the feed only so that the writer's next page has the new price.
func (s *shop) setPrice(ctx context.Context, id, cents int64) error {
	if err := s.db.setPrice(ctx, id, cents); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if s.feed.Sync(ctx) != nil {
		return errNotYetVisible
	}
	return nil
}
