package report

import (
	"fmt"

	"github.com/corral/corral/cmd/corral/internal/drill"
)

// A flush is judged by who was answered and what the origin's other client suffered, so it has a layout of its own.
var flushLayout = layout{
	heading: "set-up",
	columns: []column{
		{"answered", "requests since the flush that were answered in time"},
		{"loads", "calls of the loader"},
		{"most at once", "loads running or queueing for a connection at one time"},
		{"other failed", "queries of the origin's other client that were refused or timed out, since the flush"},
		{"other p50", "the median time of its other queries"},
		{"other p99", "their 99th percentile"},
	},
	cells: flushCells,
	measures: []measure{
		measures[0],
		{Name: "Requests not answered", unit: "%", color: markColor, least: 100, values: func(r drill.Result) []float64 {
			return convert(r.Flush.Unanswered, func(share float64) float64 { return 100 * share })
		}},
		{
			Name: "Other client's query", unit: " ms", color: latencyColor, least: 20,
			values: func(r drill.Result) []float64 { return convert(r.Flush.BystanderWaits, milliseconds) },
			shaded: func(r drill.Result) []drill.Span { return r.Flush.BystanderFails },
		},
	},
	brief:   capInBrief,
	verdict: func(r *drill.Report) []string { return convert(r.Results, describeCap) },
}

func flushCells(r drill.Result) []cell {
	f, b := r.Flush, r.Flush.Bystander
	p50, p99 := cell{latency(b.P50), b.P50 > 2*b.Usual}, cell{latency(b.P99), false}
	if b.Failed == b.Queries {
		p50, p99 = cell{Text: "-"}, cell{Text: "-"}
	}
	return []cell{
		{answered(r), f.Answered < f.Requests},
		{count(r.Loads), false},
		{count(r.PeakLoads), false},
		{count(b.Failed) + " of " + count(b.Queries), b.Failed > 0},
		p50, p99,
	}
}

func describeCap(r drill.Result) string {
	b := r.Flush.Bystander
	other := "kept its speed"
	switch slowdown := float64(b.P50) / float64(b.Usual); {
	case b.Failed > 0:
		other = fmt.Sprintf("lost %s of %s queries", count(b.Failed), count(b.Queries))
	case b.Usual == 0 || b.Queries == 0:
		other = "made too few queries to judge"
	case slowdown >= 1.1:
		other = fmt.Sprintf("took %.1f times as long", slowdown)
	}
	return fmt.Sprintf("Under %s, %s were answered, and the other client %s.", nameWithCap(r), answered(r), other)
}

func bystanderSetting(r *drill.Report) setting {
	return setting{"Other", fmt.Sprintf("a client that queries the origin ten times a second, in %s before the flush",
		latency(r.Results[0].Flush.Bystander.Usual))}
}

type jsonBystander struct {
	Queries int     `json:"queries"`
	Failed  int     `json:"failed"`
	P50     float64 `json:"p50_ms"`
	P99     float64 `json:"p99_ms"`
	Usual   float64 `json:"usual_ms"`
}

func bystanderToJSON(b drill.Bystander) *jsonBystander {
	return &jsonBystander{b.Queries, b.Failed, milliseconds(b.P50), milliseconds(b.P99), milliseconds(b.Usual)}
}
