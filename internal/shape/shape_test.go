package shape_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/corral/corral/internal/shape"
)

func of[T any]() string {
	text, _ := shape.Of(reflect.TypeFor[T]())
	return text
}

func TestShapeChangesWithExportedFields(t *testing.T) {
	type tree struct{ Kids []*tree }
	type inner struct{ A int }
	seen := map[string]int{}
	for i, s := range []string{
		of[struct{ A int }](), of[struct{ B int }](), of[struct{ A string }](), of[struct{ A, B int }](),
		of[struct {
			A int `json:"a"`
		}](),
		of[struct{ inner }](), of[[]inner](), of[[2]inner](), of[map[string]inner](), of[map[string]struct{ B int }](),
		of[struct{ A time.Time }](), of[struct{ A struct{} }](), of[tree](), of[string](), of[[]byte](),
	} {
		if j, ok := seen[s]; ok {
			t.Errorf("types %d and %d have one shape", j, i)
		}
		seen[s] = i
	}
}

func TestShapeIgnoresNamesOfTypesOrderAndUnexportedFields(t *testing.T) {
	type id int
	type before struct {
		A int
		B string
	}
	type after struct {
		B string
		A id
		_ bool
	}
	if of[before]() != of[after]() {
		t.Error("the shapes differ")
	}
}
