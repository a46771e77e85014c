// Package search finds how many loads of one cache an origin can run at once. It is pure: it has no clock, no store and
// no state of its own.
//
// The limit is open until the origin shows distress: it then grows as fast as loads queue, and is no cap. A round of
// loads that is slower than the baseline, or fails more, makes it held: it is cut, and is a cap. If the cut does not
// help, the origin is slow of itself, and the limit opens again.
//
// [Exchange] is what a process does to the record that its fleet shares, and [next] is one step of the search.
package search

import (
	"math"
	"time"

	"github.com/corral/corral/internal/record"
)

const (
	// FirstLimit is the limit before any load has ended. Until then a slow origin and a full one look alike, so a lower
	// one would fail healthy bursts, and a higher one small origins.
	FirstLimit = 32
	maxLimit   = 1 << 16

	toleratedSlowdown = 1.3  // times the baseline
	toleratedFailures = 0.05 // of calls, beyond the usual

	deepestCut = 0.1
	calmRounds = 5 // after so many in a row, a held limit grows fast
	maxWaits   = 3
)

// A round is what one step of the search goes by.
type round struct {
	loads   record.Tally
	overdue float64 // how many of them
	atOnce  float64 // loads of the cache that ran beside them
	others  float64 // the same, of other caches that are under pressure
	unseen  bool    // other processes are searching too, each for itself
	pressed bool    // the limit is holding loads up
	swamped bool    // more are wanted than a tripling or two would allow

	first    float64       // the least that an open limit is
	deadline time.Duration // how long callers wait
}

func (r round) mostlyOverdue() bool { return r.overdue >= r.loads.Calls/2 }

// next returns the search after one more round.
func next(s record.Search, r round) record.Search {
	first := !Known(s.Baseline)
	if first {
		s.Baseline, s.Doubted = firstBaseline(r), true
	}
	c := compare(r.loads, s.Baseline)
	if first {
		c.chance = 0 // the two are the same loads
	}

	switch {
	case onTrial(s) && wasInVain(s.Trial, r, c):
		s = afterVainCut(s, r, c)
	case c.distress():
		s = afterDistress(s, r, c)
	default:
		s = afterCalm(s, r, c)
	}
	s.Rounds++
	s.Limit = min(max(s.Limit, 1), maxLimit)
	return s
}

func onTrial(s record.Search) bool { return s.Trial.AtOnce > 0 }

// afterVainCut opens the limit, since the origin is like this of itself, unless there is cause to look again.
func afterVainCut(s record.Search, r round, c comparison) record.Search {
	othersMayComeDown := othersAreHigh(s.Trial, r) && s.Trial.Waits < maxWaits
	mistakeFailsTheQueue := c.failing && s.Trial.Waits == 0
	if othersMayComeDown || mistakeFailsTheQueue {
		s.Trial.Waits++
		return s
	}
	trial := s.Trial
	s.Baseline, s.Doubted = newBaseline(s.Baseline, r.loads), true
	s.Trial = record.Trial{}
	if trial.AtOnce < r.first/4 && trial.Excess < math.Log(2) && !trial.Failing {
		// A small origin's times have drifted. That does not undo what brought the limit so low.
		s.Limit, s.Calm = trial.AtOnce, calmRounds
		return s
	}
	s.Held, s.Limit = false, max(r.first, 2*trial.AtOnce)
	return s
}

// afterDistress cuts the limit, unless the cache has few loads and none queues.
func afterDistress(s record.Search, r round, c comparison) record.Search {
	s.Halved = false
	urgent := r.pressed || r.atOnce+r.others > r.first
	switch {
	case !urgent && !s.Held:
		s.Limit, s.Proven = r.first, 0 // what the origin has shown before no longer holds
		return s
	case !urgent && r.others == 0:
		return s
	case r.mostlyOverdue(): // too slow to measure, so no trial either
		s.Trial = record.Trial{}
		return cut(s, r, deepestCut)
	case !onTrial(s):
		return firstCut(s, r, c)
	case c.excess > s.Trial.Excess+c.chance+0.1: // the origin has got worse meanwhile
		s.Trial = trialOf(r, c)
	}
	return cut(s, r, min(max(math.Exp(-c.excess), 0.25), 0.5))
}

// afterCalm is for a round without distress.
func afterCalm(s record.Search, r round, c comparison) record.Search {
	afterCut, halved := onTrial(s), s.Halved
	s.Trial, s.Halved = record.Trial{}, false
	switch {
	case s.Held && c.slower < -c.chance-math.Log(1.5):
		// The baseline is from a full origin. The new one may be too, so look lower down.
		s.Baseline, s.Halved = r.loads, true
		return cut(s, r, 0.5)
	case halved:
		// The origin has room now. What it gained says by how much the limit was too high.
		s.Baseline, s.Doubted = newBaseline(s.Baseline, r.loads), false
		s.Limit *= 2 * math.Exp(min(c.slower, 0))
		s.Calm = 0
		return s
	}
	return grow(s, r, c, afterCut)
}

// Guess is the most that a load is likely to need on an origin that is not full, if its callers wait so long.
func Guess(deadline time.Duration) time.Duration { return deadline / 4 }

