package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/corral/corral/corralpg/internal/catalog"
	"github.com/corral/corral/internal/mutant"
)

// A Bound says that only the rows matter whose column has one of some values.
type Bound struct {
	Column *catalog.Column

	// The values are those of a column in another scan's rows,
	From       *Scan
	FromColumn *catalog.Column

	// or else those of parameters and constants.
	terms  []term
	isList bool

	rank float64 // higher for one that fewer changes are expected to match
}

func (b *Bound) hasParameter() bool {
	return slices.ContainsFunc(b.terms, func(t term) bool { return t.parameter > 0 })
}

func (b *Bound) isNoList() bool { return !b.isList || !b.hasParameter() }

// String is like a condition in SQL.
func (b *Bound) String() string {
	if b.From != nil {
		return fmt.Sprintf("%s = %s.%s", b.Column.Quoted, b.From.Alias, b.FromColumn.Quoted)
	}
	var values []string
	for _, t := range b.terms {
		if t.parameter > 0 {
			values = append(values, fmt.Sprint("$", t.parameter))
		} else {
			values = append(values, "'"+strings.ReplaceAll(t.constant, "'", "''")+"'")
		}
	}
	format := "%s = %s"
	if b.terms[0].isArray {
		format = "%s = ANY (%s)"
	} else if b.isList || len(values) > 1 {
		format = "%s IN (%s)"
	}
	return fmt.Sprintf(format, b.Column.Quoted, strings.Join(values, ", "))
}

// A boundMaker turns equalities into bounds, if their sides are equal only when their texts stand for the same value.
type boundMaker struct {
	*walker
	tree          *tree
	highestResult int
	reach         *catalog.Reach
}

func (m boundMaker) addBounds(s *Scan) {
	if m.isRenamed(s) {
		s.Why = "its alias gives its columns other names"
		return
	}
	if m.reach.Misnamed != "" {
		s.Why = m.reach.Misnamed
		return
	}
	seen := map[string]bool{}
	for _, e := range m.filters[s] {
		if !e.left.isColumn() || m.scanOf(e.left.alias) != s {
			continue
		}
		b, whyNot := m.boundOf(s, e)
		if b == nil {
			s.Why = cmp.Or(whyNot, s.Why)
			continue
		}
		key := fmt.Sprintf("%s %p", b, b.From)
		if seen[key] {
			continue
		}
		seen[key] = true
		if b.From == nil {
			s.known = append(s.known, b)
		}
		if why := b.Column.WhyImprecise(); why != "" {
			s.Why = b.Column.Quoted + ": " + why
			continue
		}
		b.rank = rankOf(b, s.Distinct[e.left.column])
		s.Bounds = append(s.Bounds, b)
	}
	slices.Reverse(s.Bounds) // of two columns of an index that rank the same, the later one has fewer rows to a value
	slices.SortStableFunc(s.Bounds, func(a, b *Bound) int { return cmp.Compare(b.rank, a.rank) })
}

// isRenamed reports whether the plan may call the scan's columns by other names than their own.
func (m boundMaker) isRenamed(s *Scan) bool {
	return slices.ContainsFunc(m.reach.Renaming, func(alias string) bool { return stemOf(alias) == stemOf(s.Alias) })
}

