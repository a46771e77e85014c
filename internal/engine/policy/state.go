// Package policy decides what a read does about what a node holds. It is pure: no I/O, no clock and no random numbers
// but those that it is handed, so `corral replay` runs it in simulated time.
package policy

import (
	"time"

	"github.com/corral/corral/internal/clock"
)

// A State is what is held of a key. The zero State is a key of which nothing is.
type State struct {
	Life
	*Status

	// TrustedUntil, if not 0, is when the value may have missed a change for too long, unless its feed catches up.
	TrustedUntil clock.Time
}

// A Life is the times of one value.
type Life struct {
	Loaded, Stale clock.Time    // when its load ended, and when it turns stale
	Delta         time.Duration // how long the load took
}

// A Status is the rest of a State. Many values can share one.
type Status struct {
	Content                         Content
	Deleted, Expired                bool // by an invalidation; the second has already moved Life.Stale
	Provisional                     bool // cut short by OriginLag or a source, so an early refresh would gain nothing
	StaleFor, StaleIfError, KeepFor time.Duration

	// After a failed load: when the next may begin, if there is a back-off, and when the failures are forgotten.
	RetryAt, FailingUntil clock.Time
}

// Content is the kind of result that is held.
type Content uint8

// The kinds of content.
const (
	Nothing      Content = iota
	PreviousOnly         // a value with a TTL of 0, held for Previous alone
	Found
	NotFound
)

// A Use is what a result may be used for. Each allows the ones before it.
type Use uint8

// The uses.
const (
	Unusable     Use = iota
	AsPrevious       // to be handed to the load that replaces it
	AfterFailure     // to be served in place of a load that failed
	AsStale          // to be served while it is refreshed
	AsFresh
)

// Use says whether the result may be served now, and how. Every path that hands out a held result asks it.
func (s State) Use(now clock.Time) Use {
	if s.Status == nil || s.Content == Nothing || s.Deleted {
		return Unusable
	}
	past := now.Sub(s.Stale)
	switch kept := s.Content != PreviousOnly; {
	case !s.TrustedAt(now) && kept && now.Sub(s.StaleAt()) < s.StaleIfError:
		return AfterFailure
	case !s.TrustedAt(now):
		return Unusable
	case kept && past < 0:
		return AsFresh
	case kept && past < s.StaleFor && !s.hasLostItsGrace():
		return AsStale
	case kept && past < s.StaleIfError:
		return AfterFailure
	case past < s.KeepFor:
		return AsPrevious
	}
	return Unusable
}

// TrustedAt reports whether a time is before TrustedUntil.
func (s State) TrustedAt(t clock.Time) bool { return s.TrustedUntil == 0 || t < s.TrustedUntil }

// StaleAt returns when the value stops being fresh, by its age or its feed.
func (s State) StaleAt() clock.Time {
	if s.TrustedAt(s.Stale) {
		return s.Stale
	}
	return s.TrustedUntil
}

// hasLostItsGrace reports whether an Expire has marked a value that was cut short. Even in a cache that serves nothing
// stale, such a value has a StaleFor of just under its Delta. That is not for what an Expire has called out of date.
func (s State) hasLostItsGrace() bool { return s.Provisional && s.Expired && s.StaleFor < s.Delta }

// HasResult reports whether there is a result for the callers who waited for its load, who may have it at any age.
func (s State) HasResult() bool { return s.Status != nil && s.Content >= Found && !s.Deleted }

// TrustFor returns how long a node that has lost its store goes on serving a copy as fresh, from when it was last
// confirmed or loaded. delta is how long its load took. A long outage thus costs the origin ever fewer loads.
func TrustFor(delta, nearTTL, outage time.Duration) time.Duration {
	return max(time.Second, nearTTL, 10*delta, outage/10)
}

// BackingOff reports whether the key's loads must wait.
func (s State) BackingOff(now clock.Time) bool { return s.Status != nil && now < s.RetryAt }
