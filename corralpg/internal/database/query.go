package database

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"
)

const connectionPause = 20 * time.Millisecond

// Collect runs a query, and returns each row's only column.
//
// A server that has no connection to spare is when the feed is needed most. So if it refuses another, the query waits
// for one that the pool has.
func Collect[T any](ctx context.Context, db *DB, sql string, args ...any) (values []T, err error) {
	err = db.withConnection(ctx, func() error {
		rows, _ := db.Query(ctx, sql, args...) // the rows have the error
		values, err = pgx.CollectRows(rows, pgx.RowTo[T])
		return err
	})
	return values, err
}

// A Querier runs a query of the catalog, with no user's schema in the search_path. It returns each row's only column.
type Querier interface {
	Texts(ctx context.Context, sql string, args ...any) ([]string, error)
}

// Texts makes a DB a Querier.
func (db *DB) Texts(ctx context.Context, sql string, args ...any) ([]string, error) {
	return Collect[string](ctx, db, sql, args...)
}

// Decode runs a query whose rows are JSON.
func Decode[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	texts, err := q.Texts(ctx, sql, args...)
	if err != nil {
		return nil, err
	}
	values := make([]T, len(texts))
	for i, text := range texts {
		if err := json.Unmarshal([]byte(text), &values[i]); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// scan is Collect for a query of one row that should take a moment.
func (db *DB) scan(ctx context.Context, sql string, args []any, columns ...any) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	err := db.withConnection(ctx, func() error { return db.QueryRow(ctx, sql, args...).Scan(columns...) })
	if err != nil {
		return withCure(err, db.Config().ConnConfig.User)
	}
	return nil
}

func (db *DB) withConnection(ctx context.Context, query func() error) error {
	for {
		err := query()
		if Code(err) != tooManyConnections || db.Stat().TotalConns() == 0 {
			return err
		}
		select {
		case <-time.After(connectionPause):
		case <-ctx.Done():
			return err
		}
	}
}
