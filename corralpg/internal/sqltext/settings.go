package sqltext

import (
	"slices"
	"strconv"
	"strings"
)

// This file finds what a statement does to its session.

// The settings that change what a statement's text means, and the words of SET for them.
var meaningful = []string{
	"search_path", "schema", "role", "session_authorization", "authorization",
	"client_encoding", "names", "standard_conforming_strings",
}

func isMeaningful(setting string) bool { return slices.Contains(meaningful, Fold(setting)) }

// ChangesSession reports whether the text shows that later statements may have another role, or mean other tables.
// args are those of its parameters.
func (s Statement) ChangesSession(args []any) bool {
	switch s.tokens[0].Value {
	case "commit", "end", "rollback", "abort", "reset", "discard":
		return true
	case "set":
		return slices.ContainsFunc(s.tokens, func(t Token) bool { return isMeaningful(t.Value) })
	}
	for i, t := range s.tokens {
		if !t.IsName() || t.Value != "set_config" {
			continue
		}
		setting, isKnown := textOf(s.at(i+2), args)
		if !isKnown || !s.at(i+3).Is(",") || isMeaningful(setting) {
			return true
		}
	}
	return false
}

// textOf returns the value of a constant or a parameter, if that is a string.
func textOf(t Token, args []any) (text string, ok bool) {
	number, _ := strconv.Atoi(t.Value)
	if t.Kind == Parameter && number >= 1 && number <= len(args) {
		text, ok = args[number-1].(string)
		return text, ok
	}
	return t.Value, t.Kind == String
}

// SetsUpTransaction reports whether it may be one that PostgreSQL refuses after a transaction's first query.
func (s Statement) SetsUpTransaction() bool {
	isAboutTransaction := func(t Token) bool { return strings.HasPrefix(t.Value, "transaction") }
	first := s.tokens[0]
	return first.Is("begin") || first.Is("start") || first.Is("set") && slices.ContainsFunc(s.tokens, isAboutTransaction)
}

// A Setting is one of a session.
type Setting struct{ Name, Value string }

// CustomSettings returns those of an application's own, like app.tenant, to which the text gives a plain value.
func (s Statement) CustomSettings(args []any) (settings []Setting) {
	if last := len(s.tokens) - 1; s.tokens[0].Is("set") && s.at(last-3).Is(".") {
		return []Setting{{s.at(last-4).Value + "." + s.at(last-2).Value, s.tokens[last].Value}}
	}
	for i, t := range s.tokens {
		if !t.IsName() || t.Value != "set_config" {
			continue
		}
		name, hasName := textOf(s.at(i+2), args)
		value, hasValue := textOf(s.at(i+4), args)
		if hasName && hasValue && strings.Contains(name, ".") {
			settings = append(settings, Setting{name, value})
		}
	}
	return settings
}
