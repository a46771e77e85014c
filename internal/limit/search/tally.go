package search

import (
	"math"
	"time"

	"github.com/corral/corral/internal/record"
)

const (
	// noise is added to every load's time, since differences smaller than it say more of this process than of the origin.
	noise = time.Millisecond

	// minSuccess is the least share of calls that is taken to succeed, so that rounds in which all fail can be compared.
	minSuccess = 0.05

	// minBaseline is how many calls it takes to judge others by them.
	minBaseline = 4
)

// Call returns the tally of one call of a loader. failed is the share of its keys that failed. The time of a call that
// failed for all is left out, since a refusal is quick. Times are summed as logarithms, so a few slow calls weigh
// little.
func Call(took time.Duration, keys int, failed float64) record.Tally {
	if failed >= 1 {
		return record.Tally{Calls: 1, Failed: 1}
	}
	t, size := logOf(took), math.Log(float64(max(keys, 1)))
	return record.Tally{
		Calls: 1, Failed: failed, Timed: 1, Time: t, Size: size, TimeTime: t * t, SizeSize: size * size, TimeSize: t * size,
	}
}

// Known reports whether a baseline has enough calls to go by.
func Known(baseline record.Tally) bool { return baseline.Calls >= minBaseline }

// Typical returns the geometric means of the times and the keys of a tally's calls.
func Typical(t record.Tally) (took time.Duration, keys int) {
	return timeOf(meanTime(t)), int(math.Round(math.Exp(meanSize(t))))
}

// Timely returns the longest that a call for so many keys can take, and still be a sign that the origin has room.
func Timely(baseline record.Tally, keys int) time.Duration {
	fit := fitOf(baseline, record.Tally{})
	usual := meanTime(baseline) + fit.slope*(math.Log(float64(max(keys, 1)))-meanSize(baseline))
	return timeOf(usual + math.Sqrt(fit.variance)/2 + math.Log(1.5))
}

// Success returns the share of a tally's calls that succeeded. It is 1 if there are none.
func Success(t record.Tally) float64 { return 1 - ratio(t.Failed, t.Calls) }

func oftenFails(baseline record.Tally) bool { return Success(baseline) < 1-toleratedFailures }

func logOf(d time.Duration) float64 { return math.Log((max(d, 0) + noise).Seconds()) }

func timeOf(log float64) time.Duration {
	const longest = 1e9 // seconds, which a Duration can hold
	return max(0, time.Duration(min(math.Exp(log), longest)*float64(time.Second))-noise)
}

func meanTime(t record.Tally) float64 { return ratio(t.Time, t.Timed) }

func meanSize(t record.Tally) float64 { return ratio(t.Size, t.Timed) }

func ratio(a, b float64) float64 {
	if b <= 0 {
		return 0
	}
	return a / b
}

// A fit is how the time of a call depends on its size.
type fit struct {
	slope    float64 // 0 if more keys cost nothing, and 1 if time is in proportion to keys
	variance float64 // of the times, apart from that
}

// fitOf compares calls within each of two tallies, and never one tally with the other, since the origin may have been
// fuller for one. While sizes have varied little, the slope is near a half.
func fitOf(a, b record.Tally) fit {
	var times, sizes, products, freedom float64
	for _, t := range [...]record.Tally{a, b} {
		times += t.TimeTime - t.Time*meanTime(t)
		sizes += t.SizeSize - t.Size*meanSize(t)
		products += t.TimeSize - t.Time*meanSize(t)
		freedom += max(0, t.Timed-1)
	}
	slope := min(max((products+0.5)/(sizes+1), 0), 1)
	unexplained := times - 2*slope*products + slope*slope*sizes
	return fit{slope, max(0, ratio(unexplained, freedom))}
}

// A comparison is a round beside the baseline.
type comparison struct {
	// excess is the logarithm of how many times as much a successful load costs, in time and in failed calls. On an
	// origin that is full, that is how many times too many loads it is running, whether it slows them down or refuses
	// them.
	excess float64
	slower float64 // the part of excess that is time
	chance float64 // two standard errors of slower

	failing bool // more calls failed than usual, by more than chance explains
}

func compare(round, baseline record.Tally) (c comparison) {
	if round.Timed > 0 && baseline.Timed > 0 {
		fit := fitOf(round, baseline)
		c.slower = meanTime(round) - meanTime(baseline) - fit.slope*(meanSize(round)-meanSize(baseline))
		c.chance = 2 * math.Sqrt(fit.variance*(1/round.Timed+1/baseline.Timed))
	}
	usual := (baseline.Failed + 1) / (baseline.Calls + 2) // never 0, since a few calls cannot show that
	byChance := 2 * math.Sqrt(usual*(1-usual)*(1/round.Calls+1/baseline.Calls))
	if oftenFails(baseline) { // every round is then a chance of a false alarm
		byChance *= 1.5
	}
	c.failing = Success(baseline)-Success(round) > toleratedFailures+byChance

	c.excess = c.slower
	if c.failing {
		c.excess = max(c.slower, 0) + math.Log(max(Success(baseline), minSuccess)/max(Success(round), minSuccess))
	}
	return c
}

// distress reports whether the round was slower than the baseline, or failed more, by enough to act on.
func (c comparison) distress() bool {
	return c.failing || c.slower > max(math.Log(toleratedSlowdown)+c.chance/2, 1.5*c.chance)
}
