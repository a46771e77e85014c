package report

import (
	"encoding/json"
	"io"
	"strings"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/cmd/corral/internal/drill"
)

// Scripts depend on the names below: add to them, but change none.

type jsonReport struct {
	Scenario string       `json:"scenario"`
	Started  time.Time    `json:"started"`
	Settings jsonSettings `json:"settings"`
	Results  []jsonResult `json:"results"`
	Summary  string       `json:"summary"`
	Warnings []string     `json:"warnings,omitempty"`
}

type jsonSettings struct {
	Store        string  `json:"store"`
	Origin       string  `json:"origin"`
	Query        string  `json:"query,omitempty"`
	Pool         int     `json:"pool"`
	LoadTime     float64 `json:"load_time_ms"`
	Nodes        int     `json:"nodes"`
	Rate         int     `json:"rate,omitempty"`
	Duration     float64 `json:"duration_ms,omitempty"`
	Callers      int     `json:"callers,omitempty"`
	Keys         int     `json:"keys,omitempty"`
	Cores        int     `json:"cores,omitempty"`
	FleetLoads   int     `json:"fleet_loads,omitempty"`
	Timeout      float64 `json:"timeout_ms"`
	TTL          float64 `json:"ttl_ms"`
	StaleIfError float64 `json:"stale_if_error_ms"`
	Beta         float64 `json:"beta"`
	SideBySide   bool    `json:"side_by_side"`
}

type jsonResult struct {
	Strategy    corral.Strategy `json:"strategy"`
	Limiter     int             `json:"limiter,omitempty"`
	Requests    int             `json:"requests"`
	Loads       int             `json:"loads"`
	PeakLoads   int             `json:"peak_loads"`
	FailedLoads int             `json:"failed_loads"`
	WarmUpLoads int             `json:"warm_up_loads"`
	Waited      int             `json:"waited"`
	Stale       int             `json:"stale"`
	Errors      int             `json:"errors"`
	P50         float64         `json:"p50_ms"`
	P99         float64         `json:"p99_ms"`
	Max         float64         `json:"max_ms"`
	XFetch      *jsonTheory     `json:"xfetch,omitempty"`
	*jsonCap
}

type jsonTheory struct {
	Cycles    int         `json:"cycles"`
	Applies   bool        `json:"applies"`
	Predicted jsonFigures `json:"predicted"`
	Measured  jsonFigures `json:"measured"`
}

type jsonFigures struct {
	Loads   float64 `json:"loads_per_cycle"`
	OneLoad float64 `json:"one_load"`
	Lead    float64 `json:"lead_ms"`
	Missed  float64 `json:"missed"`
}

// JSON writes the report as one object.
func JSON(w io.Writer, r *drill.Report) error {
	out := jsonReport{
		Scenario: r.Scenario.Name,
		Started:  r.Started.UTC().Truncate(time.Second),
		Settings: settingsToJSON(r),
		Summary:  strings.Join(layoutOf(r).verdict(r), " "),
		Warnings: r.Warnings,
	}
	for _, result := range r.Results {
		row := resultToJSON(result)
		if r.Scenario.ManyKeys {
			row.jsonCap = capToJSON(result)
		}
		out.Results = append(out.Results, row)
	}
	return writeJSON(w, out)
}

func writeJSON(w io.Writer, object any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(object)
}

func settingsToJSON(r *drill.Report) jsonSettings {
	s := jsonSettings{
		Store: r.Store, Origin: r.Origin, Query: r.Query, Pool: r.Pool, LoadTime: milliseconds(r.LoadTime),
		Nodes: r.Nodes, Timeout: milliseconds(r.Timeout), TTL: milliseconds(r.TTL),
		StaleIfError: milliseconds(r.StaleIfError), Beta: r.Beta, SideBySide: r.SideBySide,
	}
	if r.Origin == "" {
		s.Origin = "model"
	}
	if r.Scenario.Burst {
		s.Callers = r.Results[0].Requests
	} else {
		s.Rate, s.Duration = r.Rate, milliseconds(r.Duration)
	}
	if r.Scenario.ManyKeys {
		s.Keys, s.FleetLoads = r.Keys, r.FleetLoads
	}
	if r.Scenario.Contended && r.Origin == "" {
		s.Cores = r.Cores
	}
	return s
}

func resultToJSON(r drill.Result) jsonResult {
	row := jsonResult{
		Strategy: r.Strategy, Limiter: r.Limiter, Requests: r.Requests,
		Loads: r.Loads, PeakLoads: r.PeakLoads, FailedLoads: r.FailedLoads, WarmUpLoads: r.WarmUpLoads,
		Waited: r.Waited, Stale: r.Stale, Errors: r.Errors,
		P50: milliseconds(r.P50), P99: milliseconds(r.P99), Max: milliseconds(r.Max),
	}
	if t := r.Theory; t != nil {
		row.XFetch = &jsonTheory{t.Cycles, t.Applies, figuresToJSON(t.Predicted), figuresToJSON(t.Measured)}
	}
	return row
}

func figuresToJSON(f drill.XFetchFigures) jsonFigures {
	return jsonFigures{f.Loads, f.OneLoad, milliseconds(f.Lead), f.Missed}
}
