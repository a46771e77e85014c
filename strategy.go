package corral

import (
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/engine/policy"
)

// A Strategy is a way of keeping callers from loading a key all at once. Use [Auto] unless you have a reason not to.
//
// The last three take no lease. They give up one load across the fleet, the back-off after failures, and the promise
// that nobody waits while there is a value; they are there to compare with, and for callers that must never wait on
// another node.
type Strategy uint8

const (
	// Auto refreshes a hot key before it expires, in the background, under the lease. It goes by XFetch, but never
	// refreshes in the first half of the TTL, and always in the last twentieth.
	Auto Strategy = iota
	// Lock never refreshes early or serves a stale value: at expiry, one caller in the fleet loads and the rest wait.
	Lock
	// SWR is stale-while-revalidate: at expiry, callers get the stale value while one load runs in the background.
	SWR
	// XFetch is probabilistic early refresh as published by Vattani, Chierichetti and Lowenstein (2015). Each caller
	// that draws a refresh, or misses, loads.
	XFetch
	// XFetchSingleFlight is XFetch with one load at a time on each node.
	XFetchSingleFlight
	// Naive has every caller that misses load. It is the stampede.
	Naive
)

func strategyNames() (names []string) {
	for _, r := range policy.Strategies {
		names = append(names, r.Name)
	}
	return names
}

// String returns the strategy's name as flags spell it, such as "xfetch-singleflight".
func (s Strategy) String() string { return engine.NameOf(s, strategyNames()) }

// MarshalText returns the same name as String.
func (s Strategy) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a name that String returns.
func (s *Strategy) UnmarshalText(text []byte) error {
	names := strategyNames()
	i := slices.Index(names, string(text))
	if i < 0 {
		return fmt.Errorf("unknown strategy %q: use one of %s", text, strings.Join(names, ", "))
	}
	*s = Strategy(i)
	return nil
}
