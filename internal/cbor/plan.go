package cbor

import (
	"reflect"
	"slices"
	"strings"

	"github.com/corral/corral/internal/protomsg"
	"github.com/corral/corral/internal/reflectutil"
)

// A form is how the values of a type are written.
type form string

// These names are in the fingerprint.
const (
	formRefused   form = "refused" // only its zero value can be stored
	formEmpty     form = "empty"   // it has nothing to store
	formBool      form = "bool"
	formInt       form = "int"
	formUint      form = "uint"
	formFloat32   form = "float32"
	formFloat64   form = "float64"
	formComplex   form = "complex"
	formString    form = "string"
	formBytes     form = "bytes" // a slice or an array of them
	formList      form = "list"  // any other slice or array
	formMap       form = "map"
	formPointer   form = "pointer"
	formStruct    form = "struct"
	formInterface form = "interface"
	formTime      form = "time"
	formLocation  form = "location"
	formMessage   form = "message" // of protobuf, in its wire format
)

// A plan says how to encode and decode one type.
type plan struct {
	t        reflect.Type
	form     form
	nullable bool
	own      *marshaler // tried before form; nil for most types

	key     *plan   // of a map
	elem    *plan   // of a map, a list or a pointer
	fields  []field // of a struct: those that are stored, by name
	refusal string  // for formRefused, why

	minLen int // the fewest bytes that a value is encoded in
}

type field struct {
	*plan
	name  string
	tag   reflect.StructTag
	label string // the name, encoded
	index int

	hidden   bool // it is unexported, or optional
	optional bool // it is tagged json:"-", and so is left out if it holds what cannot be stored
}

// A compiler makes the plans of a type and of all its parts.
type compiler struct {
	plans map[place]*plan
}

// A place is a type, and where in a value it is met. That decides how likely it is to be some other goroutine's.
type place struct {
	t reflect.Type

	inField   bool // of a struct, at any depth
	hidden    bool // one of those fields is
	pointedTo bool // by a pointer in one of those fields
	guarded   bool // it is itself a hidden field beside a mutex
}

// part returns the place of a key, an element or a pointer's target.
func (at place) part(t reflect.Type) place {
	pointedTo := at.pointedTo || at.inField && at.t.Kind() == reflect.Pointer
	return place{t: t, inField: at.inField, hidden: at.hidden, pointedTo: pointedTo}
}

func (at place) field(t reflect.Type, hidden bool) place {
	guarded := hidden && hasMutex(at.t)
	return place{t: t, inField: true, hidden: at.hidden || hidden, pointedTo: at.pointedTo, guarded: guarded}
}

func compile(t reflect.Type) *plan {
	c := compiler{plans: map[place]*plan{}}
	root := c.planOf(place{t: t})

	// Types can refer to each other, so these steps have to wait until every plan is there.
	for _, p := range c.plans {
		if p.own != nil && p.containsItself() {
			p.own = nil // or each level would marshal all the levels below it
		}
	}
	for _, p := range c.plans {
		p.fields = slices.DeleteFunc(slices.Clone(p.fields), field.isAlwaysLeftOut)
	}
	for _, p := range c.plans {
		p.minLen = p.shortestEncoding()
	}
	return root
}

func (c *compiler) planOf(at place) *plan {
	if p := c.plans[at]; p != nil {
		return p
	}
	t := at.t
	p := &plan{t: t, form: formOf(t), nullable: reflectutil.CanBeNil(t), own: marshalerOf(t)}
	c.plans[at] = p

	p.refusal = whyRefused(at)
	if p.refusal != "" {
		p.form = formRefused
	}
	switch p.form {
	case formList, formPointer:
		p.elem = c.planOf(at.part(t.Elem()))
	case formMap:
		p.key = c.planOf(at.part(t.Key()))
		p.elem = c.planOf(at.part(t.Elem()))
	case formStruct:
		p.fields = c.fieldsOf(at)
	}
	return p
}

func (c *compiler) fieldsOf(at place) []field {
	var fields []field
	for f := range at.t.Fields() {
		if isNeverStored(f, at.t) {
			continue
		}
		optional := isHiddenFromJSON(f)
		hidden := optional || !f.IsExported() && !f.Anonymous
		fields = append(fields, field{
			plan:     c.planOf(at.field(f.Type, hidden)),
			name:     f.Name,
			tag:      f.Tag,
			label:    string(appendString(nil, f.Name)),
			index:    f.Index[0],
			hidden:   hidden,
			optional: optional,
		})
	}
	slices.SortFunc(fields, func(a, b field) int { return strings.Compare(a.name, b.name) })
	return fields
}

func formOf(t reflect.Type) form {
	switch {
	case t.Size() == 0 || isLock(t):
		return formEmpty
	case reflectutil.IsTime(t):
		return formTime
	case reflectutil.IsLocation(t):
		return formLocation
	case protomsg.IsOpaque(t):
		return formMessage
	}
	switch t.Kind() {
	case reflect.Bool:
		return formBool
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return formInt
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return formUint
	case reflect.Float32:
		return formFloat32
	case reflect.Float64:
		return formFloat64
	case reflect.Complex64, reflect.Complex128:
		return formComplex
	case reflect.String:
		return formString
	case reflect.Slice, reflect.Array:
		if t.Elem().Kind() == reflect.Uint8 && marshalerOf(t.Elem()) == nil {
			return formBytes
		}
		return formList
	case reflect.Map:
		return formMap
	case reflect.Pointer:
		return formPointer
	case reflect.Struct:
		return formStruct
	case reflect.Interface:
		return formInterface
	}
	return formRefused
}

// parts returns the plans that p refers to.
func (p *plan) parts() []*plan {
	var parts []*plan
	for _, part := range []*plan{p.key, p.elem} {
		if part != nil {
			parts = append(parts, part)
		}
	}
	for _, f := range p.fields {
		parts = append(parts, f.plan)
	}
	return parts
}

// contains reports whether any part of p matches, at any depth.
func (p *plan) contains(match func(*plan) bool) bool {
	seen := map[*plan]bool{}
	var search func(*plan) bool
	search = func(part *plan) bool {
		if seen[part] {
			return false
		}
		seen[part] = true
		return match(part) || slices.ContainsFunc(part.parts(), search)
	}
	return slices.ContainsFunc(p.parts(), search)
}

func (p *plan) containsItself() bool {
	return p.contains(func(part *plan) bool { return part.t == p.t })
}

func (p *plan) shortestEncoding() int {
	length := 1
	switch {
	case p.own != nil || p.nullable:
	case p.form == formBytes:
		length += p.t.Len()
	case p.form == formList:
		length += p.t.Len() * p.elem.shortestEncoding()
	case p.form == formStruct:
		for _, f := range p.fields {
			if !f.optional && !f.isOmittedIfZero() {
				length += f.shortestEncoding()
			}
		}
	}
	return length
}

// isOmittedIfZero reports whether a struct's encoding goes without a field of this type while that is zero. An enum is
// always there, since a later program may give the number 0 another name.
func (p *plan) isOmittedIfZero() bool {
	return p.own == nil && (p.form == formTime || p.t.Kind() != reflect.Struct && p.t.Kind() != reflect.Array)
}
