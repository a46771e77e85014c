package keytext_test

import (
	"encoding"
	"math/big"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/corral/corral/internal/keytext"
)

func textOf[K comparable](t testing.TB, key K) string {
	t.Helper()
	text, omitted, err := keytext.For[K]()
	if err != nil || omitted != nil {
		t.Fatal(err, omitted)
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
	text, _, _ := keytext.For[struct{ *visitor }]()
	if _, err := text(struct{ *visitor }{}); err == nil || !strings.Contains(err.Error(), "nil") {
		t.Errorf("a nil pointer gave %v", err)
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
	for _, c := range [][2]string{
		{textOf(t, struct{ netip.Addr }{addr}), "::1"},
		{textOf(t, struct{ marked }{marked{Addr: addr, kind: struct{}{}}}), "::1"},
		{textOf(t, struct{ *big.Int }{}), "<nil>"},
		{textOf(t, member{visitor{addr, "a"}}), "member of a"},
		{textOf(t, struct{ seller }{seller{addr, "a"}}), "seller in a"},
		{textOf(t, seller{addr, "a"}), "::1,a"},
	} {
		if got, want := c[0], c[1]; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func wantOmitted[K comparable](t *testing.T, key K, wantText string, want ...string) {
	t.Helper()
	text, omitted, err := keytext.For[K]()
	if err != nil || !slices.Equal(omitted, want) {
		t.Fatalf("got %q, %v, want %q", omitted, err, want)
	}
	if got, err := text(key); err != nil || got != wantText {
		t.Errorf("got %s, %v, want %s", got, err, wantText)
	}
}

type (
	hop struct {
		netip.Addr
		next *route
	}
	route struct{ hop }
)

func TestPartWithoutTextBesideAnEmbeddedMarshalerIsNamed(t *testing.T) {
	type located struct {
		netip.Addr
		at   [2]float64
		city string
	}
	type place struct{ located }
	type dynamic struct{ encoding.TextMarshaler }
	addr := netip.IPv6Loopback()
	wantOmitted(t, place{located{addr, [2]float64{}, "x"}}, "::1,x", "keytext_test.place.located.at[] (float64)")
	wantOmitted(t, dynamic{addr}, "::1", "keytext_test.dynamic.TextMarshaler (the type in the interface)")
	wantOmitted(t, route{hop{addr, nil}}, "::1", "keytext_test.route.hop.next (ptr)")
}

func TestTypeWithoutTextIsRefused(t *testing.T) {
	_, _, float := keytext.For[[1]struct{ x float32 }]()
	_, _, pointer := keytext.For[*int]()
	_, _, dynamic := keytext.For[any]()
	text, _, _ := keytext.For[*big.Int]()
	_, none := text(nil)
	for want, err := range map[string]error{"[].x (float32)": float, "*int": pointer, "interface": dynamic, "nil": none} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that names %s", err, want)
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
