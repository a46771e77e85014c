package pgtest

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"gorm.io/gorm"

	"github.com/corral/corral"
	"github.com/corral/corral/corralpg"
	"github.com/corral/corral/corralpg/admin"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
	"github.com/corral/corral/test/internal/connect"
)

// patience is for what should take a moment, on a machine that may be overloaded.
const patience = 30 * time.Second

var logical = []string{"-c", "wal_level=logical", "-c", "max_slot_wal_keep_size=1GB"}

// A world is a database, a store, and the processes of one group.
type world struct {
	*testing.T
	pg    *testserver.PostgresServer
	url   string          // for a superuser
	db    *pgxpool.Pool   // for writers, and for loaders that call Depends
	pools []*pgxpool.Pool // that one, and the nodes'
	group string

	storeURL string // or "" for memory, which the nodes share
	memory   store.Store
}

// newWorld starts a server that a feed can follow, with a schema. args are more options for it.
func newWorld(t *testing.T, schema string, args ...string) *world {
	t.Helper()
	pg := testserver.StartPostgres(t, append(logical[:len(logical):len(logical)], args...)...)
	w := &world{T: t, pg: pg, group: "shop", memory: memstore.New()}
	w.connect(pg.URL())
	w.exec("create role feed login replication;" + schema)
	return w
}

// connect has the application, and nodes that start later, use another address.
func (w *world) connect(url string) {
	w.Helper()
	w.url = url
	w.db = w.pool(url, nil)
}

// pool takes a nil tracer too.
func (w *world) pool(url string, tracer pgx.QueryTracer) *pgxpool.Pool {
	w.Helper()
	config, err := pgxpool.ParseConfig(url + "&pool_max_conns=12")
	w.ok(err)
	config.ConnConfig.Tracer = tracer
	pool, err := pgxpool.NewWithConfig(w.Context(), config)
	w.ok(err)
	w.Cleanup(pool.Close)
	w.pools = append(w.pools, pool)
	return pool
}

// reconnect closes the application's connections.
func (w *world) reconnect() {
	for _, pool := range w.pools {
		pool.Reset()
	}
}

// in returns the world for a subtest.
func (w *world) in(t *testing.T) *world {
	sub := *w
	sub.T = t
	return &sub
}

func (w *world) ok(err error) {
	w.Helper()
	testserver.Must(w, err)
}

// as returns the URL for another role.
func (w *world) as(role string) string { return strings.Replace(w.url, "postgres@", role+"@", 1) }

func (w *world) exec(sql string, args ...any) {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), patience)
	defer cancel()
	if _, err := w.db.Exec(ctx, sql, args...); err != nil {
		w.Fatalf("%s: %v", sql, err)
	}
}

// begin starts a transaction, which is rolled back if the test does not end it.
func (w *world) begin(sql string) pgx.Tx {
	w.Helper()
	tx, err := w.db.Begin(w.Context())
	w.ok(err)
	w.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(w.Context(), sql)
	w.ok(err)
	return tx
}

// text returns the answer to a query as a node would give it.
func (w *world) text(sql string, args ...any) string {
	w.Helper()
	text, err := runQuery(w.Context(), w.db, sql, args...)
	if errors.Is(err, corral.ErrNotFound) {
		return notFound
	}
	w.ok(err)
	return text
}

const notFound = "not found"

// A command is one of package admin's.
type command = func(context.Context, io.Writer, admin.Options) error

// admin runs a command, with the world's URL and group unless o has others.
func (w *world) admin(run command, o admin.Options) (output string, _ error) {
	o.URL = cmp.Or(o.URL, w.url)
	o.Group = cmp.Or(o.Group, w.group)
	ctx, cancel := context.WithTimeout(w.Context(), patience)
	defer cancel()
	var out strings.Builder
	err := run(ctx, &out, o)
	return out.String(), err
}

// setup applies admin.Setup, and returns what it wrote.
func (w *world) setup(tables ...string) string {
	w.Helper()
	output, err := w.admin(admin.Setup, admin.Options{Tables: tables, Apply: true})
	if err != nil {
		w.Fatalf("setup: %v\n%s", err, output)
	}
	return output
}

