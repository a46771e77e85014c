package limit

import (
	"math"
	"time"

	"github.com/corral/corral/internal/limit/search"
	"github.com/corral/corral/internal/record"
)

const (
	// A window is headroom times the mean number of loads at once, over about the last windowMemory.
	headroom     = 5
	windowMemory = 5 * time.Second

	// A baseline forgets by time and not by count, so that it outlasts the start of an overload.
	baselineMemory = 10 * time.Minute
	minRemembered  = 64
)

// A window is how many loads of a cache a process runs without asking the fleet, and how long such loads take.
type window struct {
	size     float64
	baseline record.Tally
	at       time.Time // when those were last aged
	late     float64   // the share of the last few loads that were late
	since    time.Time // when the first load began
}

// history returns the baseline, once there has been time for more than the quickest loads to end.
func (w *window) history(now time.Time) record.Tally {
	if now.Sub(w.since) < time.Second {
		return record.Tally{}
	}
	return w.baseline.AtMost(search.MaxBaseline)
}

func (w *window) slots() int { return max(int(math.Ceil(w.size-0.01)), 1) }

// usual is slots with room for chance, by which a few loads overlap more often than many do.
func (w *window) usual() int { return max(int(math.Ceil(w.size+min(math.Sqrt(w.size), 1)-0.01)), 1) }

// age forgets some of the past. It is not called under pressure, which is no measure of what is usual.
func (w *window) age(now time.Time) {
	passed := now.Sub(w.at).Seconds()
	w.at = now
	w.size *= math.Exp(-passed / windowMemory.Seconds())
	w.baseline = w.baseline.AtMost(max(w.baseline.Calls*math.Exp(-passed/baselineMemory.Seconds()), minRemembered))
}

// earn widens the window for a load that was made without pressure. Time beyond the usual earns nothing, or the window
// would grow with an overload.
func (w *window) earn(s *Slot, held time.Duration) {
	if w.baseline.Timed > 0 {
		held = min(held, search.Timely(w.baseline, s.keys)+s.waited)
	}
	w.size += headroom * held.Seconds() / windowMemory.Seconds()
}

// noteLate takes note of whether a load that was made without pressure was late.
func (w *window) noteLate(late bool) {
	w.late *= 0.9
	if late {
		w.late += 0.1
	}
}

func (w *window) mostlyLate() bool { return w.late > 0.6 }

// remember adds a call to the baseline. While most are late they count for a tenth, since that may be an overload.
func (w *window) remember(call record.Tally) {
	if w.mostlyLate() {
		call = call.AtMost(0.1)
	}
	w.baseline = w.baseline.Plus(call)
}

// probe takes note of a load that ended while others queued. The window triples in one load's time if the origin keeps
// its speed, which is sooner than a large fleet can agree on that.
func (w *window) probe(timely bool, granted int) {
	if timely {
		w.size = max(w.size, float64(granted), 1) + 2
	} else {
		w.size = max(w.size-4, 0)
	}
}

// follow takes in what the fleet's search has found.
func (w *window) follow(s record.Search) {
	if s.Held {
		w.size = 0
	}
	if s.Rounds > 0 || s.Baseline.Calls > w.baseline.Calls {
		w.baseline = s.Baseline.AtMost(search.MaxBaseline)
	}
}

// resume is for when the pressure is over. The most loads that ran at once are usual for a while, if the origin took
// them well.
func (w *window) resume(now time.Time, s record.Search, peak int) {
	w.at = now
	if !s.Held {
		w.size = max(w.size, float64(peak))
	}
}
