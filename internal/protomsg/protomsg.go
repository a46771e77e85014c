// Package protomsg works with generated protobuf messages through reflection, so that the root module need not require
// protobuf. It calls only the public methods of packages protoreflect and protoiface.
//
// Each MethodByName is given a constant. Given a variable, the linker would keep every exported method of the user's
// program.
package protomsg

import (
	"fmt"
	"reflect"
	"strings"
)

// Is reports whether t is the struct of a generated message.
func Is(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || t.NumField() == 0 {
		return false
	}
	if !IsState(t.Field(0).Type) {
		return false
	}
	_, ok := reflect.PointerTo(t).MethodByName("ProtoReflect") // which a type that is defined as a message lacks
	return ok
}

// IsState reports whether t is that of a message's first field, which points to what all messages of its type share.
func IsState(t reflect.Type) bool {
	return t.Name() == "MessageState" && strings.HasPrefix(t.PkgPath(), "google.golang.org/protobuf/")
}

// IsBookkeeping reports whether a field of a message is no part of its value.
func IsBookkeeping(f reflect.StructField) bool { return f.Name == "state" || f.Name == "sizeCache" }

// IsUnknownFields reports whether a field of a message holds the bytes of the fields that this program does not know.
func IsUnknownFields(f reflect.StructField) bool { return f.Name == "unknownFields" }

// IsOpaque reports whether t is a message whose exported fields do not show all that it holds: it has a oneof, can be
// extended, or was generated with the opaque API.
func IsOpaque(t reflect.Type) bool {
	if !Is(t) {
		return false
	}
	for f := range t.Fields() {
		if IsBookkeeping(f) || IsUnknownFields(f) {
			continue
		}
		if !f.IsExported() || f.Type.Kind() == reflect.Interface {
			return true
		}
	}
	return false
}

// Marshal returns the wire format of an addressable message.
func Marshal(message reflect.Value) ([]byte, error) {
	output, err := run(message, "Marshal", func(input reflect.Value) {})
	if err != nil {
		return nil, err
	}
	return output.FieldByName("Buf").Bytes(), nil
}

// Unmarshal fills an addressable message, whose own messages may nest so deep.
func Unmarshal(data []byte, message reflect.Value, maxDepth int) error {
	_, err := run(message, "Unmarshal", func(input reflect.Value) {
		input.FieldByName("Buf").SetBytes(data)
		input.FieldByName("Depth").SetInt(int64(maxDepth))
	})
	return err
}

// run calls one of the functions in a message's protoiface.Methods.
func run(message reflect.Value, name string, fill func(input reflect.Value)) (output reflect.Value, err error) {
	defer func() {
		// Only protobuf's own packages can supply the resolver that it calls for an extension.
		if recover() != nil {
			err = fmt.Errorf("protobuf's %s panicked, as it does for an extension: use protocodec.New", name)
		}
	}()
	reflected := protoReflect(message)
	function := call(reflected.MethodByName("ProtoMethods")).Elem().FieldByName(name)
	input := reflect.New(function.Type().In(0)).Elem()
	input.FieldByName("Message").Set(reflected)
	fill(input)
	results := function.Call([]reflect.Value{input})
	err, _ = results[1].Interface().(error)
	return results[0], err
}

func protoReflect(message reflect.Value) reflect.Value {
	return call(message.Addr().MethodByName("ProtoReflect"))
}

func call(method reflect.Value, args ...reflect.Value) reflect.Value { return method.Call(args)[0] }
