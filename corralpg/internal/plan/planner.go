package plan

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/corral/corral/corralpg/internal/catalog"
	"github.com/corral/corral/corralpg/internal/database"
	"github.com/corral/corral/corralpg/internal/memo"
	"github.com/corral/corral/corralpg/internal/session"
	"github.com/corral/corral/corralpg/internal/sqltext"
	"github.com/corral/corral/internal/mutant"
)

// A Planner makes plans and remembers them. It remembers their parts too, so a statement that differs from another only
// in its constants or in the length of a list takes one round trip. It is safe for concurrent use.
type Planner struct {
	Publication string

	plans     memo.Map[scoped, *Plan]
	reaches   memo.Map[scoped, *catalog.Reach]
	relations memo.Map[scoped, map[catalog.Relation]*catalog.Scanned]
}

type scoped struct {
	session.Scope
	digest [sha256.Size]byte
}

// A Request is for the plan of a statement in a session.
type Request struct {
	Conn      session.Conn
	Scope     session.Scope
	Statement sqltext.Statement
	Settings  []sqltext.Setting // that statements which are sent before it will make
	Since     memo.Moment       // the connection sees all the DDL before this
}

func (r Request) key(digest [sha256.Size]byte) scoped {
	if mutant.Without(mutant.SessionScope) {
		return scoped{digest: digest}
	}
	return scoped{r.Scope, digest}
}

func digestOf(v any) [sha256.Size]byte { return sha256.Sum256(fmt.Appendf(nil, "%#v", v)) }

// Unknown returns the plan of a statement that nothing is known of.
func Unknown(why string) *Plan { return &Plan{Unfollowed: why, PerSession: why} }

// Plan returns one also with an error, which the plan then names. Only a plan without an error is remembered.
func (p *Planner) Plan(ctx context.Context, r Request) (*Plan, error) {
	if setting := r.Conn.UnusualText(); setting != "" {
		return Unknown(setting), nil
	}
	return p.plans.Get(ctx, r.key(r.Statement.Digest()), r.Since, func() (*Plan, error) { return p.make(ctx, r) })
}

func (p *Planner) make(ctx context.Context, r Request) (*Plan, error) {
	names := r.Statement.Names()
	if mutant.Without(mutant.HiddenCalls) {
		names.Calls = nil
	}
	reach, err := p.reaches.Get(ctx, r.key(digestOf(names)), r.Since, func() (*catalog.Reach, error) {
		return catalog.ReachOf(ctx, r.Conn, names, r.Scope.SearchPath())
	})
	if err != nil {
		return Unknown("the catalog cannot be read: " + Describe(err)), err
	}
	unfollowed := func(why string) *Plan { return &Plan{Unfollowed: why, PerSession: reach.PerSession} }
	if reach.Unfollowed != "" || r.Statement.Kind() != sqltext.Query {
		return unfollowed(cmp.Or(reach.Unfollowed, "it may write")), nil
	}

	made, err := p.makeOfQuery(ctx, r, reach)
	if err == nil {
		return made, nil
	}
	made = unfollowed("it cannot be explained: " + Describe(err))
	if isLasting(err) && reach.PerSession == "" { // the planner may have failed on one session's setting
		return made, nil
	}
	return made, err
}

func (p *Planner) makeOfQuery(ctx context.Context, r Request, reach *catalog.Reach) (*Plan, error) {
	explanation, err := r.Conn.Explain(ctx, r.Statement, r.Settings)
	if err != nil {
		return nil, err
	}
	t, err := parse(explanation)
	if err != nil {
		return nil, err
	}
	names := slices.Concat(t.relations(), reach.MaybeEmpty)
	describe := func() (map[catalog.Relation]*catalog.Scanned, error) {
		return catalog.Describe(ctx, r.Conn, p.Publication, names)
	}
	relations, err := p.relations.Get(ctx, r.key(digestOf(names)), r.Since, describe)
	if err != nil {
		return nil, err
	}
	return newPlan(t, reach, relations), nil
}

// isLasting reports whether an error is about the statement itself, so that asking again would only fill the server's
// log.
func isLasting(err error) bool {
	code := database.Code(err)
	return code != "" && slices.Contains([]string{"0A", "22", "23", "42"}, code[:2])
}

// The errors whose messages have names and no values: something is missing, forbidden or slow.
var namingErrors = []string{"42P01", "42703", "42883", "42P18", "42704", "42501", "55P03", "57014"}

// Describe returns an error's text, unless that could repeat one of a statement's constants.
func Describe(err error) string {
	if code := database.Code(err); code != "" && !slices.Contains(namingErrors, code) {
		return "SQLSTATE " + code
	}
	return err.Error()
}
