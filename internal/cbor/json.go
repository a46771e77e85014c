package cbor

import (
	"cmp"
	"encoding"
	"encoding/json"
	"math/big"
	"reflect"
	"slices"
	"strings"

	"github.com/corral/corral/internal/protomsg"
)

// faithfulPackages have types that marshal themselves, and are known to put their whole value in JSON.
var faithfulPackages = []string{
	"encoding/json", "math/big", "net", "net/netip", "time",
	"github.com/gofrs/uuid", "github.com/gofrs/uuid/v5", "github.com/google/uuid", "github.com/oklog/ulid/v2",
	"github.com/jackc/pgx/v5/pgtype", "github.com/shopspring/decimal", "gorm.io/gorm",
	"google.golang.org/protobuf/types/known/structpb",
}

// FitsJSON reports whether encoding/json carries the same fields of the type as this codec does. In doubt it says no.
func (c *Codec) FitsJSON() bool { return jsonCheck{}.fits(c.plan) }

// A jsonCheck has the plans that were met.
type jsonCheck map[*plan]bool

func (seen jsonCheck) fits(p *plan) bool {
	if p == nil || seen[p] {
		return true
	}
	seen[p] = true
	switch {
	case p.form == formPointer || p.form == formEmpty:
		return seen.fits(p.elem)
	case hasMarshalMethod(p.t):
		isFaithful := slices.Contains(faithfulPackages, p.t.PkgPath()) && p.t != reflect.TypeFor[big.Float]()
		return isFaithful || isEnum(p.t)
	case p.form == formInterface:
		return p.hasMethodsOnly() // JSON could read only nil into that, whereas it changes the types in an any
	case p.form == formStruct:
		return seen.fieldsFit(p, map[string]bool{})
	case p.form == formTime || p.form == formLocation || p.form == formMessage || p.form == formRefused:
		return false
	}
	return seen.fits(p.key) && seen.fits(p.elem)
}

// isEnum tells an enum from an amount that its marshaler rounds, by whether the number 1 comes back.
func isEnum(t reflect.Type) bool {
	if !isInteger(t) {
		return false
	}
	_, comesBack := jsonMarshaler.textOf(reflect.ValueOf(1).Convert(t))
	return comesBack
}

func hasMarshalMethod(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t) || HasUnmarshalMethod(t)
}

// HasUnmarshalMethod reports whether encoding/json leaves the making of a t to the type's own code.
func HasUnmarshalMethod(t reflect.Type) bool {
	return implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t)
}

// fieldsFit checks a struct whose fields go into a JSON object in which some names are taken.
func (seen jsonCheck) fieldsFit(p *plan, taken map[string]bool) bool {
	for f := range p.t.Fields() {
		inJSON := (f.IsExported() || f.Anonymous) && !isHiddenFromJSON(f)
		i := slices.IndexFunc(p.fields, func(stored field) bool { return stored.name == f.Name })
		switch {
		case i < 0:
			if inJSON && f.Tag.Get("corral") == "-" {
				return false
			}
		case protomsg.Is(p.t) && protomsg.IsUnknownFields(f):
		case !inJSON || !seen.fieldFits(f, p.fields[i].plan, taken):
			return false
		}
	}
	return true
}

func (seen jsonCheck) fieldFits(f reflect.StructField, p *plan, taken map[string]bool) bool {
	tagged, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	target := p
	if p.form == formPointer {
		target = p.elem
	}
	if f.Anonymous && tagged == "" && target.t.Kind() == reflect.Struct {
		// JSON takes its fields for the outer struct's, and drops those whose names clash.
		name := "embedded " + target.t.String()
		clash := taken[name]
		taken[name] = true
		return !clash && target.form == formStruct && seen.fieldsFit(target, taken)
	}
	name := cmp.Or(tagged, f.Name)
	clash := taken[name]
	taken[name] = true
	return !clash && f.IsExported() && seen.fits(p)
}
