package plan

import (
	"slices"

	"github.com/corral/corral/corralpg/internal/sqltext"
	"github.com/corral/corral/internal/mutant"
)

// What EXPLAIN prints of a union is only true of its first branch, in two ways:
//
//   - Outside the union, each of its columns is printed as the expression that the first branch returns. So "id = $1"
//     may be a join to SELECT $1 UNION SELECT friend FROM friends.
//   - A subquery that is run for the rows of several branches is printed once, with the first one's values.

// A place is where a node is among the plan's unions.
type place struct {
	unions []*node // that it is in
	shared bool    // it is in a subquery that the branches of one may share
}

func (p place) in(union *node) place {
	p.unions = append(slices.Clone(p.unions), union)
	return p
}

// isUnion reports whether a node has several inputs and is no join. That is safe for kinds that are yet to come, and
// does no harm for those that combine bitmaps.
func (n *node) isUnion() bool { return n.JoinType == "" && len(n.inputs()) > 1 }

// A termName is the same for terms that may be printed for one another.
type termName struct {
	stem, column string
	parameter    int
	constant     string
}

func (t term) name() termName { return termName{stemOf(t.alias), t.column, t.parameter, t.constant} }

// firstOutputs returns all the terms in what a union's first branch returns.
func firstOutputs(union *node) map[termName]bool {
	first := union.inputs()[0]
	for first.Output == nil && len(first.inputs()) > 0 {
		first = first.inputs()[0]
	}
	names := map[termName]bool{}
	for _, expression := range first.Output {
		all := sqltext.Tokens(expression)
		for i := range all {
			for _, length := range []int{1, 3} {
				if t, ok := termOf(all[i:min(i+length, len(all))]); ok {
					names[t.name()] = true
				}
			}
		}
	}
	return names
}

// equalitiesAt returns the equalities in a node's conditions that are sure to mean what they say.
func (w *walker) equalitiesAt(at place, conditions ...string) []equality {
	found := equalitiesIn(conditions...)
	if mutant.Without(mutant.UnionBranches) {
		return found
	}
	if at.shared {
		return nil
	}
	isInDoubt := func(t term) bool {
		for union, outputs := range w.unions {
			if outputs[t.name()] && !slices.Contains(at.unions, union) {
				return true
			}
		}
		return false
	}
	return slices.DeleteFunc(found, func(e equality) bool {
		return isInDoubt(e.left) || slices.ContainsFunc(e.right, isInDoubt)
	})
}
