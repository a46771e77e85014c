package report

import (
	"fmt"

	"github.com/corral/corral/cmd/corral/internal/drill"
)

// A burst on many keys is judged by who was answered, and how long the callers waited.
var burstLayout = layout{
	heading: "set-up",
	columns: []column{
		{"answered", "requests that were answered in time"},
		{"loads", "calls of the loader"},
		{"most at once", "loads running or queueing for a connection at one time"},
		{"p50", "the median wait of all callers, until their answer or their error"},
		{"p99", "its 99th percentile"},
		{"max", "the longest wait"},
	},
	cells: burstCells,
	measures: []measure{
		measures[0],
		{Name: "Callers waiting", color: latencyColor, least: 4, values: func(r drill.Result) []float64 {
			return convert(r.Timeline.Open, func(n int) float64 { return float64(n) })
		}},
	},
	brief:   capInBrief,
	verdict: func(r *drill.Report) []string { return convert(r.Results, describeBurst) },
}

func burstCells(r drill.Result) []cell {
	return []cell{
		{answered(r), r.Errors > 0},
		{count(r.Loads), false},
		{count(r.PeakLoads), false},
		{latency(r.P50), false},
		{latency(r.P99), false},
		{latency(r.Max), false},
	}
}

func describeBurst(r drill.Result) string {
	wait := "the median wait was " + latency(r.P50)
	if r.Errors > 0 {
		wait += ", failures included"
	}
	return fmt.Sprintf("Under %s, %s were answered, and %s.", nameWithCap(r), answered(r), wait)
}
