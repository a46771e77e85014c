package protomsg

import (
	"cmp"
	"fmt"
	"io"
	"reflect"
	"slices"
)

// A Describer spells out descriptors. The names of messages and enums do not show in its text, nor does the order in
// which their fields are declared.
type Describer struct {
	out     io.Writer
	numbers map[string]int // of the messages and enums, by full name, in the order that they were met
}

// NewDescriber returns a describer that writes to out.
func NewDescriber(out io.Writer) *Describer { return &Describer{out: out, numbers: map[string]int{}} }

// Describe writes a message type's descriptor, with those of the messages and enums that it refers to.
func (d *Describer) Describe(t reflect.Type) {
	message := protoReflect(reflect.New(t).Elem())
	d.describeMessage(call(message.MethodByName("Descriptor")))
}

// describeMessage takes a protoreflect.MessageDescriptor, which may be nil.
func (d *Describer) describeMessage(message reflect.Value) {
	if !d.isNew(message) {
		return
	}
	for _, field := range byNumber(call(message.MethodByName("Fields"))) {
		fmt.Fprintln(d.out,
			numberOf(field),
			nameOf(field),
			call(field.MethodByName("Kind")).Int(),
			call(field.MethodByName("Cardinality")).Int(),
			call(field.MethodByName("HasPresence")).Bool(),
			nameOf(call(field.MethodByName("ContainingOneof"))),
		)
		d.describeMessage(call(field.MethodByName("Message")))
		d.describeEnum(call(field.MethodByName("Enum")))
	}
	fmt.Fprintln(d.out, "end")
}

// describeEnum takes a protoreflect.EnumDescriptor, which may be nil.
func (d *Describer) describeEnum(enum reflect.Value) {
	if !d.isNew(enum) {
		return
	}
	for _, value := range byNumber(call(enum.MethodByName("Values"))) {
		fmt.Fprintln(d.out, numberOf(value), nameOf(value))
	}
	fmt.Fprintln(d.out, "end")
}

// isNew reports whether a descriptor is yet to be described. It writes the number that stands for it.
func (d *Describer) isNew(descriptor reflect.Value) bool {
	if descriptor.IsNil() {
		return false
	}
	name := call(descriptor.MethodByName("FullName")).String()
	_, met := d.numbers[name]
	if !met {
		d.numbers[name] = len(d.numbers)
	}
	fmt.Fprintf(d.out, "#%d\n", d.numbers[name])
	return !met
}

// byNumber returns the descriptors in a list of fields, or of an enum's values.
func byNumber(list reflect.Value) []reflect.Value {
	all := make([]reflect.Value, call(list.MethodByName("Len")).Int())
	for i := range all {
		all[i] = call(list.MethodByName("Get"), reflect.ValueOf(i))
	}
	slices.SortStableFunc(all, func(a, b reflect.Value) int { return cmp.Compare(numberOf(a), numberOf(b)) })
	return all
}

func numberOf(descriptor reflect.Value) int64 { return call(descriptor.MethodByName("Number")).Int() }

func nameOf(descriptor reflect.Value) string {
	if descriptor.IsNil() {
		return ""
	}
	return call(descriptor.MethodByName("Name")).String()
}
