package keytext_test

import (
	"math/big"
	"net/netip"
	"strconv"
	"strings"
	"testing"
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

func TestTypeWithoutTextIsRefused(t *testing.T) {
	_, float := keytext.For[[1]struct{ x float32 }]()
	_, pointer := keytext.For[*int]()
	_, dynamic := keytext.For[any]()
	text, _ := keytext.For[*big.Int]()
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
