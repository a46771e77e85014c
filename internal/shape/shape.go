// Package shape fingerprints a type by its exported fields.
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

// maxSteps bounds the work, which follows every path through a type. In a schema whose entities all refer to each
// other, there are too many.
const maxSteps = 200_000

// Of returns a short text that changes with the names, tags and kinds of t's exported fields, at any depth. Renaming
// a type, or reordering fields, leaves it alone. A type that encodes itself counts by its name as well. It reports
// false for a type that takes more than maxSteps.
//
// The result is stored, so a given type's must never change.
func Of(t reflect.Type) (string, bool) {
	var w walk
	sum := sha256.Sum256([]byte(w.describe(t, nil)))
	if w.steps > maxSteps {
		return "", false
	}
	return fmt.Sprintf("%x", sum[:6]), true
}

type walk struct{ steps int }

// describe spells out t, which lies within the types in outer.
func (w *walk) describe(t reflect.Type, outer []reflect.Type) string {
	w.steps++
	if w.steps > maxSteps {
		return ""
	}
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
		return "*" + w.describe(t.Elem(), outer)
	case reflect.Slice:
		return name + "[]" + w.describe(t.Elem(), outer)
	case reflect.Array:
		return fmt.Sprintf("%s[%d]%s", name, t.Len(), w.describe(t.Elem(), outer))
	case reflect.Map:
		return name + "map[" + w.describe(t.Key(), outer) + "]" + w.describe(t.Elem(), outer)
	case reflect.Struct:
		var fields []string
		for f := range t.Fields() {
			if f.IsExported() || f.Anonymous {
				fields = append(fields, fmt.Sprintf("%s %t %q %s", f.Name, f.Anonymous, f.Tag, w.describe(f.Type, outer)))
			}
		}
		slices.Sort(fields)
		return name + "{" + strings.Join(fields, ";") + "}"
	default:
		return name + t.Kind().String()
	}
}
