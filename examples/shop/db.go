package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral"
)

// A Product is what a product page shows.
type Product struct {
	ID     int64  `json:"id"`
	Seller int64  `json:"seller"`
	Name   string `json:"name"`
	Cents  int64  `json:"cents"`
}

// A db is the origin. Its reads have the shape of loaders, so they are passed to the caches as they are.
type db struct{ pool *pgxpool.Pool }

// pgx reports the error of a Query again when its rows are collected, so that is where it is checked.

func (db db) product(ctx context.Context, id int64) (Product, error) {
	rows, _ := db.pool.Query(ctx, `SELECT id, seller, name, cents FROM products WHERE id = $1`, id)
	p, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[Product])
	if errors.Is(err, pgx.ErrNoRows) {
		return p, corral.ErrNotFound
	}
	return p, err
}

// products leaves out the ids that have no row, which the cache then remembers as not found.
func (db db) products(ctx context.Context, ids []int64) (map[int64]Product, error) {
	rows, _ := db.pool.Query(ctx, `SELECT id, seller, name, cents FROM products WHERE id = ANY($1)`, ids)
	list, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Product])
	if err != nil {
		return nil, err
	}
	byID := make(map[int64]Product, len(list))
	for _, p := range list {
		byID[p.ID] = p
	}
	return byID, nil
}

// bestSellers is the query that must not be stampeded. It returns the ids of the n products that sell most.
func (db db) bestSellers(ctx context.Context, n int) ([]int64, error) {
	rows, _ := db.pool.Query(ctx, `
		SELECT product FROM sales WHERE sold_at > now() - interval '30 days'
		GROUP BY product ORDER BY count(*) DESC, product LIMIT $1`, n)
	return pgx.CollectRows(rows, pgx.RowTo[int64])
}

func (db db) setPrice(ctx context.Context, id, cents int64) error {
	return db.update(ctx, `UPDATE products SET cents = $2 WHERE id = $1`, id, cents)
}

func (db db) discount(ctx context.Context, seller, percent int64) error {
	return db.update(ctx, `UPDATE products SET cents = cents * (100 - $2) / 100 WHERE seller = $1`, seller, percent)
}

func (db db) update(ctx context.Context, sql string, args ...any) error {
	result, err := db.pool.Exec(ctx, sql, args...)
	if err == nil && result.RowsAffected() == 0 {
		return corral.ErrNotFound
	}
	return err
}
