package plan

import (
	"cmp"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strconv"

	"github.com/corral/corral/corralpg/internal/catalog"
	"github.com/corral/corral/corralpg/internal/session"
)

// A tree is a plan as PostgreSQL gives it.
type tree struct {
	*session.Explanation
	root *node
}

type node struct {
	Type         string `json:"Node Type"`
	Relationship string `json:"Parent Relationship"`
	SubplanName  string `json:"Subplan Name"`
	JoinType     string `json:"Join Type"`

	Schema   string
	Relation string `json:"Relation Name"`
	Alias    string
	Output   []string

	IndexCond   string `json:"Index Cond"`
	RecheckCond string `json:"Recheck Cond"`
	JoinFilter  string `json:"Join Filter"`
	Filter      string

	Plans []*node
}

func parse(e *session.Explanation) (*tree, error) {
	var plans []struct{ Plan *node }
	if err := json.Unmarshal(e.JSON, &plans); err != nil {
		return nil, err
	}
	if len(plans) != 1 || plans[0].Plan == nil {
		return nil, errors.New("EXPLAIN did not return one plan")
	}
	return &tree{Explanation: e, root: plans[0].Plan}, nil
}

// all yields the node and those below it.
func (n *node) all(yield func(*node) bool) {
	for pending := []*node{n}; len(pending) > 0 && yield(pending[0]); {
		pending = append(pending[1:], pending[0].Plans...)
	}
}

func (n *node) relation() catalog.Relation {
	return catalog.Relation{Schema: n.Schema, Name: n.Relation}
}

func (n *node) isSubquery() bool { return n.Relationship == "InitPlan" || n.Relationship == "SubPlan" }

// inputs leaves out the subqueries of the node's expressions.
func (n *node) inputs() []*node { return slices.DeleteFunc(slices.Clone(n.Plans), (*node).isSubquery) }

// relations returns those that the plan reads, in order.
func (t *tree) relations() (relations []catalog.Relation) {
	for n := range t.root.all {
		if n.Relation != "" {
			relations = append(relations, n.relation())
		}
	}
	slices.SortFunc(relations, func(a, b catalog.Relation) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(relations)
}

var unfollowedNodes = map[string]string{
	"ModifyTable":  "it writes",
	"LockRows":     "it locks rows",
	"Foreign Scan": "it reads a foreign table",
	"Custom Scan":  "an extension reads rows for it",
}

func (t *tree) whyUnfollowed(relations map[catalog.Relation]*catalog.Scanned) string {
	for n := range t.root.all {
		scanned := relations[n.relation()]
		switch {
		case n.Relation != "" && scanned == nil:
			return n.relation().String() + " is not in the catalog"
		case n.Relation != "" && scanned.Table.WhyUnfollowed() != "":
			return scanned.Table.Name + ": " + scanned.Table.WhyUnfollowed()
		case unfollowedNodes[n.Type] != "":
			return unfollowedNodes[n.Type]
		}
	}
	return ""
}

var numbered = regexp.MustCompile(`\$(\d+)`)

// highestResult returns the highest number that a subquery's result goes by, as in "InitPlan 1 (returns $0,$1)".
func (t *tree) highestResult() (highest int) {
	for n := range t.root.all {
		for _, match := range numbered.FindAllStringSubmatch(n.SubplanName, -1) {
			number, _ := strconv.Atoi(match[1])
			highest = max(highest, number)
		}
	}
	return highest
}
