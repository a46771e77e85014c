// Package database connects to a group's PostgreSQL, and reads the state of its feed there.
package database

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral/internal/protocol"
)

const (
	// Timeout is for a connection, and for a query that should take a moment.
	Timeout = 5 * time.Second

	// A process that does not lead seldom needs the database, so its connections are soon closed.
	maxConnections = 3
	maxIdle        = 5 * time.Second
)

// A DB is a group's database.
type DB struct {
	*pgxpool.Pool

	// Name is that of the publication and of the triggers' schema, the start of those of the triggers and the slot, and
	// the prefix of the feed's messages in the log. It never needs quoting.
	Name string

	group string
}

// Open does no I/O.
func Open(connString, group string) (*DB, error) {
	config, err := parse(connString)
	if err != nil {
		return nil, err
	}
	config.MinConns = 0
	config.MaxConns = maxConnections
	config.MaxConnIdleTime = maxIdle
	config.HealthCheckPeriod = maxIdle

	conn := config.ConnConfig
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement // whatever the URL has for the sake of a pooler
	conn.StatementCacheCapacity = 32
	conn.ValidateConnect = refuseStandby
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, Timeout)
	conn.RuntimeParams["application_name"] = "corral " + protocol.Process()
	conn.RuntimeParams["client_encoding"] = "UTF8"
	conn.RuntimeParams["search_path"] = "pg_catalog"   // so that no user's function is taken for one of those
	conn.RuntimeParams["synchronous_commit"] = "local" // a mark need not wait for standbys
	conn.RuntimeParams["jit"] = "off"                  // compiling a query of the catalog takes longer than running it

	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, err
	}
	return &DB{Pool: pool, Name: NameOf(group), group: group}, nil
}

// ConnectAsApplication opens a connection with no settings but the URL's.
func ConnectAsApplication(ctx context.Context, connString string) (*pgconn.PgConn, error) {
	config, err := parse(connString)
	if err != nil {
		return nil, err
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, Timeout)
	return pgconn.ConnectConfig(ctx, &config.ConnConfig.Config)
}

// parse returns errors that repeat no part of the password.
func parse(connString string) (*pgxpool.Config, error) {
	if connString == "" {
		return nil, errors.New("the URL is required")
	}
	if !isURL(connString) && !keywordsAndValues.MatchString(connString) {
		return nil, errors.New("the URL is not like postgres://user:password@host:5432/database, " +
			"with its password escaped and any other @ as %40; nor is it a list of keyword=value")
	}
	config, err := pgxpool.ParseConfig(connString)
	if bad, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		bad.ConnString = "the URL"
	}
	return config, err
}

// keywordsAndValues is stricter than pgx, which would take a URL with no scheme for a keyword and send it to a server.
var keywordsAndValues = regexp.MustCompile(`^\s*([\w.]+\s*=\s*(` + quoted + `|` + unquoted + `|$)(\s+|$))+$`)

const (
	quoted   = `'(\\.|[^'\\])*'`
	unquoted = `(\\.|[^\s'\\])(\\.|[^\s\\])*`
)

// isURL refuses a password with an unescaped / or ?, part of which would be taken for the host and so be logged.
func isURL(text string) bool {
	u, err := url.Parse(text)
	if err != nil {
		return false
	}
	isPostgres := strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
	return isPostgres && !strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@")
}

// refuseStandby also makes a URL with several hosts choose the primary.
func refuseStandby(_ context.Context, conn *pgconn.PgConn) error {
	if conn.ParameterStatus("in_hot_standby") == "on" {
		return errors.New("the server is a standby, and the URL must lead to the primary")
	}
	return nil
}

// PostgreSQL's names have 63 bytes at most, and a slot's only these characters.
const maxGroupInName = 30

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// NameOf returns DB.Name for a group. It keeps a group's name as it is if it can. Otherwise it adds a hash, after two
// underscores.
func NameOf(group string) string {
	plain := notInName.ReplaceAllString(strings.ToLower(group), "_")
	if plain == group && len(plain) <= maxGroupInName {
		return "corral_" + plain
	}
	hash := sha256.Sum256([]byte(group))
	return fmt.Sprintf("corral_%.*s__%x", maxGroupInName, plain, hash[:6])
}

// A Trigger is an event trigger.
type Trigger struct{ Name, Event string }

// Triggers returns those that report DDL to the feed.
func (db *DB) Triggers() []Trigger {
	return []Trigger{
		{db.Name + "_pre", "ddl_command_start WHEN TAG IN ('CREATE INDEX')"},
		{db.Name + "_end", "ddl_command_end"},
		{db.Name + "_drop", "sql_drop"},
	}
}

func (db *DB) triggerNames() (names []string) {
	for _, t := range db.Triggers() {
		names = append(names, t.Name)
	}
	return names
}

// ConnectToReplicate opens a replication connection, which the server closes if it hears nothing for timeout.
func (db *DB) ConnectToReplicate(ctx context.Context, timeout time.Duration) (*pgconn.PgConn, error) {
	config := db.Config().ConnConfig.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	config.RuntimeParams["client_encoding"] = "SQL_ASCII" // converts nothing, so no row can fail to convert
	config.RuntimeParams["wal_sender_timeout"] = fmt.Sprint(timeout.Milliseconds())
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, withCure(err, config.User)
	}

	// A pooler may drop the parameter, and then this is no command that the server knows.
	err = conn.Exec(ctx, "IDENTIFY_SYSTEM").Close()
	if err != nil {
		conn.Close(ctx)
		if Code(err) == syntaxError {
			return nil, fmt.Errorf("%w: %w", errPooler, err)
		}
		return nil, err
	}
	return conn, nil
}
