// Package report presents a drill: as text, as JSON, and as a page with charts.
package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/corral/corral/internal/drill"
)

// A column heads a figure of each result, in the text and in the page.
type column struct{ Name, Meaning string }

var columns = []column{
	{"loads", "calls of the loader"},
	{"most at once", "loads running or queueing for a connection at one time"},
	{"waited", "requests answered after waiting for a load"},
	{"stale", "requests given a value past its TTL, or one already deleted"},
	{"errors", "requests that failed or timed out"},
	{"p50", "median latency, from when a request was due"},
	{"p99", "99th percentile of latency"},
	{"max", "the slowest request"},
}

// A cell is a figure. Cost marks one that shows a stampede, or a caller who paid for it.
type cell struct {
	Text string
	Cost bool
}

// cells returns one for each column.
func cells(r drill.Result) []cell {
	return []cell{
		{count(r.Loads), false},
		{count(r.PeakLoads), r.PeakLoads > 1},
		{count(r.Waited), r.Waited > 0},
		{count(r.Stale), r.Stale > 0},
		{count(r.Errors), r.Errors > 0},
		{latency(r.P50), false},
		{latency(r.P99), false},
		{latency(r.Max), false},
	}
}

// Text writes the settings, the table, and what the table means.
func Text(w io.Writer, r *drill.Report, color bool) error {
	const width = 100
	var out strings.Builder
	for _, s := range settings(r) {
		fmt.Fprintf(&out, "%-9s%s\n", s.Name, s.Value)
	}
	fmt.Fprintf(&out, "\n%s\n\n", textTable(r.Results, color))
	for _, sentence := range verdict(r) {
		for line := range strings.Lines(text.WrapSoft(sentence, width)) {
			fmt.Fprintln(&out, strings.TrimSpace(line))
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func textTable(results []drill.Result, color bool) string {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	style := t.Style()
	style.Options = table.Options{SeparateHeader: true}
	style.Format.Header = text.FormatDefault
	style.Box.PaddingLeft, style.Box.PaddingRight = "", ""

	const gap = "  "
	header := table.Row{"strategy"}
	var alignments []table.ColumnConfig
	for _, c := range columns {
		header = append(header, gap+c.Name)
		alignments = append(alignments,
			table.ColumnConfig{Number: len(header), Align: text.AlignRight, AlignHeader: text.AlignRight})
	}
	t.AppendHeader(header)
	t.SetColumnConfigs(alignments)
	for _, result := range results {
		row := table.Row{result.Strategy.String()}
		if result.Limiter > 0 {
			row[0] = "  + limiter" // it follows the same strategy without one
		}
		for _, c := range cells(result) {
			if c.Cost && color {
				c.Text = text.Colors{text.Bold, text.FgRed}.Sprint(c.Text)
			}
			row = append(row, gap+c.Text)
		}
		t.AppendRow(row)
	}
	return t.Render()
}
