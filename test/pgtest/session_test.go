package pgtest

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/corralpg"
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
