package cbor

import (
	"crypto/sha256"
	"fmt"
	"io"
	"reflect"

	"github.com/corral/corral/internal/protomsg"
)

// Fingerprint returns a short text that changes with the name, the tag and the kind of every field that is stored, and
// with the descriptor of a protobuf message. Renaming a type, or reordering fields, leaves it alone. A type that has a
// marshaler counts by its name as well.
//
// The result is stored, so a given type's must never change.
func (c *Codec) Fingerprint() string {
	hash := sha256.New()
	d := describer{out: hash, numbers: map[*plan]int{}, messages: protomsg.NewDescriber(hash)}
	d.describe(c.plan)
	return fmt.Sprintf("%x", hash.Sum(nil)[:6])
}

type describer struct {
	out      io.Writer
	numbers  map[*plan]int // of the named types that have parts, in the order that they were met
	messages *protomsg.Describer
}

func (d *describer) describe(p *plan) {
	if number, ok := d.numbers[p]; ok {
		fmt.Fprintf(d.out, "#%d", number)
		return
	}
	if p.t.Name() != "" && len(p.parts()) > 0 {
		d.numbers[p] = len(d.numbers)
	}
	fmt.Fprintf(d.out, "(%s", p.form)
	if p.own != nil {
		fmt.Fprintf(d.out, " by %s", p.t.Name())
	}
	switch {
	case protomsg.Is(p.t):
		d.messages.Describe(p.t)
	case p.t.Kind() == reflect.Array:
		fmt.Fprintf(d.out, " of %d", p.t.Len())
	case isInteger(p.t) || p.form == formComplex:
		fmt.Fprintf(d.out, " in %d", p.t.Bits()) // the words of a big.Int mean another number on a 32-bit machine
	}
	for _, f := range p.fields {
		fmt.Fprintf(d.out, " %s %q", f.name, f.tag)
	}
	for _, part := range p.parts() {
		d.describe(part)
	}
	fmt.Fprint(d.out, ")")
}

// HasStructs reports whether the type has fields at any depth.
func (c *Codec) HasStructs() bool {
	return c.anyPlan(func(p *plan) bool { return p.t.Kind() == reflect.Struct })
}

// HasOpaqueMessages reports whether the type has a protobuf message that holds more than its exported fields.
func (c *Codec) HasOpaqueMessages() bool {
	return c.anyPlan(func(p *plan) bool { return p.form == formMessage })
}

func (c *Codec) anyPlan(match func(*plan) bool) bool { return match(c.plan) || c.plan.contains(match) }
