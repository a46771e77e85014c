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

// The log has no DDL. So event triggers call a function that writes a message to it.

//go:embed trigger.sql
var triggerSQL string

var triggerTemplate = template.Must(template.New("").Parse(triggerSQL))

// mending is a setting that silences the triggers of every group, for the commands that only change an identity.
const mending = "corral.mending"

// Conditions on the table c, which the function and setup both go by. None takes a lock.
const (
	cAndItsParents = `(SELECT c.oid UNION SELECT pg_partition_ancestors(c.oid))`

	// inPublication is of the publication p.
	inPublication = `(p.puballtables
			OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid IN ` + cAndItsParents + `)
			OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = c.relnamespace))`

	// Writes fail if FULL has a column that a publication leaves out: by its list of columns, or from PostgreSQL 18 on
	// because the column is generated.
	refusesFull = `(` + generatedColumn + `'v') OR EXISTS (
			SELECT FROM pg_publication p
			WHERE (p.pubupdate OR p.pubdelete) AND NOT starts_with(p.pubname, 'corral_') AND (
				EXISTS (SELECT FROM pg_publication_rel
					WHERE prpubid = p.oid AND prattrs IS NOT NULL AND prrelid IN ` + cAndItsParents + `)
				OR to_jsonb(p) ->> 'pubgencols' = 'n' AND ` + generatedColumn + `'s') AND ` + inPublication + `)))`
	generatedColumn = `EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped AND attgenerated = `

	hasIdentity = `CASE c.relreplident
			WHEN 'd' THEN ` + hasPrimaryKey + `
			WHEN 'i' THEN ` + usableIndex + `indisreplident)
			WHEN 'f' THEN NOT ` + refusesFull + `
			ELSE false END`
	hasPrimaryKey = usableIndex + `indisprimary)`
	usableIndex   = `EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate AND `
)

func triggerBody(name string) (string, error) {
	listed := `SELECT r.prrelid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
			WHERE p.pubname = '` + name + `' AND r.prrelid IN ` + cAndItsParents
	var body strings.Builder
	err := triggerTemplate.Execute(&body, map[string]string{
		"Name":           name,
		"DDLMessage":     database.DDLMessage,
		"CatalogMessage": database.CatalogMessage,
		"Mending":        mending,
		"Listed":         listed, // the entries of the group's publication by which it has c
		"HasIdentity":    hasIdentity,
		"HasPrimaryKey":  hasPrimaryKey,
		"RefusesFull":    refusesFull,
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

	statements := append(s.dropTriggers(),
		"CREATE SCHEMA IF NOT EXISTS "+name,
		"CREATE OR REPLACE FUNCTION "+name+".report_ddl() RETURNS event_trigger LANGUAGE plpgsql\n"+
			"SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$"+body+"$$",
	)
	for _, t := range s.db.Triggers() {
		statements = append(statements,
			"CREATE EVENT TRIGGER "+t.Name+" ON "+t.Event+" EXECUTE FUNCTION "+name+".report_ddl()",
			"ALTER EVENT TRIGGER "+t.Name+" ENABLE ALWAYS", // also under session_replication_role = replica
		)
	}
	return statements, nil
}

func (s *session) dropTriggers() (statements []string) {
	for _, t := range s.db.Triggers() {
		statements = append(statements, "DROP EVENT TRIGGER IF EXISTS "+t.Name)
	}
	return statements
}
