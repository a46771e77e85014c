// Package changeset collects the sources that changes to rows delete, in bounded memory.
package changeset

import (
	"github.com/corral/corral/corralpg/internal/catalog"
	"github.com/corral/corral/internal/record"
)

// A Set lists a limited number of values. Past that, the column that has the most gets its wildcard instead.
type Set struct {
	limit   int
	listed  int
	tables  map[*catalog.Table]struct{}
	columns map[*catalog.Column]*values

	// Overflows counts the columns that got their wildcard for that reason.
	Overflows uint64
}

type values struct {
	all     bool
	sources map[record.SourceName]struct{}
}

// New returns an empty set.
func New(limit int) *Set {
	return &Set{limit: limit, tables: map[*catalog.Table]struct{}{}, columns: map[*catalog.Column]*values{}}
}

// Empty reports whether no table has changed.
func (s *Set) Empty() bool { return len(s.tables) == 0 }

// AddTable notes a change to a table. Each of its watched columns needs AddValue or AddAllValues as well.
func (s *Set) AddTable(t *catalog.Table) { s.tables[t] = struct{}{} }

// AddValue notes a change to a row that had or gets this value.
func (s *Set) AddValue(c *catalog.Column, value []byte) {
	v := s.valuesOf(c)
	if !v.all {
		s.list(v, c.Source(value))
	}
}

// AddAllValues notes a change to rows whose values in the column are not known.
func (s *Set) AddAllValues(c *catalog.Column) { s.widen(s.valuesOf(c)) }

// Add adds all that another set has.
func (s *Set) Add(other *Set) {
	for t := range other.tables {
		s.AddTable(t)
	}
	for c, theirs := range other.columns {
		ours := s.valuesOf(c)
		if theirs.all {
			s.widen(ours)
		}
		for source := range theirs.sources {
			s.list(ours, source)
		}
	}
	s.Overflows += other.Overflows
}

// Sources returns the sources to delete.
func (s *Set) Sources() []record.SourceName {
	sources := make([]record.SourceName, 0, len(s.tables)+len(s.columns)+s.listed)
	for t := range s.tables {
		sources = append(sources, t.Source())
	}
	for c, v := range s.columns {
		if v.all {
			sources = append(sources, c.Wildcard())
		}
		for source := range v.sources {
			sources = append(sources, source)
		}
	}
	return sources
}

func (s *Set) valuesOf(c *catalog.Column) *values {
	v := s.columns[c]
	if v == nil {
		v = &values{sources: map[record.SourceName]struct{}{}}
		s.columns[c] = v
	}
	return v
}

func (s *Set) list(v *values, source record.SourceName) {
	_, isListed := v.sources[source]
	if isListed || v.all {
		return
	}
	v.sources[source] = struct{}{}
	s.listed++
	if s.listed > s.limit {
		s.widen(s.largest())
		s.Overflows++
	}
}

func (s *Set) widen(v *values) {
	s.listed -= len(v.sources)
	v.sources = nil
	v.all = true
}

func (s *Set) largest() *values {
	largest := new(values)
	for _, v := range s.columns {
		if len(v.sources) > len(largest.sources) {
			largest = v
		}
	}
	return largest
}
