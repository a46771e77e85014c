package deepcopy

import (
	"reflect"
	"slices"

	"github.com/corral/corral/internal/protomsg"
	"github.com/corral/corral/internal/reflectutil"
)

// CanCopy reports whether a copier makes of a decoded value what decoding it again would. isDecodedByOthers tells the
// types that the codec does not make field by field. If it is nil, any type may be one.
//
// Such a type is safe while it has only slices and maps. A pointer in it might have to stay the same, as one to an
// entry of a table of currencies does, or might lead back to its parent.
func CanCopy(t reflect.Type, isDecodedByOthers func(reflect.Type) bool) bool {
	if isDecodedByOthers == nil {
		return !contains(t, hasIdentity)
	}
	return !contains(t, func(part reflect.Type) bool {
		return isDecodedByOthers(part) && contains(part, hasIdentity)
	})
}

func hasIdentity(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Interface, reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return true
	}
	return false
}

// contains reports whether t or any part of it matches, apart from what is immutable.
func contains(t reflect.Type, match func(reflect.Type) bool) bool {
	seen := map[reflect.Type]bool{}
	var search func(reflect.Type) bool
	search = func(t reflect.Type) bool {
		if seen[t] || isImmutable(t) {
			return false
		}
		seen[t] = true
		return match(t) || slices.ContainsFunc(partsOf(t), search)
	}
	return search(t)
}

func partsOf(t reflect.Type) (parts []reflect.Type) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array:
		parts = append(parts, t.Elem())
	case reflect.Map:
		parts = append(parts, t.Key(), t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			parts = append(parts, f.Type)
		}
	}
	return parts
}

// needsCopy reports whether two values of t can share memory that one of them could change.
func needsCopy(t reflect.Type) bool {
	switch {
	case isImmutable(t):
		return false
	case t.Kind() == reflect.Struct || t.Kind() == reflect.Array:
		return slices.ContainsFunc(partsOf(t), needsCopy)
	}
	return reflectutil.CanBeNil(t)
}

// isImmutable reports whether t is known never to write to what it points to.
func isImmutable(t reflect.Type) bool {
	switch {
	case t.Size() == 0, reflectutil.IsTime(t), reflectutil.IsLocation(t), reflectutil.IsHandle(t), protomsg.IsState(t):
		return true
	}
	return t.PkgPath() == "github.com/shopspring/decimal" && t.Name() == "Decimal"
}
