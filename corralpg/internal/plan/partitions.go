package plan

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"

	"github.com/corral/corral/corralpg/internal/sqltext"
)

// This file makes one scan of those of a table's partitions. Above them, EXPLAIN calls their columns by the table's
// alias, such as e. That is on no node, and theirs are e_1, e_2 and so on.

var numberedAlias = regexp.MustCompile(`(_\d+)+$`)

// stemOf returns what is left of an alias in all that EXPLAIN makes of it. That cuts a long one to make room for a
// number.
func stemOf(alias string) string {
	stem := numberedAlias.ReplaceAllString(alias, "")
	return stem[:min(len(stem), 50)]
}

// partitionsOf returns the inputs of a node, without their sorts.
func partitionsOf(n *node) []*node {
	parts := n.inputs()
	for i, part := range parts {
		if part.Type == "Sort" && len(part.Plans) == 1 {
			parts[i] = part.Plans[0]
		}
	}
	return parts
}

// isPartitioned reports whether a node appends the same columns of different partitions of one table.
func (w *walker) isPartitioned(n *node) bool {
	if n.Type != "Append" && n.Type != "Merge Append" {
		return false
	}
	parts := partitionsOf(n)
	seen := map[string]bool{}
	for _, part := range parts {
		scanned := w.relations[part.relation()]
		if scanned == nil || !scanned.IsPartition || seen[scanned.String()] {
			return false
		}
		seen[scanned.String()] = true
		first := parts[0]
		isSameTable := scanned.Table == w.relations[first.relation()].Table && stemOf(part.Alias) == stemOf(first.Alias)
		if !isSameTable || !slices.Equal(outputOf(part), outputOf(first)) {
			return false
		}
	}
	return len(parts) > 0
}

// outputOf leaves out the scan's alias.
func outputOf(scan *node) (values []string) {
	for _, expression := range scan.Output {
		tokens := sqltext.Tokens(expression)
		for i, t := range tokens {
			if isAlias := t.Value == scan.Alias && i+1 < len(tokens) && tokens[i+1].Is("."); !isAlias {
				values = append(values, fmt.Sprint(t.Kind, " ", t.Value))
			}
		}
		values = append(values, ",")
	}
	return values
}

// walkPartitions keeps the equalities that every partition has.
func (w *walker) walkPartitions(n *node, at place) flow {
	parts := partitionsOf(n)
	s := w.addScan(parts[0].relation(), stemOf(parts[0].Alias))
	s.isMerged = true
	unique := "\x00" + parts[0].Alias // for the scan in its own equalities; no name can be that
	w.byAlias[unique] = s

	var holds []equality
	for i, part := range parts {
		w.byAlias[part.Alias] = nil // one partition is not the scan
		w.walkSubqueries(part, at.in(n))
		own := renamed(w.equalitiesAt(at, part.IndexCond, part.RecheckCond, part.Filter), part.Alias, unique)
		if i == 0 {
			holds = own
		}
		holds = slices.DeleteFunc(slices.Clone(holds), func(e equality) bool { return !slices.ContainsFunc(own, e.isSame) })
	}
	return flow{scans: []*Scan{s}, holds: holds}
}

func (e equality) isSame(other equality) bool { return reflect.DeepEqual(e, other) }

func renamed(all []equality, from, to string) []equality {
	rename := func(t *term) {
		if t.alias == from {
			t.alias = to
		}
	}
	for i := range all {
		rename(&all[i].left)
		rename(&all[i].right[0]) // a list has no columns
	}
	return all
}

// scanOf returns the scan that an alias stands for, or nil if there is none or it is in doubt.
func (w *walker) scanOf(alias string) *Scan {
	if s, isOnNode := w.byAlias[alias]; isOnNode {
		return s
	}
	var found *Scan
	for _, s := range w.scans {
		if stemOf(s.Alias) != stemOf(alias) {
			continue
		}
		if found != nil || !s.isMerged {
			return nil
		}
		found = s
	}
	return found
}