// wantText fails unless text has each of the parts.
func (w *world) wantText(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// A query is SQL for a loader.
type query struct {
	sql   string
	args  []any
	reads []read // for Depends. With none, it goes through a traced connection
	via   string // the name of a driver for that
}

func traced(sql string, args ...any) query { return query{sql: sql, args: args} }

// A read is the arguments of Depends.
type read struct {
	table, column string
	values        []any
}

func rows(table, column string, values ...any) read { return read{table, column, values} }

// lookup is the query for the rows of a table whose column has a value.
func lookup(table, column string, value any) query {
	sql := fmt.Sprintf("select * from %s where %s = $1", table, column)
	return query{sql: sql, args: []any{value}, reads: []read{rows(table, column, value)}}
}

// scan is the query for a whole table.
func scan(table string) query {
	return query{sql: "select * from " + table, reads: []read{rows(table, "")}}
}

func (q query) String() string { return fmt.Sprint(q.sql, " ", q.args, q.via) }

// A node is one process.
type node struct {
	*corralpg.Feed
	w     *world
	db    *pgxpool.Pool // traced
	sql   *sql.DB
	gorm  *gorm.DB
	group *corral.Group
	log   *rig.LogBook
	cache *corral.Cache[string, string]
	pages *corral.Cache[string, string] // built from cache
	loads atomic.Int64                  // of cache
}

type nodeOptions struct {
	url     string        // of the feed; by default the world's, for the role "feed"
	maxLag  time.Duration // by default a minute, so that it neither hides a wrong value nor causes a load
	nearTTL time.Duration
}

// start starts a node, and does not wait for its feed.
func (w *world) start(o nodeOptions) *node {
	w.Helper()
	n := &node{w: w, log: new(rig.LogBook)}
	w.Cleanup(func() {
		if w.Failed() {
			w.Logf("a node's log:\n%s", n.log)
		}
	})
	s := w.memory
	if w.storeURL != "" {
		s = connect.Store(w, w.storeURL)
	}
	var err error
	n.group, err = corral.NewGroup(corral.GroupOptions{
		Name: w.group, Store: s, StoreTimeout: 2 * time.Second, Logger: slog.New(slog.NewTextHandler(n.log, nil)),
	})
	w.ok(err)
	w.Cleanup(func() { n.group.Close() })
	n.Feed, err = corralpg.New(corralpg.Options{
		Group: n.group, URL: cmp.Or(o.url, w.as("feed")), MaxLag: cmp.Or(o.maxLag, time.Minute),
	})
	w.ok(err)
	w.Cleanup(func() { n.Close() })
	n.connect(w.url)

	member := func(name string) *corral.Cache[string, string] {
		// Without OriginLag, which would end a wrong value within a second.
		c, err := corral.New(corral.Options[string, string]{
			Group: n.group, Name: name, TTL: time.Hour, NotFoundTTL: time.Hour, NearTTL: o.nearTTL, OriginLag: -1,
		})
		w.ok(err)
		return c
	}
	n.cache = member("queries")
	n.pages = member("pages")
	return n
}

// node starts a node, and waits until its feed is up to date.
func (w *world) node(o nodeOptions) *node {
	w.Helper()
	n := w.start(o)
	n.sync()
	return n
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

func (n *node) sync() {
	n.w.Helper()
	ctx, cancel := context.WithTimeout(n.w.Context(), patience)
	defer cancel()
	n.w.ok(n.Sync(ctx))
}

// tryGet reads through the cache.
func (n *node) tryGet(ctx context.Context, q query) (string, error) {
	return n.tryLoader(ctx, q.String(), func(ctx context.Context) (string, error) {
		if len(q.reads) == 0 {
			return textOf(drivers[q.via](ctx, n, asText(q.sql), q.args))
		}
		for _, r := range q.reads {
			n.Depends(ctx, r.table, r.column, r.values...)
		}
		return runQuery(ctx, n.w.db, q.sql, q.args...)
	})
}

// A loader is for any key.
type loader = func(context.Context) (string, error)

func (n *node) tryLoader(ctx context.Context, key string, load loader) (string, error) {
	text, err := n.cache.Get(ctx, key, func(ctx context.Context, _ string) (string, error) {
		n.loads.Add(1)
		return load(ctx)
	})
	if errors.Is(err, corral.ErrNotFound) {
		return notFound, nil
	}
	return text, err
}

// tryPage reads a value that is built from the query's.
func (n *node) tryPage(ctx context.Context, q query) (string, error) {
	return n.pages.Get(ctx, q.String(), func(ctx context.Context, _ string) (string, error) { return n.tryGet(ctx, q) })
}

func (n *node) get(q query) string {
	n.w.Helper()
	text, err := n.tryGet(n.w.Context(), q)
	n.w.ok(err)
	return text
}

// wrongRead is in the message of every test that sees one.
const wrongRead = "a wrong read"

// wantRight reads the queries, compares them with the database, and returns how many loads that took.
func (n *node) wantRight(queries ...query) (loads int) {
	n.w.Helper()
	before := n.loads.Load()
	for _, q := range queries {
		got := n.get(q)
		if want := n.w.text(q.sql, q.args...); got != want {
			n.w.Errorf("%s of %v: got %.200s, want %.200s", wrongRead, q, got, want)
		}
	}
	return int(n.loads.Load() - before)
}

// keep makes sure that the cache has the queries' values.
func (n *node) keep(queries ...query) {
	n.w.Helper()
	n.wantRight(queries...)
	n.wantKept(queries...)
}

// wantKept is wantRight for values that must not be loaded again.
func (n *node) wantKept(queries ...query) {
	n.w.Helper()
	for _, q := range queries {
		if n.wantRight(q) > 0 {
			n.w.Errorf("a needless load of %v", q)
		}
	}
}

// awaitLog waits until the node has logged a text.
func (n *node) awaitLog(text string) {
	n.w.Helper()
	testserver.Await(n.w, "the log to say "+text, func() bool { return strings.Contains(n.log.String(), text) })
}

// leaderOf waits until one of the nodes leads.
func (w *world) leaderOf(nodes ...*node) (leader *node) {
	w.Helper()
	testserver.Await(w, "a leader", func() bool {
		for _, n := range nodes {
			if n.Stats().Leader {
				leader = n
			}
		}
		return leader != nil
	})
	return leader
}
