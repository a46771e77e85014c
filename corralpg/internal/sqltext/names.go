package sqltext

import "slices"

// Names are all that a statement may refer to by name. Each list is sorted.
type Names struct {
	Words     []string
	Calls     []string // the words that have a parenthesis after them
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
		if s.isSessionKeyword(i) {
			n.SessionKeyword = t.Value
		}
		if t.Kind == QuotedName && s.at(i-1).Is("&") && s.at(i-2).Is("u") {
			n.Escaped = true
		}
	}
	for _, list := range []*[]string{&n.Words, &n.Calls, &n.Operators} {
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	return n
}

func (s Statement) isSessionKeyword(i int) bool {
	t := s.tokens[i]
	isLabel := s.at(i-1).Is(".") || s.at(i-1).Is("as")
	return t.Kind == Word && !isLabel && (t.Value == "user" || slices.Contains(SessionKeywords, t.Value))
}
