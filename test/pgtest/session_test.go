package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/corralpg"
	"github.com/corral/corral/internal/testserver"
)

const tenants = `
	create role app login;
	create schema a; create table a.notes (id int primary key, body text); insert into a.notes values (1, 'a');
	create schema b; create table b.notes (id int primary key, body text); insert into b.notes values (1, 'b');
	create function enter(text) returns text language sql as $$select set_config('search_path', $1, false)$$;

	create table members (tenant text primary key, active bool);
	insert into members values ('a', true), ('b', true);
	create table files (id int primary key, tenant text, user_id int);
	insert into files values (1, 'a', 1), (2, 'b', 2);
	alter table files enable row level security;
	create policy own on files using (tenant = current_setting('app.tenant')
		and exists (select from members m where m.tenant = files.tenant and active));
	create view all_files as select * from files; -- whose owner is past the policy
	create function file_ids() returns setof int language plpgsql as 'begin return query select id from files; end';
	create function ids_of(t text) returns setof int language plpgsql
		as $$begin return query execute 'select id from ' || t; end$$;
	create function shown() returns text language plpgsql as 'declare t text; begin show app.tenant into t; return t; end';
	create function given(t text default current_setting('app.tenant')) returns text language sql as 'select t';
	create view tenant as values (current_setting('app.tenant')), ('');
	grant usage on schema a, b to app;
	grant select on all tables in schema a, b, public to app;`

