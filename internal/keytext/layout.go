package keytext

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/corral/corral/internal/reflectutil"
)

// Layout returns a short text that changes with the names and the order of a key type's fields, which its keys' texts
// do not show. It is empty for a type that has none.
//
// The result is stored, so a given type's must never change.
func Layout(t reflect.Type) string {
	names := fieldNames(t, nil)
	if names == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(names))
	return fmt.Sprintf("%x", sum[:6])
}

// fieldNames spells out t, which lies within the types in outer.
func fieldNames(t reflect.Type, outer []reflect.Type) string {
	// The fields of these are Go's own affair, and their text does not depend on them.
	isStandard := reflectutil.IsTime(t) || slices.Contains([]string{"net/netip", "math/big", "unique"}, t.PkgPath())
	if isStandard || slices.Contains(outer, t) {
		return ""
	}
	outer = append(outer, t)
	var names strings.Builder
	switch t.Kind() {
	case reflect.Pointer, reflect.Array:
		return fieldNames(t.Elem(), outer)
	case reflect.Struct:
		for f := range t.Fields() {
			if f.Name != "_" {
				fmt.Fprintf(&names, "%s(%s)", f.Name, fieldNames(f.Type, outer))
			}
		}
	}
	return names.String()
}
