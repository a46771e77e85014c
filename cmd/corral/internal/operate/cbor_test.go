package operate_test

import (
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
)

type stocked struct {
	Name    string
	Added   time.Time
	Addr    netip.Addr
	Extra   any
	Raw     []byte
	weights []float64
}

func (r *rig) setStocked(value stocked) {
	c, err := corral.New(corral.Options[string, stocked]{Name: "c", Store: r.store, TTL: ttl})
	r.must(err)
	r.must(c.Set(r.Context(), "k", value))
	r.must(c.Close())
}

func TestInspectPrintsAValueOfTheDefaultCodecReadably(t *testing.T) {
	bubble(t, func(r *rig) {
		r.setStocked(stocked{
			Name: "茶 é 🍵 \\u00e9 \x1b\u202e", Added: time.Now().UTC(), Addr: netip.IPv6Loopback(), Extra: int64(7),
			Raw: []byte("text"), weights: []float64{0.5, math.NaN()},
		})
		const want = `    value     {"Added": "2000-01-01T00:00:00Z", "Addr": "::1", "Extra": 27(["int64", 7]), ` +
			`"Name": "茶 é 🍵 \\u00e9 \u001b\u202e", "Raw": 'text', "weights": [0.5, NaN]}` + "\n"
		if got := r.text(r.inspect("k")); !strings.HasSuffix(got, want) {
			r.Errorf("got\n%swant it to end in\n%s", got, want)
		}
	})
}

func TestInspectHasAllOfALongValueAndPrintsItsStart(t *testing.T) {
	bubble(t, func(r *rig) {
		r.setStocked(stocked{weights: make([]float64, 200_000)})
		report := r.inspect("k")
		if got := strings.Count(report.Keys[0].Values[0].Decoded, "0.0"); got != 200_000 {
			r.Errorf("the decoded value has %d of its numbers", got)
		}
		if got := r.text(report); !strings.Contains(got, `starts    {"Addr": "", "weights": [0.0, `) || len(got) > 1000 {
			r.Errorf("got\n%.1000s", got)
		}
	})
}
