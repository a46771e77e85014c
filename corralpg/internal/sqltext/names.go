package sqltext

import "slices"

// Names are all that a statement may refer to by name. Each list is sorted.
type Names struct {
	Words     []string
	Calls     []string // the words that have a parenthesis after them
	Fields    []string // those that may be calls too: (x).f is also f(x), and so is x.f if x is a function in FROM
	Casts     []string // those that may be types which something is cast to
	Operators []string

	SessionKeyword string // such as current_user, if it has one
	Escaped        bool   // it has a name like U&"d\0061t", so the lists lack one
}

// SessionKeywords are like functions that need no parentheses, and that return something of the session.
var SessionKeywords = []string{"current_user", "current_role", "session_user", "system_user", "current_schema"}

// impliedOperators are those that a keyword or another operator stands for. Many stand for =, so that always counts.
var impliedOperators = map[string][]string{
	"!=":      {"<>"},
	"in":      {"<>"},
	"between": {"<", "<=", ">", ">="},
	"like":    {"~~", "!~~"},
	"ilike":   {"~~*", "!~~*"},
	"similar": {"~", "!~"},
}

// Names returns the statement's.
func (s Statement) Names() Names {
	n := Names{Operators: []string{"="}}
	hasFunctionInFrom := s.mayHaveFunctionInFrom()
	for i, t := range s.tokens {
		if t.Kind == Word || t.Kind == Operator {
			n.Operators = append(n.Operators, impliedOperators[t.Value]...)
		}
		if t.Kind == Operator {
			n.Operators = append(n.Operators, t.Value)
		}
		if t.IsName() {
			n.Words = append(n.Words, t.Value)
		}
		if t.IsName() && s.at(i+1).Is("(") {
			n.Calls = append(n.Calls, t.Value)
		}
		if t.IsName() && s.at(i-1).Is(".") && (!s.at(i-2).IsName() || hasFunctionInFrom) {
			n.Fields = append(n.Fields, t.Value)
		}
		if t.IsName() && s.mayBeCast(i) {
			n.Casts = append(n.Casts, t.Value)
		}
		if s.isSessionKeyword(i) {
			n.SessionKeyword = t.Value
		}
		if t.Kind == QuotedName && s.at(i-1).Is("&") && s.at(i-2).Is("u") {
			n.Escaped = true
		}
	}
	for _, list := range []*[]string{&n.Words, &n.Calls, &n.Fields, &n.Casts, &n.Operators} {
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	return n
}

func (s Statement) mayHaveFunctionInFrom() bool {
	afterFrom := false
	for i, t := range s.tokens {
		afterFrom = afterFrom || t.Is("from")
		before := s.at(s.startOfName(i) - 1)
		mayStartItem := slices.ContainsFunc([]string{"from", "join", "lateral", ",", "("}, before.Is)
		if afterFrom && mayStartItem && t.IsName() && s.at(i+1).Is("(") {
			return true
		}
	}
	return false
}

func (s Statement) mayBeCast(i int) bool {
	before := s.at(s.startOfName(i) - 1)
	return before.Is("::") || before.Is("as") && !s.at(i+1).Is(",") && !s.at(i+1).Is("from")
}

// startOfName goes back past a name's schema.
func (s Statement) startOfName(i int) int {
	for s.at(i - 1).Is(".") {
		i -= 2
	}
	return i
}

// IsDynamic reports whether a function's text may read something that no name in it shows.
func IsDynamic(source string) bool {
	s := Statement{source, Tokens(source)}
	for i, t := range s.tokens {
		isCursor := t.Is("fetch") && !s.at(i+1).Is("first") && !s.at(i+1).Is("next")
		if t.Is("execute") || t.Is("show") || isCursor || t.Is("user") && s.isSessionKeyword(i) {
			return true
		}
	}
	return false
}

func (s Statement) isSessionKeyword(i int) bool {
	t := s.tokens[i]
	isLabel := s.at(i-1).Is(".") || s.at(i-1).Is("as")
	return t.Kind == Word && !isLabel && (t.Value == "user" || slices.Contains(SessionKeywords, t.Value))
}
