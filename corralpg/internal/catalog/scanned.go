package catalog

import (
	"context"
	_ "embed"
	"slices"

	"github.com/corral/corral/corralpg/internal/database"
)

//go:embed scanned.sql
var scannedSQL string

// A Relation is a name as a plan has it, with no quotes.
type Relation struct{ Schema, Name string }

func (r Relation) String() string { return r.Schema + "." + r.Name }

// A Scanned is a relation that a plan reads.
type Scanned struct {
	Relation
	Root        uint32 // the OID of Table
	Table       *Table
	IsPartition bool

	// Readable says that the role may read all of Table itself. Through a view it may read more than that.
	Readable bool

	// Distinct has an estimate of each column's number of values, once the table has been analyzed.
	Distinct map[string]float64
}

// Describe leaves out the relations that do not exist.
func Describe(
	ctx context.Context, q database.Querier, publication string, relations []Relation,
) (map[Relation]*Scanned, error) {
	var schemas, names []string
	for _, r := range relations {
		schemas = append(schemas, r.Schema)
		names = append(names, r.Name)
	}
	all, err := database.Decode[*Scanned](ctx, q, scannedSQL, schemas, names)
	if err != nil || len(all) == 0 {
		return nil, err
	}

	var roots []uint32
	for _, s := range all {
		roots = append(roots, s.Root)
	}
	tables, err := read(ctx, q, publication, roots)
	if err != nil {
		return nil, err
	}
	byName := map[Relation]*Scanned{}
	for _, s := range all {
		if i := slices.IndexFunc(tables, func(t *Table) bool { return t.OID == s.Root }); i >= 0 {
			s.Table = tables[i]
			byName[s.Relation] = s
		}
	}
	return byName, nil
}
