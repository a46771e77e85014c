package roundtrip_test

import (
	"encoding/json"
	"math/big"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/internal/roundtrip"
)

func through[V any](t testing.TB, before *V) *V {
	t.Helper()
	data, err := json.Marshal(before)
	if err != nil {
		t.Fatal(err)
	}
	after := new(V)
	if err := json.Unmarshal(data, after); err != nil {
		t.Fatal(err)
	}
	return after
}

// check requires one change for each of want, which is how its text starts.
func check[V any](t *testing.T, value V, want ...string) {
	t.Helper()
	got := roundtrip.Changes(&value, through(t, &value))
	ok := len(got) == len(want)
	for i := 0; ok && i < len(got); i++ {
		ok = strings.HasPrefix(got[i], want[i])
	}
	if !ok {
		t.Errorf("%T: got %q, want %q", value, got, want)
	}
}

type item struct {
	Name  string
	price int
}

// secret encodes its unexported field, and oneWay cannot decode it.
type (
	secret struct{ text string }
	oneWay struct{ text string }
)

func (s secret) MarshalText() ([]byte, error)  { return []byte(s.text), nil }
func (s *secret) UnmarshalText(b []byte) error { s.text = string(b); return nil }
func (o oneWay) MarshalJSON() ([]byte, error)  { return json.Marshal(map[string]string{"t": o.text}) }

func TestEachKindOfLossIsNamed(t *testing.T) {
	type (
		Left  struct{ ID int }
		Right struct{ ID int }
		Event struct {
			time.Time
			Note string
		}
	)
	check(t, item{"a", 1}, ".price (it is unexported")
	check(t, &struct{ Items []item }{[]item{{"a", 0}, {"b", 1}, {"c", 2}}}, ".Items[].price (it is unexported")
	check(t, map[string]*item{"k": {"a", 1}}, "[].price (it is unexported")
	check(t, struct{ item }{item{"a", 1}}, ".item.price (it is unexported")
	check(t, struct{ N any }{int64(1)}, ".N (it held int64 and came back as float64")
	check(t, map[string]any{"k": []any{item{}}}, "[][] (it held roundtrip_test.item and came back as map[string]")
	check[any](t, 1, "the value (it held int and came back as float64")
	check(t, Event{time.Now(), "n"}, ".Note (the marshaler of the embedded time.Time")
	check(t, struct {
		Left
		Right
	}{Left{1}, Right{2}}, ".Left.ID (it did not come back", ".Right.ID (it did not come back")
	check(t, []string{"\xff"}, "[] (it is not valid UTF-8")
	check(t, map[string]int{"\xff": 1}, "[key] (it did not come back")
	check(t, struct{ O oneWay }{oneWay{"x"}}, ".O (it came back zero")
	check(t, struct{ P **int }{new(*int)}, ".P (it came back nil")
}

func TestWhatComesBackIsNotReported(t *testing.T) {
	type locked struct {
		mu      sync.Mutex
		N       int
		Scratch []int `json:"-"`
	}
	held := &locked{N: 1, Scratch: []int{1}}
	held.mu.Lock()
	defer held.mu.Unlock()
	check(t, held)
	check(t, item{Name: "the unexported field is zero"})
	check(t, map[string]any{"a": 1.5, "b": []any{"x", true, nil}})
	check(t, struct {
		At    time.Time
		Addr  netip.Addr
		Big   *big.Int
		Zero  big.Int
		S     secret
		Raw   json.RawMessage
		Bytes []byte
		Empty []int `json:",omitempty"`
	}{time.Now(), netip.IPv6Loopback(), big.NewInt(7), *big.NewInt(0), secret{"x"}, []byte("{ }"), []byte{255}, []int{}})
	check(t, map[time.Time]secret{time.Now(): {"x"}})
	check(t, struct{ time.Time }{time.Now()})
}

func BenchmarkChanges(b *testing.B) {
	type row struct {
		ID    int64
		Name  string
		Tags  []string
		Added time.Time
	}
	rows := make([]row, 100)
	for i := range rows {
		rows[i] = row{int64(i), "product " + strconv.Itoa(i), []string{"a", "b"}, time.Now()}
	}
	after := through(b, &rows)
	b.Run("json", func(b *testing.B) {
		for b.Loop() {
			through(b, &rows)
		}
	})
	b.Run("compare", func(b *testing.B) {
		for b.Loop() {
			roundtrip.Changes(&rows, after)
		}
	})
}
