package corralpg

import (
	"context"
	"slices"
	"time"

	"github.com/corral/corral/corralpg/internal/memo"
	"github.com/corral/corral/corralpg/internal/plan"
	"github.com/corral/corral/corralpg/internal/sqltext"
	"github.com/corral/corral/internal/engine"
)

// planAll gives each statement a plan, and finds out what the server is if that is needed for any.
func (f *following) planAll(ctx context.Context, generation engine.Generation) {
	var unknown *plan.Plan // if the server cannot be asked
	var since memo.Moment
	switch {
	case !slices.ContainsFunc(f.statements, (*statement).needsServer):
	case f.conn.InTransaction() && slices.ContainsFunc(f.statements, (*statement).SetsUpTransaction):
		unknown = plan.Unknown("it is sent along with SET TRANSACTION, which no query may come before")
	default:
		var err error
		if since, err = f.askServer(ctx, generation); err != nil {
			unknown = plan.Unknown("the session cannot be read: " + plan.Describe(err))
		}
	}

	var settings []sqltext.Setting
	for _, s := range f.statements {
		switch {
		case !s.mayRead():
			s.plan = &plan.Plan{}
		case !s.needsServer():
			s.plan = plan.Unknown("it is no query, and may return something that the session has")
		case unknown != nil:
			s.plan = unknown
		default:
			request := plan.Request{
				Conn: f.conn, Scope: f.session.Scope, Statement: s.Statement, Settings: settings, Since: since,
			}
			s.plan, _ = f.planner.Plan(ctx, request) // the plan names the error
		}
		settings = append(settings, s.CustomSettings(s.arguments.Values)...)
		if unknown == nil && s.ChangesSession(s.arguments.Values) {
			unknown = plan.Unknown("an earlier statement that is sent along with it may change the role or the search_path")
		}
	}
}

func (s *statement) needsServer() bool { return s.mayRead() && s.Kind() != sqltext.FromSession }

// askServer sets the session and the server, and returns how new their plans must be.
//
// While no gap would tell of DDL, what is known lasts for MaxLag at most. Values are no fresher than that anyway, but a
// plan also says whether they may be shared.
func (f *following) askServer(ctx context.Context, generation engine.Generation) (since memo.Moment, err error) {
	since.Generation = generation
	period := time.Now().Truncate(f.maxLag)
	if _, lag := f.core.Progress(); lag > f.maxLag {
		since.Time = period
	}

	// The session is read each time. Functions, DDL, a pooler and calls of PgConn can all change it unseen.
	if f.session, err = f.conn.State(ctx); err != nil {
		return since, err
	}
	f.server, err = f.servers.of(ctx, f.conn, f.session, since)
	if f.state.wasBehind {
		f.server = server{isBehind: true}
	}
	f.state.wasBehind = f.server.isBehind
	if !f.server.isFollowed {
		since.Time = period
	}
	if f.server.isBehind {
		since.Generation = 0
	}
	return since, err
}
