package cbor

import (
	"bytes"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// everything has each form that the decoder knows.
type everything struct {
	Sample   []sample
	Numbers  map[int8][2]uint16
	Floats   map[any]float32
	Complex  complex128
	ID       [4]byte
	Zone     *time.Location
	Currency currency
	Twice    **[]bool
	Empty    []struct{}
	Category *category
}

func newEverything(t testing.TB) everything {
	return everything{
		Sample: []sample{newSample(t), {At: time.Now(), Extra: map[string]any{"m": map[[1]int]*string{{}: new("")}}}},
		Zone:   time.FixedZone("X", 1), Numbers: map[int8][2]uint16{-1: {1, 2}}, Floats: map[any]float32{"a": 1},
		Complex: 1i, Currency: euro, Twice: new(new([]bool{true})), Empty: make([]struct{}, 2),
		Category: &category{Settings: map[string]any{"f": func() {}}},
	}
}

// FuzzUnmarshal checks that no bytes make the decoder panic, and that what it accepts is a value like any other.
func FuzzUnmarshal(f *testing.F) {
	codec := codecFor[everything]()
	f.Add(marshal(f, newEverything(f)))
	f.Add(marshal(f, everything{}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var value, again everything
		if codec.Unmarshal(data, &value) != nil {
			return
		}
		encoded, err := codec.Marshal(&value)
		if err != nil {
			wantError(t, err, "[key]") // a key such as NaN, which only damage can have put there
			return
		}
		err = codec.Unmarshal(encoded, &again)
		if err != nil || !identical(reflect.ValueOf(value), reflect.ValueOf(again)) {
			t.Errorf("%+v came back as %+v, %v", value, again, err)
		}
	})
}

func TestBytesThatEndEarlyOrLateAreRefused(t *testing.T) {
	codec := codecFor[everything]()
	data := marshal(t, newEverything(t))
	for length := range data {
		if codec.Unmarshal(data[:length], new(everything)) == nil {
			t.Fatalf("the first %d bytes of %d were accepted", length, len(data))
		}
	}
	wantError(t, codec.Unmarshal(append(data, 0), new(everything)), "damaged")
}

func TestBytesOfAnotherTypeAreRefused(t *testing.T) {
	type small struct{ A int8 }
	for _, data := range [][]byte{
		marshal(t, struct{ A int }{128}), marshal(t, struct{ A string }{"1"}), marshal(t, struct{ B int8 }{1}),
		marshal(t, struct{ A, B int8 }{1, 1}), marshal(t, []int8{1}), []byte(`{"A":1}`),
	} {
		wantError(t, codecFor[small]().Unmarshal(data, new(small)), "cbor.small")
	}
}

func unmarshalError[V any](data ...[]byte) func() error {
	codec := codecFor[V]()
	whole := append([]byte(Prefix), slices.Concat(data...)...)
	return func() error { return codec.Unmarshal(whole, new(V)) }
}

func TestDamagedBytesTakeBoundedMemory(t *testing.T) {
	type tree struct{ Kids []tree }
	type heavy struct {
		A *heavy
		B [1 << 16]byte
	}
	const length = 100_000
	padding := make([]byte, length)
	many := appendLength(nil, majorArray, length/2)
	typed := func(name string) []byte { return appendString([]byte(typedPrefix), name) }
	for name, unmarshal := range map[string]func() error{
		"a long list":         unmarshalError[[]int](appendHead(nil, majorArray, math.MaxUint64)),
		"a long map":          unmarshalError[map[int]int](appendHead(nil, majorMap, 1<<40)),
		"a long string":       unmarshalError[string](appendHead(nil, majorText, 1<<40)),
		"large elements":      unmarshalError[[][1 << 16]byte](many, padding),
		"large targets":       unmarshalError[*heavy](bytes.Repeat([]byte("\xa2\x61A"), length/3)),
		"lists in lists":      unmarshalError[tree](bytes.Repeat(append([]byte("\xa1\x64Kids"), many...), length/9)),
		"deep lists":          unmarshalError[any](bytes.Repeat([]byte{majorArray | 1}, length)),
		"deep pointers":       unmarshalError[any](bytes.Repeat(append(typed("*any"), majorArray|1), length/9)),
		"an any in an any":    unmarshalError[any](bytes.Repeat(typed("any"), length/7), []byte{0}),
		"a large type":        unmarshalError[any](typed("[65536][65536]byte"), padding),
		"a long type":         unmarshalError[any](typed(strings.Repeat("*", length) + "int")),
		"large typed items":   unmarshalError[any](typed("[][65536]byte"), many, padding),
		"a key with no hash":  unmarshalError[map[any]int]([]byte{majorMap | 1, majorArray, 0}),
		"a type with no hash": unmarshalError[any](typed("map[[]int]int"), []byte{majorMap}),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := unmarshal()
		runtime.ReadMemStats(&after)
		wantError(t, err, "cannot be read")
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 100*length {
			t.Errorf("%s: %d bytes were allocated", name, allocated)
		}
	}
}
