package report

import (
	"fmt"
	"math"
	"slices"

	"github.com/corral/corral/cmd/corral/internal/drill"
)

// answered rounds down, so that 100% means every request.
func answered(r drill.Result) string {
	return fmt.Sprintf("%.1f%%", math.Floor(1000*r.AnsweredShare())/10)
}

func nameWithCap(r drill.Result) string {
	if r.Capped() {
		return r.String()
	}
	return r.String() + " with no cap"
}

func capInBrief(r drill.Result) string {
	switch {
	case r.Batches:
		return "The fleet's cap, and the misses of different callers share queries."
	case r.FleetCap:
		return fmt.Sprintf("One limit for all nodes, which was %s at the end.", plural(r.Limit, "load"))
	case r.Limiter > 0:
		return fmt.Sprintf("Each node runs %s at once, however many nodes there are.", plural(r.Limiter, "load"))
	}
	return "Every cold key is loaded as soon as it is read."
}

func capsSetting(r *drill.Report) setting {
	fleet := "found from the origin's latency"
	if r.FleetLoads > 0 {
		fleet = plural(r.FleetLoads, "load")
	} else if i := slices.IndexFunc(r.Results, func(row drill.Result) bool { return row.FleetCap }); i >= 0 {
		fleet += fmt.Sprintf(" (%s at the end)", count(r.Results[i].Limit))
	}
	return setting{"Caps", fmt.Sprintf("per node, %s; for the fleet, %s", plural(r.Limiter, "load"), fleet)}
}

type jsonCap struct {
	Cap       string         `json:"cap"` // none, node or fleet
	Batches   bool           `json:"batches"`
	Limit     int            `json:"limit,omitempty"`
	Answered  float64        `json:"answered"`
	Bystander *jsonBystander `json:"bystander,omitempty"`
}

func capToJSON(r drill.Result) *jsonCap {
	out := &jsonCap{Cap: "none", Batches: r.Batches, Limit: r.Limit, Answered: r.AnsweredShare()}
	if r.FleetCap {
		out.Cap = "fleet"
	} else if r.Limiter > 0 {
		out.Cap = "node"
	}
	if r.Flush != nil {
		out.Bystander = bystanderToJSON(r.Flush.Bystander)
	}
	return out
}
