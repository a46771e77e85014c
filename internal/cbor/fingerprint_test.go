package cbor

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/big"
	"net/netip"
	"net/url"
	"sync"
	"testing"
	"time"
)

func fingerprint[V any]() string { return codecFor[V]().Fingerprint() }

func TestFingerprintChangesWithEveryStoredField(t *testing.T) {
	seen := map[string]int{}
	for i, text := range []string{
		fingerprint[struct{ A int32 }](), fingerprint[struct{ A int64 }](), fingerprint[struct{ A uint8 }](),
		fingerprint[struct{ A role }](), fingerprint[struct{ A slog.Level }](), fingerprint[struct{ A string }](),
		fingerprint[struct{ A []byte }](), fingerprint[struct{ A [1]byte }](), fingerprint[struct{ A [2]byte }](),
		fingerprint[struct{ A *string }](), fingerprint[struct{ A []string }](), fingerprint[struct{ A any }](),
		fingerprint[struct{ A map[string]bool }](), fingerprint[struct{ A map[bool]string }](),
		fingerprint[struct{ A time.Time }](), fingerprint[struct{ a string }](), fingerprint[struct{ a, b string }](),
		fingerprint[struct{ A struct{ a string } }](), fingerprint[struct{ A struct{ b string } }](),
		fingerprint[struct {
			A string `json:"-"`
		}](),
		fingerprint[struct {
			A string `corral:"-"`
		}](),
		fingerprint[node](), fingerprint[category](),
	} {
		if j, ok := seen[text]; ok {
			t.Errorf("types %d and %d have one fingerprint", j, i)
		}
		seen[text] = i
	}
}

func TestFingerprintIgnoresNamesOfTypesOrderAndWhatIsLeftOut(t *testing.T) {
	type id int
	type before struct {
		A int
		b string
	}
	type after struct {
		b    string
		A    id
		Lock sync.Mutex
		Log  func()  `json:"-"`
		DB   *sql.DB `corral:"-"`
	}
	if fingerprint[before]() != fingerprint[after]() {
		t.Error("the fingerprints differ")
	}
	wantBack(t, before{1, "b"})
	var back after
	if err := codecFor[after]().Unmarshal(marshal(t, before{1, "b"}), &back); err != nil || back.A != 1 || back.b != "b" {
		t.Errorf("got %d, %q, %v", back.A, back.b, err)
	}
}

func fitsJSON[V any]() bool { return codecFor[V]().FitsJSON() }

func TestTypeFitsJSONIfThatCarriesEveryField(t *testing.T) {
	type model struct{ ID int }
	type ordinary struct {
		model
		Name   *string `json:"name,omitempty"`
		At     *time.Time
		Null   sql.Null[time.Time]
		Big    *big.Int
		Addrs  map[netip.Addr][]byte
		Raw    json.RawMessage
		Role   role
		Err    fmt.Stringer
		Others []ordinary
		Lock   sync.Mutex
		Log    func() `json:"-"`
		Secret string `json:"-" corral:"-"`
	}
	if !fitsJSON[ordinary]() || !fitsJSON[[]byte]() {
		t.Error("an ordinary type does not fit")
	}
	for name, fits := range map[string]bool{
		"an unexported field":     fitsJSON[[]struct{ a int }](),
		"an any":                  fitsJSON[map[string]any](),
		"a marshaler":             fitsJSON[struct{ S *secret }](),
		"a URL's password":        fitsJSON[url.URL](),
		"a number that is masked": fitsJSON[pin](),
		"a big.Float":             fitsJSON[*big.Float](),
		"a location":              fitsJSON[*time.Location](),
		"an embedded time":        fitsJSON[struct{ time.Time }](),
		"a field that is kept":    fitsJSON[category](),
		"a shadowed field": fitsJSON[struct {
			model
			ID string
		}](),
		"a field that is left out": fitsJSON[struct {
			Secret string `corral:"-"`
		}](),
	} {
		if fits {
			t.Errorf("a type with %s fits", name)
		}
	}
}
