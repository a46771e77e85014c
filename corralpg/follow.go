package corralpg

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/corralpg/internal/plan"
	"github.com/corral/corral/corralpg/internal/session"
	"github.com/corral/corral/corralpg/internal/sqltext"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/mutant"
)

const (
	unfollowedMessage = "corralpg: cannot follow a query, so its values are fresh for MaxLag at most"
	unsharedMessage   = "corralpg: a query's values are neither kept nor shared"
)

// A following makes a loader depend on what a query or a batch is about to read.
type following struct {
	*tracer
	conn       session.Conn
	state      *connState
	statements []*statement

	session *session.State // nil until it has been read
	server  server
	seen    engine.Generation // the latest that the core has returned
}

func (t *tracer) follow(ctx context.Context, conn *pgx.Conn, queries ...*pgx.QueuedQuery) {
	f := &following{tracer: t, conn: session.Conn{PgConn: conn.PgConn()}, state: t.stateOf(conn)}
	for _, query := range queries {
		f.statements = append(f.statements, f.state.statementsOf(ctx, conn, query)...)
	}
	if slices.ContainsFunc(f.statements, (*statement).mayRead) {
		isFollowed := f.planAndDepend(ctx)
		f.finish(ctx, isFollowed)
	}
}

func (s *statement) mayRead() bool { return s.Kind() != sqltext.Control }

// planAndDepend goes by the plans of the latest generation that it knows, and learns only from depending on them
// whether that is still the feed's. It reports false if it could not find out what the statements read.
func (f *following) planAndDepend(ctx context.Context) bool {
	generation := f.firstGeneration(ctx)
	for range maxGenerations {
		f.planAll(ctx, generation)
		if !f.server.isFollowed {
			return false
		}
		f.dependOnPlans(ctx)
		if f.seen <= generation {
			return true
		}
		if f.conn.InTransaction() {
			break // its snapshot may not show the schema as it is now
		}
		generation = f.seen
	}
	return false
}

func (f *following) firstGeneration(ctx context.Context) engine.Generation {
	if f.conn.InTransaction() {
		if f.state.generation == 0 {
			f.depend(ctx, engine.FeedRead{})
			f.state.generation = f.seen
		}
		return f.state.generation
	}
	if f.generation.Load() == 0 {
		f.depend(ctx, engine.FeedRead{})
	}
	return engine.Generation(f.generation.Load())
}

// depend is [engine.Feed.Depend] for a read on this connection. Until its server is known, that counts as the primary.
func (f *following) depend(ctx context.Context, read engine.FeedRead) {
	s := f.session
	read.Ahead = !f.conn.InTransaction()
	read.FromPrimary = s == nil || !s.Standby && !s.Pooled // some poolers send reads to replicas
	f.seen = max(f.seen, f.core.Depend(ctx, read))
	if known := f.generation.Load(); known < uint64(f.seen) {
		f.generation.CompareAndSwap(known, uint64(f.seen)) // if this fails, a later call has another try
	}
}

// dependOnPlans takes all the statements a step at a time, so that a batch costs no more round trips than one query.
func (f *following) dependOnPlans(ctx context.Context) {
	batch := f.core.BatchOf(ctx)
	var bindings []*plan.Binding
	for _, s := range f.statements {
		if !ignore.isIn(ctx) {
			bindings = append(bindings, s.plan.Bind(s.arguments, batch))
		}
	}
	var read engine.FeedRead
	for {
		var probes []*plan.Probe
		for _, b := range bindings {
			if probe := b.Advance(&read); probe != nil {
				probes = append(probes, probe)
			}
		}
		if len(probes) == 0 || !mutant.Without(mutant.DependThenRead) {
			f.depend(ctx, read)
			read = engine.FeedRead{}
		}
		if len(probes) == 0 {
			break
		}
		f.probe(ctx, probes)
	}

	for _, b := range bindings {
		for _, column := range b.Imprecise {
			f.once.warn(impreciseMessage, "column", column.Name, lacksOldValues(column))
		}
	}
}

// probe has nothing to do about an error: a table that is joined to rows which were not found counts whole.
func (f *following) probe(ctx context.Context, probes []*plan.Probe) {
	statements := make([]session.Statement, len(probes))
	for i, p := range probes {
		statements[i] = p.Statement
	}
	results, _ := f.conn.Read(ctx, statements...)
	for i, rows := range results {
		probes[i].Found(rows)
	}
}

// finish tells the core and the log what could not be followed or must not be shared.
func (f *following) finish(ctx context.Context, isFollowed bool) {
	if f.conn.IsClosed() || ctx.Err() != nil {
		return // the query will fail, and that is for all who are waiting
	}
	for _, s := range f.statements {
		unfollowed := s.plan.Unfollowed
		if s.mayRead() {
			unfollowed = cmp.Or(f.server.whyNot, unfollowed)
		}
		isUnshared := s.plan.PerSession != "" && !tenantInKey.isIn(ctx) && !mutant.Without(mutant.PerSession)
		switch {
		case isUnshared:
			engine.CallOf(ctx).SetCallerOnly()
			const cure = "; if all callers with one key may see the same, give the query corralpg.TenantInKey(ctx)"
			f.once.warn(unsharedMessage, "query", s.ForLog(), s.plan.PerSession+cure)
		case unfollowed != "" && !ignore.isIn(ctx):
			f.once.warn(unfollowedMessage, "query", s.ForLog(), unfollowed)
		default:
			continue
		}
		isFollowed = false
		f.countUnfollowed()
	}
	if !isFollowed && !ignore.isIn(ctx) {
		f.depend(ctx, engine.FeedRead{Unfollowed: true})
	}
}
