package report

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/cmd/corral/internal/drill"
)

func sampleBurst(t *testing.T) *drill.Report {
	var scenario drill.Scenario
	if err := scenario.UnmarshalText([]byte("burst")); err != nil {
		t.Fatal(err)
	}
	r := &drill.Report{Config: scenario.Defaults(false)}
	r.Store, r.Beta, r.Cores, r.Limiter, r.Timeout = "memory", 1, 16, 2, time.Second
	add := func(e drill.Entrant, errors, loads, peak, limit int, p50, p99 time.Duration) {
		e.Strategy = corral.Auto
		r.Results = append(r.Results, drill.Result{
			Entrant: e, Requests: 400, Errors: errors, Loads: loads, PeakLoads: peak, Limit: limit,
			P50: p50, P99: p99, Max: p99 + ms,
			Timeline: drill.Timeline{Step: 500 * ms, Loads: []int{peak, peak}, Open: []int{400, errors}},
		})
	}
	add(drill.Entrant{}, 0, 400, 400, 0, 200*ms, 210*ms)
	add(drill.Entrant{Limiter: 2}, 336, 80, 16, 2, 1000*ms, 1000*ms)
	add(drill.Entrant{FleetCap: true}, 1, 400, 250, 300, 400*ms, 600*ms)
	add(drill.Entrant{FleetCap: true, Batches: true}, 0, 8, 8, 32, 320*ms, 330*ms)
	return r
}

func TestABurstShowsWhoWasAnsweredAndHowLongTheyWaited(t *testing.T) {
	const want = `Traffic  400 callers at once, each on an absent key of its own, with a timeout of 1 s
Fleet    8 nodes, store memory, TTL 60 s
Origin   a model of a database: 200 ms a query, with room for all of them at once
Caps     per node, 2 loads; for the fleet, found from the origin's latency (300 at the end)

set-up                   answered  loads  most at once       p50       p99       max
────────────────────────────────────────────────────────────────────────────────────
auto                       100.0%    400           400    200 ms    210 ms    211 ms
  + cap per node            16.0%     80            16  1,000 ms  1,000 ms  1,001 ms
  + fleet cap               99.7%    400           250    400 ms    600 ms    601 ms
  + fleet cap + batches    100.0%      8             8    320 ms    330 ms    331 ms

Under auto with no cap, 100.0% were answered, and the median wait was 200 ms.
Under auto + cap per node, 16.0% were answered, and the median wait was 1,000 ms, failures included.
Under auto + fleet cap, 99.7% were answered, and the median wait was 400 ms, failures included.
Under auto + fleet cap + batches, 100.0% were answered, and the median wait was 320 ms.
`
	if got := textOf(t, sampleBurst(t)); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestABurstsModelWithASmallPoolIsSaidToQueue(t *testing.T) {
	r := sampleBurst(t)
	r.Pool = 399
	if got := textOf(t, r); !strings.Contains(got, "200 ms a query, 399 at a time, the rest queue") {
		t.Errorf("got\n%s", got)
	}
}

func TestABurstsJSONHasTheCapsAndNoOtherClient(t *testing.T) {
	var out bytes.Buffer
	if err := JSON(&out, sampleBurst(t)); err != nil {
		t.Fatal(err)
	}
	type settings struct{ Callers, Keys, Rate, Cores int }
	type row struct {
		Cap      string
		Batches  bool
		Limit    int
		Answered float64
		P50      float64 `json:"p50_ms"`
	}
	var got struct {
		Settings settings
		Results  []row
	}
	want := []row{
		{"none", false, 0, 1, 200},
		{"node", false, 2, 0.16, 1000},
		{"fleet", false, 300, 0.9975, 400},
		{"fleet", true, 32, 1, 320},
	}
	if err := json.Unmarshal(out.Bytes(), &got); err != nil || !slices.Equal(got.Results, want) {
		t.Errorf("got %+v and error %v", got, err)
	}
	if got.Settings != (settings{Callers: 400, Keys: 400}) || strings.Contains(out.String(), "bystander") {
		t.Errorf("got %s", &out)
	}
}

func TestABurstsPageWorksInABrowser(t *testing.T) {
	var page bytes.Buffer
	if err := HTML(&page, sampleBurst(t)); err != nil {
		t.Fatal(err)
	}
	wide, narrow := browse(t, page.Bytes())
	for _, v := range []view{wide, narrow} {
		if v.ScrollWidth > v.Width || len(v.Charts) != 8 {
			t.Fatalf("at %d px the page is %d px wide, and has %d charts", v.Width, v.ScrollWidth, len(v.Charts))
		}
		for i, chart := range v.Charts {
			if chart.NaturalWidth == 0 || chart.Width < 300 {
				t.Errorf("at %d px, chart %d is broken or too small: %+v", v.Width, i, chart)
			}
		}
	}
	if got := strings.Join(wide.Rows[2], "|"); got != "auto + fleet cap|99.7%|400|250|400 ms|600 ms|601 ms" {
		t.Errorf("the third row is %q", got)
	}
	if !strings.Contains(wide.Text, "Callers waiting") || strings.Contains(wide.Text, "other client") {
		t.Errorf("the page says %q", wide.Text)
	}
}
