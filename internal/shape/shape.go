// Package shape fingerprints a type by what an encoder sees of it.
package shape

import (
	"crypto/sha256"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Of returns a short text that changes with the names, tags and kinds of t's exported fields, at any depth. Renaming
// a type, or reordering fields, leaves it alone. A type that encodes itself counts by its name as well.
//
// The result is stored, so a given type's must never change.
func Of(t reflect.Type) string {
	sum := sha256.Sum256([]byte(describe(t, nil)))
	return fmt.Sprintf("%x", sum[:6])
}

// describe spells out t, which lies within the types in outer.
func describe(t reflect.Type, outer []reflect.Type) string {
	if depth := slices.Index(outer, t); depth >= 0 {
		return fmt.Sprintf("^%d", depth)
	}
	outer = append(outer, t)
	name := ""
	if p := reflect.PointerTo(t); p.Implements(reflect.TypeFor[json.Marshaler]()) ||
		p.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		name = t.Name() + ":"
	}
	switch t.Kind() {
	case reflect.Pointer:
		return "*" + describe(t.Elem(), outer)
	case reflect.Slice:
		return name + "[]" + describe(t.Elem(), outer)
	case reflect.Array:
		return fmt.Sprintf("%s[%d]%s", name, t.Len(), describe(t.Elem(), outer))
	case reflect.Map:
		return name + "map[" + describe(t.Key(), outer) + "]" + describe(t.Elem(), outer)
	case reflect.Struct:
		var fields []string
		for f := range t.Fields() {
			if f.IsExported() || f.Anonymous {
				fields = append(fields, fmt.Sprintf("%s %t %q %s", f.Name, f.Anonymous, f.Tag, describe(f.Type, outer)))
			}
		}
		slices.Sort(fields)
		return name + "{" + strings.Join(fields, ";") + "}"
	default:
		return name + t.Kind().String()
	}
}
