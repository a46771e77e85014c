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

func sampleFlush(t *testing.T) *drill.Report {
	var scenario drill.Scenario
	if err := scenario.UnmarshalText([]byte("flush")); err != nil {
		t.Fatal(err)
	}
	r := &drill.Report{Config: scenario.Defaults(false)}
	r.Store, r.Beta, r.Keys, r.Cores, r.Limiter = "memory", 1, 20_000, 16, 2
	add := func(e drill.Entrant, answered, peak, failed int, p50 time.Duration) {
		e.Strategy = corral.Auto
		r.Results = append(r.Results, drill.Result{
			Entrant: e, Requests: 18_000, Loads: 2000, PeakLoads: peak, Faults: []drill.Span{{Start: 3000 * ms, End: 3000 * ms}},
			Limit: peak, Timeline: drill.Timeline{Step: 3 * time.Second, Loads: []int{0, peak, peak}},
			Flush: &drill.Flush{
				Requests: 12_000, Answered: answered, Unanswered: []float64{0, 0.5, 0.1},
				Bystander:      drill.Bystander{Queries: 60, Failed: failed, P50: p50, P99: 2 * p50, Usual: 10 * ms},
				BystanderWaits: []time.Duration{10 * ms, p50, p50},
			},
		})
	}
	add(drill.Entrant{}, 3000, 500, 60, 0)
	add(drill.Entrant{Limiter: 2}, 7200, 80, 0, 75*ms)
	add(drill.Entrant{FleetCap: true}, 11_999, 20, 0, 13*ms)
	add(drill.Entrant{FleetCap: true, Batches: true}, 12_000, 18, 0, 10*ms)
	return r
}

func TestAFlushShowsWhoWasAnsweredAndWhatTheOtherClientSuffered(t *testing.T) {
	const want = `Traffic  2,000 requests a second on 20,000 keys for 9 s, with a timeout of 1 s
Fleet    40 nodes, store memory, TTL 60 s
Origin   a model of a database: 16 cores, 40 ms a query, slower as it fills, full at 500 queries
Caps     per node, 2 loads; for the fleet, found from the origin's latency (20 at the end)
Other    a client that queries the origin ten times a second, in 10 ms before the flush
Fault    flush at 3 s

set-up                   answered  loads  most at once  other failed  other p50  other p99
──────────────────────────────────────────────────────────────────────────────────────────
auto                        25.0%  2,000           500      60 of 60          -          -
  + cap per node            60.0%  2,000            80       0 of 60      75 ms     150 ms
  + fleet cap               99.9%  2,000            20       0 of 60      13 ms      26 ms
  + fleet cap + batches    100.0%  2,000            18       0 of 60      10 ms      20 ms

Under auto with no cap, 25.0% were answered, and the other client lost 60 of 60 queries.
Under auto + cap per node, 60.0% were answered, and the other client took 7.5 times as long.
Under auto + fleet cap, 99.9% were answered, and the other client took 1.3 times as long.
Under auto + fleet cap + batches, 100.0% were answered, and the other client kept its speed.
`
	if got := textOf(t, sampleFlush(t)); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestAFlushsJSONAddsToTheUsualNames(t *testing.T) {
	var out bytes.Buffer
	if err := JSON(&out, sampleFlush(t)); err != nil {
		t.Fatal(err)
	}
	type bystander struct{ Queries, Failed int }
	type row struct {
		Strategy, Cap string
		Limiter       int
		Batches       bool
		Answered      float64
		Bystander     bystander
	}
	var got struct{ Results []row }
	want := []row{
		{"auto", "none", 0, false, 0.25, bystander{60, 60}},
		{"auto", "node", 2, false, 0.6, bystander{60, 0}},
		{"auto", "fleet", 0, false, 11_999.0 / 12_000, bystander{60, 0}},
		{"auto", "fleet", 0, true, 1, bystander{60, 0}},
	}
	if err := json.Unmarshal(out.Bytes(), &got); err != nil || !slices.Equal(got.Results, want) {
		t.Errorf("got %+v and error %v", got, err)
	}
}

func TestAFlushsPageWorksInABrowser(t *testing.T) {
	var page bytes.Buffer
	if err := HTML(&page, sampleFlush(t)); err != nil {
		t.Fatal(err)
	}
	wide, narrow := browse(t, page.Bytes())
	for _, v := range []view{wide, narrow} {
		if v.ScrollWidth > v.Width || len(v.Charts) != 12 {
			t.Fatalf("at %d px the page is %d px wide, and has %d charts", v.Width, v.ScrollWidth, len(v.Charts))
		}
		for i, chart := range v.Charts {
			if chart.NaturalWidth == 0 || chart.Width < 300 {
				t.Errorf("at %d px, chart %d is broken or too small: %+v", v.Width, i, chart)
			}
		}
	}
	if wide.Charts[0].Top != wide.Charts[2].Top || narrow.Charts[0].Top == narrow.Charts[1].Top {
		t.Error("a row's charts should be side by side when wide, and stacked when narrow")
	}
	if got := strings.Join(wide.Rows[1], "|"); got != "auto + cap per node|60.0%|2,000|80|0 of 60|75 ms|150 ms" {
		t.Errorf("the second row is %q", got)
	}
}
