package drill

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/flushmodel"
)

// A Scenario is a kind of traffic, and what goes wrong during it.
type Scenario struct {
	Name    string
	Purpose string

	// TTL and StaleIfError are the settings that suit the scenario, for a user who gives none.
	TTL, StaleIfError time.Duration

	// Expires says that the fleet shares one value throughout, whose life only its TTL ends.
	Expires bool

	// Burst sends all callers at once to an empty cache, rather than a steady rate to a warm one.
	Burst bool

	// ManyKeys spreads the requests over many keys, and tries limiters. A Burst asks for each key once; a steady rate
	// favours some.
	ManyKeys bool

	// Contended gives the origin another client, and makes the model slow down as it fills.
	Contended bool

	// adjust changes the usual defaults. It may be nil.
	adjust func(c *Config, realOrigin bool)

	// Fault names what inject does, which runs beside the traffic and returns when it did it.
	Fault  string
	inject func(context.Context, *trial) []Span
}

// Scenarios lists them all. The first is the default.
var Scenarios = []Scenario{
	{
		Name: "expiry", Purpose: "A hot key expires again and again. Who waits, and what reaches the origin?",
		TTL: 3 * time.Second, Expires: true,
	},
	{
		Name: "cold", Purpose: "--callers ask at once for a key that is not there, as after a deploy.",
		TTL: time.Minute, Burst: true,
	},
	{
		Name: "flush", Purpose: "Thousands of keys go cold at once. Which cap keeps the origin up?",
		TTL: time.Minute, ManyKeys: true, Contended: true, adjust: flushDefaults, Fault: "flush", inject: flushStore,
	},
	{
		Name: "burst", Purpose: "A new fleet is asked for --keys at once, and the origin has room. What does each cap cost?",
		TTL: time.Minute, Burst: true, ManyKeys: true, adjust: burstDefaults,
	},
	{
		Name: "invalidate", Purpose: "A hot key is deleted again and again. Does a deleted value come back?",
		TTL: time.Minute, Fault: "delete", inject: deleteKey,
	},
	{
		Name: "origin-down", Purpose: "Every load fails for a while. Do retries pile on, and do callers see errors?",
		TTL: 3 * time.Second, Expires: true, StaleIfError: time.Minute, Fault: "origin down", inject: failOrigin,
	},
	{
		Name: "store-down", Purpose: "The store stops answering for a while. What does the origin take meanwhile?",
		TTL: 3 * time.Second, Fault: "store down", inject: freezeStore,
	},
}

// Defaults returns the settings that suit the scenario, where those differ between scenarios. A real origin gets a pool
// that any server has room for.
func (s Scenario) Defaults(realOrigin bool) Config {
	c := Config{
		Scenario: s, Strategies: Strategies, TTL: s.TTL, StaleIfError: s.StaleIfError,
		Nodes: 8, Rate: 500, Duration: 18 * time.Second, Timeout: 5 * time.Second,
		LoadTime: 300 * time.Millisecond, Pool: 20, Keys: flushmodel.Keys,
	}
	if s.ManyKeys {
		c.Strategies = []corral.Strategy{corral.Auto}
	}
	if s.adjust != nil {
		s.adjust(&c, realOrigin)
	}
	return c
}

func flushDefaults(c *Config, realOrigin bool) {
	c.Nodes, c.Duration = 40, 9*time.Second
	c.Rate, c.Timeout, c.LoadTime = flushmodel.Rate, flushmodel.Deadline, flushmodel.QueryWork
	if !realOrigin {
		c.Pool = 2 * flushmodel.MaxQueries
	}
}

func burstDefaults(c *Config, realOrigin bool) {
	c.Keys, c.LoadTime, c.TimeoutInLoads = 400, 200*time.Millisecond, 5
	if !realOrigin {
		c.Pool = maxPool
	}
}

// UnmarshalText sets s to the scenario of that name.
func (s *Scenario) UnmarshalText(name []byte) error {
	var names []string
	for _, known := range Scenarios {
		if known.Name == string(name) {
			*s = known
			return nil
		}
		names = append(names, known.Name)
	}
	return fmt.Errorf("unknown scenario %q: want one of %s", name, strings.Join(names, ", "))
}

func flushStore(ctx context.Context, t *trial) []Span {
	at := t.Duration / 3
	t.sleepUntil(ctx, at)
	t.storeFaults.flushed.Store(true)
	return []Span{{at, at}}
}

// deleteKey acts as a writer does: it changes the origin, then deletes the key, on each node in turn.
func deleteKey(ctx context.Context, t *trial) []Span {
	var deletes []Span
	for at := t.DeleteEvery; t.sleepUntil(ctx, at) && t.now() < t.Duration; at += t.DeleteEvery {
		version := t.version.Add(1)
		// A Delete that failed promises nothing. The node counts the store's error, which becomes a warning.
		if t.nodes[len(deletes)%len(t.nodes)].Delete(ctx, hotKey) == nil {
			t.oldestAllowed.Store(version)
		}
		deletes = append(deletes, Span{at, at})
	}
	return deletes
}

func failOrigin(ctx context.Context, t *trial) []Span { return outage(ctx, t, t.originDown.Store) }

func freezeStore(ctx context.Context, t *trial) []Span {
	return outage(ctx, t, t.storeFaults.setFrozen)
}

// outage takes something down for the middle third of the trial.
func outage(ctx context.Context, t *trial, setDown func(bool)) []Span {
	down := Span{t.Duration / 3, t.Duration * 2 / 3}
	t.sleepUntil(ctx, down.Start)
	setDown(true)
	t.sleepUntil(ctx, down.End)
	setDown(false)
	return []Span{down}
}
