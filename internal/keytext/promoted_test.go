package keytext

import (
	"encoding"
	"math/big"
	"net/netip"
	"reflect"
	"testing"
)

// tiny's method is small enough to be inlined at the first instruction of its callers.
type tiny struct{ text []byte }

func (t *tiny) MarshalText() ([]byte, error) { return t.text, nil }

type (
	inherits               struct{ netip.Addr }
	inheritsTiny           struct{ tiny }
	inheritsPointer        struct{ *big.Int }
	inheritsDynamic        struct{ encoding.TextMarshaler }
	inheritsGeneric[T any] struct {
		_ T
		netip.Addr
	}
	shallowest struct {
		inherits
		*shallowest
		big.Int
	}
	ambiguous struct {
		netip.Addr
		big.Int
	}
	declares                        struct{ netip.Addr }
	declaresOnPointer               struct{ netip.Addr }
	declaresTiny                    struct{ tiny }
	declaresGeneric[T any]          struct{ netip.Addr }
	declaresGenericOnPointer[T any] struct{ netip.Addr }
	redefines                       declares
)

func (declares) MarshalText() ([]byte, error)                     { return nil, nil }
func (*declaresOnPointer) MarshalText() ([]byte, error)           { return nil, nil }
func (d *declaresTiny) MarshalText() ([]byte, error)              { return d.tiny.MarshalText() }
func (declaresGeneric[T]) MarshalText() ([]byte, error)           { return nil, nil }
func (*declaresGenericOnPointer[T]) MarshalText() ([]byte, error) { return nil, nil }

// The answers rest on how the compiler marks its wrappers, and keys' texts rest on them. Run this on each new Go.
func TestPromotedFromNamesTheFieldThatGivesTheMethod(t *testing.T) {
	for _, c := range []struct {
		value any
		want  int
	}{
		{inherits{}, 0}, {inheritsTiny{}, 0}, {inheritsPointer{}, 0}, {inheritsDynamic{}, 0}, {redefines{}, 0},
		{inheritsGeneric[int]{}, 1}, {struct{ declares }{}, 0}, {struct{ declaresGeneric[int] }{}, 0},
		{shallowest{inherits: inherits{}, shallowest: nil}, 2},
		{declares{}, -1}, {declaresOnPointer{}, -1}, {declaresTiny{}, -1},
		{declaresGeneric[int]{}, -1}, {declaresGenericOnPointer[string]{}, -1},
		{ambiguous{}, -1}, {netip.Addr{}, -1}, {0, -1},
	} {
		if got := promotedFrom(reflect.TypeOf(c.value)); got != c.want {
			t.Errorf("%T: got %d, want %d", c.value, got, c.want)
		}
	}
}
