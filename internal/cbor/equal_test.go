package cbor

import (
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/corral/corral/internal/reflectutil"
)

// identical is reflect.DeepEqual, except that floats go by their bits, and times by their instant and their zone.
func identical(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() {
		return a.IsValid() == b.IsValid()
	}
	if a.Type() != b.Type() || reflectutil.CanBeNil(a.Type()) && a.IsNil() != b.IsNil() {
		return false
	}
	a = reflectutil.Addressable(a)
	b = reflectutil.Addressable(b)
	switch {
	case reflectutil.IsTime(a.Type()):
		return identicalTimes(*reflectutil.As[time.Time](a), *reflectutil.As[time.Time](b))
	case reflectutil.IsLocation(a.Type()) && !a.IsNil():
		epoch := time.Unix(0, 0)
		return identicalTimes(epoch.In(a.Interface().(*time.Location)), epoch.In(b.Interface().(*time.Location)))
	case reflectutil.IsHandle(a.Type()):
		return a.Equal(b)
	}
	switch a.Kind() {
	case reflect.Float32:
		return *reflectutil.As[uint32](a) == *reflectutil.As[uint32](b)
	case reflect.Float64:
		return math.Float64bits(a.Float()) == math.Float64bits(b.Float())
	case reflect.Pointer, reflect.Interface:
		return identical(a.Elem(), b.Elem())
	case reflect.Struct:
		return identicalParts(a, b, a.NumField(), reflectutil.Field)
	case reflect.Slice, reflect.Array:
		return a.Len() == b.Len() && identicalParts(a, b, a.Len(), reflect.Value.Index)
	case reflect.Map:
		return a.Len() == b.Len() && identicalEntries(a, b)
	}
	return reflect.DeepEqual(a.Interface(), b.Interface())
}

func identicalParts(a, b reflect.Value, count int, part func(reflect.Value, int) reflect.Value) bool {
	for i := range count {
		if !identical(part(a, i), part(b, i)) {
			return false
		}
	}
	return true
}

func identicalEntries(a, b reflect.Value) bool {
	for key, elem := range a.Seq2() {
		if !identical(elem, b.MapIndex(key)) {
			return false
		}
	}
	return true
}

func identicalTimes(a, b time.Time) bool {
	const layout = time.RFC3339Nano + " MST -07:00:00"
	return a.Equal(b) && a.Location().String() == b.Location().String() && a.Format(layout) == b.Format(layout) &&
		a.AddDate(0, 6, 0).Equal(b.AddDate(0, 6, 0))
}

func codecFor[V any]() *Codec { return For(reflect.TypeFor[V]()) }

func marshal[V any](t testing.TB, value V) []byte {
	t.Helper()
	data, err := codecFor[V]().Marshal(&value)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func roundTrip[V any](t testing.TB, value V) (back V) {
	t.Helper()
	if err := codecFor[V]().Unmarshal(marshal(t, value), &back); err != nil {
		t.Fatal(err)
	}
	return back
}

func wantBack[V any](t *testing.T, value V) {
	t.Helper()
	back := roundTrip(t, value)
	if !identical(reflect.ValueOf(&value), reflect.ValueOf(&back)) {
		t.Errorf("%#v came back as %#v", value, back)
	}
}

func zone(t testing.TB, name string) *time.Location {
	t.Helper()
	location, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return location
}
