// Package session asks questions on the application's own connection, just before its query. So they get the same role,
// search_path and server, also through a pooler. Each takes one round trip, and leaves the session as it was.
package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// A Conn is an application's connection. No tracer sees its statements.
type Conn struct{ *pgconn.PgConn }

// A Statement is SQL, with arguments that are each a string, a []string or a []uint32.
type Statement struct {
	SQL  string
	Args []any
}

// Rows have each column as text, or nil for NULL.
type Rows [][][]byte

// InTransaction reports whether one is open, or has failed.
func (c Conn) InTransaction() bool { return c.TxStatus() != 'I' }

// run runs statements as one transaction, or under a savepoint that it rolls back to. So their failure and their local
// settings do not reach the application. It returns the rows of those that ran, also with an error.
func (c Conn) run(ctx context.Context, statements ...Statement) ([]Rows, error) {
	if !c.InTransaction() {
		return c.send(ctx, statements...)
	}
	save := []Statement{{SQL: "savepoint corral"}}
	undo := []Statement{{SQL: "rollback to corral"}, {SQL: "release corral"}}
	results, err := c.send(ctx, slices.Concat(save, statements, undo)...)
	if len(results) == 0 {
		return nil, err
	}
	if err != nil {
		_, undoErr := c.send(context.WithoutCancel(ctx), undo...) // ctx may have ended with the connection still open
		return results[1:], errors.Join(err, undoErr)
	}
	return results[1 : 1+len(statements)], nil
}

func (c Conn) send(ctx context.Context, statements ...Statement) ([]Rows, error) {
	var batch pgconn.Batch
	for _, s := range statements {
		args, err := encode(s.Args)
		if err != nil {
			return nil, err
		}
		batch.ExecParams(s.SQL, args, nil, nil, nil)
	}
	results, err := c.ExecBatch(ctx, &batch).ReadAll()
	var all []Rows
	for _, result := range results {
		if result.Err == nil {
			all = append(all, result.Rows)
		}
	}
	return all, err
}

// TypeMaps has maps that are not in use. One remembers its plans, and so is for one goroutine.
var TypeMaps = sync.Pool{New: func() any { return pgtype.NewMap() }}

func encode(args []any) (_ [][]byte, err error) {
	types := TypeMaps.Get().(*pgtype.Map)
	defer TypeMaps.Put(types)
	encoded := make([][]byte, len(args))
	for i, arg := range args {
		var oid uint32
		switch arg.(type) {
		case []string:
			oid = pgtype.TextArrayOID
		case []uint32:
			oid = pgtype.OIDArrayOID
		}
		encoded[i], err = types.Encode(oid, pgtype.TextFormatCode, arg, []byte{})
		if err != nil {
			return nil, fmt.Errorf("argument %d: %w", i+1, err)
		}
	}
	return encoded, nil
}

// settings are values by their names.
type settings map[string]string

// locally returns a statement that makes the settings for the rest of a run.
func locally(values settings) Statement {
	// Compiling would take longer than any of these queries.
	s := Statement{SQL: "select pg_catalog.set_config('jit', 'off', true)"}
	for name, value := range values {
		s.Args = append(s.Args, name, value)
		s.SQL += fmt.Sprintf(", pg_catalog.set_config($%d, $%d, true)", len(s.Args)-1, len(s.Args))
	}
	return s
}

// lockTimeout is for statements that may lock more than the application's query will, such as every partition.
const lockTimeout = "100ms"

// Read is run for queries of users' tables.
func (c Conn) Read(ctx context.Context, queries ...Statement) ([]Rows, error) {
	results, err := c.run(ctx, append([]Statement{locally(settings{"lock_timeout": lockTimeout})}, queries...)...)
	return results[min(1, len(results)):], err
}

// planTimeout replaces a statement_timeout that suits the application's queries. Under load no plan might be made
// within that, and then no value would be kept.
const planTimeout = "5s"

var catalogSettings = locally(settings{"search_path": "pg_catalog, pg_temp", "statement_timeout": planTimeout})

// Texts makes a Conn a database.Querier.
func (c Conn) Texts(ctx context.Context, sql string, args ...any) ([]string, error) {
	results, err := c.run(ctx, catalogSettings, Statement{sql, args})
	if err != nil {
		return nil, err
	}
	var texts []string
	for _, row := range results[1] {
		texts = append(texts, string(row[0]))
	}
	return texts, nil
}
