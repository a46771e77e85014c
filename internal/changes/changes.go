// Package changes remembers when keys and tags last changed, as far as one node has made or heard of the changes.
package changes

import (
	"hash/maphash"
	"maps"
	"sync"
	"weak"

	"github.com/corral/corral/internal/clock"
)

// maxRecent is how many changed names a Log remembers at least.
const maxRecent = 4096

// A Kind is how much a change says about the copies from before it.
type Kind uint8

// Each kind implies Any.
const (
	Any     Kind = iota // the store may have something newer
	Expired             // they are stale
	Deleted             // they are never to be served
	kinds
)

// A Name stands for a key or a tag. It is a hash, and two that were equal would only distrust each other's copies.
// Those of a feed are odd.
type Name uint64

var seed = maphash.MakeSeed()

// NameOf returns the name of a key or a tag.
func NameOf[N comparable](n N) Name { return Name(maphash.Comparable(seed, n)) &^ 1 }

// A Tracker holds the tick of the last change of each kind to one name.
type Tracker [kinds]clock.Atomic[clock.Tick]

// Last returns the tick of the last change of a kind, or 0.
func (t *Tracker) Last(k Kind) clock.Tick { return t[k].Load() }

func (t *Tracker) record(k Kind, tick clock.Tick) {
	t[k].Raise(tick)
	t[Any].Raise(tick)
}

// A Log remembers changes in bounded memory: all of those to a name whose Tracker is in use, and the recent ones to any
// name. An older change counts as one to every name that is not tracked, which errs towards distrust.
type Log struct {
	All      Tracker // changes to everything
	anything Tracker // the last invalidation of any name, as a deletion

	latest clock.Atomic[clock.Tick] // the last change that a value may watch, once its trackers have it
	clock  *clock.Clock

	mu            sync.Mutex
	tracked       map[Name]weak.Pointer[Tracker]
	sweepAt       int
	recent, older map[Name][kinds]clock.Tick
	forgotten     Tracker

	// See feed.go.
	buckets         []clock.Tick // nil until a feed's name changes
	anythingWatched bool
}

// New returns a log that takes its ticks from c.
func New(c *clock.Clock) *Log {
	return &Log{clock: c, tracked: map[Name]weak.Pointer[Tracker]{}, recent: map[Name][kinds]clock.Tick{}}
}

// Track returns a name's tracker, which is kept up to date while anything refers to it.
func (l *Log) Track(name Name) *Tracker {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := l.tracked[name].Value(); t != nil {
		return t
	}
	if len(l.tracked) >= l.sweepAt {
		l.sweepLocked()
	}
	t := new(Tracker)
	for k := range kinds {
		t[k].Raise(l.last(name, k))
	}
	l.tracked[name] = weak.Make(t)
	l.latest.Raise(t.Last(Any))
	return t
}

// TrackAnything returns a tracker that has each invalidation of any name, as a deletion.
func (l *Log) TrackAnything() *Tracker {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.anythingWatched = true
	l.latest.Raise(l.anything.Last(Any))
	return &l.anything
}

// Sweep frees the memory of the trackers that are no longer in use.
func (l *Log) Sweep() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sweepLocked()
}

func (l *Log) sweepLocked() {
	had := len(l.tracked)
	maps.DeleteFunc(l.tracked, func(_ Name, p weak.Pointer[Tracker]) bool { return p.Value() == nil })
	if len(l.tracked) < had/4 {
		l.tracked = maps.Collect(maps.All(l.tracked)) // a map never shrinks
	}
	l.sweepAt = 2*len(l.tracked) + 64
}

func (l *Log) last(name Name, k Kind) clock.Tick {
	if name.isFeeds() {
		return l.lastInBucket(name, k)
	}
	return max(l.recent[name][k], l.older[name][k], l.forgotten.Last(k))
}

// Invalidated returns the tick at which a name was last expired or deleted; or 0.
func (l *Log) Invalidated(name Name) clock.Tick {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := l.tracked[name].Value(); t != nil && name.isFeeds() {
		return t.Last(Deleted)
	}
	return max(l.last(name, Expired), l.last(name, Deleted))
}

// RecordAll notes a change to everything.
func (l *Log) RecordAll(k Kind) {
	l.mu.Lock()
	defer l.mu.Unlock()
	tick := l.clock.Tick()
	l.All.record(k, tick)
	l.latest.Raise(tick)
}

// Record notes a change to a name that is not a feed's, and returns its tick.
func (l *Log) Record(name Name, k Kind) clock.Tick {
	l.mu.Lock()
	defer l.mu.Unlock()
	tick := l.clock.Tick()
	if t := l.tracked[name].Value(); t != nil {
		t.record(k, tick)
	}
	l.anything.record(Deleted, tick)
	l.latest.Raise(tick)

	if len(l.recent) == maxRecent {
		l.forgetOlder()
	}
	ticks := l.recent[name]
	ticks[Any] = tick
	ticks[k] = tick
	l.recent[name] = ticks
	return tick
}

func (l *Log) forgetOlder() {
	for _, ticks := range l.older {
		for k, tick := range ticks {
			l.forgotten[k].Raise(tick)
		}
	}
	l.older = l.recent
	l.recent = map[Name][kinds]clock.Tick{}
}
