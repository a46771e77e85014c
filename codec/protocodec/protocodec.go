// Package protocodec stores a cache's values as protocol buffers.
package protocodec

import (
	"bytes"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/codecinfo"
	"github.com/corral/corral/internal/protomsg"
)

// New returns a codec for V, which is a pointer to a generated message, such as *pb.Product. It keeps unknown fields,
// and a nil message comes back nil.
func New[V proto.Message]() corral.Codec[V] { return codec[V]{} }

// nilMessage stands for nil, which protobuf would encode as an empty message. No message has a field numbered 0.
const nilMessage = "\x00"

type codec[V proto.Message] struct{}

func (codec[V]) Marshal(message V) ([]byte, error) {
	if err := checkType[V](); err != nil {
		return nil, err
	}
	if !message.ProtoReflect().IsValid() {
		return []byte(nilMessage), nil
	}
	return proto.Marshal(message)
}

func (codec[V]) Unmarshal(data []byte) (V, error) {
	var none V
	if err := checkType[V](); err != nil || bytes.Equal(data, []byte(nilMessage)) {
		return none, err
	}
	message := none.ProtoReflect().New().Interface().(V)
	if err := proto.Unmarshal(data, message); err != nil {
		return none, err
	}
	return message, nil
}

func (codec[V]) CodecInfo() codecinfo.Info {
	return codecinfo.Info{Err: checkType[V](), VersionSuffix: "+proto", IsDecodedByOthers: protomsg.IsOpaque}
}

// checkType refuses an interface, since the bytes do not say which message they are.
func checkType[V proto.Message]() error {
	if t := reflect.TypeFor[V](); t.Kind() == reflect.Interface {
		return fmt.Errorf("protocodec: %s is an interface; use a pointer to a generated message", t)
	}
	return nil
}
