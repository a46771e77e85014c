package cbor

import (
	"reflect"
	"sync"

	"github.com/corral/corral/internal/protomsg"
	"github.com/corral/corral/internal/reflectutil"
)

// This file says which fields are left out, and which types are refused.

func isNeverStored(f reflect.StructField, of reflect.Type) bool {
	switch {
	case f.Name == "_", f.Tag.Get("corral") == "-", f.Type.Size() == 0, isLock(f.Type), isEntConfig(f):
		return true
	case f.Type == onceType:
		// A Once that is done must stay so beside what it has made, and must run again if that is left out.
		return reflectutil.HasField(of, mayBeLeftOut)
	}
	return protomsg.IsBookkeeping(f) && protomsg.Is(of)
}

func mayBeLeftOut(f reflect.StructField) bool {
	return f.Tag.Get("corral") == "-" || isHiddenFromJSON(f)
}

func isHiddenFromJSON(f reflect.StructField) bool { return f.Tag.Get("json") == "-" }

// isEntConfig finds the client's state that ent embeds in each entity. Its generator tags that json:"-" only in an
// entity that has fields, and nobody can tag it in the others.
func isEntConfig(f reflect.StructField) bool {
	if !f.Anonymous || f.Name != "config" || f.Type.Kind() != reflect.Struct {
		return false
	}
	driver, hasDriver := f.Type.FieldByName("driver")
	_, hasHooks := f.Type.FieldByName("hooks")
	return hasDriver && hasHooks && driver.Type.Kind() == reflect.Interface
}

var onceType = reflect.TypeFor[sync.Once]()

// isLock reports whether t's state is about the goroutines that use a value, and is no part of the value.
func isLock(t reflect.Type) bool { return isMutex(t) || t == reflect.TypeFor[sync.WaitGroup]() }

func isMutex(t reflect.Type) bool {
	return t == reflect.TypeFor[sync.Mutex]() || t == reflect.TypeFor[sync.RWMutex]()
}

// whyRefused says why the values at a place cannot be stored, whatever their parts are; or "".
func whyRefused(at place) string {
	switch t := at.t; {
	case formOf(t) == formRefused:
		return "it is a " + t.Kind().String()
	case reflectutil.IsHandle(t):
		return "it is a unique.Handle, of which only the address counts"
	case t.Kind() == reflect.Map && t.Key().Kind() == reflect.Pointer:
		return "its keys are pointers, of which only the address counts"

	// To read a map while another goroutine writes to it ends the program. These two are how a value refers to a client,
	// a pool or some other long-lived object.
	case at.hidden && t.Kind() == reflect.Pointer && hasMutex(t.Elem()):
		return "it points to a " + t.Elem().String() + ", which has a mutex, so others may be writing to it"
	case at.pointedTo && at.guarded && (t.Kind() == reflect.Map || t.Kind() == reflect.Slice):
		return "it is behind a pointer and beside a mutex, so others may be writing to it"
	}
	return ""
}

func hasMutex(t reflect.Type) bool {
	if isLock(t) || t == onceType {
		return false
	}
	if t.Kind() == reflect.Array {
		return t.Len() > 0 && hasMutex(t.Elem())
	}
	if t.Kind() != reflect.Struct {
		return false
	}
	for f := range t.Fields() {
		pointsToMutex := f.Type.Kind() == reflect.Pointer && isMutex(f.Type.Elem())
		if isMutex(f.Type) || pointsToMutex || hasMutex(f.Type) {
			return true
		}
	}
	return false
}

// refusedPart returns the first part of p that shows that its values cannot be stored, or nil.
func (p *plan) refusedPart() *problem {
	if p.hasMethodsOnly() {
		return &problem{why: "it is an interface, and the bytes would not say which type to make"}
	}
	return p.findRefused(map[*plan]bool{})
}

// isAlwaysLeftOut reports whether a field that JSON does not see is a func, a driver or the like. Such a field is not
// even read.
func (f field) isAlwaysLeftOut() bool { return f.optional && f.refusedPart() != nil }

// hasMethodsOnly reports whether p is an interface other than any. Such a field can be stored while it is nil.
func (p *plan) hasMethodsOnly() bool { return p.form == formInterface && p.t.NumMethod() > 0 }

// findRefused passes over the parts whose trouble need not be p's: optional fields, and what lies within a type that
// has a marshaler.
func (p *plan) findRefused(seen map[*plan]bool) *problem {
	if p == nil || seen[p] || p.own != nil {
		return nil
	}
	seen[p] = true
	if p.form == formRefused {
		return &problem{why: p.refusal}
	}
	if found := p.key.findRefused(seen); found != nil {
		return found.at("[key]")
	}
	if found := p.elem.findRefused(seen); found != nil {
		if p.form == formPointer {
			return found
		}
		return found.at("[]")
	}
	for _, f := range p.fields {
		if f.optional {
			continue
		}
		if found := f.findRefused(seen); found != nil {
			return found.at("." + f.name)
		}
	}
	return nil
}
