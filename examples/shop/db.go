package main

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral"
	"github.com/corral/corral/corralpg"
)

// A Product is a row of the catalogue.
type Product struct {
	ID   int64  `json:"id"`
	Name string `json:"name"`
}

// A Price is what a product costs.
type Price struct{ Product, Cents int64 }

// A db is the origin. Its reads have the shape of loaders, so they are passed to the caches as they are.
type db struct{ pool *pgxpool.Pool }

// pgx reports the error of a Query again when its rows are collected, so that is where it is checked. With PerKey, a
// change to one row takes that key's value, and not the whole batch's.

func (db db) products(ctx context.Context, ids []int64) (map[int64]Product, error) {
	rows, _ := db.pool.Query(corral.PerKey(ctx), `SELECT id, name FROM products WHERE id = ANY($1)`, ids)
	return byID(rows, func(p Product) int64 { return p.ID })
}

func (db db) prices(ctx context.Context, ids []int64) (map[int64]Price, error) {
	rows, _ := db.pool.Query(corral.PerKey(ctx), `SELECT product, cents FROM prices WHERE product = ANY($1)`, ids)
	return byID(rows, func(p Price) int64 { return p.Product })
}

// byID leaves out the ids that have no row, which the cache then remembers as not found.
func byID[T any](rows pgx.Rows, id func(T) int64) (map[int64]T, error) {
	list, err := pgx.CollectRows(rows, pgx.RowToStructByPos[T])
	found := make(map[int64]T, len(list))
	for _, row := range list {
		found[id(row)] = row
	}
	return found, err
}

// bestSellers is the query that must not be stampeded. It returns the ids of the n products that sell most. A ranking
// may be a minute old, so the feed is to ignore it: otherwise each sale would cost a new one.
func (db db) bestSellers(ctx context.Context, n int) ([]int64, error) {
	rows, _ := db.pool.Query(corralpg.Ignore(ctx), `
		SELECT product FROM sales WHERE sold_at > now() - interval '30 days'
		GROUP BY product ORDER BY count(*) DESC, product LIMIT $1`, n)
	return pgx.CollectRows(rows, pgx.RowTo[int64])
}

func (db db) setPrice(ctx context.Context, id, cents int64) error {
	result, err := db.pool.Exec(ctx, `UPDATE prices SET cents = $2 WHERE product = $1`, id, cents)
	if err == nil && result.RowsAffected() == 0 {
		return corral.ErrNotFound
	}
	return err
}
