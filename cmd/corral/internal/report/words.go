package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/corral/corral"
	"github.com/corral/corral/cmd/corral/internal/drill"
	"github.com/corral/corral/internal/flushmodel"
)

// A setting is a line of the text above the table.
type setting struct{ Name, Value string }

func settings(r *drill.Report) []setting {
	traffic := fmt.Sprintf("%s a second on one key for %s", plural(r.Rate, "request"), duration(r.Duration))
	switch {
	case r.Scenario.Burst && r.Scenario.ManyKeys:
		traffic = plural(r.Keys, "caller") + " at once, each on an absent key of its own"
	case r.Scenario.Burst:
		traffic = plural(r.Callers, "caller") + " at once on an absent key"
	case r.Scenario.ManyKeys:
		traffic = strings.Replace(traffic, "one key", plural(r.Keys, "key"), 1)
	}

	fleet := fmt.Sprintf("%s, store %s, TTL %s", plural(r.Nodes, "node"), r.Store, duration(r.TTL))
	if r.Beta != 1 {
		fleet += fmt.Sprint(", beta ", r.Beta)
	}
	if r.StaleIfError > 0 {
		fleet += fmt.Sprintf(", stale if error %s (not under lock)", duration(r.StaleIfError))
	}

	all := []setting{
		{"Traffic", fmt.Sprintf("%s, with a timeout of %s", traffic, duration(r.Timeout))},
		{"Fleet", fleet},
		{"Origin", describeOrigin(r)},
	}
	if r.Scenario.ManyKeys {
		all = append(all, capsSetting(r))
	}
	if r.Results[0].Flush != nil {
		all = append(all, bystanderSetting(r))
	}
	if faults := r.Results[0].Faults; len(faults) > 0 {
		all = append(all, setting{"Fault", r.Scenario.Fault + " " + when(faults)})
	}
	return all
}

func describeOrigin(r *drill.Report) string {
	loadTime := duration(r.LoadTime)
	switch {
	case r.Origin != "":
		return fmt.Sprintf("%s, %s, %s for the query on its own", r.Origin, plural(r.Pool, "connection"), loadTime)
	case r.Scenario.Contended:
		return fmt.Sprintf("a model of a database: %s, %s a query, slower as it fills, full at %s queries",
			plural(r.Cores, "core"), loadTime, count(min(r.Pool, flushmodel.MaxQueries)))
	case r.Scenario.ManyKeys && r.Pool >= r.Keys:
		return fmt.Sprintf("a model of a database: %s a query, with room for all of them at once", loadTime)
	}
	return fmt.Sprintf("a model of a database: %s a query, %s at a time, the rest queue", loadTime, count(r.Pool))
}

func when(spans []drill.Span) string {
	switch first := spans[0]; {
	case len(spans) > 1:
		return "every " + duration(spans[1].Start-first.Start)
	case first.End > first.Start:
		return fmt.Sprintf("from %s to %s", duration(first.Start), duration(first.End))
	default:
		return "at " + duration(first.Start)
	}
}

// verdict says what the table means. It sets Naive beside Auto, or in their absence the strategies that loaded most and
// least. It ranks nothing: which cost matters most is for the reader to say.
func verdict(r *drill.Report) []string {
	byLoads := func(a, b drill.Result) int { return cmp.Compare(a.Loads, b.Loads) }
	baseline, featured := slices.MaxFunc(r.Results, byLoads), slices.MinFunc(r.Results, byLoads)
	if baseline.Loads == 0 {
		return []string{"Nothing was loaded, so there is nothing to compare: try a longer --duration or a shorter --ttl."}
	}
	if naive := rowsOf(r, corral.Naive); len(naive) > 0 {
		baseline = naive[0]
	}
	if auto := rowsOf(r, corral.Auto); len(auto) > 0 && baseline.Strategy != corral.Auto {
		featured = auto[0]
	}
	rows := rowsOf(r, featured.Strategy)
	if baseline.Strategy != featured.Strategy {
		rows = slices.Insert(rows, 0, baseline)
	}
	return convert(rows, describe)
}

func rowsOf(r *drill.Report, strategy corral.Strategy) []drill.Result {
	return slices.DeleteFunc(slices.Clone(r.Results), func(row drill.Result) bool { return row.Strategy != strategy })
}

func describe(r drill.Result) string {
	origin := plural(r.Loads, "load")
	switch {
	case r.PeakLoads > 1:
		origin += fmt.Sprintf(", up to %s at once", count(r.PeakLoads))
	case r.Loads > 1:
		origin += ", one at a time"
	}
	var costs []string
	add := func(callers int, what string) {
		switch {
		case callers == 0:
		case len(costs) == 0:
			costs = append(costs, plural(callers, "caller")+" "+what)
		default:
			costs = append(costs, count(callers)+" "+what)
		}
	}
	add(r.Waited, "waited")
	add(r.Stale, "got a stale value")
	add(r.Errors, "got an error")
	callers := cmp.Or(english.WordSeries(costs, "and"), "nobody waited or got a stale value")
	return fmt.Sprintf("Under %v the origin got %s; %s.", r.Entrant, origin, callers)
}

func count(n int) string { return humanize.Comma(int64(n)) }

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return count(n) + " " + noun
}

// duration writes a length of time in the unit that suits it.
func duration(d time.Duration) string {
	if d.Abs() < time.Second {
		return humanize.FtoaWithDigits(milliseconds(d), 1) + " ms"
	}
	return humanize.FtoaWithDigits(d.Round(10*time.Millisecond).Seconds(), 2) + " s"
}

// latency writes a measurement, always in one unit so that a column can be compared by its width.
func latency(d time.Duration) string {
	if d < 10*time.Millisecond {
		return strconv.FormatFloat(milliseconds(d), 'f', 1, 64) + " ms"
	}
	return humanize.Comma(d.Round(time.Millisecond).Milliseconds()) + " ms"
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
