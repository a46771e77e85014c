package cbor

import "reflect"

// This file encodes the fields that JSON does not see. That is where programs keep a pointer to the parent, or to an
// object that every row shares.

// What hidden fields refer to is written anew for each of them. So many bytes may be such repeats, and repeatsPerByte
// more for each byte that is none.
const (
	freeRepeats    = 4 << 20
	repeatsPerByte = 10
)

// A fieldValue is a struct's field, and what it refers to in one value of that struct.
type fieldValue struct {
	field *field
	reference
}

type fate uint8

const (
	unmet fate = iota
	written
	cyclic
)

func (e *encoder) encodeField(f *field, v reflect.Value) *problem {
	if !f.hidden {
		return e.encode(f.plan, v)
	}
	start := len(e.buf)
	repeatedBefore := e.repeated
	refused := e.encodeHidden(f, v)
	if refused == nil || refused.tooLarge || !f.optional {
		return refused
	}
	e.room -= len(e.buf) - start
	e.repeated = repeatedBefore
	e.buf = append(e.buf[:start], byteUndefined)
	return nil
}

func (e *encoder) encodeHidden(f *field, v reflect.Value) *problem {
	if !f.nullable || f.form == formInterface {
		return e.encode(f.plan, v)
	}
	if e.met == nil {
		e.met = map[fieldValue]fate{}
	}
	value := fieldValue{f, referenceOf(v)}
	switch e.met[value] {
	case cyclic: // to follow each child's pointer to its parent would take as long as the parent does
		return &problem{why: "it leads back to itself", cycle: true}
	case written:
		return e.encodeRepeat(f, v)
	}
	refused := e.encode(f.plan, v)
	if refused == nil {
		e.met[value] = written
	} else if refused.cycle {
		e.met[value] = cyclic
	}
	return refused
}

func (e *encoder) encodeRepeat(f *field, v reflect.Value) *problem {
	start := len(e.buf)
	repeatedBefore := e.repeated
	if refused := e.encode(f.plan, v); refused != nil {
		return refused
	}
	e.repeated = repeatedBefore + len(e.buf) - start
	if e.repeated > freeRepeats+repeatsPerByte*(len(e.buf)-e.repeated) {
		return &problem{why: "it refers to what many others do, which would be stored anew for each", tooLarge: true}
	}
	return nil
}
