package cbor

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/internal/deepcopy"
	"github.com/corral/corral/internal/reflectutil"
)

// A generator makes random types, and random values of them.
type generator struct {
	*rand.Rand
	zones []*time.Location
}

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func typesOf(values ...any) (types []reflect.Type) {
	for _, v := range values {
		types = append(types, reflect.TypeOf(v))
	}
	return types
}

var (
	builtInLeaves = append(typesOf(
		false, "", 0, int8(0), int64(0), uint8(0), uint32(0), uint64(0), float32(0), 0.0, time.Time{}, time.Second,
	), reflect.TypeFor[any]())
	otherLeaves = typesOf(secret(""), pin(0), netip.Addr{}, big.Int{}, time.UTC, struct{}{})
	badLeaves   = typesOf(func() {}, make(chan int), uintptr(0))
)

func (g generator) newType(depth int, builtIn bool) reflect.Type {
	if depth == 0 {
		switch n := g.IntN(100); {
		case builtIn || n < 75:
			return pick(g, builtInLeaves...)
		case n < 99:
			return pick(g, otherLeaves...)
		}
		return pick(g, badLeaves...)
	}
	part := func() reflect.Type { return g.newType(g.IntN(depth), builtIn) }
	switch n := g.IntN(8); {
	case n == 0:
		return reflect.PointerTo(part())
	case n == 1:
		return reflect.ArrayOf(g.IntN(3), part())
	case n == 2:
		if key := part(); key.Comparable() && g.IntN(2) == 0 {
			return reflect.MapOf(key, part())
		}
		return reflect.MapOf(reflect.TypeFor[string](), part())
	case n == 3 || builtIn:
		return reflect.SliceOf(part())
	}
	return g.newStruct(part)
}

func (g generator) newStruct(part func() reflect.Type) reflect.Type {
	fields := make([]reflect.StructField, 1+g.IntN(4))
	for i := range fields {
		fields[i] = reflect.StructField{Name: fmt.Sprint("Field", i), Type: part()}
		switch g.IntN(4) {
		case 0:
			fields[i].Name = fmt.Sprint("field", i)
			fields[i].PkgPath = "generated"
		case 1:
			fields[i].Tag = `json:"same,omitempty"`
		case 2:
			if fields[i].Type.Kind() <= reflect.Uint64 || fields[i].Type.Kind() == reflect.String {
				fields[i].Tag = `json:"-"`
			}
		}
	}
	return reflect.StructOf(fields)
}

func (g generator) newValue(t reflect.Type) reflect.Value {
	v := reflect.New(t).Elem()
	if g.IntN(6) > 0 {
		g.fill(v)
	}
	return v
}

func (g generator) fill(v reflect.Value) {
	bits := g.Uint64() >> g.IntN(64)
	switch ptr := v.Addr().Interface().(type) {
	case *time.Time:
		*ptr = time.Unix(int64(bits>>20)*pick[int64](g, 1, -1), g.Int64N(1e9)).In(pick(g, g.zones...))
	case **time.Location:
		*ptr = pick(g, g.zones...)
	case *netip.Addr:
		*ptr = netip.MustParseAddr(pick(g, "10.0.0.1", "::ffff:10.0.0.1", "fe80::1%eth0"))
	case *big.Int:
		ptr.Lsh(big.NewInt(g.Int64()-g.Int64()), g.UintN(100))
	case *float32:
		*ptr = math.Float32frombits(pick(g, g.Uint32(), 1<<31, 0x7fc00000))
	case *float64:
		*ptr = math.Float64frombits(pick(g, g.Uint64(), 1<<63, 0x7ff8000000000001))
	default:
		g.fillByKind(v, bits)
	}
}

