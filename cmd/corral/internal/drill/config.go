package drill

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/flushmodel"
)

// Config describes a drill. Each field is the flag of the same name, and errors call it so.
type Config struct {
	Scenario   Scenario
	Strategies []corral.Strategy

	Store  string // a store URL
	Origin string // a PostgreSQL URL; empty for the model
	Query  string

	BystanderQuery string // what a real origin's other client runs

	Pool     int
	LoadTime time.Duration // of the model
	Cores    int           // of the model, if it is Contended

	Nodes    int
	Rate     int
	Callers  int
	Duration time.Duration
	Timeout  time.Duration

	// TimeoutInLoads has no flag. Unless it is 0, requests give up after so many load times, and Timeout bounds only the
	// query that finds a real origin's load time.
	TimeoutInLoads int

	TTL          time.Duration
	StaleIfError time.Duration
	StoreTimeout time.Duration
	Beta         float64

	Keys        int
	Limiter     int
	FleetLoads  int // 0 to find the limit
	DeleteEvery time.Duration
}

// Strategies lists them all, from the least protection to the most.
var Strategies = []corral.Strategy{
	corral.Naive, corral.XFetch, corral.XFetchSingleFlight, corral.Lock, corral.SWR, corral.Auto,
}

// maxRequests bounds the memory of a trial, which keeps every request's latency.
const maxRequests = 5_000_000

const maxPool = 10_000

func (c *Config) validate() error {
	for _, err := range []error{
		countIn("nodes", c.Nodes, 1000),
		countIn("rate", c.Rate, 100_000),
		countIn("callers", c.Callers, 200_000),
		countIn("pool", c.Pool, maxPool),
		countIn("keys", c.Keys, 100_000),
		countIn("limiter", c.Limiter, 10_000),
		countIn("cores", c.Cores, 10_000),
		countIn("fleet-loads", cmp.Or(c.FleetLoads, 1), 10_000),
		durationIn("load-time", c.LoadTime, 0),
		durationIn("stale-if-error", c.StaleIfError, 0),
		durationIn("duration", c.Duration, time.Millisecond),
		durationIn("timeout", c.Timeout, time.Millisecond),
		durationIn("ttl", c.TTL, time.Millisecond),
		durationIn("store-timeout", c.StoreTimeout, time.Millisecond),
		durationIn("delete-every", c.DeleteEvery, time.Millisecond),
	} {
		if err != nil {
			return err
		}
	}
	switch {
	case len(c.Strategies) == 0:
		return errors.New("--strategy names no strategy")
	case !(c.Beta > 0) || math.IsInf(c.Beta, 0):
		return fmt.Errorf("--beta must be a positive number, not %v", c.Beta)
	case c.Origin != "" && c.Query == "":
		return errors.New("--origin needs --query")
	case c.Origin == "" && c.Query != "":
		return errors.New("--query needs --origin")
	case c.requests() > maxRequests:
		return fmt.Errorf("--rate times --duration must be at most %s requests", humanize.Comma(maxRequests))
	}
	return nil
}

func countIn(flag string, n, most int) error {
	if n < 1 || n > most {
		return fmt.Errorf("--%s must be from 1 to %s, not %d", flag, humanize.Comma(int64(most)), n)
	}
	return nil
}

func durationIn(flag string, d, least time.Duration) error {
	if d < least || d > 24*time.Hour {
		return fmt.Errorf("--%s must be from %v to 24h, not %v", flag, least, d)
	}
	return nil
}

// requests is how many requests a trial sends.
func (c *Config) requests() int {
	switch {
	case c.Scenario.Burst && c.Scenario.ManyKeys:
		return c.Keys
	case c.Scenario.Burst:
		return c.Callers
	}
	return int((time.Duration(c.Rate)*c.Duration + time.Second - 1) / time.Second)
}

// due is when the ith request of a trial is to be sent.
func (c *Config) due(i int) time.Duration {
	if c.Scenario.Burst {
		return 0
	}
	return time.Duration(i) * time.Second / time.Duration(c.Rate)
}

// deadline is when the last request of a trial times out.
func (c *Config) deadline() time.Duration { return c.due(c.requests()-1) + c.Timeout }

// loadTimeout is when a load is given up.
func (c *Config) loadTimeout() time.Duration { return max(30*time.Second, c.Timeout, 2*c.LoadTime) }

// keys is how many keys the requests are spread over.
func (c *Config) keys() int {
	if c.Scenario.ManyKeys {
		return c.Keys
	}
	return 1
}

// keySource returns the key of each request in turn. Every source gives the same sequence.
func (c *Config) keySource() func() int {
	if !c.Scenario.Burst {
		return flushmodel.SkewedKeys(c.keys())
	}
	sent := -1
	return func() int {
		sent++
		return sent % c.keys()
	}
}

// span is about how long a trial takes.
func (c *Config) span() time.Duration {
	if c.Scenario.Burst {
		return c.Timeout
	}
	return c.Duration
}
