package changes

import "github.com/corral/corral/internal/clock"

// A Watch is the trackers of all that can invalidate one value, beside [Log.All].
type Watch struct {
	Key    *Tracker // nil if a change to the key takes the value out of the node's table
	Cache  *Tracker // Clears of the value's own cache
	Others []Dependency

	checked clock.Atomic[clock.Tick] // up to this change, none has applied
}

// A Dependency is a tag of a value, or one of its sources.
type Dependency struct {
	*Tracker
	IsSource bool

	// Includes is a tick up to which the value has the source's changes; or 0. Its loader made the last by a Refresh, or
	// read the database after it.
	Includes clock.Tick
}

// Latest returns the tick of the last change to anything that is tracked.
func (l *Log) Latest() clock.Tick { return l.latest.Load() }

// Quiet reports whether the log has nothing at all to say of a value since a tick. It is what a hit asks, so it returns
// at once if nothing has changed anywhere, or not since it was last asked.
func (l *Log) Quiet(w *Watch, since clock.Tick) bool {
	latest := l.latest.Load()
	if latest <= since || latest <= w.checked.Load() {
		return true
	}
	last := max(l.All.Last(Any), w.Cache.Last(Any))
	if w.Key != nil {
		last = max(last, w.Key.Last(Any))
	}
	for _, d := range w.Others {
		if tick := d.Last(Any); tick > d.Includes {
			last = max(last, tick)
		}
	}
	if last <= since && len(w.Others) > 1 { // for fewer, the write would cost more than it saves
		w.checked.Raise(latest)
	}
	return last <= since
}