func (g generator) fillByKind(v reflect.Value, bits uint64) {
	switch t := v.Type(); {
	case v.CanInt():
		v.SetInt(int64(bits) * pick[int64](g, 1, -1))
	case v.CanUint():
		v.SetUint(bits)
	case t.Kind() == reflect.Bool:
		v.SetBool(true)
	case t.Kind() == reflect.String:
		v.SetString(pick(g, "a", "é<\x00", "\xff\xfe", fmt.Sprintf("%030d", bits)))
	case t.Kind() == reflect.Pointer:
		v.Set(g.newValue(t.Elem()).Addr())
	case t.Kind() == reflect.Interface:
		v.Set(g.newValue(g.newType(g.IntN(2), g.IntN(20) > 0)))
	case t.Kind() == reflect.Struct:
		for i := range t.NumField() {
			reflectutil.Field(v, i).Set(g.newValue(t.Field(i).Type))
		}
	case t.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range g.IntN(3) {
			if key := g.newValue(t.Key()); key.Comparable() {
				v.SetMapIndex(key, g.newValue(t.Elem()))
			}
		}
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Array:
		if t.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(t, g.IntN(3), 4))
		}
		for i := range v.Len() {
			v.Index(i).Set(g.newValue(t.Elem()))
		}
	}
}

// erase zeroes all that a caller could write to through v, from the inside out.
func erase(v reflect.Value) {
	if reflectutil.IsTime(v.Type()) || reflectutil.IsLocation(v.Type()) || reflectutil.IsHandle(v.Type()) {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			erase(v.Elem())
		}
	case reflect.Interface:
		if !v.IsNil() {
			erase(reflectutil.Addressable(v.Elem()))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			erase(reflectutil.Field(v, i))
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			erase(v.Index(i))
		}
	case reflect.Map:
		for _, elem := range v.Seq2() {
			erase(reflectutil.Addressable(elem))
		}
		v.Clear()
	}
	v.SetZero()
}

var namesItsField = regexp.MustCompile(`\}\.Root(\.[Ff]ield\d|\[\]|\[key\])* cannot be stored: `)

func TestGeneratedValueComesBackEqualOrItsFieldIsNamed(t *testing.T) {
	const seeds = 3000
	zones := []*time.Location{time.UTC, time.Local, zone(t, "America/New_York"), time.FixedZone("CET", 3600)}
	refused := 0
	for seed := range uint64(seeds) {
		newValue := func() reflect.Value {
			g := generator{rand.New(rand.NewPCG(seed, 0)), zones}
			root := reflect.StructField{Name: "Root", Type: g.newType(4, false)}
			return g.newValue(reflect.StructOf([]reflect.StructField{root}))
		}
		value := newValue()
		codec := For(value.Type())
		data, err := codec.Marshal(value.Addr().Interface())
		if err != nil {
			refused++
			if !namesItsField.MatchString(err.Error()) {
				t.Fatalf("seed %d: %v names no field", seed, err)
			}
			continue
		}
		want := newValue()
		if !identical(value, want) {
			t.Fatalf("seed %d: encoding changed %#v to %#v", seed, want, value)
		}
		if problem := checkDecoded(codec, data, want); problem != "" {
			t.Fatalf("seed %d: %#v: %s", seed, want, problem)
		}
	}
	t.Logf("%d of %d values were refused", refused, seeds)
	if refused == 0 || refused > seeds/10 {
		t.Errorf("%d values were refused, want a few", refused)
	}
}

// checkDecoded checks that data decodes to want, and that neither the bytes nor a copy share memory with the result.
func checkDecoded(codec *Codec, data []byte, want reflect.Value) (problem string) {
	back := reflect.New(want.Type()).Elem()
	scratch := slices.Clone(data)
	if err := codec.Unmarshal(scratch, back.Addr().Interface()); err != nil {
		return err.Error()
	}
	clear(scratch)
	if !identical(back, want) {
		return fmt.Sprintf("it came back as %#v", back)
	}
	if !deepcopy.CanCopy(want.Type(), IsDecodedByOthers) {
		return "it cannot be copied"
	}
	copied := reflectutil.Addressable(back)
	if copier := deepcopy.For(want.Type()); copier != nil {
		copier.Detach(copied.Addr().Interface())
	}
	if !identical(copied, want) {
		return fmt.Sprintf("it was copied as %#v", copied)
	}
	erase(copied)
	if !identical(back, want) {
		return fmt.Sprintf("writing to a copy made it %#v", back)
	}
	return ""
}
