package corral

import (
	"bytes"
	"encoding/json"
	"reflect"

	"github.com/corral/corral/internal/cbor"
	"github.com/corral/corral/internal/codecinfo"
)

// A Codec turns values into the bytes that a store holds, and back. It must be safe for concurrent use. Change
// [Options.Version] with it: the default Version tells apart only [CBOR], [JSON] and the codecs under codec/.
type Codec[V any] interface {
	Marshal(value V) ([]byte, error)
	// Unmarshal must not change data. The value may refer to it.
	Unmarshal(data []byte) (V, error)
}

// CBOR returns the default codec. A value comes back from it as it was, or else the error names the field that cannot
// be stored. It carries unexported fields and those tagged json:"-", NaN, strings that are not UTF-8, nil against
// empty, a time's zone, built-in types inside an any, and protobuf messages. A V that is string is stored as it is.
//
// A field that is tagged corral:"-" is left out, and comes back zero. So is one tagged json:"-" that cannot be stored,
// such as a func, a driver or a pointer to its parent. A mutex comes back unlocked.
//
// Any other func or channel makes [New] fail. A cycle, or an interface that holds a type of your own, fails the load or
// the Set. docs/codecs.md has the whole list.
func CBOR[V any]() Codec[V] {
	if _, isString := any(new(V)).(*string); isString {
		return JSON[V]()
	}
	return cborCodec[V]{cbor.For(reflect.TypeFor[V]())}
}

type cborCodec[V any] struct{ codec *cbor.Codec }

func (c cborCodec[V]) Marshal(value V) ([]byte, error) { return c.codec.Marshal(&value) }

func (c cborCodec[V]) Unmarshal(data []byte) (V, error) {
	var value, zero V
	if err := c.codec.Unmarshal(data, &value); err != nil {
		return zero, err
	}
	return value, nil
}

func (c cborCodec[V]) CodecInfo() codecinfo.Info {
	return codecinfo.Info{Err: c.codec.Check(), WithJSON: JSON[V](), IsDecodedByOthers: cbor.IsDecodedByOthers}
}

// JSON returns a codec that uses encoding/json, except that a []byte or a string is stored as it is. Values come back
// as that package leaves them: an unexported field is zero, and an int64 in an any is a float64.
func JSON[V any]() Codec[V] { return jsonCodec[V]{} }

type jsonCodec[V any] struct{}

func (jsonCodec[V]) Marshal(value V) ([]byte, error) {
	switch v := any(&value).(type) {
	case *[]byte:
		return *v, nil
	case *string:
		return []byte(*v), nil
	default:
		return json.Marshal(v)
	}
}

func (jsonCodec[V]) Unmarshal(data []byte) (value V, err error) {
	switch v := any(&value).(type) {
	case *[]byte:
		*v = bytes.Clone(data)
	case *string:
		*v = string(data)
	default:
		err = json.Unmarshal(data, v)
	}
	return value, err
}

func (jsonCodec[V]) CodecInfo() codecinfo.Info {
	return codecinfo.Info{IsDecodedByOthers: cbor.HasUnmarshalMethod}
}
