// Package cbor encodes Go values so that they come back as they were, or else names the field that cannot be stored.
// It goes field by field, exported or not, by a plan that is made once for each type. docs/format.md describes the
// bytes, which are CBOR (RFC 8949).
package cbor

import (
	"bytes"
	"fmt"
	"reflect"
)

const (
	// Prefix starts every encoded value. It is CBOR's tag for "this is CBOR".
	Prefix = "\xd9\xd9\xf7"

	// MaxDepth is how deep structs, slices, arrays and maps may nest.
	MaxDepth = 10_000

	// maxBytes is the largest value that Redis takes. It also ends the encoding of a value in which pointers lead to the
	// same parts over and over.
	maxBytes = 512 << 20
)

// A Codec encodes and decodes the values of one type. It is safe for concurrent use.
type Codec struct {
	plan     *plan
	maxBytes int
	err      error
}

// For returns the codec for a type.
func For(t reflect.Type) *Codec {
	c := &Codec{plan: compile(t), maxBytes: maxBytes}
	if refused := c.plan.refusedPart(); refused != nil {
		c.err = refused.cannotBeStored(t)
	}
	return c
}

// Check returns an error if the type itself shows that its values cannot be stored.
func (c *Codec) Check() error { return c.err }

// Marshal encodes the value that ptr points to.
func (c *Codec) Marshal(ptr any) ([]byte, error) {
	if c.err != nil {
		return nil, c.err
	}
	e := encoder{room: c.maxBytes}
	e.buf = append(make([]byte, 0, 512), Prefix...)
	if refused := e.encode(c.plan, reflect.ValueOf(ptr).Elem()); refused != nil {
		return nil, refused.cannotBeStored(c.plan.t)
	}
	return e.buf, nil
}

// Unmarshal fills the zero value that ptr points to. The value does not refer to data.
func (c *Codec) Unmarshal(data []byte, ptr any) error {
	if c.err != nil {
		return c.err
	}
	rest, ok := bytes.CutPrefix(data, []byte(Prefix))
	if !ok {
		return fmt.Errorf("%s cannot be read: the bytes are not CBOR", c.plan.t)
	}
	if failed := decodeAll(rest, c.plan, reflect.ValueOf(ptr).Elem()); failed != nil {
		return fmt.Errorf("%s cannot be read: %s", failed.pathFrom(c.plan.t), failed.why)
	}
	return nil
}
