package admin

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"text/template"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/corralpg/internal/database"
)

// The log has no DDL. So two event triggers call a function that writes a message to it.

//go:embed trigger.sql
var triggerSQL string

var triggerTemplate = template.Must(template.New("").Parse(triggerSQL))

// Conditions on the table c, which the function and setup both go by. PostgreSQL 18 cannot publish a virtual column,
// and refuses writes if the identity has one.
const (
	usableIndex      = `EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate AND `
	hasPrimaryKey    = usableIndex + `indisprimary)`
	hasVirtualColumn = `EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped)`

	hasIdentity = `CASE c.relreplident
			WHEN 'd' THEN ` + hasPrimaryKey + `
			WHEN 'i' THEN ` + usableIndex + `indisreplident)
			WHEN 'f' THEN NOT ` + hasVirtualColumn + `
			ELSE false END`
)

// publishedSQL lists the tables of a publication, with their partitions. Unlike pg_publication_tables it takes no locks.
const publishedSQL = `
			WITH RECURSIVE published AS (
				SELECT r.prrelid AS oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE p.pubname = '%s'
				UNION
				SELECT k.oid FROM published JOIN pg_inherits i ON i.inhparent = published.oid
				JOIN pg_class k ON k.oid = i.inhrelid AND k.relispartition
			) SELECT oid FROM published`

func triggerBody(name string) (string, error) {
	var body strings.Builder
	err := triggerTemplate.Execute(&body, map[string]string{
		"Name":             name,
		"Message":          database.DDLMessage,
		"Published":        fmt.Sprintf(publishedSQL, name),
		"HasIdentity":      hasIdentity,
		"HasPrimaryKey":    hasPrimaryKey,
		"HasVirtualColumn": hasVirtualColumn,
	})
	return "\n" + body.String(), err
}

// A function is the triggers' as it is in the database.
type function struct {
	hasSchema bool
	owner     string // of the schema
	isTrusted bool   // that role is a superuser, or the session's own
	body      string // or "" if there is none
}

func (s *session) function(ctx context.Context) (function, error) {
	const sql = `
		select r.rolname, r.rolsuper or r.rolname = current_user, coalesce(p.prosrc, '')
		from pg_namespace n
		join pg_roles r on r.oid = n.nspowner
		left join pg_proc p on p.pronamespace = n.oid and p.proname = 'report_ddl'
		where n.nspname = $1::name`
	f := function{hasSchema: true}
	err := s.db.QueryRow(ctx, sql, s.db.Name).Scan(&f.owner, &f.isTrusted, &f.body)
	if errors.Is(err, pgx.ErrNoRows) {
		return function{}, nil
	}
	return f, err
}

// triggerStatements returns those that make or mend the triggers, or none if they are as they should be.
func (s *session) triggerStatements(ctx context.Context) ([]string, error) {
	name := s.db.Name
	found, err := s.function(ctx)
	if err != nil {
		return nil, err
	}
	body, err := triggerBody(name)
	if err != nil || found.body == body && s.state.HasTriggers {
		return nil, err
	}
	if found.hasSchema && !found.isTrusted {
		return nil, fmt.Errorf("the schema %s belongs to %q, who could then run code in every migration; "+
			"connect as that role, or rename the schema", name, found.owner)
	}

	onEnd, onDrop := s.db.Triggers()
	return []string{
		"DROP EVENT TRIGGER IF EXISTS " + onEnd,
		"DROP EVENT TRIGGER IF EXISTS " + onDrop,
		"CREATE SCHEMA IF NOT EXISTS " + name,
		"CREATE OR REPLACE FUNCTION " + name + ".report_ddl() RETURNS event_trigger LANGUAGE plpgsql\n" +
			"SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$" + body + "$$",
		"CREATE EVENT TRIGGER " + onEnd + " ON ddl_command_end EXECUTE FUNCTION " + name + ".report_ddl()",
		"CREATE EVENT TRIGGER " + onDrop + " ON sql_drop EXECUTE FUNCTION " + name + ".report_ddl()",
		"ALTER EVENT TRIGGER " + onEnd + " ENABLE ALWAYS", // also under session_replication_role = replica
		"ALTER EVENT TRIGGER " + onDrop + " ENABLE ALWAYS",
	}, nil
}
