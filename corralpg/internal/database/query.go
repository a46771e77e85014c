package database

import (
	"context"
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
