package cbor

import (
	"reflect"
	"unicode/utf8"

	"github.com/corral/corral/internal/reflectutil"
)

// This file encodes what an interface holds. CBOR's own types stand for string, bool, int, float64, []any and
// map[string]any. Any other value goes with the name of its type.

// typedPrefix is tag 27, for an array of a type's name and a value, and then the start of that array.
const typedPrefix = "\xd8\x1b\x82"

var (
	listType = dynamicTypeOf(reflect.TypeFor[[]any]())
	mapType  = dynamicTypeOf(reflect.TypeFor[map[string]any]())
)

func (e *encoder) encodeDynamic(held reflect.Value) *problem {
	dynamic := dynamicTypeOf(held.Type())
	if dynamic == nil {
		return &problem{why: "it holds a " + held.Type().String() + ", and an interface can carry built-in types only"}
	}
	if needsName(held.Interface()) {
		e.buf = appendString(append(e.buf, typedPrefix...), dynamic.name)
	}
	return e.encode(dynamic.plan, reflectutil.Addressable(held))
}

func needsName(held any) bool {
	switch held := held.(type) {
	case bool, int, float64:
		return false
	case string:
		return !utf8.ValidString(held)
	case []any:
		return held == nil
	case map[string]any:
		return held == nil
	}
	return true
}

func (d *decoder) decodeDynamic(v reflect.Value) {
	held := d.dynamic()
	if d.failed == nil && d.require(held.Type().Implements(v.Type())) {
		v.Set(held)
	}
}

func (d *decoder) dynamic() reflect.Value {
	switch {
	case d.nextIs(majorText):
		return reflect.ValueOf(string(d.bytes()))
	case d.nextIs(majorUint), d.nextIs(majorNegative):
		n := d.int()
		d.require(n == int64(int(n)))
		return reflect.ValueOf(int(n))
	case d.nextIs(majorArray):
		return d.newValue(listType)
	case d.nextIs(majorMap):
		return d.newValue(mapType)
	case d.skipAll(typedPrefix):
		return d.newValue(dynamicTypeNamed(string(d.bytes())))
	case len(d.buf) > 0 && d.buf[0] == byteFloat64:
		return reflect.ValueOf(d.float64())
	}
	return reflect.ValueOf(d.bool())
}

func (d *decoder) newValue(dynamic *dynamicType) reflect.Value {
	if !d.require(dynamic != nil) || !d.reserve(1, dynamic.plan.minLen) {
		return reflect.Value{}
	}
	v := reflect.New(dynamic.plan.t).Elem()
	d.decode(dynamic.plan, v)
	return v
}
