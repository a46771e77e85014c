// Package plan works out from PostgreSQL's plan for a query which rows can change its result.
//
// Each scan of a table gets bounds: equalities that it could be filtered by without changing the result. Any one of
// them will do, and with none the query depends on the whole table. So what the package does not understand costs
// loads, and never a wrong value.
package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/corral/corral/corralpg/internal/catalog"
)

// A Plan says what a statement depends on. It does not change once it is made.
type Plan struct {
	Unfollowed string // why it reads what the feed does not see, or ""
	PerSession string // why another session may get another result, or ""

	Scans          []*Scan // each after those that its bounds are joined to
	parameterTypes []uint32
	lists          []*Bound // all that are from ANY or IN, and have parameters
}

// A Scan is one use of a table.
type Scan struct {
	*catalog.Scanned
	Alias string

	Bounds []*Bound // from the best down
	Why    string   // why an equality is no bound, if there is such a one

	known    []*Bound          // all that are no joins, also on columns that the feed does not watch
	joinedBy []*catalog.Column // its columns that other scans' bounds are joined to

	isPlaced bool // in the plan's order
	isMerged bool // it stands for the scans of several partitions
}

// newPlan takes the relations that are the tree's, and those that reach says may be empty.
func newPlan(t *tree, reach *catalog.Reach, relations map[catalog.Relation]*catalog.Scanned) *Plan {
	p := &Plan{
		Unfollowed:     t.whyUnfollowed(relations),
		PerSession:     reach.PerSession,
		parameterTypes: t.ParameterTypes,
	}
	if p.Unfollowed != "" {
		return p
	}

	w := walk(t, relations)
	b := boundMaker{walker: w, tree: t, highestResult: t.highestResult(), reach: reach}
	for _, s := range w.scans {
		b.addBounds(s)
		p.lists = append(p.lists, slices.DeleteFunc(slices.Clone(s.known), (*Bound).isNoList)...)
	}
	p.Scans = inOrder(w.scans)
	for _, name := range reach.MaybeEmpty {
		p.addIfAbsent(relations[name])
	}
	return p
}

func (p *Plan) addIfAbsent(r *catalog.Scanned) {
	if r == nil || slices.ContainsFunc(p.Scans, func(s *Scan) bool { return s.Table == r.Table }) {
		return
	}
	if why := r.Table.WhyUnfollowed(); why != "" {
		p.Unfollowed = r.Table.Name + ": " + why
	}
	p.Scans = append(p.Scans, &Scan{Scanned: r, Alias: r.Name})
}

// inOrder takes the scan with the best bound first, and then each time the best of those that are left.
func inOrder(scans []*Scan) (ordered []*Scan) {
	for left := slices.Clone(scans); len(left) > 0; {
		next := slices.MaxFunc(left, func(a, b *Scan) int { return cmp.Compare(a.bestRank(), b.bestRank()) })
		left = slices.DeleteFunc(left, func(s *Scan) bool { return s == next })
		next.putNext()
		ordered = append(ordered, next)
	}
	return ordered
}

func (s *Scan) bestRank() float64 {
	for _, b := range s.Bounds {
		if b.isUsable() {
			return b.rank
		}
	}
	return math.Inf(-1)
}

// isUsable reports whether the bound's values can be known from the scans that have been placed.
func (b *Bound) isUsable() bool {
	return b.From == nil || b.From.isPlaced && b.From.canGive(b.FromColumn)
}

// putNext drops the scan's bounds that are not usable yet, and tells earlier scans what the rest need of them.
func (s *Scan) putNext() {
	var usable []*Bound
	for _, b := range s.Bounds {
		if !b.isUsable() {
			s.Why = cmp.Or(s.Why, b.whyUnusable())
			continue
		}
		usable = append(usable, b)
		if b.From != nil && !slices.Contains(b.From.joinedBy, b.FromColumn) {
			b.From.joinedBy = append(b.From.joinedBy, b.FromColumn)
		}
	}
	s.Bounds = usable
	s.isPlaced = true
}

func (b *Bound) whyUnusable() string {
	switch {
	case !b.From.isPlaced:
		return ""
	case len(b.From.Bounds) == 0:
		return "it is joined to " + b.From.Alias + ", whose rows nothing limits either"
	}
	return "it is joined to " + b.From.Alias + ", " + b.From.whyNoProbe(b.From.Bounds[0])
}

// canGive reports whether the values of a column in the scan's rows can be known.
func (s *Scan) canGive(column *catalog.Column) bool {
	return len(s.Bounds) > 0 && (s.Bounds[0].Column == column || s.whyNoProbe(s.Bounds[0]) == "")
}

// whyNoProbe returns why the rows that a bound gives cannot be read cheaply ahead of the query, or "" if they can.
func (s *Scan) whyNoProbe(b *Bound) string { return s.whyNoProbeBy(append([]*Bound{b}, s.known...)) }

func (s *Scan) whyNoProbeBy(bounds []*Bound) string {
	leads := func(b *Bound) bool { return b.Column.LeadsIndex }
	prunes := func(b *Bound) bool { return b.Column.IsPartitionKey }
	switch {
	case !s.Readable:
		return "which has row-level security, or which the role may not read itself"
	case !slices.ContainsFunc(bounds, leads):
		return "where no index starts with " + bounds[0].Column.Quoted
	case len(s.Table.Parts) > 1+maxProbedPartitions && !slices.ContainsFunc(bounds, prunes):
		return "which has too many partitions to look in"
	}
	return ""
}
