package corral

import (
	"bytes"
	"fmt"
	"reflect"

	"github.com/corral/corral/internal/codecinfo"
	"github.com/corral/corral/internal/deepcopy"
	"github.com/corral/corral/internal/engine"
)

// values takes a cache's values through its codec, and gives each caller its own. The zero value is that of a cache
// without a store.
//
// What a node holds of a value is a *V, which callers get as it is or by way of copier. With decodesForEach it is an
// *encoded instead.
type values[V any] struct {
	codec   Codec[V]
	earlier Codec[V] // of the values that have record.Version's earlier name

	shared         bool             // as in Options
	copier         *deepcopy.Copier // nil if there is nothing to copy
	decodesForEach bool             // only the codec knows how to make another
}

type encoded struct {
	data    []byte
	earlier bool
}

func newValues[V any](codec Codec[V], shared bool) values[V] {
	vs := values[V]{codec: codec, earlier: codec, shared: shared}
	info := codecinfo.Of(codec)
	if withJSON, ok := info.WithJSON.(Codec[V]); ok {
		vs.earlier = withJSON
	}
	if shared {
		return vs
	}
	if t := reflect.TypeFor[V](); deepcopy.CanCopy(t, info.IsDecodedByOthers) {
		vs.copier = deepcopy.For(t)
	} else {
		vs.decodesForEach = true
	}
	return vs
}

// encode returns bytes that do not refer to the value, whose owner may go on to change it.
func (vs *values[V]) encode(value V) ([]byte, error) {
	data, err := vs.codec.Marshal(value)
	if err != nil || vs.shared {
		return data, err
	}
	return bytes.Clone(data), nil
}

// decode returns what the node is to hold of stored bytes, once it has seen that they can be decoded.
func (vs *values[V]) decode(stored encoded) (held engine.Boxed, err error) {
	value, err := vs.unmarshal(stored)
	switch {
	case err != nil:
		return nil, err
	case vs.decodesForEach:
		return box(encoded{bytes.Clone(stored.data), stored.earlier}), nil // without the rest of its record
	}
	return box(value), nil
}

func (vs *values[V]) unmarshal(stored encoded) (V, error) {
	if stored.earlier {
		return vs.earlier.Unmarshal(stored.data)
	}
	return vs.codec.Unmarshal(stored.data)
}

func (vs *values[V]) needNoCopy() bool { return vs.copier == nil && !vs.decodesForEach }

// forCaller returns the value that a caller gets of what the node holds.
func (vs *values[V]) forCaller(held engine.Boxed) (V, error) {
	switch {
	case vs.copier != nil:
		return vs.copyOf(held), nil
	case vs.decodesForEach:
		return vs.decodeAgain(held)
	}
	return *(*V)(held), nil
}

func (vs *values[V]) copyOf(held engine.Boxed) V {
	value := *(*V)(held)
	vs.copier.Detach(&value)
	return value
}

func (vs *values[V]) decodeAgain(held engine.Boxed) (V, error) {
	stored := *(*encoded)(held)
	stored.data = bytes.Clone(stored.data) // which the value may refer to
	value, err := vs.unmarshal(stored)
	if err != nil {
		var zero V
		return zero, fmt.Errorf("corral: decoding a value again: %w", err)
	}
	return value, nil
}

// newCopy returns a Copy with room for what the node holds, which may be nil.
func (vs *values[V]) newCopy(held engine.Boxed) *engine.Copy {
	if vs.decodesForEach {
		return copyWith[encoded](held)
	}
	return copyWith[V](held)
}

func copyWith[T any](held engine.Boxed) *engine.Copy {
	both := &struct {
		head engine.Copy
		tail T
	}{tail: unbox[T](held)}
	return &both.head
}
