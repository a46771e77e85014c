package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/corralpg/internal/catalog"
	"github.com/corral/corral/corralpg/internal/session"
	"github.com/corral/corral/internal/record"
)

// For each key, a probe may find this many rows, and this many values in a column, beyond one for each value that it
// looks for. Past either, the table that is joined counts whole.
const (
	maxProbedRows   = 256
	maxProbedValues = 64
)

// maxProbedPartitions is for a probe that cannot be pruned, where the query may be: by a date, for one.
const maxProbedPartitions = 16

// A Probe reads the columns that a scan's rows are joined by.
type Probe struct {
	session.Statement

	binding *Binding
	scan    *Scan
	limit   int
}

// newProbe returns nil if there is no cheap way to read the rows.
func (b *Binding) newProbe(s *Scan) *Probe {
	b.probed[s] = nil
	c := b.chosen[s]
	p := &Probe{binding: b, scan: s, limit: maxProbedRows*len(c.values) + len(c.values.all()) + 1}

	var conditions []string
	var used []*Bound
	where := func(bound *Bound, texts []string) {
		p.Args = append(p.Args, append([]string{}, texts...)) // nil would be NULL
		conditions = append(conditions, fmt.Sprintf("%s operator(pg_catalog.=) any ($%d)", bound.Column.Quoted, len(p.Args)))
		used = append(used, bound)
	}
	where(c.bound, c.values.all())
	for _, other := range s.known {
		if texts, ok := b.textsOf(other); ok && other != c.bound {
			where(other, texts)
		}
	}
	if s.whyNoProbeBy(used) != "" {
		return nil
	}

	columns := []string{c.bound.Column.Quoted}
	for _, column := range s.joinedBy {
		columns = append(columns, column.Quoted)
	}
	table := s.Table.Name
	if s.Table.Kind != "p" {
		table = "only " + table // those that inherit from it have scans of their own
	}
	p.SQL = fmt.Sprintf("select %s from %s where %s limit %d",
		strings.Join(columns, ", "), table, strings.Join(conditions, " and "), p.limit)
	return p
}

// Found takes the rows of a probe that has succeeded.
func (p *Probe) Found(rows session.Rows) {
	if len(rows) >= p.limit {
		return
	}
	c := p.binding.chosen[p.scan]
	keysOf := map[record.SourceName][]key{}
	for k, texts := range c.values {
		for _, text := range texts {
			source, _ := c.bound.Column.SourceOfInput(text)
			keysOf[source] = append(keysOf[source], k)
		}
	}

	found := map[*catalog.Column]values{}
	for i, column := range p.scan.joinedBy {
		byKey := values{}
		for _, row := range rows {
			for _, k := range keysOf[c.bound.Column.Source(row[0])] {
				if value := row[1+i]; value != nil { // NULL equals nothing
					byKey[k] = append(byKey[k], string(value))
				}
			}
		}
		found[column] = byKey
		for k, texts := range byKey {
			slices.Sort(texts)
			byKey[k] = slices.Compact(texts)
			if len(byKey[k]) > maxProbedValues+len(c.values[k]) {
				found[column] = nil
			}
		}
	}
	p.binding.probed[p.scan] = found
}
