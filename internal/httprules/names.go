package httprules

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Names is a set of cookie or parameter names. One that ends in * stands for all that start as it does.
type Names []string

// Match reports whether name is in the set. Case matters.
func (names Names) Match(name string) bool {
	return slices.ContainsFunc(names, func(pattern string) bool {
		if prefix, isPrefix := strings.CutSuffix(pattern, "*"); isPrefix {
			return strings.HasPrefix(name, prefix)
		}
		return name == pattern
	})
}

// FieldNames is a set of header fields. A name that ends in * stands for all that start as it does.
type FieldNames []string

// Match reports whether a field is in the set, in any letter case, and with underscores for dashes.
func (names FieldNames) Match(name string) bool {
	return slices.ContainsFunc(names, func(pattern string) bool {
		pattern, isPrefix := strings.CutSuffix(pattern, "*")
		if len(name) < len(pattern) || (len(name) > len(pattern) && !isPrefix) {
			return false
		}
		return strings.EqualFold(dashed(name[:len(pattern)]), dashed(pattern))
	})
}

// The characters that no name of a cookie, or of a header field, has.
const (
	NotInCookieName = " \t;=,"
	NotInFieldName  = " \t;=,:/\"()<>@[]{}?\\"
)

// ParseName reads a name for [Names] or [FieldNames]. It refuses one that could never match, and a regular expression.
// A prefix that ends in the name's only dot looks like one, and so is written with \.* at its end.
func ParseName(text, forbidden string) (string, error) {
	name := text
	if prefix, escaped := strings.CutSuffix(text, `\.*`); escaped {
		name = prefix + ".*"
	}
	if name == "" {
		return "", errors.New("a name is empty")
	}
	if at := strings.IndexAny(name, forbidden); at >= 0 {
		return "", fmt.Errorf("a name has %q in it, after %q", name[at], name[:at]) // the rest may be a secret
	}
	stem := strings.TrimSuffix(name, "*")
	if prefix, found := strings.CutSuffix(text, ".*"); found && text == name && !strings.Contains(prefix, ".") {
		return "", fmt.Errorf(`%s is a regular expression: write %s* for a prefix, or %[2]s\.* if the dot is part of it`,
			text, prefix)
	}
	if strings.ContainsAny(stem, `*|\`) || strings.HasPrefix(stem, "^") ||
		strings.HasSuffix(stem, "$") || strings.HasSuffix(stem, "+") || strings.HasSuffix(name, "]*") {
		return "", fmt.Errorf("%s is a regular expression: give each name, with a * at its end for a prefix", text)
	}
	return name, nil
}

// ParseNames is [ParseName] for a list.
func ParseNames(texts []string, forbidden string) (names Names, err error) {
	for _, text := range texts {
		name, err := ParseName(text, forbidden)
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, nil
}
