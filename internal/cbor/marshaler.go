package cbor

import (
	"encoding"
	"encoding/json"
	"errors"
	"reflect"
	"unicode/utf8"

	"github.com/corral/corral/internal/protomsg"
	"github.com/corral/corral/internal/reflectutil"
)

// A marshaler is a type's own pair of methods for text or JSON. Both functions take a pointer.
//
// It serves where the bits of a value mean something only to this program: an enum, whose constants a deploy may
// number anew, and a handle such as netip.Addr, which must point to the same place again. A marshaler may also redact
// or round, so it is used only for a value that comes back == from it.
type marshaler struct {
	marshal   func(ptr any) ([]byte, error)
	unmarshal func(text []byte, ptr any) error
}

var (
	textMarshaler = &marshaler{
		marshal:   func(ptr any) ([]byte, error) { return ptr.(encoding.TextMarshaler).MarshalText() },
		unmarshal: func(text []byte, ptr any) error { return ptr.(encoding.TextUnmarshaler).UnmarshalText(text) },
	}
	jsonMarshaler = &marshaler{marshal: json.Marshal, unmarshal: json.Unmarshal}
)

// marshalerOf returns the marshaler to try for values of t, or nil.
func marshalerOf(t reflect.Type) *marshaler {
	var m *marshaler
	switch {
	case implements[encoding.TextMarshaler](t) && implements[encoding.TextUnmarshaler](t):
		m = textMarshaler
	case implements[json.Marshaler](t) && implements[json.Unmarshaler](t):
		m = jsonMarshaler
	default:
		return nil
	}
	// The marshaler could give away a field that is to be left out, and == would read a lock.
	mustNotBeRead := func(f reflect.StructField) bool { return mayBeLeftOut(f) || isLock(f.Type) }
	if !t.Comparable() || !mayBeEnumOrHandle(t) || reflectutil.HasField(t, mustNotBeRead) {
		return nil
	}
	return m
}

// mayBeEnumOrHandle is false for the types whose fields say all there is to say, which is quicker than their text.
func mayBeEnumOrHandle(t reflect.Type) bool {
	if t.Kind() == reflect.Struct {
		return reflectutil.HasField(t, func(f reflect.StructField) bool {
			return !f.IsExported() || reflectutil.CanBeNil(f.Type)
		})
	}
	return t.Kind() == reflect.Array || isInteger(t)
}

func isInteger(t reflect.Type) bool { return t.Kind() >= reflect.Int && t.Kind() <= reflect.Uint64 }

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

// IsDecodedByOthers reports whether this package may leave the making of a t to the type's own code.
func IsDecodedByOthers(t reflect.Type) bool { return marshalerOf(t) != nil || protomsg.IsOpaque(t) }

// textOf returns the text of v, if v comes back == from it.
func (m *marshaler) textOf(v reflect.Value) (text []byte, ok bool) {
	defer func() { _ = recover() }() // a marshaler need not expect every value, such as a zero one

	text, err := m.marshal(reflectutil.Addressable(v).Addr().Interface())
	if err != nil || !utf8.Valid(text) {
		return nil, false
	}
	back := reflect.New(v.Type()).Elem()
	if m.fill(back, text) != nil {
		return nil, false
	}
	return text, back.Equal(v)
}

// fill unmarshals a text into v.
func (m *marshaler) fill(v reflect.Value, text []byte) (err error) {
	defer func() {
		if recover() != nil {
			err = errors.New("it panicked")
		}
	}()
	return m.unmarshal(append([]byte{}, text...), v.Addr().Interface()) // which some keep, or write to
}
