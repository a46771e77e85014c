package corral

import (
	"math"
	"math/rand/v2"
)

// An action is what a read does about an entry.
type action uint8

const (
	serve   action = iota // take the value
	refresh               // take the value, and see that a load is running
	lead                  // take the value if a load is running; if not, load and wait
	wait                  // wait for a load
	refuse                // fail, since the fleet is backing off
)

// decide is the whole policy of a read. u is a random number in (0, 1], and s is nil if the key has no entry.
func (r *row) decide(s *state, now int64, beta, u float64) action {
	if s == nil {
		return wait
	}
	backingOff := s.backingOff(now)
	switch {
	case !s.servableUntil(s.staleFor, now):
		switch failing := s.failing(now) && s.servableUntil(s.staleIfError, now); {
		case failing && backingOff:
			return serve
		case failing:
			return lead
		case backingOff:
			return refuse
		}
		return wait
	case backingOff || now < s.fresh && !r.due(s, now, beta, u):
		return serve
	case r.background:
		return refresh
	}
	return lead
}

// draw returns XFetch's random number. A read draws once, however often it decides.
func draw() float64 { return 1 - rand.Float64() }

// mayBeDue reports whether a fresh value is to be refreshed now on some draw.
func (r *row) mayBeDue(s *state, now int64) bool {
	return r.early != never && !s.provisional && (r.early != bounded || s.fresh-now <= (s.fresh-s.born)/2)
}

// due reports whether a fresh value is to be refreshed now.
func (r *row) due(s *state, now int64, beta, u float64) bool {
	left, ttl := s.fresh-now, s.fresh-s.born
	switch {
	case !r.mayBeDue(s, now):
		return false
	case r.early == bounded && left <= ttl/20:
		return true
	}
	// -ln(u) is less than 1/u, which spares most reads the logarithm.
	scale := float64(s.delta) * beta
	return scale >= u*float64(left) && -scale*math.Log(u) >= float64(left)
}