// dial opens one traced connection.
func (n *node) dial(url string, change ...func(*pgx.ConnConfig)) *pgx.Conn {
	n.w.Helper()
	config, err := pgx.ParseConfig(url)
	n.w.ok(err)
	config.Tracer = n.Tracer()
	for _, change := range change {
		change(config)
	}
	conn, err := pgx.ConnectConfig(n.w.Context(), config)
	n.w.ok(err)
	n.w.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

func (w *world) execOn(conn *pgx.Conn, sql string, args ...any) {
	w.Helper()
	_, err := conn.Exec(w.Context(), sql, args...)
	w.ok(err)
}

func loaderOf(db querier, sql string, args ...any) loader {
	return func(ctx context.Context) (string, error) { return runQuery(ctx, db, sql, args...) }
}

// each runs subtests in turn, with the node's world set to theirs.
func (n *node) each(name string, test func(w *world)) {
	parent := n.w
	defer func() { n.w = parent }()
	parent.Run(name, func(t *testing.T) {
		n.w = parent.in(t)
		test(n.w)
	})
}

func TestSessions(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+tenants)
	w.setup()
	n := w.node(nodeOptions{})

	n.each("each schema has its own dependencies", func(w *world) {
		conn := n.dial(w.as("app"))
		note := loaderOf(conn, "select body from notes where id = 1")
		w.execOn(conn, "set search_path = a")
		n.wantLoaded("a's note", note, "(a)")
		w.execOn(conn, "select public.enter('b')")
		n.wantLoaded("b's note", note, "(b)")
		entering := func(ctx context.Context) (string, error) {
			_, err := note(ctx)
			_, enterErr := conn.Exec(ctx, "set search_path = a")
			text, noteErr := note(ctx)
			return text, errors.Join(err, enterErr, noteErr)
		}
		n.wantLoaded("both", entering, "(a)")

		w.exec("update b.notes set body = 'B'")
		n.sync()
		if n.wantLoaded("a's note", note, "(a)") > 0 {
			w.Error("a change in one schema took another's value")
		}
		w.execOn(conn, "set search_path = b")
		n.wantLoaded("b's note", note, "(B)")
		n.wantLoaded("both", entering, "(a)")
		w.exec("update a.notes set body = 'A'")
		n.sync()
		n.wantLoaded("both", entering, "(A)")

		w.ok(conn.PgConn().Exec(w.Context(), "set search_path = b").Close()) // which no tracer sees
		n.wantLoaded("past pgx", note, "(B)")
		w.exec("update b.notes set body = 'b'")
		n.sync()
		n.wantLoaded("past pgx", note, "(b)")
	})

	// as runs a query for a tenant, in the loader's own transaction.
	app := w.pool(w.as("app"), n.Tracer())
	as := func(tenant, sql string) loader {
		return func(ctx context.Context) (text string, _ error) {
			err := pgx.BeginFunc(ctx, app, func(tx pgx.Tx) error {
				_, setErr := tx.Exec(ctx, "select set_config('app.tenant', $1, true)", tenant)
				var err error
				text, err = runQuery(ctx, tx, sql)
				return errors.Join(setErr, err)
			})
			return text, err
		}
	}
	n.each("row-level security and settings keep a value from others with its key", func(w *world) {
		for sql, wants := range map[string][2]string{
			"select id from files":                        {"(1)", "(2)"},
			"select ids_of('files')":                      {"(1)", "(2)"},
			"select shown()":                              {"(a)", "(b)"},
			"select ('app.tenant'::text).current_setting": {"(a)", "(b)"},
			"select given()":                              {"(a)", "(b)"},
			"select query_to_xml('table files', true, true, '')::text like '%>a<%'": {"(t)", "(f)"},
			"select file_ids()":                    {"(1)", "(2)"},
			"select current_setting('app.tenant')": {"(a)", "(b)"},
			"select max(column1) from tenant":      {"(a)", "(b)"},
		} {
			var readers sync.WaitGroup
			for i := range 8 {
				readers.Go(func() {
					page, err := n.pages.Get(w.Context(), sql, func(ctx context.Context, _ string) (string, error) {
						return n.tryLoader(ctx, sql, as("ab"[i%2:][:1], sql))
					})
					if page != wants[i%2] {
						w.Errorf("%s of %s: got %s (%v), want %s", wrongRead, sql, page, err, wants[i%2])
					}
				})
			}
			readers.Wait()
		}
		w.wantText(n.log.String(), "neither kept nor shared", "public.files has row-level security", "TenantInKey")
	})

	inKey := func(load loader) loader {
		return func(ctx context.Context) (string, error) { return load(corralpg.TenantInKey(ctx)) }
	}
	n.each("with the tenant in the key it is kept and followed", func(w *world) {
		file := inKey(as("b", "select id from files where id = 2"))
		const ownerSQL = "select name from all_files f join users u on u.id = user_id where f.id = 2"
		n.wantLoaded("b's file", file, "(2)")
		n.wantLoaded("a file that a sees through a view", inKey(as("a", ownerSQL)), `("user 2")`)
		w.exec("update files set user_id = 3 where id = 1; update users set name = 'new' where id = 2")
		n.sync()
		if n.wantLoaded("b's file", file, "(2)") > 0 {
			w.Error("a needless load")
		}
		n.wantLoaded("a file that a sees through a view", inKey(as("a", ownerSQL)), "(new)")

		// The mark is not for a loader that this one starts.
		for tenant, want := range map[string]string{"a": "(1)", "b": "(2)"} {
			inner := func(ctx context.Context) (string, error) {
				return n.tryLoader(ctx, "no tenant", as(tenant, "select id from files"))
			}
			n.wantLoaded(tenant+"'s page", inKey(inner), want)
		}

		w.exec("update members set active = false where tenant = 'b'")
		n.sync()
		n.wantLoaded("b's file", file, notFound)
	})

	n.each("a tenant that is set in a batch, after one that the planner fails on", func(w *world) {
		conn := n.dial(w.as("app") + "&default_query_exec_mode=exec")
		userOf := func(tenant string) loader {
			return inKey(func(ctx context.Context) (name string, _ error) {
				var batch pgx.Batch
				batch.Queue("select set_config($1, $2, true)", "app.user", tenant)
				batch.Queue("select name from users where id = 6 and id = current_setting('app.user')::int or id = 7").
					QueryRow(func(row pgx.Row) error { return row.Scan(&name) })
				err := conn.SendBatch(ctx, &batch).Close()
				return name, err
			})
		}
		_, _ = n.tryLoader(w.Context(), "bad", userOf(""))
		n.wantLoaded("good", userOf("1"), "user 7")
		w.exec("update users set name = 'unrelated' where id = 8")
		n.sync()
		if n.wantLoaded("good", userOf("1"), "user 7") > 0 {
			w.Error("a needless load")
		}
	})

	n.each("a temporary table", func(w *world) {
		conn := n.dial(w.url)
		const sql = "select name from users where id = 1"
		n.wantLoaded("planned", loaderOf(conn, sql), `("user 1")`)
		w.execOn(conn, "create temp table users as select 1 id, 'mine' as name")
		n.wantLoaded("name", loaderOf(conn, sql), "(mine)")
		n.wantLoaded("name", loaderOf(n.db, sql), `("user 1")`)
	})

	n.each("a batch that sets the search_path", func(w *world) {
		for _, schema := range []string{"a", "b"} {
			want := w.text("select body from " + schema + ".notes")
			n.wantLoaded("in a batch", func(ctx context.Context) (text string, _ error) {
				var batch pgx.Batch
				batch.Queue("select set_config('search_path', $1, true)", schema)
				batch.Queue(asText("select body from notes")).QueryRow(func(row pgx.Row) error { return row.Scan(&text) })
				conn := n.dial(w.url + "&default_query_exec_mode=exec&search_path=a")
				err := conn.SendBatch(ctx, &batch).Close()
				return text, err
			}, want)
		}
	})

	n.each("a schema that joins the search_path later", func(w *world) {
		const sql = "select name from users where id = 5"
		conn := n.dial(w.url + "&search_path=c,public")
		n.load("before", loaderOf(conn, sql))
		w.exec("create schema c; create table c.users as select 5 id, 'c' as name; alter table c.users add primary key (id)")
		w.setup()
		n.sync()
		n.wantLoaded("c's", loaderOf(conn, sql), "(c)")
		n.load("public's", loaderOf(n.db, sql))
		w.exec("update public.users set name = 'new' where id = 5")
		n.sync()
		n.wantLoaded("public's", loaderOf(n.db, sql), "(new)")
	})

	n.each("a policy that is made while the feed is down", func(w *world) {
		const sql = "select id from orders where id in (1, 2)"
		down := w.node(nodeOptions{maxLag: shortLag / 4})
		app = w.pool(w.as("app"), down.Tracer())
		down.load("before", as("1", sql))
		w.ok(down.Close())
		w.exec(`alter table orders enable row level security;
			create policy own on orders using (id = current_setting('app.tenant')::int)`)
		time.Sleep(shortLag / 4)
		down.wantLoaded("order", as("1", sql), "(1)")
		down.wantLoaded("order", as("2", sql), "(2)")
	})

	n.each("a statement_timeout that is too short for a plan", func(w *world) {
		conn := n.dial(w.url + "&statement_timeout=250")
		lock := w.begin("lock pg_policy") // which the tracer reads, and the query does not
		load := loaderOf(conn, "select 'slow'")
		unlocked := make(chan error, 1)
		time.AfterFunc(500*time.Millisecond, func() { unlocked <- lock.Rollback(w.Context()) })
		_, err := n.tryLoader(w.Context(), "slow", load)
		w.ok(errors.Join(err, <-unlocked))
		if n.wantLoaded("slow", load, "(slow)") > 0 {
			w.Error("the value was not kept")
		}
	})

	n.each("another database", func(w *world) {
		w.exec("create database shard")
		conn := n.dial(strings.Replace(w.url, "/postgres?", "/shard?", 1))
		w.execOn(conn, shop+"create publication corral_shop for table users")
		n.load("from the shard", loaderOf(conn, "select name from users where id = 1"))
		w.wantText(n.log.String(), "is not to the database that the feed follows")
	})
}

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

