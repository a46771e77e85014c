package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

const (
	bystanderConnections = 4

	readOnlyTransaction = "25006" // the SQLSTATE of a write in one
)

// postgres is a real origin: a load is one run of the user's query, with its rows read and dropped.
type postgres struct {
	pool      *pgxpool.Pool
	query     string
	takesKeys bool // as its one parameter

	bystanderPool  *pgxpool.Pool // nil unless the scenario has another client
	bystanderQuery string

	name     string        // the server and database, without credentials
	loadTime time.Duration // of the query on its own
}

// openPostgres connects and runs the query once, which finds the errors that only running can, and times it.
func openPostgres(ctx context.Context, config *Config) (*postgres, error) {
	settings, err := poolSettings(config)
	if err != nil {
		return nil, err
	}
	pool, err := pgxpool.NewWithConfig(ctx, settings)
	if err != nil {
		return nil, err
	}
	server := settings.ConnConfig
	db := &postgres{
		pool:  pool,
		query: config.Query,
		name:  "postgres://" + net.JoinHostPort(server.Host, strconv.Itoa(int(server.Port))) + "/" + server.Database,
	}
	if err = db.tryQuery(ctx, config.Timeout); err == nil && config.Scenario.Contended {
		err = db.openBystander(ctx, config)
	}
	if err != nil {
		db.close()
		return nil, err
	}
	return db, nil
}

// openBystander connects the other client and tries its query. It opens more connections if it falls behind.
func (p *postgres) openBystander(ctx context.Context, config *Config) (err error) {
	settings := p.pool.Config()
	settings.MaxConns, p.bystanderQuery = bystanderConnections, config.BystanderQuery
	if p.bystanderPool, err = pgxpool.NewWithConfig(ctx, settings); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, config.Timeout+settings.ConnConfig.ConnectTimeout)
	defer cancel()
	if err := p.bystand(ctx); err != nil {
		return fmt.Errorf("--bystander-query, on a connection beyond --pool: %w", err)
	}
	return nil
}

func poolSettings(config *Config) (*pgxpool.Config, error) {
	// The parser's own error is left out, because it can quote a piece of the password.
	if u, err := url.Parse(config.Origin); err != nil || (u.Scheme != "postgres" && u.Scheme != "postgresql") {
		return nil, errors.New("not a URL like postgres://user:password@host:5432/database, with its password escaped")
	}
	settings, err := pgxpool.ParseConfig(config.Origin)
	if err != nil {
		return nil, err
	}
	settings.MaxConns = int32(config.Pool)
	server := settings.ConnConfig
	server.ConnectTimeout = cmp.Or(server.ConnectTimeout, 5*time.Second)
	if server.DefaultQueryExecMode == pgx.QueryExecModeSimpleProtocol {
		// That protocol takes several statements in one string, of which one could end the read-only transaction. This
		// mode also prepares nothing, and so suits the same poolers.
		server.DefaultQueryExecMode = pgx.QueryExecModeExec
	}
	server.RuntimeParams["application_name"] = cmp.Or(server.RuntimeParams["application_name"], "corral drill")
	return settings, nil
}

func (p *postgres) tryQuery(ctx context.Context, timeout time.Duration) error {
	if err := p.connect(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := p.findParameter(ctx); err != nil {
		return err
	}
	start := time.Now()
	err := p.load(ctx, hotKey)
	p.loadTime = time.Since(start)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the query on its own takes longer than --timeout (%v)", timeout)
	}
	if err != nil {
		return fmt.Errorf("--query: %w", err)
	}
	return nil
}

// findParameter asks the server whether the query has a parameter, since a $1 may also be part of a string.
func (p *postgres) findParameter(ctx context.Context) error {
	if !strings.Contains(p.query, "$1") {
		return nil
	}
	return p.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		statement, err := conn.Conn().Prepare(ctx, "", p.query)
		p.takesKeys = err == nil && len(statement.ParamOIDs) > 0
		return err
	})
}

// connect fills the pool, which loses a connection with each load that is cancelled.
func (p *postgres) connect(ctx context.Context) error {
	return p.withAll(ctx, func([]*pgxpool.Conn) error { return nil })
}

func (p *postgres) prime(ctx context.Context, keys int) (runs int, err error) {
	err = p.withAll(ctx, func(conns []*pgxpool.Conn) error {
		runs = len(conns)
		group, ctx := errgroup.WithContext(ctx)
		for i, conn := range conns {
			group.Go(func() error { return runQueryOn(ctx, conn, p.query, p.args(i%keys)...) })
		}
		return group.Wait()
	})
	return runs, err
}

// withAll calls use with every connection of the pool, and first opens those that are missing.
func (p *postgres) withAll(ctx context.Context, use func([]*pgxpool.Conn) error) error {
	conns := make([]*pgxpool.Conn, p.pool.Stat().MaxConns())
	for i := range conns {
		conn, err := p.pool.Acquire(ctx)
		if err != nil && i > 0 {
			return fmt.Errorf("connection %d of --pool %d: %w", i+1, len(conns), err)
		} else if err != nil {
			return err
		}
		defer conn.Release() // held until all are open, or the pool would hand it out again
		conns[i] = conn
	}
	return use(conns)
}

func (p *postgres) load(ctx context.Context, keys ...int) error {
	return runQuery(ctx, p.pool, p.query, p.args(keys...)...)
}

// args returns the query's arguments for a load of keys.
func (p *postgres) args(keys ...int) []any {
	if p.takesKeys {
		return []any{keys}
	}
	return nil
}

func (p *postgres) bystand(ctx context.Context) error {
	return runQuery(ctx, p.bystanderPool, p.bystanderQuery)
}

func runQuery(ctx context.Context, pool *pgxpool.Pool, query string, args ...any) error {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	return runQueryOn(ctx, conn, query, args...)
}

// runQueryOn runs one statement in a read-only transaction, in one round trip. A setting of the session would not do: a
// statement can change that, and a pooler may refuse or lose it. The rollback undoes whatever the statement has set.
func runQueryOn(ctx context.Context, conn *pgxpool.Conn, query string, args ...any) error {
	var batch pgx.Batch
	batch.Queue("begin read only")
	batch.Queue(query, args...)
	batch.Queue("rollback")
	err := conn.SendBatch(ctx, &batch).Close() // reads to the end
	if err != nil && conn.Conn().PgConn().TxStatus() != 'I' {
		// The server has skipped the rollback. If this one fails too, the pool drops the connection.
		_, _ = conn.Exec(ctx, "rollback")
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == readOnlyTransaction {
		return fmt.Errorf("the statement writes, and the drill runs only statements that read: %w", err)
	}
	return err
}

func (p *postgres) close() {
	if p.pool.Close(); p.bystanderPool != nil {
		p.bystanderPool.Close()
	}
}
