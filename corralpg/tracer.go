package corralpg

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/corralpg/internal/plan"
	"github.com/corral/corral/corralpg/internal/sqltext"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/mutant"
)

// Tracer returns the tracer that makes each loader depend on the rows that its queries read. Give it to every
// connection that loaders use, and run their queries with the loader's own context:
//
//	config.ConnConfig.Tracer = feed.Tracer()
//
// For database/sql and GORM, open the database with pgx's stdlib package. To keep another tracer, combine the two with
// pgx's multitracer package.
//
// Before a loader's query, the tracer asks the server about it on the same connection. It sends nothing for a query
// outside a loader. "corral pg explain" shows what a query would depend on.
func (f *Feed) Tracer() pgx.QueryTracer { return f.tracer }

type tracer struct {
	*Feed
	key        string // of a connection's state in its CustomData, which other feeds may use too
	planner    plan.Planner
	servers    servers
	generation atomic.Uint64 // the latest that a loader has seen
}

var (
	_ pgx.BatchTracer   = (*tracer)(nil)
	_ pgx.PrepareTracer = (*tracer)(nil)
)

func newTracer(f *Feed) *tracer {
	t := &tracer{Feed: f, key: fmt.Sprintf("corralpg %p", f)}
	t.planner.Publication = f.db.Name
	t.servers.feed = f
	return t
}

// A connState is what the tracer knows of a connection. Like that, it is for one goroutine at a time.
type connState struct {
	mode     pgx.QueryExecMode
	prepared map[string]string // SQL, by the name of its statement
	pending  pgx.TracePrepareStartData

	// loader has made every statement since the connection was last outside a transaction; or it is nil.
	loader *engine.Call

	// generation was known before the open transaction took its snapshot; or it is 0.
	generation engine.Generation

	// wasBehind says that the open transaction may have its snapshot from a standby that lacked DDL.
	wasBehind bool
}

func (t *tracer) stateOf(conn *pgx.Conn) *connState {
	data := conn.PgConn().CustomData()
	state, ok := data[t.key].(*connState)
	if !ok {
		state = &connState{mode: conn.Config().DefaultQueryExecMode, prepared: map[string]string{}}
		data[t.key] = state
	}
	return state
}

func (t *tracer) TraceQueryStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	if t.isToFollow(ctx, conn, data.SQL) {
		t.follow(ctx, conn, &pgx.QueuedQuery{SQL: data.SQL, Arguments: data.Args})
	}
	return ctx
}

func (t *tracer) TraceBatchStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	if queries := data.Batch.QueuedQueries; len(queries) > 0 && t.isToFollow(ctx, conn, queries[0].SQL) {
		t.follow(ctx, conn, queries...)
	}
	return ctx
}

// isToFollow takes note of a statement, and does all that is needed unless it is from a loader of the group.
func (t *tracer) isToFollow(ctx context.Context, conn *pgx.Conn, sql string) bool {
	state := t.stateOf(conn)
	loader := engine.CallOf(ctx)
	if conn.PgConn().TxStatus() == 'I' {
		state.loader = loader
		state.generation = 0
		state.wasBehind = false
	} else if state.loader != loader {
		state.loader = nil
	}

	switch {
	case loader == nil:
		t.warnOfLostContext(sql)
	case state.loader == nil && !mutant.Without(mutant.OwnTransaction):
		loader.SetCallerOnly()
		t.warnOfQuery(unsharedMessage, sql, "its transaction was not begun with the loader's context")
	case t.core.Follows(ctx):
		return true
	default:
		if cache, ok := t.core.LoaderOutside(ctx); ok {
			const message = "corralpg: a cache's values do not follow the database"
			t.once.warn(message, "cache", cache, "it is outside the feed's group")
		}
	}
	return false
}

// warnOfLostContext leaves writes alone, since a loader may well keep those out of its value.
func (t *tracer) warnOfLostContext(sql string) {
	if !t.core.OnLoadersGoroutine() {
		return
	}
	if statements := sqltext.Split(sql); len(statements) > 0 && statements[0].Kind() == sqltext.Query {
		t.warnOfQuery("corralpg: a value does not depend on what a query of its loader reads", sql,
			"the query does not have the loader's context")
	}
}

func (t *tracer) warnOfQuery(message, sql, why string) {
	if statements := sqltext.Split(sql); len(statements) > 0 {
		t.once.warn(message, "query", statements[0].ForLog(), why)
	}
}

// maxPrepared is how many names are remembered for one connection. pgx does not trace a statement's end.
const maxPrepared = 4096

func (t *tracer) TracePrepareStart(ctx context.Context, conn *pgx.Conn, d pgx.TracePrepareStartData) context.Context {
	t.stateOf(conn).pending = d
	return ctx
}

func (t *tracer) TracePrepareEnd(_ context.Context, conn *pgx.Conn, data pgx.TracePrepareEndData) {
	state := t.stateOf(conn)
	name, sql := state.pending.Name, state.pending.SQL
	isPgxsOwn := name == "" || name == sql || strings.HasPrefix(name, "stmtcache_")
	if data.Err != nil || isPgxsOwn {
		return
	}
	if len(state.prepared) >= maxPrepared {
		clear(state.prepared) // then a name is a statement that nothing is known of
	}
	state.prepared[name] = sql
}

func (*tracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)     {}
func (*tracer) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (*tracer) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)     {}
