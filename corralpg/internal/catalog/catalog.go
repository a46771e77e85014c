// Package catalog reads which tables a feed can follow, and by which columns. The leader and the loaders both go by it,
// so that they have the same names for the same rows.
package catalog

import (
	"context"
	_ "embed"

	"github.com/corral/corral/corralpg/internal/database"
)

var (
	//go:embed tables.sql
	tablesSQL string

	//go:embed find.sql
	findSQL string
)

// A Table is a relation along with its partitions, which go by its name.
type Table struct {
	OID       uint32
	Name      string   // with its schema, and quoted as for SQL
	Kind      string   // pg_class.relkind
	Parts     []uint32 // the OIDs of it and of its partitions
	Published bool
	Unlogged  bool               // it or a partition is unlogged or foreign
	Columns   map[string]*Column // by name, which is not quoted
}

// A Column is one of a Table.
type Column struct {
	Name   string // with its table, and quoted as for SQL
	Quoted string // without its table
	Class  Class

	Enum, EnumArray uint32 // the OIDs of its type and of arrays of that, if it is an enum

	Indexed      bool // it is in an index or a foreign key
	IndexIsValid bool
	HasOldValues bool // if it is indexed: the log has them, since it is in the replica identity of every part

	LeadsIndex     bool // an index of all the table's rows starts with it
	Unique         bool
	IsPartitionKey bool // it is the only column that picks a partition
}

// All returns every user's table, with only the columns that are indexed.
func All(ctx context.Context, db *database.DB) ([]*Table, error) { return read(ctx, db, db.Name, nil) }

// Find returns the relations whose rows a query of this name may read.
func Find(ctx context.Context, db *database.DB, name string) ([]*Table, error) {
	oids, err := database.Collect[uint32](ctx, db, findSQL, name)
	if database.IsBadData(err) { // it is no name at all
		return nil, nil
	}
	if err != nil || len(oids) == 0 {
		return nil, err
	}
	return read(ctx, db, db.Name, oids)
}

func read(ctx context.Context, q database.Querier, publication string, oids []uint32) ([]*Table, error) {
	tables, err := database.Decode[*Table](ctx, q, tablesSQL, publication, oids)
	for _, t := range tables {
		for _, c := range t.Columns {
			c.Name = t.Name + "." + c.Quoted
		}
	}
	return tables, err
}

var kinds = map[string]string{"v": "a view", "m": "a materialized view", "f": "a foreign table", "S": "a sequence"}

// WhyUnpublishable returns why the log does not have all of the table's changes, or "" if it does.
func (t *Table) WhyUnpublishable() string {
	switch {
	case kinds[t.Kind] != "":
		return "it is " + kinds[t.Kind]
	case t.OID < firstUserOID:
		return "it is a system table"
	case t.Unlogged && t.Kind == "p":
		return "it has an unlogged or foreign partition"
	case t.Unlogged:
		return "it is unlogged"
	}
	return ""
}

const firstUserOID = 16384

// WhyUnfollowed returns why the feed does not see all of the table's changes, or "" if it does.
func (t *Table) WhyUnfollowed() string {
	why := t.WhyUnpublishable()
	if why == "" && !t.Published {
		return "it is not published; corral pg setup publishes it, or says why it cannot"
	}
	return why
}

// Watched reports whether the leader lists the column's changed values. It does while the index is not valid too: a
// concurrent DROP INDEX reports DDL only at its end, and until then loaders may still go by the column.
func (c *Column) Watched() bool { return c.Class != "" && c.Indexed }

// WhyImprecise returns why a loader cannot depend on single values of the column, or "" if it can.
func (c *Column) WhyImprecise() string {
	switch {
	case c.Class == "":
		return "it is not a plain integer, uuid, enum or text"
	case !c.IndexIsValid:
		return "it is in no index or foreign key"
	}
	return ""
}
