package cbor

import (
	"reflect"
	"sync"

	"github.com/corral/corral/internal/reflectutil"
)

// This file says which fields are left out, and which types are refused.

func isNeverStored(f reflect.StructField) bool {
	return f.Name == "_" || f.Tag.Get("corral") == "-" || f.Type.Size() == 0 || isLock(f.Type)
}

func isHiddenFromJSON(f reflect.StructField) bool { return f.Tag.Get("json") == "-" }

// isLock reports whether t's state is about the goroutines that use a value, and is no part of the value.
func isLock(t reflect.Type) bool {
	return isMutex(t) || t == reflect.TypeFor[sync.Once]() || t == reflect.TypeFor[sync.WaitGroup]()
}

func isMutex(t reflect.Type) bool {
	return t == reflect.TypeFor[sync.Mutex]() || t == reflect.TypeFor[sync.RWMutex]()
}

// whyRefused says why values of t cannot be stored, whatever its parts are; or "".
func whyRefused(t reflect.Type, hidden bool) string {
	switch {
	case formOf(t) == formRefused:
		return "it is a " + t.Kind().String()
	case reflectutil.IsHandle(t):
		return "it is a unique.Handle, of which only the address counts"
	case t.Kind() == reflect.Map && t.Key().Kind() == reflect.Pointer:
		return "its keys are pointers, of which only the address counts"
	case hidden && t.Kind() == reflect.Pointer && hasMutex(t.Elem()):
		// This is how a value refers to a client or a pool. To read a map in there could end the program.
		return "it points to a " + t.Elem().String() + ", which has a mutex, so others may be writing to it"
	}
	return ""
}

func hasMutex(t reflect.Type) bool {
	if isLock(t) {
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
	return p.find(map[*plan]bool{}, func(part *plan) string { return part.refusal })
}

// isAlwaysLeftOut reports whether a field that JSON does not see is a func, a driver or the like. Such a field is not
// even read.
func (f field) isAlwaysLeftOut() bool {
	if !f.optional {
		return false
	}
	found := f.find(map[*plan]bool{}, func(part *plan) string {
		if part.hasMethodsOnly() {
			return "it is an interface"
		}
		return part.refusal
	})
	return found != nil
}

// hasMethodsOnly reports whether p is an interface other than any. Such a field can be stored while it is nil.
func (p *plan) hasMethodsOnly() bool { return p.form == formInterface && p.t.NumMethod() > 0 }

// find returns the first part of p for which why has an answer. It passes over the parts whose trouble need not be
// p's: optional fields, and what lies within a type that has a marshaler.
func (p *plan) find(seen map[*plan]bool, why func(*plan) string) *problem {
	if p == nil || seen[p] || p.own != nil {
		return nil
	}
	seen[p] = true
	if answer := why(p); answer != "" {
		return &problem{why: answer}
	}
	if found := p.key.find(seen, why); found != nil {
		return found.at("[key]")
	}
	if found := p.elem.find(seen, why); found != nil {
		if p.form == formPointer {
			return found
		}
		return found.at("[]")
	}
	for _, f := range p.fields {
		if f.optional {
			continue
		}
		if found := f.find(seen, why); found != nil {
			return found.at("." + f.name)
		}
	}
	return nil
}
