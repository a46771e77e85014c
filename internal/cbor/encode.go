package cbor

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/protomsg"
	"github.com/corral/corral/internal/reflectutil"
)

// cycleWindow is how many of the outermost references are compared with each new one. A cycle that begins further in
// ends at MaxDepth.
const cycleWindow = 64

// An encoder writes one value. Each reflect.Value that it is given is addressable.
type encoder struct {
	buf   []byte
	room  int // how long buf may get; less for each part that was written and then left out
	depth int

	within []reference // that led to the value in hand, outermost first

	met      map[fieldValue]fate // of the hidden fields so far
	repeated int                 // how much of buf is what hidden fields refer to, for a second time or more
}

// A reference is a pointer, a slice or a map.
type reference struct {
	t       reflect.Type
	address unsafe.Pointer
	length  int
}

func (e *encoder) encode(p *plan, v reflect.Value) *problem {
	if len(e.buf) > e.room {
		return &problem{why: fmt.Sprintf("the value takes more than %d MiB", maxBytes>>20), tooLarge: true}
	}
	if p.own != nil {
		if text, ok := p.own.textOf(v); ok {
			e.buf = appendString(e.buf, string(text))
			return nil
		}
	}
	if p.nullable && v.IsNil() {
		e.buf = append(e.buf, byteNull)
		return nil
	}
	switch p.form {
	case formRefused:
		return e.encodeRefused(p, v)
	case formEmpty:
		e.buf = appendLength(e.buf, majorMap, 0)
	case formBool:
		e.buf = appendBool(e.buf, v.Bool())
	case formInt:
		e.buf = appendInt(e.buf, v.Int())
	case formUint:
		e.buf = appendHead(e.buf, majorUint, v.Uint())
	case formFloat32:
		e.buf = appendFloat32(e.buf, *reflectutil.As[float32](v))
	case formFloat64:
		e.buf = appendFloat64(e.buf, v.Float())
	case formComplex:
		e.buf = appendLength(e.buf, majorArray, 2)
		e.buf = appendFloat64(e.buf, real(v.Complex()))
		e.buf = appendFloat64(e.buf, imag(v.Complex()))
	case formString:
		e.buf = appendString(e.buf, v.String())
	case formBytes:
		e.buf = appendBytes(e.buf, v.Bytes())
	case formTime:
		return e.encodeTime(*reflectutil.As[time.Time](v))
	case formLocation:
		return e.encodeTime(time.Unix(0, 0).In(*reflectutil.As[*time.Location](v)))
	case formMessage:
		return e.encodeMessage(v)
	case formInterface:
		return e.encodeDynamic(v.Elem())
	default:
		return e.encodeNested(p, v)
	}
	return nil
}

func (e *encoder) encodeRefused(p *plan, v reflect.Value) *problem {
	if !v.IsZero() {
		return &problem{why: p.refusal}
	}
	e.buf = append(e.buf, byteNull)
	return nil
}

func (e *encoder) encodeMessage(v reflect.Value) *problem {
	data, err := protomsg.Marshal(v)
	if err != nil {
		return &problem{why: err.Error()}
	}
	e.buf = appendBytes(e.buf, data)
	return nil
}

// encodeNested encodes a value that has others inside it, unless it is inside itself or too many others.
func (e *encoder) encodeNested(p *plan, v reflect.Value) (refused *problem) {
	depth := e.depth
	within := len(e.within)
	if p.nullable {
		r := referenceOf(v)
		if slices.Contains(e.within[:min(within, cycleWindow)], r) {
			return &problem{why: "it leads back to itself", cycle: true}
		}
		e.within = append(e.within, r)
	}
	e.depth += p.levels()

	switch {
	case e.depth > MaxDepth:
		refused = &problem{why: fmt.Sprintf("it is nested more than %d deep", MaxDepth), cycle: true}
	case p.form == formStruct:
		refused = e.encodeStruct(p, v)
	case p.form == formList:
		refused = e.encodeList(p, v)
	case p.form == formMap:
		refused = e.encodeMap(p, v)
	default:
		refused = e.encodePointer(p, v)
	}
	e.depth = depth
	e.within = e.within[:within]
	return refused
}

func referenceOf(v reflect.Value) reference {
	r := reference{t: v.Type(), address: v.UnsafePointer()}
	if v.Kind() == reflect.Slice {
		r.length = v.Len()
	}
	return r
}

// levels returns how much a value that has others inside it adds to their depth.
func (p *plan) levels() int {
	if p.form == formPointer && !p.wrapsTarget() {
		return 0
	}
	return 1
}

// wrapsTarget reports whether a pointer's target is put in an array of one, so that a pointer to nil is not nil.
func (p *plan) wrapsTarget() bool { return p.elem.nullable || p.elem.form == formRefused }

func (e *encoder) encodePointer(p *plan, v reflect.Value) *problem {
	if p.wrapsTarget() {
		e.buf = appendLength(e.buf, majorArray, 1)
	}
	return e.encode(p.elem, v.Elem())
}

func (e *encoder) encodeList(p *plan, v reflect.Value) *problem {
	e.buf = appendLength(e.buf, majorArray, v.Len())
	for i := range v.Len() {
		if refused := e.encode(p.elem, v.Index(i)); refused != nil {
			return refused.at("[]")
		}
	}
	return nil
}

func (e *encoder) encodeMap(p *plan, v reflect.Value) *problem {
	e.buf = appendLength(e.buf, majorMap, v.Len())
	key := reflect.New(p.key.t).Elem()
	elem := reflect.New(p.elem.t).Elem()
	for entry := v.MapRange(); entry.Next(); {
		key.SetIterKey(entry)
		elem.SetIterValue(entry)
		if refused := e.encodeKey(p.key, key); refused != nil {
			return refused.at("[key]")
		}
		if refused := e.encode(p.elem, elem); refused != nil {
			return refused.at("[]")
		}
	}
	return nil
}

// encodeKey refuses a key under which its value would not be found again.
func (e *encoder) encodeKey(p *plan, key reflect.Value) *problem {
	start := len(e.buf)
	refused := e.encode(p, key)
	if refused != nil || p.form == formString || p.form == formInt || p.form == formUint {
		return refused
	}
	back := reflect.New(p.t).Elem()
	if decodeAll(e.buf[start:], p, back) != nil || !back.Equal(key) {
		return &problem{why: "it would not come back ==, as a pointer or a time outside UTC does not"}
	}
	return nil
}

func (e *encoder) encodeStruct(p *plan, v reflect.Value) *problem {
	present := make([]*field, 0, 32)
	for i := range p.fields {
		f := &p.fields[i]
		if !f.isOmittedIfZero() || !isZero(v.Field(f.index)) {
			present = append(present, f)
		}
	}
	e.buf = appendLength(e.buf, majorMap, len(present))
	for _, f := range present {
		e.buf = append(e.buf, f.label...)
		if refused := e.encodeField(f, reflectutil.Field(v, f.index)); refused != nil {
			return refused.at("." + f.name)
		}
	}
	return nil
}

// isZero is v.IsZero, except that -0 is not zero.
func isZero(v reflect.Value) bool {
	switch {
	case v.CanFloat():
		return math.Float64bits(v.Float()) == 0
	case v.CanComplex():
		return math.Float64bits(real(v.Complex()))|math.Float64bits(imag(v.Complex())) == 0
	}
	return v.IsZero()
}
