package keytext_test

import (
	"encoding"
	"log/slog"
	"math/big"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/corral/corral/internal/keytext"
)

func textOf[K comparable](t testing.TB, key K) string {
	t.Helper()
	text, err := keytext.For[K]()
	if err != nil {
		t.Fatal(err)
	}
	s, err := text(key)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

type pair struct {
	a string
	B string
}

// These texts name what is stored, so they must never change.
func TestTexts(t *testing.T) {
	type id uint8
	type endpoint struct {
		netip.Addr
		port int
		_    float64
	}
	for want, got := range map[string]string{
		`user:{1}, é 100%`: textOf(t, "user:{1}, é 100%"),
		`""`:               textOf(t, ""),
		`"a\nb\xff"`:       textOf(t, "a\nb\xff"),
		`"\"quoted\""`:     textOf(t, `"quoted"`),
		`-42`:              textOf(t, int64(-42)),
		`1,255`:            textOf(t, [2]id{1, 255}),
		`"a,b",c`:          textOf(t, pair{"a,b", "c"}),
		`x,"",true`: textOf(t, struct {
			p  pair
			on bool
		}{pair{a: "x"}, true}),
		`::1`:    textOf(t, netip.IPv6Loopback()),
		`::1,80`: textOf(t, endpoint{Addr: netip.IPv6Loopback(), port: 80}),
		`12`:     textOf(t, struct{ n *big.Int }{big.NewInt(12)}),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

type (
	visitor struct {
		netip.Addr
		tenant string
	}
	guest  struct{ visitor }
	member struct{ visitor } // declares its own text
	seller struct {          // declares its own text
		netip.Addr
		shop string
	}
)

func (m member) MarshalText() ([]byte, error) { return []byte("member of " + m.tenant), nil }
func (s seller) MarshalText() ([]byte, error) { return []byte("seller in " + s.shop), nil }

func (m *member) UnmarshalText(text []byte) error {
	m.tenant = strings.TrimPrefix(string(text), "member of ")
	return nil
}

func (s *seller) UnmarshalText(text []byte) error {
	s.shop = strings.TrimPrefix(string(text), "seller in ")
	return nil
}

func TestFieldsBesideAnEmbeddedMarshalerAreInTheText(t *testing.T) {
	v := visitor{netip.IPv6Loopback(), "a,b"}
	for shape, got := range map[string]string{
		"embedded":        textOf(t, guest{v}),
		"embedded twice":  textOf(t, struct{ guest }{guest{v}}),
		"by pointer":      textOf(t, struct{ *visitor }{&v}),
		"behind pointer":  textOf(t, &guest{v}),
		"in an array":     textOf(t, [1]guest{{v}}),
		"in a named part": textOf(t, struct{ who guest }{guest{v}}),
	} {
		if want := `::1,"a,b"`; got != want {
			t.Errorf("%s: got %s, want %s", shape, got, want)
		}
	}
}

// Stores hold values under these texts.
func TestKeysThatAMarshalerTellsApartKeepTheirText(t *testing.T) {
	type marked struct {
		netip.Addr
		_    int
		kind struct{}
	}
	addr := netip.IPv6Loopback()
	now := time.Now() // with a monotonic reading, which its text does not have
	for _, c := range [][2]string{
		{textOf(t, struct{ netip.Addr }{addr}), "::1"},
		{textOf(t, struct{ marked }{marked{Addr: addr, kind: struct{}{}}}), "::1"},
		{textOf(t, struct{ *big.Int }{big.NewInt(0)}), "0"},
		{textOf(t, member{visitor{tenant: "a"}}), "member of a"},
		{textOf(t, struct{ seller }{seller{shop: "a"}}), "seller in a"},
		{textOf(t, netip.MustParseAddr("fe80::1%eth0")), "fe80::1%eth0"},
		{textOf(t, netip.Addr{}), `""`},
		{textOf(t, time.Date(2026, 1, 2, 0, 0, 0, 0, time.FixedZone("EST", -5*3600))), "2026-01-02T00:00:00-05:00"},
		{textOf(t, now), now.Format(time.RFC3339Nano)},
		{textOf(t, slog.LevelWarn), "WARN"},
		{textOf(t, seller{addr, "a"}), "::1,a"},
	} {
		if got, want := c[0], c[1]; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

type (
	hop struct {
		netip.Addr
		Next *route
	}
	route struct{ hop }

	oneWay   int    // has no UnmarshalText
	redacted string // hides itself
	folded   string // loses its case
)

func (oneWay) MarshalText() ([]byte, error)   { return []byte("one"), nil }
func (redacted) MarshalText() ([]byte, error) { return []byte("***"), nil }
func (f folded) MarshalText() ([]byte, error) { return []byte(strings.ToLower(string(f))), nil }

func (r *redacted) UnmarshalText(text []byte) error {
	*r = redacted(text)
	return nil
}

func (f *folded) UnmarshalText(text []byte) error {
	*f = folded(text)
	return nil
}

func typeError[K comparable]() error {
	_, err := keytext.For[K]()
	return err
}

func TestTypeThatCouldGiveTwoKeysOneTextIsRefused(t *testing.T) {
	type located struct {
		netip.Addr
		At [2]float64
	}
	type place struct{ located }
	type dynamic struct{ encoding.TextMarshaler }
	for want, err := range map[string]error{
		"[].x (float32)":                   typeError[[1]struct{ x float32 }](),
		"*int (ptr)":                       typeError[*int](),
		"(interface)":                      typeError[any](),
		"place.located.At[] (float64)":     typeError[place](),
		"dynamic.TextMarshaler (interface": typeError[dynamic](),
		"route.hop.Next (ptr)":             typeError[route](),
		"oneWay has MarshalText but no":    typeError[oneWay](),
		".kind (keytext_test.oneWay) has":  typeError[struct{ kind oneWay }](),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that names %s", err, want)
		}
	}
}

func keyError[K comparable](t *testing.T, key K) error {
	t.Helper()
	text, err := keytext.For[K]()
	if err != nil {
		t.Fatal(err)
	}
	_, err = text(key)
	return err
}

func TestKeyThatItsTextDoesNotGiveBackIsRefused(t *testing.T) {
	type session struct{ token redacted }
	const secret = "Hunter2"
	for want, err := range map[string]error{
		"text of keytext_test.redacted may":     keyError(t, redacted(secret)),
		"session.token (keytext_test.redacted)": keyError(t, session{secret}),
		"text of keytext_test.folded may":       keyError(t, folded(secret)),
		"text of keytext_test.member may":       keyError(t, member{visitor{netip.IPv6Loopback(), secret}}),
		"a nil *big.Int":                        keyError(t, (*big.Int)(nil)),
		".Int (*big.Int) has no text":           keyError(t, struct{ *big.Int }{}),
		".visitor (*keytext_test.visitor)":      keyError(t, struct{ *visitor }{}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("got %v, want an error that names %s and has nothing of the key", err, want)
		}
	}
}

func layoutOf[K any]() string { return keytext.Layout(reflect.TypeFor[K]()) }

func TestLayoutChangesWithTheNamesAndTheOrderOfFields(t *testing.T) {
	seen := map[string]int{}
	for i, layout := range []string{
		layoutOf[int](),
		layoutOf[struct{ Tenant int }](),
		layoutOf[struct{ User int }](),
		layoutOf[struct{ Tenant, User int }](),
		layoutOf[struct{ User, Tenant int }](),
		layoutOf[struct{ Of struct{ Tenant, User int } }](),
		layoutOf[struct{ Of struct{ User, Tenant int } }](),
		layoutOf[[2]struct{ a, b int }](),
		layoutOf[[2]struct{ b, a int }](),
		layoutOf[member](),
		layoutOf[route](),
	} {
		if j, ok := seen[layout]; ok {
			t.Errorf("types %d and %d have one layout", j, i)
		}
		seen[layout] = i
	}
}

// Stores hold values under these layouts.
func TestLayouts(t *testing.T) {
	for _, c := range [][2]string{
		{layoutOf[string](), ""},
		{layoutOf[[16]byte](), ""},
		{layoutOf[time.Time](), ""},
		{layoutOf[netip.Prefix](), ""},
		{layoutOf[pair](), "6f32e93027a8"},
		{layoutOf[struct{ a, _, B int }](), "6f32e93027a8"},
	} {
		if got, want := c[0], c[1]; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// cut reads one string from the front of a text, as an operator would. That it can shows that keys never collide.
func cut(text string, last bool) (s, rest string) {
	if quoted, err := strconv.QuotedPrefix(text); err == nil && text[0] == '"' {
		s, _ = strconv.Unquote(quoted)
		return s, strings.TrimPrefix(text[len(quoted):], ",")
	}
	if last {
		return text, ""
	}
	s, rest, _ = strings.Cut(text, ",")
	return s, rest
}

func FuzzKeyText(f *testing.F) {
	f.Add("a,b", `"`)
	f.Add("", "\x00\xff\uFFFD")
	f.Fuzz(func(t *testing.T, a, b string) {
		text := textOf(t, pair{a, b})
		gotA, rest := cut(text, false)
		gotB, rest := cut(rest, false)
		if gotA != a || gotB != b || rest != "" {
			t.Errorf("%q and %q have the text %s", a, b, text)
		}
		if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
			t.Errorf("%q cannot be typed", text)
		}
		if got, rest := cut(textOf(t, a), true); got != a || rest != "" {
			t.Errorf("%q alone reads back as %q", a, got)
		}
	})
}