// firstBaseline takes the first round for the baseline, but without its failures. Its times are taken as they are if
// callers were answered with time to spare, and a higher limit can serve the rest. Otherwise it is the more costly
// mistake to raise the limit, so they are taken to be no more than the guess.
func firstBaseline(r round) record.Tally {
	b := r.loads
	b.Failed = 0
	arithmeticMean := meanTime(b) + fitOf(b, record.Tally{}).variance/2
	late := r.mostlyOverdue() || meanTime(b) > logOf(r.deadline/4*3)
	if shift := logOf(Guess(r.deadline)) - arithmeticMean; shift < 0 && (r.swamped || late) {
		b.TimeTime += shift * (2*b.Time + shift*b.Timed)
		b.TimeSize += shift * b.Size
		b.Time += shift * b.Timed
	}
	return b
}

// newBaseline is the round's loads. If they all failed, the old times stand, for when the origin is back.
func newBaseline(old, loads record.Tally) record.Tally {
	if loads.Timed > 0 {
		return loads
	}
	old.Failed = old.Calls
	return old
}

// wasInVain reports whether the cuts so far are deep enough to tell, and have not gained half of what they would on an
// origin that the cache had filled. Or loads still fail at half the number that such an origin would serve.
func wasInVain(t record.Trial, r round, c comparison) bool {
	depth := t.AtOnce / r.atOnce
	gainedLittle := t.Excess-c.excess < min(math.Log(depth), t.Excess)/2
	failsWithRoom := t.Failing && c.failing && depth > 1.9*math.Exp(t.Excess)
	return depth > 1.9 && gainedLittle || failsWithRoom || r.atOnce <= 1 && c.distress()
}

// othersAreHigh reports whether other caches or processes may be keeping the origin full, so that a cut in this one
// shows nothing.
func othersAreHigh(t record.Trial, r round) bool {
	return r.unseen || r.others > 0 && r.atOnce+r.others > (t.AtOnce+t.Others)/3
}

func trialOf(r round, c comparison) record.Trial {
	return record.Trial{Excess: c.excess, Failing: c.failing, AtOnce: r.atOnce, Others: r.others}
}

// firstCut aims under the number of loads that the origin runs at the baseline's speed.
func firstCut(s record.Search, r round, c comparison) record.Search {
	s.Trial = trialOf(r, c)
	atBaseline := math.Exp(-c.excess)
	switch {
	case s.Doubted: // far enough under to show whether the origin can be faster
		s.Doubted = false
		return cut(s, r, 0.5*atBaseline)
	case s.Held && c.failing: // going too far costs callers more than time, so come back slowly
		s = cut(s, r, max(0.95*atBaseline, 0.7))
		s.Calm = -calmRounds
		return s
	case s.Held:
		return cut(s, r, max(0.95*atBaseline, 0.6))
	}
	return cut(s, r, 0.8*atBaseline)
}

func cut(s record.Search, r round, factor float64) record.Search {
	s.Held, s.Proven, s.Calm = true, 0, 0
	s.Limit = r.atOnce * max(factor, deepestCut)
	if factor <= 0.5 {
		s.Calm = calmRounds - 1 // the right limit may be far above
	}
	return s
}

// grow raises the limit if loads queue. Only loads that are no slower, or that follow a cut, join the baseline: one
// that followed the origin's times upwards would hide the overload that causes them.
func grow(s record.Search, r round, c comparison, afterCut bool) record.Search {
	loads := r.loads
	if s.Held { // the same goes for failures
		loads.Failed = min(loads.Failed, loads.Calls*(1-Success(s.Baseline)))
	}
	switch {
	case c.slower < -c.chance-0.1:
		s.Baseline, s.Doubted = loads, s.Held
	case afterCut || c.slower < -c.chance || !s.Held && c.slower <= c.chance+0.01:
		s.Baseline = s.Baseline.AtMost(max(2*loads.Calls, 32)).Plus(loads)
	}
	s.Calm++
	if !afterCut && c.slower > max(math.Log(toleratedSlowdown)/2, c.chance) {
		s.Calm = 0
	}
	if !s.Held {
		s.Proven = max(s.Proven, r.atOnce)
	}
	switch {
	case !r.pressed:
	case !s.Held:
		s.Limit = max(s.Limit, r.atOnce, 3*min(r.atOnce, s.Limit))
	case s.Calm >= calmRounds:
		s.Limit *= 1.5
	default:
		s.Limit += max(r.atOnce/10, 0.5)
	}
	return s
}

// roundSize returns how many loads the round needs. Loads that all take the same time need few, and so does a deep cut.
func roundSize(s record.Search, soFar record.Tally) float64 {
	if !Known(s.Baseline) {
		return 16
	}
	variance := fitOf(soFar, s.Baseline).variance
	size := max(100*variance, 8)
	if oftenFails(s.Baseline) {
		size = max(size, 32)
	}
	if depth := s.Trial.AtOnce / s.Limit; depth > 2 {
		size = min(size, max(25*variance/math.Pow(math.Log(depth), 2), s.Limit))
	}
	if soFar.Failed < 4 && (soFar.Failed > 0 || s.Trial.Failing) { // a few loads may all succeed, or fail, by chance
		size = max(size, 32)
	}
	if s.Held {
		size = min(size, 6*s.Limit) // so that it lasts about six load times at most
	}
	return min(max(size, minBaseline), 128)
}
