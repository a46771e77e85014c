// Package keytext gives each key one text that an operator can type, and distinct keys of a type distinct texts.
//
// A string stands for itself, an integer is in decimal, and the fields of a struct or the elements of an array are
// joined by commas. A string is quoted as in Go if it is empty, starts with a quote or has anything unprintable, and
// among other fields also if it has a comma.
package keytext

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/corral/corral/internal/reflectutil"
)

// String returns the text of a key that is one string.
func String(s string) string { return quote(s, false) }

func quote(s string, amongFields bool) string {
	unfit := func(r rune) bool { return r == utf8.RuneError || !strconv.IsPrint(r) || r == ',' && amongFields }
	if s == "" || s[0] == '"' || strings.ContainsFunc(s, unfit) {
		return strconv.Quote(s)
	}
	return s
}

// For returns the function that gives the text of a K, or an error if the type shows that two keys could get one text.
// The function's own error is for a key that its MarshalText does not tell from all others.
func For[K comparable]() (func(K) (string, error), error) {
	t := reflect.TypeFor[K]()
	parts, err := partsOf(t, t.String(), true)
	if err != nil {
		return nil, err
	}
	return func(key K) (string, error) { return textOf(reflect.ValueOf(&key).Elem(), parts) }, nil
}

func textOf(key reflect.Value, parts []part) (string, error) {
	if len(parts) == 1 {
		s, err := parts[0](key)
		return quote(s, false), err
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		s, err := part(key)
		if err != nil {
			return "", err
		}
		texts[i] = quote(s, true)
	}
	return strings.Join(texts, ","), nil
}

// A part gives the unquoted text of one leaf of a value, which must be addressable.
type part func(reflect.Value) (string, error)

// partsOf lists the leaves of type t, which is at path in the key. Without pointers, a pointer has no text even if it
// has MarshalText.
func partsOf(t reflect.Type, path string, pointers bool) ([]part, error) {
	leaf := func(text func(reflect.Value) string) ([]part, error) {
		return []part{func(v reflect.Value) (string, error) { return text(v), nil }}, nil
	}
	switch zero := reflect.Zero(t); {
	case marshals(t) && (t.Kind() != reflect.Pointer || pointers):
		return marshalerParts(t, path)
	case t.Kind() == reflect.String:
		return leaf(reflect.Value.String)
	case t.Kind() == reflect.Bool:
		return leaf(func(v reflect.Value) string { return strconv.FormatBool(v.Bool()) })
	case zero.CanInt():
		return leaf(func(v reflect.Value) string { return strconv.FormatInt(v.Int(), 10) })
	case zero.CanUint():
		return leaf(func(v reflect.Value) string { return strconv.FormatUint(v.Uint(), 10) })
	case t.Kind() == reflect.Array:
		return elementParts(t, path, pointers)
	case t.Kind() == reflect.Struct:
		return fieldParts(t, func(f reflect.StructField) ([]part, error) {
			return partsOf(f.Type, path+"."+f.Name, pointers)
		})
	}
	return nil, errNoText(t, path)
}

func errNoText(t reflect.Type, path string) error {
	return fmt.Errorf("%s (%s) has no text: use strings, integers, booleans, types that have MarshalText and "+
		"UnmarshalText, or structs and arrays of these", path, t.Kind())
}

func elementParts(t reflect.Type, path string, pointers bool) (parts []part, err error) {
	for i := range t.Len() {
		inner, err := partsOf(t.Elem(), path+"[]", pointers)
		if err != nil {
			return nil, err
		}
		parts = append(parts, within(reflect.Value.Index, i, inner)...)
	}
	return parts, nil
}

func fieldParts(t reflect.Type, partsOfField func(reflect.StructField) ([]part, error)) (parts []part, err error) {
	for f := range t.Fields() {
		if f.Name == "_" {
			continue
		}
		inner, err := partsOfField(f)
		if err != nil {
			return nil, err
		}
		parts = append(parts, within(reflectutil.Field, f.Index[0], inner)...)
	}
	return parts, nil
}

// within turns the parts of a field or an element into parts of the value that holds it at index i.
func within(step func(reflect.Value, int) reflect.Value, i int, parts []part) []part {
	for n, inner := range parts {
		parts[n] = func(v reflect.Value) (string, error) { return inner(step(v, i)) }
	}
	return parts
}
