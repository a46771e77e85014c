package plan

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/corral/corral/corralpg/internal/sqltext"
)

// This file finds the equalities in a condition as EXPLAIN prints it, with parentheses around every operation. Whatever
// it does not recognize is left out, which can only widen what a query depends on.

// An equality says that left equals one of right.
type equality struct {
	left   term
	right  []term
	isList bool // it is from ANY or IN
}

// A term is a column, a parameter or a constant.
type term struct {
	alias, column string
	parameter     int
	constant      string

	isArray bool     // it stands for its elements
	casts   []string // from the outermost in. Of an array, its elements' types
}

func (t term) isColumn() bool { return t.column != "" }

type tokens = []sqltext.Token

// equalitiesIn returns those that hold whenever all the conditions do.
func equalitiesIn(conditions ...string) (found []equality) {
	for _, condition := range conditions {
		found = append(found, equalities(sqltext.Tokens(condition))...)
	}
	return found
}

func equalities(condition tokens) (found []equality) {
	condition = unwrap(condition)
	if parts := split(condition, "and"); len(parts) > 1 {
		for _, part := range parts {
			found = append(found, equalities(part)...)
		}
		return found
	}

	if parts := split(condition, "or"); len(parts) > 1 {
		return anyOf(parts)
	}

	sides := split(condition, "=")
	if len(sides) != 2 {
		return nil
	}
	left, isTerm := termOf(sides[0])
	if !isTerm {
		return nil
	}
	if list, isAny := after("any", sides[1], "("); isAny {
		if right := termsOfList(list); right != nil {
			return []equality{{left: left, right: right, isList: true}}
		}
		return nil
	}
	right, isTerm := termOf(sides[1])
	if !isTerm {
		return nil
	}
	return []equality{{left: left, right: []term{right}}, {left: right, right: []term{left}}}
}

// anyOf returns an equality for each column that every one of the conditions gives values for.
func anyOf(conditions []tokens) []equality {
	hasNoValues := func(e equality) bool { return !e.left.isColumn() || e.right[0].isColumn() }
	merged := slices.DeleteFunc(equalities(conditions[0]), hasNoValues)
	for _, condition := range conditions[1:] {
		others := slices.DeleteFunc(equalities(condition), hasNoValues)
		var kept []equality
		for _, e := range merged {
			i := slices.IndexFunc(others, func(other equality) bool { return reflect.DeepEqual(other.left, e.left) })
			if i >= 0 {
				kept = append(kept, equality{left: e.left, right: slices.Concat(e.right, others[i].right)})
			}
		}
		merged = kept
	}
	return merged
}

func termOf(expression tokens) (_ term, ok bool) {
	value, casts := uncast(expression)
	t := term{casts: casts}
	switch {
	case len(value) == 3 && value[0].IsName() && value[1].Is(".") && value[2].IsName():
		t.alias = value[0].Value
		t.column = value[2].Value
	case len(value) != 1:
		return t, false
	case value[0].Kind == sqltext.Parameter:
		t.parameter, _ = strconv.Atoi(value[0].Value)
		return t, t.parameter > 0
	case value[0].Kind == sqltext.String, value[0].Kind == sqltext.Number:
		t.constant = value[0].Value
	default:
		return t, false
	}
	return t, true
}

// termsOfList takes an array's parameter or constant, or ARRAY[...] of such. It returns nil for anything else.
func termsOfList(expression tokens) (terms []term) {
	value, casts := uncast(expression)
	for i := range casts {
		casts[i] = strings.TrimSuffix(casts[i], " [ ]")
	}
	elements, isBuilt := after("array", value, "[")
	if !isBuilt {
		t, ok := termOf(value)
		if !ok || t.isColumn() {
			return nil
		}
		t.isArray = true
		t.casts = casts
		return []term{t}
	}

	for _, element := range split(elements, ",") {
		t, ok := termOf(element)
		if !ok || t.isColumn() {
			return nil
		}
		t.casts = slices.Concat(casts, t.casts)
		terms = append(terms, t)
	}
	return terms
}

// uncast takes the casts off an expression. A type's tokens are joined by spaces.
func uncast(expression tokens) (_ tokens, casts []string) {
	for {
		expression = unwrap(expression)
		parts := split(expression, "::")
		if len(parts) != 2 {
			return expression, casts
		}
		var words []string
		for _, t := range parts[1] {
			words = append(words, t.Value)
		}
		casts = append(casts, strings.Join(words, " "))
		expression = parts[0]
	}
}

// after returns what is in the brackets, if the expression is a keyword and one pair of those.
func after(keyword string, expression tokens, opening string) (_ tokens, ok bool) {
	if len(expression) == 0 || !expression[0].Is(keyword) {
		return nil, false
	}
	return inside(expression[1:], opening)
}

func unwrap(expression tokens) tokens {
	for {
		inner, ok := inside(expression, "(")
		if !ok {
			return expression
		}
		expression = inner
	}
}

// inside returns what is in the brackets, if the expression's first token is closed by its last.
func inside(expression tokens, opening string) (_ tokens, ok bool) {
	if len(expression) < 2 || !expression[0].Is(opening) {
		return nil, false
	}
	depth := 0
	for _, t := range expression[:len(expression)-1] {
		depth += nesting(t)
		if depth == 0 {
			return nil, false
		}
	}
	return expression[1 : len(expression)-1], true
}

// split cuts an expression at each separator that is in no brackets.
func split(expression tokens, separator string) (parts []tokens) {
	depth, start := 0, 0
	for i, t := range expression {
		depth += nesting(t)
		if depth == 0 && t.Is(separator) {
			parts = append(parts, expression[start:i])
			start = i + 1
		}
	}
	return append(parts, expression[start:])
}

func nesting(t sqltext.Token) int {
	switch {
	case t.Is("("), t.Is("["):
		return 1
	case t.Is(")"), t.Is("]"):
		return -1
	}
	return 0
}
