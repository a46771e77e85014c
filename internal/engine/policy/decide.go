package policy

import (
	"math"
	"math/bits"
	"time"

	"github.com/corral/corral/internal/clock"
)

// A Strategy is all that the engine knows of a corral.Strategy.
type Strategy struct {
	Name       string
	Shares     bool    // callers on a node share a flight
	Leases     bool    // a load takes the lease, and failures make the fleet back off
	Jitter     float64 // the default
	StaleIsTTL bool    // StaleFor is the TTL by default
	NeverStale bool

	early      earliness
	background bool // the caller that triggers a refresh goes on with the value it has
}

// earliness is when a strategy refreshes a value that is still fresh.
type earliness uint8

const (
	never earliness = iota
	asPublished
	bounded
)

// Strategies is in the order of package corral's constants.
var Strategies = [...]Strategy{
	{Name: "auto", Shares: true, Leases: true, Jitter: 0.1, early: bounded, background: true},
	{Name: "lock", Shares: true, Leases: true, NeverStale: true},
	{Name: "swr", Shares: true, Leases: true, StaleIsTTL: true, background: true},
	{Name: "xfetch", early: asPublished},
	{Name: "xfetch-singleflight", Shares: true, early: asPublished},
	{Name: "naive"},
}

// An Action is what a read does.
type Action uint8

// The actions.
const (
	Serve        Action = iota // take the value
	ServeAndLoad               // take the value, and see that a load is running
	Lead                       // take the value if a load is running; if not, load and wait
	Wait                       // wait for a load
	Refuse                     // fail, since the fleet is backing off
)

// Decide is the whole policy of a read. draw is a random number in (0, 1]. A read draws once, however often it decides.
func (st *Strategy) Decide(s State, now clock.Time, beta, draw float64) Action {
	use := s.Use(now)
	backingOff := s.BackingOff(now)
	switch servable := use >= AsStale || use == AfterFailure && now < s.FailingUntil; {
	case !servable && backingOff:
		return Refuse
	case !servable:
		return Wait
	case backingOff || use == AsFresh && !st.Due(s, now, beta, draw):
		return Serve
	case st.background && use >= AsStale:
		return ServeAndLoad
	}
	return Lead
}

// SparesFirstHalf reports whether the strategy never refreshes a value in the first half of its TTL.
func (st *Strategy) SparesFirstHalf() bool { return st.early != asPublished }

// MayBeDue reports whether a fresh value is to be refreshed now on some draw.
func (st *Strategy) MayBeDue(s State, now clock.Time) bool {
	return st.early != never && !s.Provisional && (st.early != bounded || s.Stale-now <= (s.Stale-s.Loaded)/2)
}

// Due reports whether a fresh value is to be refreshed now.
func (st *Strategy) Due(s State, now clock.Time, beta, draw float64) bool {
	left := s.Stale.Sub(now)
	ttl := s.Stale.Sub(s.Loaded)
	switch {
	case !st.MayBeDue(s, now):
		return false
	case st.early == bounded && left <= ttl/20:
		return true
	}
	// -ln(draw) is less than 1/draw, which spares most reads the logarithm.
	scale := float64(s.Delta) * beta
	return scale >= draw*float64(left) && -scale*math.Log(draw) >= float64(left)
}

// Jittered shortens ttl by a share of up to jitter. draw is a random number in [0, 1).
func Jittered(ttl time.Duration, jitter, draw float64) time.Duration {
	return ttl - time.Duration(float64(ttl)*jitter*draw)
}

// MaxWarmFlights is how many refreshes KeepWarm has at once on a node, unless they go in batches.
const MaxWarmFlights = 128

// WarmAt returns when KeepWarm refreshes a value: in time for a few tries of its load, and in about its last fifth. The
// time is rounded down by up to a 64th of the TTL, so that refreshes come in batches.
func WarmAt(s State) clock.Time {
	if s.Provisional {
		return max(s.Stale, s.RetryAt)
	}
	ttl := s.Stale.Sub(s.Loaded)
	at := s.Stale.Add(-min(ttl/5, max(ttl/20, 4*s.Delta)))
	if at <= s.RetryAt {
		return s.RetryAt
	}
	step := clock.Time(1) << max(bits.Len64(uint64(max(ttl, 0)))-7, 0)
	return at - at%step
}

// ForSource returns the action of a read that a loader of the group makes. It waits rather than build on a stale value.
func ForSource(a Action, s State, now clock.Time) Action {
	if (a == ServeAndLoad || a == Lead) && s.Use(now) != AsFresh {
		return Wait
	}
	return a
}