// dialWatched opens a traced connection, which calls watch after each write.
func (n *node) dialWatched(watch func(sent []byte)) *pgx.Conn {
	return n.dial(n.w.url, func(config *pgx.ConnConfig) {
		dial := config.DialFunc
		config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			return watchedConn{conn, watch}, err
		}
	})
}

type watchedConn struct {
	net.Conn
	watch func(sent []byte)
}

func (c watchedConn) Write(p []byte) (int, error) {
	defer c.watch(p)
	return c.Conn.Write(p)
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

func TestTheTracerWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop)
	w.setup()
	direct := w.as("feed")
	w.connect(w.pg.PgBouncer("postgres").URL() + "&default_query_exec_mode=exec")
	var changes []change
	for _, via := range []string{"exec mode", "simple protocol", "batch", "repeatable read", "GORM"} {
		sql := fmt.Sprintf("%s and '%s' <> ''", buyerSQL, via) // so that each makes its own plan
		takes, keeps := query{sql: sql, args: []any{1}, via: via}, query{sql: sql, args: []any{2}, via: via}
		changes = append(changes, change{via, renameBuyer, all(takes), all(keeps)})
	}
	w.check(w.node(nodeOptions{url: direct}), changes)
}

func TestAStandbyIsFollowedOnlyWhileItKeepsUp(t *testing.T) {
	testserver.Long(t)
	t.Parallel()
	w := newWorld(t, shop+"create view chosen as select total from orders where id = 1;")
	w.setup()
	standby := w.pg.Standby("standby")
	n := w.node(nodeOptions{})
	n.connect(standby.URL())
	catchUp := func() {
		n.sync()
		lsn := w.flushedLSN()
		testserver.Await(t, "the standby", func() bool {
			return standby.SQL(fmt.Sprintf("select pg_last_wal_replay_lsn() >= '%s'", lsn)) == "t"
		})
	}

	standby.SQL("select pg_wal_replay_pause()")
	w.exec("create or replace view chosen as select total from orders where id = 2")
	n.sync()
	q := traced("select * from chosen")
	n.get(q)
	standby.SQL("select pg_wal_replay_resume()")
	for total := range 2 {
		w.exec("update orders set total = $1 where id = 2", total)
		catchUp()
		n.wantRight(q)
	}
	w.exec("update orders set total = 0 where id = 1")
	catchUp()
	n.wantKept(q)

	standby.SQL("select pg_wal_replay_pause()")
	w.exec("update orders set total = 9 where id = 2")
	n.sync()
	n.get(q)
	standby.SQL("select pg_wal_replay_resume()")
	w.exec("update users set name = 'any change'")
	catchUp()
	n.wantRight(q)
	w.wantText(n.log.String(), "its standby is further behind than OriginLag")
}
