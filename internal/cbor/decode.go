package cbor

import (
	"fmt"
	"reflect"
	"time"

	"github.com/corral/corral/internal/protomsg"
	"github.com/corral/corral/internal/reflectutil"
)

// A decoder reads one value. Each reflect.Value that it is given is addressable and zero.
type decoder struct {
	reader
	depth int

	// budget bounds what the decoder allocates, whatever lengths the bytes state. See reserve.
	budget int
}

// decodeAll fills v from data, of which nothing may be left over.
func decodeAll(data []byte, p *plan, v reflect.Value) *problem {
	// A byte can count twice: for the element of a list, and for what that element points to.
	d := decoder{reader: reader{buf: data}, budget: 2 * len(data)}
	d.decode(p, v)
	d.require(len(d.buf) == 0)
	return d.failed
}

// reserve reports whether the bytes can hold count more values, each of which takes minLen at least.
func (d *decoder) reserve(count uint64, minLen int) bool {
	if !d.require(count <= uint64(d.budget/minLen)) {
		return false
	}
	d.budget -= int(count) * minLen
	return true
}

func (d *decoder) decode(p *plan, v reflect.Value) {
	if p.own != nil && d.nextIs(majorText) {
		if p.own.fill(v, d.bytes()) != nil {
			d.fail("its own unmarshaler refuses the text") // and its error may quote that
		}
		return
	}
	if p.nullable && d.skip(byteNull) {
		return
	}
	switch p.form {
	case formString:
		v.SetString(string(d.bytes()))
	case formInt:
		n := d.int()
		d.require(!v.OverflowInt(n))
		v.SetInt(n)
	case formUint:
		n := d.head(majorUint)
		d.require(!v.OverflowUint(n))
		v.SetUint(n)
	case formBool:
		v.SetBool(d.bool())
	case formFloat32:
		*reflectutil.As[float32](v) = d.float32()
	case formFloat64:
		v.SetFloat(d.float64())
	case formComplex:
		d.require(d.head(majorArray) == 2)
		v.SetComplex(complex(d.float64(), d.float64()))
	case formBytes:
		d.decodeBytes(v)
	case formTime:
		*reflectutil.As[time.Time](v) = d.time()
	case formLocation:
		*reflectutil.As[*time.Location](v) = d.time().Location()
	case formMessage:
		d.decodeMessage(v)
	case formInterface:
		d.decodeDynamic(v)
	case formEmpty:
		d.require(d.head(majorMap) == 0)
	case formRefused:
		d.require(d.skip(byteNull))
	default:
		d.decodeNested(p, v)
	}
}

func (d *decoder) decodeBytes(v reflect.Value) {
	data := d.take(d.head(majorBytes))
	if v.Kind() == reflect.Slice {
		v.SetBytes(append([]byte{}, data...))
		return
	}
	d.require(len(data) == v.Len())
	copy(v.Bytes(), data)
}

func (d *decoder) decodeMessage(v reflect.Value) {
	data := d.take(d.head(majorBytes))
	if err := protomsg.Unmarshal(data, v, MaxDepth); err != nil {
		d.fail(err.Error())
	}
}

func (d *decoder) decodeNested(p *plan, v reflect.Value) {
	d.depth += p.levels()
	switch {
	case d.depth > MaxDepth:
		d.fail(fmt.Sprintf("it is nested more than %d deep", MaxDepth))
	case p.form == formStruct:
		d.decodeStruct(p, v)
	case p.form == formList:
		d.decodeList(p, v)
	case p.form == formMap:
		d.decodeMap(p, v)
	default:
		d.decodePointer(p, v)
	}
	d.depth -= p.levels()
}

func (d *decoder) decodePointer(p *plan, v reflect.Value) {
	if p.wrapsTarget() {
		d.require(d.head(majorArray) == 1)
	}
	if d.reserve(1, p.elem.minLen) {
		v.Set(reflect.New(p.elem.t))
		d.decode(p.elem, v.Elem())
	}
}

func (d *decoder) decodeList(p *plan, v reflect.Value) {
	count := d.head(majorArray)
	switch {
	case v.Kind() == reflect.Array:
		d.require(count == uint64(v.Len()))
	case count == 0:
		v.Set(reflect.MakeSlice(p.t, 0, 0))
	case d.reserve(count, p.elem.minLen):
		v.Grow(int(count))
		v.SetLen(int(count))
	}
	if d.failed != nil {
		return
	}
	for i := range v.Len() {
		d.decode(p.elem, v.Index(i))
		if d.failed != nil {
			d.failed.at("[]")
			return
		}
	}
}

func (d *decoder) decodeMap(p *plan, v reflect.Value) {
	count := d.head(majorMap)
	if !d.reserve(count, p.key.minLen+p.elem.minLen) {
		return
	}
	v.Set(reflect.MakeMapWithSize(p.t, int(count)))
	key := reflect.New(p.key.t).Elem()
	elem := reflect.New(p.elem.t).Elem()
	for range count {
		d.decode(p.key, key)
		d.decode(p.elem, elem)
		if !d.require(p.key.form == formString || key.Comparable()) {
			d.failed.at("[]")
			return
		}
		v.SetMapIndex(key, elem)
		key.SetZero()
		elem.SetZero()
	}
	d.require(v.Len() == int(count))
}

// decodeStruct takes the fields in the order of the plan, which is the order that they were written in.
func (d *decoder) decodeStruct(p *plan, v reflect.Value) {
	left := d.head(majorMap)
	for i := range p.fields {
		f := &p.fields[i]
		if left == 0 || !d.skipAll(f.label) {
			d.require(f.isOmittedIfZero())
			continue
		}
		left--
		if f.optional && d.skip(byteUndefined) {
			continue
		}
		d.decode(f.plan, reflectutil.Field(v, f.index))
		if d.failed != nil {
			d.failed.at("." + f.name)
			return
		}
	}
	d.require(left == 0)
}
