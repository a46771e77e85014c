package admin

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// The log has a row's old values only for the columns of its replica identity. When it lacks one for an indexed
// column, every UPDATE and DELETE takes all the values that depend on that column: the table is imprecise.

// whyUnpublishable returns why setup skips the table, or "".
func (t table) whyUnpublishable() string {
	if why := t.WhyUnpublishable(); why != "" {
		return why
	}
	for _, p := range t.parts {
		if p.HasRows && !p.HasIdentity {
			return fmt.Sprintf("UPDATE and DELETE would fail if it were published, since it has no usable replica identity. "+
				"Give it a primary key that is not deferrable, or run this, and then setup again:\n"+
				"  ALTER TABLE %s REPLICA IDENTITY FULL;", p.Name)
		}
	}
	return ""
}

// impreciseColumns returns their names, in order.
func (t table) impreciseColumns() []string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(t.Columns)) {
		if c := t.Columns[name]; c.Watched() && !c.HasOldValues {
			names = append(names, name)
		}
	}
	return names
}

// whyNotFull returns why setup does not give the table REPLICA IDENTITY FULL, or "".
func (t table) whyNotFull() string {
	for _, p := range t.parts {
		switch {
		case p.PublishedElsewhere:
			return "another publication has it, which its identity bears on too"
		case p.HasLargeValues:
			return "it has large values, which FULL would write to the log at each UPDATE"
		case p.HasGenerated:
			return "it has a generated column, with which FULL can make writes fail from PostgreSQL 18 on"
		case p.Identity != "d" && p.Identity != "f":
			return "its identity has been chosen already"
		}
	}
	return ""
}

// setFull returns the statements that give it that. A parent's identity does not reach its partitions.
func (t table) setFull() []string {
	var statements []string
	for _, p := range t.parts {
		if p.Identity != "f" {
			statements = append(statements, "ALTER TABLE "+p.Name+" REPLICA IDENTITY FULL")
		}
	}
	return statements
}

// advice is for a table that is imprecise. An index is as precise as FULL and logs less, but takes no nullable column.
func (t table) advice() string {
	imprecise := t.impreciseColumns()
	text := fmt.Sprintf("%s is imprecise by %s", t.Name, quoteAll(imprecise))
	if t.whyNotFull() == "" {
		return text + "; corral pg setup mends that."
	}
	text += ", and " + t.whyNotFull() + "."

	top := t.parts[0]
	isNullable := func(name string) bool { return slices.Contains(top.NullableColumns, name) }
	indexable := slices.DeleteFunc(imprecise, isNullable)
	switch {
	case top.HasRows && len(indexable) > 0:
		const cure = "%s To mend that for %s, run this. While it holds, keep that index and its columns' NOT NULL:\n" +
			"  CREATE UNIQUE INDEX CONCURRENTLY %s ON %s (%s);\n  ALTER TABLE %[4]s REPLICA IDENTITY USING INDEX %[3]s;"
		columns := slices.Concat(top.IdentityColumns, indexable)
		index := fmt.Sprintf("corral_identity_%d_%d", t.OID, len(columns))
		return fmt.Sprintf(cure, text, quoteAll(indexable), index, t.Name, quoteAll(columns))
	case top.HasGenerated:
		return text
	}
	return text + " To mend that all the same:\n  " + strings.Join(t.setFull(), ";\n  ") + ";"
}

func quoteAll(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = pgx.Identifier{name}.Sanitize()
	}
	return strings.Join(quoted, ", ")
}
