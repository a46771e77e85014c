package pgtest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"regexp"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/corral/corral"
)

// connect gives the node traced connections.
func (n *node) connect(url string) {
	n.db = n.w.pool(url, n.Tracer())
	n.sql = stdlib.OpenDBFromPool(n.db)
	n.w.Cleanup(func() { n.sql.Close() })
	var err error
	config := &gorm.Config{DisableAutomaticPing: true, Logger: logger.Discard}
	n.gorm, err = gorm.Open(postgres.New(postgres.Config{Conn: n.sql}), config)
	n.w.ok(err)
}

// A querier is a pool, a connection or a transaction.
type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// runQuery prepares nothing, so it suits a pooler and a schema that changes.
func runQuery(ctx context.Context, db querier, sql string, args ...any) (string, error) {
	return textOf(inMode(ctx, db, pgx.QueryExecModeExec, asText(sql), args))
}

// asText makes a query return one text, or NULL if it has no rows.
func asText(sql string) string {
	return "select string_agg(r::text, ' ' order by r::text) from (" + sql + ") r"
}

func textOf(text *string, err error) (string, error) {
	if err != nil {
		return "", err
	}
	if text == nil {
		return "", corral.ErrNotFound
	}
	return *text, nil
}

func inMode(ctx context.Context, db querier, mode pgx.QueryExecMode, sql string, args []any) (text *string, _ error) {
	err := db.QueryRow(ctx, sql, append([]any{mode}, args...)...).Scan(&text)
	return text, err
}

// A driver is a way for a node to run a query that returns one text.
type driver = func(ctx context.Context, n *node, sql string, args []any) (*string, error)

func modeDriver(mode pgx.QueryExecMode) driver {
	return func(ctx context.Context, n *node, sql string, args []any) (*string, error) {
		return inMode(ctx, n.db, mode, sql, args)
	}
}

var parameter = regexp.MustCompile(`\$(\d+)`)

var drivers = map[string]driver{
	"":                modeDriver(pgx.QueryExecModeCacheStatement),
	"exec mode":       modeDriver(pgx.QueryExecModeExec),
	"simple protocol": modeDriver(pgx.QueryExecModeSimpleProtocol),
	"named arguments": func(ctx context.Context, n *node, sql string, args []any) (text *string, _ error) {
		named := pgx.NamedArgs{}
		for i, arg := range args {
			named[fmt.Sprint("p", i+1)] = arg
		}
		err := n.db.QueryRow(ctx, parameter.ReplaceAllString(sql, "@p$1"), named).Scan(&text)
		return text, err
	},
	"batch": func(ctx context.Context, n *node, sql string, args []any) (text *string, _ error) {
		var batch pgx.Batch
		batch.Queue("select 1")
		batch.Queue(sql, args...).QueryRow(func(row pgx.Row) error { return row.Scan(&text) })
		err := n.db.SendBatch(ctx, &batch).Close()
		return text, err
	},
	"prepared by name": func(ctx context.Context, n *node, sql string, args []any) (text *string, _ error) {
		conn, err := n.db.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		defer conn.Release()
		name := fmt.Sprintf("%.16x", sha256.Sum256([]byte(sql)))
		_, prepareErr := conn.Conn().Prepare(ctx, name, sql)
		err = conn.QueryRow(ctx, name, args...).Scan(&text)
		return text, errors.Join(prepareErr, err)
	},
	"repeatable read": func(ctx context.Context, n *node, sql string, args []any) (text *string, _ error) {
		options := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
		err := pgx.BeginTxFunc(ctx, n.db, options, func(tx pgx.Tx) error {
			return tx.QueryRow(ctx, sql, args...).Scan(&text)
		})
		return text, err
	},
	"database/sql": func(ctx context.Context, n *node, sql string, args []any) (text *string, _ error) {
		statement, err := n.sql.PrepareContext(ctx, sql)
		if err != nil {
			return nil, err
		}
		defer statement.Close()
		err = statement.QueryRowContext(ctx, args...).Scan(&text)
		return text, err
	},
	"GORM": func(ctx context.Context, n *node, sql string, args []any) (text *string, _ error) {
		err := n.gorm.WithContext(ctx).Raw(sql, args...).Row().Scan(&text)
		return text, err
	},
}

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

func loaderOf(db querier, sql string, args ...any) loader {
	return func(ctx context.Context) (string, error) { return runQuery(ctx, db, sql, args...) }
}

// load reads a key through the cache.
func (n *node) load(key string, load loader) string {
	n.w.Helper()
	text, err := n.tryLoader(n.w.Context(), key, load)
	n.w.ok(err)
	return text
}

// wantLoaded returns how many loads the read took.
func (n *node) wantLoaded(key string, load loader, want string) (loads int) {
	n.w.Helper()
	before := n.loads.Load()
	if got := n.load(key, load); got != want {
		n.w.Errorf("%s of %s: got %s, want %s", wrongRead, key, got, want)
	}
	return int(n.loads.Load() - before)
}
