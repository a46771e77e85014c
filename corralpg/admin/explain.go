package admin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/corral/corral/corralpg/internal/database"
	"github.com/corral/corral/corralpg/internal/plan"
	traced "github.com/corral/corral/corralpg/internal/session"
	"github.com/corral/corral/corralpg/internal/sqltext"
)

// Explain writes what a loader would depend on if it ran a query, and why. It does not run the query, which may have
// parameters such as $1. The role and the search_path are those of o.URL, so give it the application's.
func Explain(ctx context.Context, out io.Writer, o Options, sql string) error {
	statements := sqltext.Split(sql)
	if len(statements) != 1 {
		return fmt.Errorf("give one query, and not %d", len(statements))
	}
	if o.Group == "" {
		return errNoGroup
	}
	conn, err := database.ConnectAsApplication(ctx, o.URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)

	p, err := planOf(ctx, traced.Conn{PgConn: conn}, database.NameOf(o.Group), statements[0])
	if hint := hints[database.Code(err)]; hint != "" {
		return fmt.Errorf("%w; %s", err, hint)
	}
	if err != nil {
		return err
	}
	writePlan(out, p)
	return nil
}

// hints are by PostgreSQL's error code.
var hints = map[string]string{
	"42601": "parameters are written $1, $2 and so on",
	"42704": "give a session's settings in the URL, as in ?app.tenant=1",
}

func planOf(ctx context.Context, conn traced.Conn, publication string, query sqltext.Statement) (*plan.Plan, error) {
	found, err := conn.Texts(ctx, "select 1 from pg_publication where pubname = $1", publication)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("there is no publication %s; check the group's name, or run corral pg setup", publication)
	}
	if query.Kind() != sqltext.Other {
		// Here a mistake in the query is an error, where the tracer leaves it to the query itself.
		if _, err := conn.Explain(ctx, query, nil); err != nil {
			return nil, err
		}
	}

	state, err := conn.State(ctx)
	if err != nil {
		return nil, err
	}
	planner := plan.Planner{Publication: publication}
	return planner.Plan(ctx, plan.Request{Conn: conn, Scope: state.Scope, Statement: query})
}

func writePlan(out io.Writer, p *plan.Plan) {
	if p.PerSession != "" {
		fmt.Fprintf(out, "Not shared: %s.\n", p.PerSession)
		fmt.Fprint(out, "Its values are neither kept nor shared, unless the loader uses corralpg.TenantInKey. With that:\n\n")
	}
	switch {
	case p.Unfollowed != "":
		fmt.Fprintf(out, "Not followed: %s.\n", p.Unfollowed)
		fmt.Fprintln(out, "Its values go on any change, and are fresh for MaxLag at most.")
	case len(p.Scans) == 0:
		fmt.Fprintln(out, "It reads no table.")
	default:
		fmt.Fprintln(out, "Its values go on a change to:")
		var lines []string
		for _, s := range p.Scans {
			if line := describe(s); !slices.Contains(lines, line) {
				lines = append(lines, line)
			}
		}
		fmt.Fprintln(out, strings.Join(lines, "\n"))
	}
}

func describe(s *plan.Scan) string {
	table := s.Table.Name
	if s.Alias != s.Name && !strings.HasSuffix(table, "."+s.Alias) {
		table += " " + s.Alias
	}
	if len(s.Bounds) == 0 {
		why := cmp.Or(s.Why, "no equality on an indexed column limits its rows")
		return fmt.Sprintf("  any row of %s\n    %s", table, why)
	}
	best := s.Bounds[0]
	line := fmt.Sprintf("  the rows of %s where %s", table, best)
	if !best.Column.HasOldValues {
		line += "\n    and any UPDATE or DELETE of it, since the replica identity lacks " + best.Column.Quoted
	}
	return line
}
