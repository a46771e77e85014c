package pgtest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
)

func TestTransactions(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+`create role app login;
		create view buyers as select o.id, name from orders o join users u on u.id = o.user_id;
		grant select on buyers to app;`)
	w.setup()
	n := w.node(nodeOptions{})
	const nameSQL = "select name from users where id = 1"

	n.each("the caller's", func(w *world) {
		tx, err := n.db.Begin(w.Context())
		w.ok(err)
		_, err = tx.Exec(w.Context(), "update users set name = 'never' where id = 1")
		w.ok(err)
		pageBy := func(db querier) string {
			page, err := n.pages.Get(w.Context(), "name", func(ctx context.Context, _ string) (string, error) {
				return n.tryLoader(ctx, "name", loaderOf(db, nameSQL))
			})
			w.ok(err)
			return page
		}
		if own, other := pageBy(tx), pageBy(n.db); own != "(never)" || other != `("user 1")` {
			w.Errorf("%s: the transaction got %s, and another caller %s", wrongRead, own, other)
		}
		w.ok(tx.Rollback(w.Context()))
		w.wantText(n.log.String(), "its transaction was not begun with the loader's context")
	})

	n.each("a loader's own, whose snapshot is older than a query", func(w *world) {
		var first sync.Once
		load := func(ctx context.Context) (text string, _ error) {
			err := pgx.BeginTxFunc(ctx, n.db, pgx.TxOptions{}, func(tx pgx.Tx) error {
				_, setErr := tx.Exec(ctx, "set transaction isolation level repeatable read")
				_, snapshotErr := tx.Exec(ctx, "select 1")
				first.Do(func() {
					_, err := w.db.Exec(w.Context(), "update users set name = 'meanwhile' where id = 1")
					setErr = errors.Join(setErr, err, n.Sync(w.Context()))
				})
				var err error
				text, err = runQuery(ctx, tx, nameSQL)
				return errors.Join(setErr, snapshotErr, err)
			})
			return text, err
		}
		n.load("snapshot", load)
		n.wantLoaded("snapshot", load, "(meanwhile)")
	})

	n.each("the tracer leaves it as it was", func(w *world) {
		conn := n.dial(w.as("app"))
		const settings = `select current_setting('enable_seqscan'), current_setting('search_path'),
			(select count(*) from pg_prepared_statements where name like 'corral%')`
		n.wantLoaded("left", func(ctx context.Context) (text string, _ error) {
			err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
				// The role may not probe the view's tables. Only pgx's simple protocol can run the second query.
				_, viewErr := runQuery(ctx, tx, "select name from buyers where id = $1", 1)
				_, simpleErr := tx.Exec(ctx, "select $1 is null", pgx.QueryExecModeSimpleProtocol, 1)
				var err error
				text, err = runQuery(ctx, tx, settings)
				return errors.Join(viewErr, simpleErr, err)
			})
			_, refused := runQuery(ctx, conn, nameSQL)
			after, afterErr := runQuery(ctx, conn, settings)
			return fmt.Sprint(text == after, " ", text, " ", refused), errors.Join(err, afterErr)
		}, `true (on,"""$user"", public",0) ERROR: permission denied for table users (SQLSTATE 42501)`)
	})

	n.each("SET TRANSACTION still comes before the first query", func(w *world) {
		snapshot := w.begin("set transaction isolation level repeatable read")
		var id string
		w.ok(snapshot.QueryRow(w.Context(), "select pg_export_snapshot()").Scan(&id))
		const repeatable = "set transaction isolation level repeatable read"
		for _, statements := range [][]string{
			{repeatable, "set transaction snapshot '" + id + "'"}, {repeatable + "; select 1"}, {"show timezone", repeatable},
		} {
			n.load("set", func(ctx context.Context) (string, error) {
				return "", pgx.BeginFunc(ctx, n.db, func(tx pgx.Tx) (err error) {
					for _, sql := range statements {
						_, execErr := tx.Exec(ctx, sql)
						err = errors.Join(err, execErr)
					}
					return err
				})
			})
		}
	})

	n.each("round trips", func(w *world) { testRoundTrips(w, n) })
}

func testRoundTrips(w *world, n *node) {
	var writes atomic.Int64
	conn := n.dialWatched(func([]byte) { writes.Add(1) })
	byKey := loaderOf(conn, "select name from users where id = $1", 1)
	join := loaderOf(conn, buyerSQL, 1)
	n.load("to plan one", byKey)
	n.load("to plan the other", join)
	n.load("to plan a third", loaderOf(conn, "select name from users where id = 1"))

	for _, c := range []struct {
		name     string
		load     loader
		inLoader bool
		want     int64
	}{
		{"outside a loader", join, false, 1},
		{"in a loader", byKey, true, 2},
		{"with a probe", join, true, 3},
		{"with another comment", loaderOf(conn, "select name /* trace 7 */ from users where id = $1", 1), true, 2},
		{"with another constant", loaderOf(conn, "select name from users where id = 2"), true, 3},
	} {
		writes.Store(0)
		if c.inLoader {
			n.load(c.name, c.load)
		} else {
			_, err := c.load(w.Context())
			w.ok(err)
		}
		if got := writes.Load(); got != c.want {
			w.Errorf("a query %s took %d round trips, want %d", c.name, got, c.want)
		}
	}
}
