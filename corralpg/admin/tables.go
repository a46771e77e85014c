package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/corralpg/internal/catalog"
)

// A table is one of the catalog's, with what decides its replica identity.
type table struct {
	*catalog.Table
	parts []part // the one at the top comes first
}

// A part is a table or a partition.
type part struct {
	OID         uint32
	Name        string
	HasRows     bool // it is not partitioned
	InExtension bool

	Identity        string // pg_class.relreplident
	HasIdentity     bool   // without one, PostgreSQL refuses UPDATE and DELETE once it is published
	IdentityColumns []string
	NullableColumns []string

	HasLargeValues     bool // those that are stored out of line are over half the size of the rest
	HasGenerated       bool
	PublishedElsewhere bool
}

const partsSQL = `
select c.oid, format('%I.%I', n.nspname, c.relname), c.relkind = 'r',
	exists (select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'e'),
	c.relreplident::text, ` + hasIdentity + `,
	array(select a.attname::text from pg_index i join pg_attribute a on a.attrelid = c.oid
		and a.attnum = any (i.indkey[0:i.indnkeyatts - 1])
		where i.indrelid = c.oid and case c.relreplident when 'd' then i.indisprimary else i.indisreplident end
		order by a.attnum),
	array(select attname::text from pg_attribute where attrelid = c.oid and attnum > 0 and not attnotnull),
	coalesce(pg_relation_size(nullif(c.reltoastrelid, 0)) > pg_relation_size(c.oid) / 2, false),
	exists (select from pg_attribute where attrelid = c.oid and attgenerated <> '' and not attisdropped),
	exists (select from pg_publication p where not starts_with(p.pubname, 'corral_') and ` + inPublication + `)
from pg_class c
join pg_namespace n on n.oid = c.relnamespace
where c.oid = any ($1)`

// tables returns those of Options.Tables, or else all that are not an extension's.
func (s *session) tables(ctx context.Context) ([]table, error) {
	found, err := s.findTables(ctx)
	if err != nil {
		return nil, err
	}
	var oids []uint32
	for _, t := range found {
		oids = append(oids, t.Parts...)
	}
	rows, _ := s.db.Query(ctx, partsSQL, oids) // the rows have the error
	parts, err := pgx.CollectRows(rows, pgx.RowToStructByPos[part])
	if err != nil {
		return nil, err
	}
	byOID := map[uint32]part{}
	for _, p := range parts {
		byOID[p.OID] = p
	}

	var tables []table
	for _, t := range found {
		top, exists := byOID[t.OID]
		if !exists || top.InExtension && len(s.Tables) == 0 {
			continue
		}
		whole := table{Table: t, parts: []part{top}}
		for _, oid := range t.Parts {
			if p, exists := byOID[oid]; exists && oid != t.OID {
				whole.parts = append(whole.parts, p)
			}
		}
		tables = append(tables, whole)
	}
	return tables, nil
}

func (s *session) findTables(ctx context.Context) ([]*catalog.Table, error) {
	if len(s.Tables) == 0 {
		return catalog.All(ctx, s.db)
	}
	var tables []*catalog.Table
	for _, name := range s.Tables {
		found, err := catalog.Find(ctx, s.db, name)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("there is no table %s; a name is as in SQL, where capitals need quotes", name)
		}
		tables = append(tables, found...)
	}
	slices.SortFunc(tables, func(a, b *catalog.Table) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(tables, func(a, b *catalog.Table) bool { return a.OID == b.OID }), nil
}
