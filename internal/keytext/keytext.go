// Package keytext gives each key one text that an operator can type, and distinct keys of a type distinct texts.
//
// A string stands for itself, an integer is in decimal, and the fields of a struct or the elements of an array are
// joined by commas. A string is quoted as in Go if it is empty, starts with a quote or has anything unprintable, and
// among other fields also if it has a comma.
package keytext

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"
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

// For returns the function that gives the text of a K, or an error if K has a part that has no text.
func For[K comparable]() (func(K) (string, error), error) {
	t := reflect.TypeFor[K]()
	parts, err := partsOf(t, t.String(), func(v reflect.Value) reflect.Value { return v })
	if err != nil {
		return nil, err
	}
	return func(key K) (string, error) {
		v := reflect.ValueOf(&key).Elem()
		if len(parts) == 1 {
			s, err := parts[0](v)
			return quote(s, false), err
		}
		texts := make([]string, len(parts))
		for i, part := range parts {
			s, err := part(v)
			if err != nil {
				return "", err
			}
			texts[i] = quote(s, true)
		}
		return strings.Join(texts, ","), nil
	}, nil
}

// A part gives the unquoted text of one leaf of a key, which must be addressable.
type part func(key reflect.Value) (string, error)

// partsOf lists the leaves of type t, which find reaches from the key. path names it in errors.
func partsOf(t reflect.Type, path string, find func(reflect.Value) reflect.Value) (parts []part, err error) {
	leaf := func(text func(reflect.Value) string) ([]part, error) {
		return []part{func(key reflect.Value) (string, error) { return text(find(key)), nil }}, nil
	}
	nested := func(t reflect.Type, path string, step func(reflect.Value) reflect.Value) {
		more, e := partsOf(t, path, func(key reflect.Value) reflect.Value { return step(find(key)) })
		parts, err = append(parts, more...), errors.Join(err, e)
	}
	switch zero := reflect.Zero(t); {
	case marshals(t):
		return []part{func(key reflect.Value) (string, error) { return marshal(find(key)) }}, nil
	case t.Kind() == reflect.String:
		return leaf(reflect.Value.String)
	case t.Kind() == reflect.Bool:
		return leaf(func(v reflect.Value) string { return strconv.FormatBool(v.Bool()) })
	case zero.CanInt():
		return leaf(func(v reflect.Value) string { return strconv.FormatInt(v.Int(), 10) })
	case zero.CanUint():
		return leaf(func(v reflect.Value) string { return strconv.FormatUint(v.Uint(), 10) })
	case t.Kind() == reflect.Array:
		for i := 0; i < t.Len() && err == nil; i++ {
			nested(t.Elem(), path+"[]", func(v reflect.Value) reflect.Value { return v.Index(i) })
		}
	case t.Kind() == reflect.Struct:
		for i := 0; i < t.NumField() && err == nil; i++ {
			if f := t.Field(i); f.Name != "_" {
				nested(f.Type, path+"."+f.Name, func(v reflect.Value) reflect.Value { return v.Field(i) })
			}
		}
	default:
		err = fmt.Errorf("%s (%s) has no text: use strings, integers, booleans, "+
			"encoding.TextMarshalers, or structs and arrays of these", path, t.Kind())
	}
	return parts, err
}

var textMarshaler = reflect.TypeFor[encoding.TextMarshaler]()

func marshals(t reflect.Type) bool {
	if t.Kind() == reflect.Struct && t.NumField() > 1 {
		// A method promoted from an embedded field would leave the other fields out of the text.
		for f := range t.Fields() {
			if f.Anonymous && (f.Type.Implements(textMarshaler) || reflect.PointerTo(f.Type).Implements(textMarshaler)) {
				return false
			}
		}
	}
	if t.Kind() == reflect.Pointer {
		return t.Implements(textMarshaler) && marshals(t.Elem())
	}
	return reflect.PointerTo(t).Implements(textMarshaler)
}

func marshal(v reflect.Value) (string, error) {
	// Going by the address lifts reflect's ban on calling the methods of an unexported field.
	v = reflect.NewAt(v.Type(), v.Addr().UnsafePointer())
	if v.Elem().Kind() == reflect.Pointer {
		if v = v.Elem(); v.IsNil() {
			return "", fmt.Errorf("a nil %s has no text", v.Type())
		}
	}
	text, err := v.Interface().(encoding.TextMarshaler).MarshalText()
	return string(text), err
}
