package reflectutil

import (
	"math"
	"reflect"
)

// Identical reports whether one of two values of a type could have been assigned from the other. Unlike ==, it takes a
// NaN for itself, and compares maps, slices and funcs by their addresses.
func Identical(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.Float32, reflect.Float64:
		return sameBits(a.Float(), b.Float())
	case reflect.Complex64, reflect.Complex128:
		return sameBits(real(a.Complex()), real(b.Complex())) && sameBits(imag(a.Complex()), imag(b.Complex()))
	case reflect.Map, reflect.Func:
		return a.Pointer() == b.Pointer()
	case reflect.Slice:
		return a.Pointer() == b.Pointer() && a.Len() == b.Len()
	case reflect.Interface:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		return a.Elem().Type() == b.Elem().Type() && Identical(a.Elem(), b.Elem())
	case reflect.Struct:
		return allIdentical(a.NumField(), a.Field, b.Field)
	case reflect.Array:
		return allIdentical(a.Len(), a.Index, b.Index)
	}
	return a.Equal(b)
}

func sameBits(a, b float64) bool { return math.Float64bits(a) == math.Float64bits(b) }

func allIdentical(parts int, a, b func(int) reflect.Value) bool {
	for i := range parts {
		if !Identical(a(i), b(i)) {
			return false
		}
	}
	return true
}
