package sqltext

import (
	"crypto/sha256"
	"slices"
	"strconv"
	"strings"
)

// A Statement has at least one token.
type Statement struct {
	sql    string // may have other statements too
	tokens []Token
}

// Split returns the statements of a text.
func Split(sql string) []Statement {
	var statements []Statement
	for tokens := Tokens(sql); len(tokens) > 0; {
		end := slices.IndexFunc(tokens, func(t Token) bool { return t.Is(";") })
		if end < 0 {
			return append(statements, Statement{sql, tokens})
		}
		if end > 0 {
			statements = append(statements, Statement{sql, tokens[:end]})
		}
		tokens = tokens[end+1:]
	}
	return statements
}

// A Kind says what a statement reads.
type Kind uint8

// The kinds of statement.
const (
	Control     Kind = iota // nothing, like BEGIN and SET
	Query                   // what its plan shows
	FromSession             // something that the session has, like SHOW and FETCH
	Other                   // anything, like INSERT and CALL
)

// Kind goes by the first word.
func (s Statement) Kind() Kind {
	switch s.tokens[0].Value {
	case "(", "select", "with", "values", "table":
		if s.has("into") {
			return Other
		}
		return Query
	case "set":
		if s.has("transaction") && s.has("snapshot") {
			return FromSession
		}
		return Control
	case "begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release", "lock",
		"reset", "discard", "deallocate", "close", "listen", "unlisten", "notify":
		return Control
	case "insert", "update", "delete", "merge", "truncate", "copy", "call", "do", "create", "alter", "drop", "refresh",
		"analyze", "vacuum", "explain", "declare", "prepare":
		return Other
	}
	return FromSession
}

func (s Statement) has(word string) bool {
	return slices.ContainsFunc(s.tokens, func(t Token) bool { return t.Is(word) })
}

// at returns an empty Word outside the statement.
func (s Statement) at(i int) Token {
	if i < 0 || i >= len(s.tokens) {
		return Token{}
	}
	return s.tokens[i]
}

// Digest is the same for statements that differ only in spaces and comments.
func (s Statement) Digest() [sha256.Size]byte {
	text := make([]byte, 0, len(s.sql)+len(s.tokens))
	for _, t := range s.tokens {
		text = append(text, s.sql[t.start:t.end]...)
		text = append(text, 0)
	}
	return sha256.Sum256(text)
}

// Renumbered returns the statement with a number added to that of each parameter, and the highest that it has then.
func (s Statement) Renumbered(add int) (sql string, highest int) {
	var b strings.Builder
	highest = add
	copied := s.tokens[0].start
	for _, t := range s.tokens {
		number, err := strconv.ParseUint(t.Value, 10, 16)
		if t.Kind != Parameter || err != nil {
			continue
		}
		b.WriteString(s.sql[copied:t.start])
		b.WriteString("$" + strconv.Itoa(int(number)+add))
		copied = t.end
		highest = max(highest, int(number)+add)
	}
	b.WriteString(s.sql[copied:s.tokens[len(s.tokens)-1].end])
	return b.String(), highest
}

const maxLogged = 400

// ForLog returns the start of the statement on one line, with ? for each constant, since one may be a secret.
func (s Statement) ForLog() string {
	var b strings.Builder
	for i, t := range s.tokens {
		if b.Len() > maxLogged {
			return b.String() + " ..."
		}
		if i > 0 && s.tokens[i-1].end < t.start {
			b.WriteByte(' ')
		}
		if t.Kind == String || t.Kind == Number {
			b.WriteByte('?')
		} else {
			b.WriteString(s.sql[t.start:t.end])
		}
	}
	return b.String()
}
