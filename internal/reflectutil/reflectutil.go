// Package reflectutil has the uses of reflect that encoding, copying and naming values share.
package reflectutil

import (
	"reflect"
	"time"
	"unsafe"
)

// Field returns field i of an addressable struct. It can be read and set even if it is unexported.
func Field(v reflect.Value, i int) reflect.Value {
	field := v.Field(i)
	if field.CanSet() {
		return field
	}
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
}

// As returns a pointer to an addressable value whose underlying type is T's.
func As[T any](v reflect.Value) *T { return (*T)(unsafe.Pointer(v.UnsafeAddr())) }

// Addressable returns a shallow copy of v that has an address.
func Addressable(v reflect.Value) reflect.Value {
	c := reflect.New(v.Type()).Elem()
	c.Set(v)
	return c
}

// IsTime reports whether t is time.Time, or is defined as one.
func IsTime(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[time.Time]())
}

// IsLocation reports whether t is *time.Location.
func IsLocation(t reflect.Type) bool { return t == reflect.TypeFor[*time.Location]() }

// IsHandle reports whether t is a unique.Handle, of which only the address counts.
func IsHandle(t reflect.Type) bool { return t.PkgPath() == "unique" }

// CanBeNil reports whether t is a pointer, a slice, a map or an interface.
func CanBeNil(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface:
		return true
	}
	return false
}

// HasField reports whether any field in a value's own memory matches. It follows no pointer, and stays out of times.
func HasField(t reflect.Type, match func(reflect.StructField) bool) bool {
	if t.Kind() == reflect.Array {
		return t.Len() > 0 && HasField(t.Elem(), match)
	}
	if t.Kind() != reflect.Struct || IsTime(t) {
		return false
	}
	for f := range t.Fields() {
		if match(f) || HasField(f.Type, match) {
			return true
		}
	}
	return false
}