func (m boundMaker) boundOf(s *Scan, e equality) (_ *Bound, whyNot string) {
	column := s.Table.Columns[e.left.column]
	switch {
	case column == nil:
		return nil, ""
	case column.Class == "":
		return nil, column.Quoted + ": " + column.WhyImprecise()
	case column.Class == catalog.Text && (column.Enum == 0 || len(e.left.casts) > 0) && m.reach.LooseText != "":
		return nil, column.Quoted + ": " + m.reach.LooseText
	}
	asOtherType := column.Quoted + ": it is compared as another type"
	if !keepValue(column.Class, e.left.casts) {
		return nil, asOtherType
	}

	b := &Bound{Column: column, isList: e.isList}
	if other := e.right[0]; other.isColumn() {
		b.From = m.scanOf(other.alias)
		if b.From == nil || b.From == s {
			return nil, ""
		}
		b.FromColumn = b.From.Table.Columns[other.column]
		if b.FromColumn == nil || b.FromColumn.Class != column.Class || !keepValue(column.Class, other.casts) {
			return nil, asOtherType
		}
		return b, ""
	}

	for _, t := range e.right {
		if t.parameter > 0 && !m.renumber(&t) {
			return nil, ""
		}
		if column.Enum != 0 && len(e.left.casts) == 0 && len(t.casts) > 0 {
			t.casts = t.casts[1:] // to the enum, since nothing else can be compared with one
		}
		if !m.fits(t, column) {
			return nil, asOtherType
		}
		b.terms = append(b.terms, t)
	}
	return b, ""
}

// renumber gives a parameter the number that it has in the query. It reports false if it may be a subquery's result.
func (m boundMaker) renumber(t *term) bool {
	isResult := t.parameter <= m.highestResult && !mutant.Without(mutant.OwnParameters)
	t.parameter -= m.tree.Unused
	return !isResult && t.parameter > 0 && t.parameter <= len(m.tree.ParameterTypes)
}

// A sqlType is one that a class's values may pass through unchanged.
type sqlType struct {
	name       string // as EXPLAIN prints it
	oid, array uint32
}

var sqlTypes = map[catalog.Class][]sqlType{
	catalog.Integer: {
		{"smallint", pgtype.Int2OID, pgtype.Int2ArrayOID},
		{"integer", pgtype.Int4OID, pgtype.Int4ArrayOID},
		{"bigint", pgtype.Int8OID, pgtype.Int8ArrayOID},
	},
	catalog.UUID: {{"uuid", pgtype.UUIDOID, pgtype.UUIDArrayOID}},
	catalog.Text: {
		{"text", pgtype.TextOID, pgtype.TextArrayOID},
		{"character varying", pgtype.VarcharOID, pgtype.VarcharArrayOID},
	},
}

// keepValue reports whether the casts either leave a value of the class as it is, or fail.
func keepValue(class catalog.Class, casts []string) bool {
	for _, cast := range casts {
		if !slices.ContainsFunc(sqlTypes[class], func(t sqlType) bool { return t.name == cast }) {
			return false
		}
	}
	return true
}

// fits reports whether a parameter's or a constant's text is input for the column. A text that is cast counts.
func (m boundMaker) fits(t term, column *catalog.Column) bool {
	casts := t.casts
	for len(casts) > 0 && keepValue(catalog.Text, casts[len(casts)-1:]) {
		casts = casts[:len(casts)-1]
	}
	if !keepValue(column.Class, casts) {
		return false
	}
	if t.parameter == 0 {
		return true
	}
	has := m.tree.ParameterTypes[t.parameter-1]
	enum := []sqlType{{oid: column.Enum, array: column.EnumArray}}
	return slices.ContainsFunc(slices.Concat(sqlTypes[column.Class], sqlTypes[catalog.Text], enum), func(s sqlType) bool {
		return t.isArray && has == s.array || !t.isArray && has == s.oid
	})
}

// rankOf is about how many values the column has. distinct is 0 if that is not known.
func rankOf(b *Bound, distinct float64) float64 {
	rank := distinct
	switch {
	case b.Column.Unique:
		rank = 1e15
	case distinct > 0:
	case b.Column.Enum != 0, b.From == nil && !b.hasParameter():
		rank = 2 // a status, most likely
	case b.isList:
		rank = 400
	default:
		rank = 200
	}
	if b.From != nil {
		rank /= 2 // it may take a probe, and may have too many values
	}
	if !b.Column.HasOldValues {
		rank /= 1e20 // any UPDATE matches it
	}
	return rank
}
