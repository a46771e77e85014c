package cbor

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A dynamicType is a type that an interface can carry: basicTypes, and pointers, slices, arrays and maps of those.
type dynamicType struct {
	name string // as in Go
	plan *plan
}

var basicTypes = map[string]reflect.Type{
	"any": reflect.TypeFor[any](), "bool": reflect.TypeFor[bool](), "string": reflect.TypeFor[string](),

	"int": reflect.TypeFor[int](), "int8": reflect.TypeFor[int8](), "int16": reflect.TypeFor[int16](),
	"int32": reflect.TypeFor[int32](), "int64": reflect.TypeFor[int64](),

	"uint": reflect.TypeFor[uint](), "byte": reflect.TypeFor[byte](), "uint16": reflect.TypeFor[uint16](),
	"uint32": reflect.TypeFor[uint32](), "uint64": reflect.TypeFor[uint64](),

	"float32": reflect.TypeFor[float32](), "float64": reflect.TypeFor[float64](),
	"complex64": reflect.TypeFor[complex64](), "complex128": reflect.TypeFor[complex128](),

	"struct{}":  reflect.TypeFor[struct{}](),
	"time.Time": reflect.TypeFor[time.Time](), "time.Duration": reflect.TypeFor[time.Duration](),
	"json.Number": reflect.TypeFor[json.Number](), "json.RawMessage": reflect.TypeFor[json.RawMessage](),
}

// Go never frees a type that reflect has made, so damaged bytes must not be able to make many, or large ones.
const (
	maxNameLen     = 128
	maxArrayBytes  = 64 << 10
	maxNamesParsed = 4096
)

var (
	dynamicByType sync.Map // a *dynamicType, which may be nil, for each reflect.Type that was asked for
	dynamicByName sync.Map
	namesParsed   atomic.Int64
)

// dynamicTypeOf returns nil if an interface cannot carry a t.
func dynamicTypeOf(t reflect.Type) *dynamicType {
	if known, ok := dynamicByType.Load(t); ok {
		return known.(*dynamicType)
	}
	var dynamic *dynamicType
	if name, ok := nameOf(t); ok && len(name) <= maxNameLen {
		dynamic = &dynamicType{name: name, plan: compile(t)}
		dynamicByName.Store(name, dynamic)
	}
	dynamicByType.Store(t, dynamic)
	return dynamic
}

// dynamicTypeNamed returns nil for a name that no value was written with. Past maxNamesParsed, it knows only the types
// that this process has itself encoded.
func dynamicTypeNamed(name string) *dynamicType {
	if known, ok := dynamicByName.Load(name); ok {
		return known.(*dynamicType)
	}
	if len(name) > maxNameLen || namesParsed.Add(1) > maxNamesParsed {
		return nil
	}
	t, rest := parseType(name)
	if t == nil || rest != "" || t.Kind() == reflect.Interface {
		return nil
	}
	return dynamicTypeOf(t)
}

func nameOf(t reflect.Type) (string, bool) {
	for name, basic := range basicTypes {
		if t == basic {
			return name, true
		}
	}
	if t.Name() != "" {
		return "", false
	}
	var prefix string
	switch t.Kind() {
	case reflect.Pointer:
		prefix = "*"
	case reflect.Slice:
		prefix = "[]"
	case reflect.Array:
		if t.Len() > maxArrayBytes || t.Size() > maxArrayBytes {
			return "", false
		}
		prefix = fmt.Sprintf("[%d]", t.Len())
	case reflect.Map:
		key, ok := nameOf(t.Key())
		if !ok {
			return "", false
		}
		prefix = "map[" + key + "]"
	default:
		return "", false
	}
	elem, ok := nameOf(t.Elem())
	return prefix + elem, ok
}

// parseType reads a type's name from the start of s. The type is nil if there is none.
func parseType(s string) (t reflect.Type, rest string) {
	switch {
	case strings.HasPrefix(s, "*"):
		return parseElem(s[1:], reflect.PointerTo)
	case strings.HasPrefix(s, "[]"):
		return parseElem(s[2:], reflect.SliceOf)
	case strings.HasPrefix(s, "["):
		return parseArray(s[1:])
	case strings.HasPrefix(s, "map["):
		return parseMap(s[4:])
	}
	name, _, _ := strings.Cut(s, "]")
	return basicTypes[name], s[len(name):]
}

func parseElem(s string, around func(elem reflect.Type) reflect.Type) (t reflect.Type, rest string) {
	elem, rest := parseType(s)
	if elem == nil {
		return nil, ""
	}
	return around(elem), rest
}

func parseArray(s string) (t reflect.Type, rest string) {
	digits, rest, _ := strings.Cut(s, "]")
	length, err := strconv.ParseUint(digits, 10, 32)
	if err != nil {
		return nil, ""
	}
	return parseElem(rest, func(elem reflect.Type) reflect.Type {
		if length*max(uint64(elem.Size()), 1) > maxArrayBytes {
			return nil
		}
		return reflect.ArrayOf(int(length), elem)
	})
}

func parseMap(s string) (t reflect.Type, rest string) {
	key, rest := parseType(s)
	rest, closed := strings.CutPrefix(rest, "]")
	if key == nil || !key.Comparable() || !closed {
		return nil, ""
	}
	return parseElem(rest, func(elem reflect.Type) reflect.Type { return reflect.MapOf(key, elem) })
}
