package corralpg

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/corralpg/internal/plan"
	"github.com/corral/corral/corralpg/internal/session"
	"github.com/corral/corral/corralpg/internal/sqltext"
)

// A statement is one that pgx is about to send for a loader.
type statement struct {
	sqltext.Statement
	arguments *session.Arguments
	plan      *plan.Plan
}

// statementsOf does to a query what pgx will: it takes the options off the arguments, applies a rewriter such as
// pgx.NamedArgs, and looks up a prepared statement's name.
func (state *connState) statementsOf(ctx context.Context, conn *pgx.Conn, query *pgx.QueuedQuery) []*statement {
	sql, args, mode := query.SQL, query.Arguments, state.mode
	var rewriter pgx.QueryRewriter
options:
	for ; len(args) > 0; args = args[1:] {
		switch option := args[0].(type) {
		case pgx.QueryResultFormats, pgx.QueryResultFormatsByOID:
		case pgx.QueryExecMode:
			mode = option
		case pgx.QueryRewriter:
			rewriter = option
		default:
			break options
		}
	}
	if rewriter != nil {
		rewritten, newArgs, err := rewriter.RewriteQuery(ctx, conn, sql, args)
		if err != nil {
			return nil // pgx will send nothing
		}
		sql, args = rewritten, newArgs
	}

	arguments := &session.Arguments{
		Types:   conn.TypeMap(),
		Values:  args,
		Untyped: mode == pgx.QueryExecModeExec || mode == pgx.QueryExecModeSimpleProtocol,
	}
	var statements []*statement
	for _, s := range sqltext.Split(cmp.Or(state.prepared[sql], sql)) {
		statements = append(statements, &statement{Statement: s, arguments: arguments})
	}
	return statements
}
