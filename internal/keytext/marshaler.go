package keytext

import (
	"encoding"
	"fmt"
	"reflect"
	"time"

	"github.com/corral/corral/internal/reflectutil"
)

// marshals reports whether t's text starts from its MarshalText. A struct that embeds a marshaler among other fields
// goes field by field, even if it declares its own: stored keys are named that way.
func marshals(t reflect.Type) bool {
	if t.Kind() == reflect.Struct && t.NumField() > 1 {
		for f := range t.Fields() {
			if f.Anonymous && hasMarshalText(f.Type) {
				return false
			}
		}
	}
	if t.Kind() == reflect.Pointer {
		return hasMarshalText(t) && marshals(t.Elem())
	}
	return hasMarshalText(t)
}

// marshalerParts lists the leaves of a type that has MarshalText: its text, and each field that the method cannot see
// because it comes from an embedded field.
func marshalerParts(t reflect.Type, path string) ([]part, error) {
	switch t.Kind() {
	case reflect.Interface:
		return nil, errNoText(t, path) // two types could have one text
	case reflect.Pointer:
		return targetParts(t, path)
	}
	if from := promotedFrom(t); from >= 0 {
		return fieldParts(t, func(f reflect.StructField) ([]part, error) {
			switch {
			case f.Index[0] == from:
				return marshalerParts(f.Type, path+"."+f.Name)
			case f.Type.Size() == 0:
				return nil, nil
			}
			return partsOf(f.Type, path+"."+f.Name, false) // a pointer could lead back to t
		})
	}
	if !reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return nil, fmt.Errorf("%s has MarshalText but no UnmarshalText, which is needed to check that its text "+
			"tells each key from all others", named(t, path))
	}
	return []part{func(v reflect.Value) (string, error) { return checkedText(v, path) }}, nil
}

func targetParts(t reflect.Type, path string) ([]part, error) {
	parts, err := marshalerParts(t.Elem(), path)
	for n, inner := range parts {
		parts[n] = func(v reflect.Value) (string, error) {
			if v.IsNil() {
				return "", fmt.Errorf("a nil %s has no text", named(t, path))
			}
			return inner(v.Elem())
		}
	}
	return parts, err
}

func named(t reflect.Type, path string) string {
	if path == t.String() {
		return path
	}
	return fmt.Sprintf("%s (%s)", path, t)
}

// checkedText returns v's text if UnmarshalText gives v back from it. No other value can then have that text and pass.
// Its error has nothing of v, which may be what MarshalText hides.
func checkedText(v reflect.Value, path string) (string, error) {
	text, err := v.Addr().Interface().(encoding.TextMarshaler).MarshalText()
	if err != nil {
		return "", err
	}
	s := string(text) // before UnmarshalText can write to it
	back := reflect.New(v.Type()).Elem()
	if !unmarshal(text, back) || !same(v, back, 0) {
		return "", fmt.Errorf("the text of %s may be another key's too: UnmarshalText does not give back what "+
			"MarshalText was given", named(v.Type(), path))
	}
	return s, nil
}

func unmarshal(text []byte, v reflect.Value) (ok bool) {
	defer func() { _ = recover() }() // the method may come from an embedded pointer, which is nil
	return v.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText(text) == nil
}

// maxDepth ends the comparison of values that have a cycle.
const maxDepth = 16

// same compares two addressable values by their content. Times are the same if they have one instant and one offset,
// and an empty slice is the same as nil, as in a big.Int of 0.
func same(a, b reflect.Value, depth int) bool {
	switch {
	case reflectutil.IsTime(a.Type()):
		return sameTime(*reflectutil.As[time.Time](a), *reflectutil.As[time.Time](b))
	case a.Kind() == reflect.Slice && a.Len() == 0:
		return b.Len() == 0
	case a.Kind() == reflect.Pointer && !a.IsNil() && !b.IsNil() && depth < maxDepth:
		return a.Equal(b) || same(a.Elem(), b.Elem(), depth+1)
	case a.Kind() == reflect.Struct:
		for i := range a.NumField() {
			if !same(reflectutil.Field(a, i), reflectutil.Field(b, i), depth) {
				return false
			}
		}
		return true
	}
	return reflect.DeepEqual(a.Interface(), b.Interface())
}

func sameTime(a, b time.Time) bool {
	_, aOffset := a.Zone()
	_, bOffset := b.Zone()
	return a.Equal(b) && aOffset == bOffset
}
