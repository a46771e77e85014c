package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral"
	"github.com/corral/corral/store"
)

// A shop is one instance of the service. Instances that share a store act as one cache.
type shop struct {
	db       db
	products *corral.Cache[int64, Product]
	rankings *corral.Cache[int, []int64] // ids and not products, so that a new price does not cost a new ranking
}

func newShop(pool *pgxpool.Pool, s store.Store, storeTimeout time.Duration) (*shop, error) {
	// However many keys go cold at once, loads leave half of the connections to writes.
	limiter := corral.NewLimiter(max(int(pool.Config().MaxConns)/2, 1))

	products, err := corral.New(corral.Options[int64, Product]{
		Name:         "products",
		Store:        s,
		StoreTimeout: storeTimeout,
		TTL:          10 * time.Minute, // long, since every write invalidates
		StaleIfError: time.Hour,
		Limiter:      limiter,
		Adapt: func(_ int64, p Product, policy *corral.Policy) {
			policy.Tags = []string{sellerTag(p.Seller)}
		},
	})
	if err != nil {
		return nil, err
	}
	rankings, err := corral.New(corral.Options[int, []int64]{
		Name:         "rankings",
		Store:        s,
		StoreTimeout: storeTimeout,
		TTL:          30 * time.Second,
		StaleFor:     5 * time.Minute, // the first visitor after a quiet spell need not wait
		StaleIfError: time.Hour,
		NearTTL:      5 * time.Second, // the hottest key is answered from memory
		Limiter:      limiter,
	})
	if err != nil {
		return nil, errors.Join(err, products.Close())
	}
	return &shop{db{pool}, products, rankings}, nil
}

func (s *shop) Close() error { return errors.Join(s.products.Close(), s.rankings.Close()) }

func sellerTag(seller int64) string { return fmt.Sprintf("seller:%d", seller) }

func (s *shop) product(ctx context.Context, id int64) (Product, error) {
	return s.products.Get(ctx, id, s.db.product)
}

// list returns the products that exist, in the order asked for. It shares its entries with the product pages.
func (s *shop) list(ctx context.Context, ids []int64) ([]Product, error) {
	byID, err := s.products.GetMany(ctx, ids, s.db.products)
	if err != nil {
		return nil, err
	}
	list := make([]Product, 0, len(byID))
	for _, id := range ids {
		if p, ok := byID[id]; ok {
			list = append(list, p)
		}
	}
	return list, nil
}

func (s *shop) trending(ctx context.Context) ([]Product, error) {
	ids, err := s.rankings.Get(ctx, 10, s.db.bestSellers)
	if err != nil {
		return nil, err
	}
	return s.list(ctx, ids)
}

func (s *shop) setPrice(ctx context.Context, id, cents int64) error {
	return write(ctx,
		func(ctx context.Context) error { return s.db.setPrice(ctx, id, cents) },
		func(ctx context.Context) error { return s.products.Delete(ctx, id) })
}

func (s *shop) discount(ctx context.Context, seller, percent int64) error {
	return write(ctx,
		func(ctx context.Context) error { return s.db.discount(ctx, seller, percent) },
		func(ctx context.Context) error { return s.products.DeleteTags(ctx, sellerTag(seller)) })
}

// errNotYetVisible is a write that is committed, while its invalidation is still being retried.
var errNotYetVisible = errors.New("saved, but the old price may show for a while")

// write commits first and invalidates after: the other way round, a load in between would cache the old row.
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
