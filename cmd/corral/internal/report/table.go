// Package report presents a drill or a replay: as text, as JSON, and as a page with charts.
package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/corral/corral/cmd/corral/internal/drill"
)

// A layout is how the results of a drill are shown.
type layout struct {
	heading  string // of the names of the rows
	columns  []column
	cells    func(drill.Result) []cell
	measures []measure
	brief    func(drill.Result) string
	verdict  func(*drill.Report) []string
}

func layoutOf(r *drill.Report) layout {
	switch {
	case r.Results[0].Flush != nil:
		return flushLayout
	case r.Scenario.ManyKeys:
		return burstLayout
	}
	brief := func(row drill.Result) string { return strategyInBrief[row.Strategy] }
	return layout{"strategy", columns, cells, measures, brief, verdict}
}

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
	var out strings.Builder
	for _, s := range settings(r) {
		fmt.Fprintf(&out, "%-9s%s\n", s.Name, s.Value)
	}
	fmt.Fprintf(&out, "\n%s\n\n", layoutOf(r).table(r.Results, color))
	writeWrapped(&out, layoutOf(r).verdict(r)...)
	_, err := io.WriteString(w, out.String())
	return err
}

// writeWrapped starts each paragraph on a line of its own.
func writeWrapped(out *strings.Builder, paragraphs ...string) {
	const width = 100
	for _, paragraph := range paragraphs {
		for line := range strings.Lines(text.WrapSoft(paragraph, width)) {
			fmt.Fprintln(out, strings.TrimSpace(line))
		}
	}
}

// newTable returns a table with no rule but the one under its header, and no space between its columns.
func newTable() table.Writer {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	style := t.Style()
	style.Options = table.Options{SeparateHeader: true}
	style.Format.Header = text.FormatDefault
	style.Box.PaddingLeft, style.Box.PaddingRight = "", ""
	return t
}

func (l layout) table(results []drill.Result, color bool) string {
	t := newTable()
	const gap = "  "
	header := table.Row{l.heading}
	var alignments []table.ColumnConfig
	for _, c := range l.columns {
		header = append(header, gap+c.Name)
		alignments = append(alignments,
			table.ColumnConfig{Number: len(header), Align: text.AlignRight, AlignHeader: text.AlignRight})
	}
	t.AppendHeader(header)
	t.SetColumnConfigs(alignments)
	for i, result := range results {
		row := table.Row{result.String()}
		if i > 0 && results[i-1].Strategy == result.Strategy {
			row[0] = "  + " + result.Cap()
		}
		for _, c := range l.cells(result) {
			if c.Cost && color {
				c.Text = text.Colors{text.Bold, text.FgRed}.Sprint(c.Text)
			}
			row = append(row, gap+c.Text)
		}
		t.AppendRow(row)
	}
	return t.Render()
}
