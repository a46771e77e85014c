package plan

import (
	"slices"

	"github.com/corral/corral/corralpg/internal/catalog"
	"github.com/corral/corral/internal/mutant"
)

// This file finds the equalities that each scan could be filtered by without changing the query's result. Those are its
// own conditions, whatever is above it; and those of the joins that its rows get to one by one.

// A flow is what is known of the rows that a node returns.
type flow struct {
	scans []*Scan    // without a row of one of these, it returns the same, less the rows that were made from that one
	holds []equality // for each row
}

// A place is where a scan is among the plan's unions. Above a union, EXPLAIN prints a column under the name that it has
// in the first branch, so only a scan in the same branch can take such a name at its word.
type place struct {
	branch int   // the innermost, or 0
	sees   []int // the branches that it is in
}

func (p place) canSee(other place) bool {
	return other.branch == 0 || slices.Contains(p.sees, other.branch) || mutant.Without(mutant.UnionBranches)
}

type walker struct {
	relations map[catalog.Relation]*catalog.Scanned

	scans    []*Scan
	byAlias  map[string]*Scan // nil for a node that is not a table's scan
	filters  map[*Scan][]equality
	branches int
}

func (w *walker) walk(n *node, at place) flow {
	w.walkSubqueries(n, at)
	var f flow
	switch inputs := n.inputs(); {
	case n.Relation != "":
		f.scans = []*Scan{w.addScan(n.relation(), n.Alias, at)}
	case w.isPartitioned(n):
		f = w.walkPartitions(n, at)
	case n.Type == "Nested Loop":
		f = w.join(n, w.walk(inputs[0], at), w.walk(inputs[1], at))
	case len(inputs) == 1 && passesEachRow(n):
		f = w.walk(inputs[0], at)
	case len(inputs) == 1, n.JoinType != "":
		for _, input := range inputs {
			w.walk(input, at)
		}
	default:
		for _, input := range inputs {
			w.walk(input, w.newBranch(at))
		}
	}
	if n.Relation == "" && n.Alias != "" {
		w.byAlias[n.Alias] = nil
	}

	f.holds = slices.Concat(f.holds, equalitiesIn(n.IndexCond, n.RecheckCond, n.Filter))
	w.filter(f.scans, f.holds)
	return f
}

func passesEachRow(n *node) bool {
	return slices.Contains([]string{"Sort", "Incremental Sort", "Materialize", "Memoize", "Result"}, n.Type)
}

// walkSubqueries lets none see a branch that it is in. One that several branches share is printed only in the first.
func (w *walker) walkSubqueries(n *node, at place) {
	for _, child := range n.Plans {
		switch {
		case !child.isSubquery():
		case at.branch == 0:
			w.walk(child, at)
		default:
			w.walk(child, w.newBranch(place{}))
		}
	}
}

func (w *walker) newBranch(in place) place {
	w.branches++
	return place{branch: w.branches, sees: append(slices.Clone(in.sees), w.branches)}
}

func (w *walker) addScan(relation catalog.Relation, alias string, at place) *Scan {
	s := &Scan{Scanned: w.relations[relation], Alias: alias, place: at}
	w.scans = append(w.scans, s)
	w.byAlias[alias] = s
	return s
}

func (w *walker) join(n *node, outer, inner flow) flow {
	matched := flow{
		scans: slices.Concat(outer.scans, inner.scans),
		holds: slices.Concat(outer.holds, inner.holds, equalitiesIn(n.JoinFilter)),
	}
	if n.JoinType == "Inner" || n.JoinType == "Semi" || mutant.Without(mutant.OuterJoins) {
		return matched
	}
	// In a left or an anti join, outer rows that match nothing count too. A nested loop does no other kinds.
	w.filter(inner.scans, matched.holds)
	return outer
}

func (w *walker) filter(scans []*Scan, by []equality) {
	for _, s := range scans {
		w.filters[s] = append(w.filters[s], by...)
	}
}
