package drill

import (
	"slices"

	"github.com/corral/corral"
)

// An Entrant is what one trial tries.
type Entrant struct {
	Strategy corral.Strategy
	Limiter  int  // loads that each node may run at once; 0 for no such cap
	FleetCap bool // whether the nodes share a fleet limiter
	Batches  bool // whether the misses of different callers share loads
}

// Cap says in a few words what limits the entrant's loads.
func (e Entrant) Cap() string {
	switch {
	case e.Batches:
		return "fleet cap + batches"
	case e.FleetCap:
		return "fleet cap"
	case e.Limiter > 0:
		return "cap per node"
	}
	return "no cap"
}

// Capped reports whether the entrant has a Limiter.
func (e Entrant) Capped() bool { return e.Limiter > 0 || e.FleetCap }

func (e Entrant) String() string {
	if e.Capped() {
		return e.Strategy.String() + " + " + e.Cap()
	}
	return e.Strategy.String()
}

// entrants lists the rows of the table. With many keys each strategy also gets a cap per node, and one of them the
// fleet's cap, which does the same for all.
func (c *Config) entrants() (all []Entrant) {
	for _, strategy := range c.Strategies {
		if all = append(all, Entrant{Strategy: strategy}); c.Scenario.ManyKeys {
			all = append(all, Entrant{Strategy: strategy, Limiter: c.Limiter})
		}
	}
	if !c.Scenario.ManyKeys {
		return all
	}
	strategy := corral.Auto
	if !slices.Contains(c.Strategies, strategy) {
		strategy = c.Strategies[len(c.Strategies)-1]
	}
	return append(all,
		Entrant{Strategy: strategy, FleetCap: true}, Entrant{Strategy: strategy, FleetCap: true, Batches: true})
}
