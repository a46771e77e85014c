// Package sqltext splits SQL into tokens as PostgreSQL does. It knows no grammar: what a query means is asked of the
// server.
package sqltext

import (
	"regexp"
	"strings"
)

// A Token is one of SQL. Spaces and comments are none.
type Token struct {
	Kind  TokenKind
	Value string // without quotes; a Word in lower case; a Parameter without its $

	start, end int // in the text
}

// A TokenKind is the kind of a Token.
type TokenKind uint8

// The kinds of token.
const (
	Word TokenKind = iota // a keyword, or a name without quotes
	QuotedName
	String
	Number
	Parameter
	Operator
	Punctuation
)

// Is reports whether the token is this keyword, operator or punctuation.
func (t Token) Is(value string) bool {
	return t.Value == value && (t.Kind == Word || t.Kind == Operator || t.Kind == Punctuation)
}

// IsName reports whether the token may be a name.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == QuotedName }

const (
	digits        = "0123456789"
	operatorBytes = "+-*/<>=~!@#%^&|`?"
)

var dollarQuote = regexp.MustCompile(`^\$([A-Za-z_[:^ascii:]][\w[:^ascii:]]*)?\$`)

// Tokens takes any text. A quote or a comment that is not closed lasts to its end.
func Tokens(sql string) []Token {
	var tokens []Token
	escapes := false
	for at := skipSpace(sql, 0); at < len(sql); at = skipSpace(sql, at) {
		// A string that follows another continues it, and so has the same escapes.
		escapes = escapes && sql[at] == '\'' || strings.HasPrefix(sql[at:], "e'") || strings.HasPrefix(sql[at:], "E'")
		t, length := first(sql[at:], escapes)
		t.start = at
		at += length
		t.end = at
		tokens = append(tokens, t)
	}
	return tokens
}

// first returns the token that a text starts with. A string's backslashes are left in its value.
func first(text string, escapes bool) (_ Token, length int) {
	switch c := text[0]; {
	case c == '\'' || escapes:
		opening := strings.IndexByte(text, '\'')
		value, length := unquote(text[opening:], escapes)
		return Token{Kind: String, Value: value}, opening + length
	case c == '"':
		value, length := unquote(text, false)
		return Token{Kind: QuotedName, Value: value}, length
	case c == '$':
		return firstAfterDollar(text)
	case strings.IndexByte(digits, c) >= 0:
		length = span(text, digits+"._")
		return Token{Kind: Number, Value: text[:length]}, length
	case isInName(c):
		for length < len(text) && isInName(text[length]) {
			length++
		}
		return Token{Kind: Word, Value: Fold(text[:length])}, length
	case strings.IndexByte(operatorBytes, c) >= 0:
		length = operatorLength(text)
		return Token{Kind: Operator, Value: text[:length]}, length
	case strings.HasPrefix(text, "::"):
		return Token{Kind: Punctuation, Value: "::"}, 2
	}
	return Token{Kind: Punctuation, Value: text[:1]}, 1
}

func firstAfterDollar(text string) (_ Token, length int) {
	if number := span(text[1:], digits); number > 0 {
		return Token{Kind: Parameter, Value: text[1 : 1+number]}, 1 + number
	}
	quote := dollarQuote.FindString(text)
	if quote == "" {
		return Token{Kind: Punctuation, Value: "$"}, 1
	}
	value, rest, _ := strings.Cut(text[len(quote):], quote)
	return Token{Kind: String, Value: value}, len(text) - len(rest)
}

// unquote reads what the text's first byte opens.
func unquote(text string, escapes bool) (value string, length int) {
	quote := text[:1]
	for i := 1; i < len(text); i++ {
		switch {
		case escapes && text[i] == '\\', strings.HasPrefix(text[i:], quote+quote):
			i++
		case text[i] == quote[0]:
			return strings.ReplaceAll(text[1:i], quote+quote, quote), i + 1
		}
	}
	return text[1:], len(text)
}

// operatorLength ends an operator before a comment. One of only standard SQL's characters does not end in a sign.
func operatorLength(text string) int {
	operator := text[:span(text, operatorBytes)]
	operator, _, _ = strings.Cut(operator, "--")
	operator, _, _ = strings.Cut(operator, "/*")
	if !strings.ContainsAny(operator, "~!@#%^&|`?") {
		operator = strings.TrimRight(operator, "+-")
	}
	return max(len(operator), 1)
}

// skipSpace skips comments too.
func skipSpace(sql string, at int) int {
	for {
		at += span(sql[at:], " \t\n\r\f\v")
		switch rest := sql[at:]; {
		case strings.HasPrefix(rest, "--"):
			end := strings.IndexAny(rest, "\n\r")
			if end < 0 {
				return len(sql)
			}
			at += end
		case strings.HasPrefix(rest, "/*"):
			at += commentLength(rest)
		default:
			return at
		}
	}
}

// commentLength is for /* */, which nests.
func commentLength(text string) int {
	depth := 0
	for i := 0; i+1 < len(text); i++ {
		switch text[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			depth--
			i++
		}
		if depth == 0 {
			return i + 1
		}
	}
	return len(text)
}

// span returns how many of a text's first bytes are in a set.
func span(text, set string) int { return len(text) - len(strings.TrimLeft(text, set)) }

func isInName(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_' || c == '$' || c >= 0x80
}

// Fold returns the name that one without quotes stands for. PostgreSQL folds only ASCII.
func Fold(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, name)
}
