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

type walker struct {
	relations map[catalog.Relation]*catalog.Scanned
	unions    map[*node]map[termName]bool // with their firstOutputs

	scans   []*Scan
	byAlias map[string]*Scan // nil for a node that is not a table's scan
	filters map[*Scan][]equality
}

func walk(t *tree, relations map[catalog.Relation]*catalog.Scanned) *walker {
	w := &walker{
		relations: relations, unions: map[*node]map[termName]bool{},
		byAlias: map[string]*Scan{}, filters: map[*Scan][]equality{},
	}
	for n := range t.root.all {
		if n.isUnion() && !w.isPartitioned(n) {
			w.unions[n] = firstOutputs(n)
		}
	}
	w.walk(t.root, place{})
	return w
}

func (w *walker) walk(n *node, at place) flow {
	w.walkSubqueries(n, at)
	var f flow
	switch inputs := n.inputs(); {
	case n.Relation != "":
		f.scans = []*Scan{w.addScan(n.relation(), n.Alias)}
		w.byAlias[n.Alias] = f.scans[0]
		w.walkEach(inputs, at)
	case w.isPartitioned(n):
		f = w.walkPartitions(n, at)
	case n.Type == "Nested Loop":
		f = w.join(n, at, w.walk(inputs[0], at), w.walk(inputs[1], at))
	case len(inputs) == 1 && passesEachRow(n):
		f = w.walk(inputs[0], at)
	case n.isUnion():
		w.walkEach(inputs, at.in(n))
	default:
		w.walkEach(inputs, at)
	}
	if n.Relation == "" && n.Alias != "" {
		w.byAlias[n.Alias] = nil
	}

	f.holds = slices.Concat(f.holds, w.equalitiesAt(at, n.IndexCond, n.RecheckCond, n.Filter))
	w.filter(f.scans, f.holds)
	return f
}

func (w *walker) walkEach(nodes []*node, at place) {
	for _, n := range nodes {
		w.walk(n, at)
	}
}

func passesEachRow(n *node) bool {
	return slices.Contains([]string{"Sort", "Incremental Sort", "Materialize", "Memoize", "Result"}, n.Type)
}

func (w *walker) walkSubqueries(n *node, at place) {
	for _, child := range n.Plans {
		if child.isSubquery() {
			shared := at.shared || len(at.unions) > 0 && child.Relationship == "SubPlan"
			w.walk(child, place{unions: at.unions, shared: shared})
		}
	}
}

func (w *walker) addScan(relation catalog.Relation, alias string) *Scan {
	s := &Scan{Scanned: w.relations[relation], Alias: alias}
	w.scans = append(w.scans, s)
	return s
}

func (w *walker) join(n *node, at place, outer, inner flow) flow {
	matched := flow{
		scans: slices.Concat(outer.scans, inner.scans),
		holds: slices.Concat(outer.holds, inner.holds, w.equalitiesAt(at, n.JoinFilter)),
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
