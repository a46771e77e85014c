package reflectutil_test

import (
	"math"
	"reflect"
	"testing"

	"github.com/corral/corral/internal/reflectutil"
)

func TestValuesAreIdenticalIfOneCouldBeACopyOfTheOther(t *testing.T) {
	type row struct {
		price float64
		names []string
		extra any
	}
	names := []string{"a", "b"}
	counts := map[string]int{"a": 1}
	number := new(1)
	nan := math.NaN()
	for name, c := range map[string]struct {
		a, b any
		want bool
	}{
		"equal strings":               {"a", "a", true},
		"other strings":               {"a", "b", false},
		"NaN":                         {nan, nan, true},
		"NaN in a complex number":     {complex(nan, 1), complex(nan, 1), true},
		"other complex numbers":       {complex(1, 1), complex(1, 2), false},
		"zeros of two signs":          {0.0, math.Copysign(0, -1), false},
		"one pointer":                 {number, number, true},
		"pointers to equal numbers":   {number, new(1), false},
		"one slice":                   {names, names, true},
		"a part of a slice":           {names, names[:1], false},
		"equal slices":                {names, []string{"a", "b"}, false},
		"nil and empty":               {[]string(nil), []string{}, false},
		"one map":                     {counts, counts, true},
		"equal maps":                  {counts, map[string]int{"a": 1}, false},
		"one func":                    {math.Sin, math.Sin, true},
		"other funcs":                 {math.Sin, math.Cos, false},
		"arrays":                      {[2]float64{1, nan}, [2]float64{1, nan}, true},
		"other arrays":                {[2]int{1, 2}, [2]int{1, 3}, false},
		"unexported fields":           {row{nan, names, counts}, row{nan, names, counts}, true},
		"nil interfaces":              {row{}, row{}, true},
		"one nil interface":           {row{}, row{extra: 0}, false},
		"other types in an interface": {row{extra: 1}, row{extra: int64(1)}, false},
	} {
		if got := reflectutil.Identical(reflect.ValueOf(c.a), reflect.ValueOf(c.b)); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
