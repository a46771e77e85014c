// Package deepcopy copies values that a codec has just decoded, so that each caller can have its own.
//
// It relies on where such values come from: a codec makes a tree of new parts, with no cycle and no pointer that leads
// out of it. Where other code has a hand in making a part, that may not hold, and the type gets no copier.
package deepcopy

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/corral/corral/internal/reflectutil"
)

// A Copier copies the values of one type. It is safe for concurrent use.
type Copier struct {
	t      reflect.Type
	elem   *Copier // of a pointer, or of a slice, an array or a map whose elements need copying
	fields []field // of a struct: those that need copying
}

type field struct {
	index  int
	copier *Copier
}

// For returns the copier for a type, or nil if assigning a value is enough. Ask [CanCopy] first.
func For(t reflect.Type) *Copier { return copiers{}.of(t) }

type copiers map[reflect.Type]*Copier

func (known copiers) of(t reflect.Type) *Copier {
	if !needsCopy(t) {
		return nil
	}
	if c := known[t]; c != nil {
		return c
	}
	c := &Copier{t: t}
	known[t] = c
	switch t.Kind() {
	case reflect.Interface:
	case reflect.Struct:
		for f := range t.Fields() {
			if copier := known.of(f.Type); copier != nil {
				c.fields = append(c.fields, field{f.Index[0], copier})
			}
		}
	default:
		c.elem = known.of(t.Elem())
	}
	return c
}

// Detach replaces all that the value at ptr refers to with copies.
func (c *Copier) Detach(ptr any) { c.detach(reflect.ValueOf(ptr).Elem()) }

func (c *Copier) detach(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for _, f := range c.fields {
			f.copier.detach(reflectutil.Field(v, f.index))
		}
		return
	case reflect.Array:
		c.detachElements(v)
		return
	}
	if v.IsNil() {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		c.detachPointer(v)
	case reflect.Slice:
		c.detachSlice(v)
	case reflect.Map:
		c.detachMap(v)
	default:
		detachInterface(v)
	}
}

func (c *Copier) detachPointer(v reflect.Value) {
	target := reflectutil.Addressable(v.Elem())
	if c.elem != nil {
		c.elem.detach(target)
	}
	v.Set(target.Addr())
}

func (c *Copier) detachSlice(v reflect.Value) {
	switch c.t.Elem().Kind() {
	case reflect.String:
		cloneSlice[string](v)
	case reflect.Uint8:
		cloneSlice[byte](v)
	default:
		elements := reflect.MakeSlice(c.t, v.Len(), v.Len())
		reflect.Copy(elements, v)
		v.Set(elements)
		c.detachElements(v)
	}
}

// cloneSlice is the quick way for the commonest elements.
func cloneSlice[E any](v reflect.Value) {
	slice := reflectutil.As[[]E](v)
	*slice = slices.Clone(*slice)
}

func (c *Copier) detachElements(v reflect.Value) {
	if c.elem == nil {
		return
	}
	for i := range v.Len() {
		c.elem.detach(v.Index(i))
	}
}

// detachMap leaves the keys as they are, since a copy of a pointer would be another key.
func (c *Copier) detachMap(v reflect.Value) {
	if c.t == reflect.TypeFor[map[string]string]() {
		m := reflectutil.As[map[string]string](v)
		*m = maps.Clone(*m)
		return
	}
	entries := reflect.MakeMapWithSize(c.t, v.Len())
	key := reflect.New(c.t.Key()).Elem()
	elem := reflect.New(c.t.Elem()).Elem()
	for entry := v.MapRange(); entry.Next(); {
		key.SetIterKey(entry)
		elem.SetIterValue(entry)
		if c.elem != nil {
			c.elem.detach(elem)
		}
		entries.SetMapIndex(key, elem)
	}
	v.Set(entries)
}

// dynamic has a *Copier, which may be nil, for each reflect.Type that was found in an interface.
var dynamic sync.Map

func detachInterface(v reflect.Value) {
	t := v.Elem().Type()
	known, ok := dynamic.Load(t)
	if !ok {
		known, _ = dynamic.LoadOrStore(t, For(t))
	}
	if copier := known.(*Copier); copier != nil {
		held := reflectutil.Addressable(v.Elem())
		copier.detach(held)
		v.Set(held)
	}
}
