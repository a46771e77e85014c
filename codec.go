package corral

import (
	"bytes"
	"encoding/json"
)

// A Codec turns values into the bytes that a store holds, and back. It must be safe for concurrent use. Set
// [Options.Version] when you change it.
type Codec[V any] interface {
	Marshal(value V) ([]byte, error)
	// Unmarshal must not change data. The value may refer to it.
	Unmarshal(data []byte) (V, error)
}

// defaultCodec is JSON, except that bytes and strings are stored as they are.
type defaultCodec[V any] struct{}

func (defaultCodec[V]) Marshal(value V) ([]byte, error) {
	switch v := any(&value).(type) {
	case *[]byte:
		return *v, nil
	case *string:
		return []byte(*v), nil
	default:
		return json.Marshal(v)
	}
}

func (defaultCodec[V]) Unmarshal(data []byte) (value V, err error) {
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
