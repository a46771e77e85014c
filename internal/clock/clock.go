// Package clock has the three kinds of time that a node deals in.
package clock

import (
	"math"
	"sync/atomic"
	"time"
)

// A Time is nanoseconds on a node's monotonic clock. It is well above 0, which can thus mean "never".
type Time int64

// A Tick orders the events of one node. Each is later than every earlier one, and as near the Time as that allows.
type Tick int64

// Unix is nanoseconds on some node's wall clock. It is the only kind that is stored.
type Unix int64

// Last is later than every tick.
const Last Tick = math.MaxInt64

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Add returns t+d.
func (t Unix) Add(d time.Duration) Unix { return t + Unix(d) }

// Sub returns t-u.
func (t Unix) Sub(u Unix) time.Duration { return time.Duration(t - u) }

// Time returns about when the tick was taken. Ticks can run a little ahead of the time.
func (t Tick) Time() Time { return Time(t) }

// Wall reads the wall clock.
func Wall() Unix { return Unix(time.Now().UnixNano()) }

// A Clock gives a node its times and ticks.
type Clock struct {
	base time.Time
	_    [64]byte // hits read base, and should not share a cache line with writers
	last atomic.Int64
	_    [64]byte
}

// New starts a clock.
func New() *Clock { return &Clock{base: time.Now().Add(-time.Hour)} }

// Now returns the time.
func (c *Clock) Now() Time { return Time(time.Since(c.base)) }

// LastTick returns the latest tick. Whatever follows a later one comes after this call.
func (c *Clock) LastTick() Tick { return Tick(c.last.Load()) }

// Tick returns a new tick.
func (c *Clock) Tick() Tick {
	now := int64(c.Now())
	for {
		last := c.last.Load()
		if next := max(now, last+1); c.last.CompareAndSwap(last, next) {
			return Tick(next)
		}
	}
}

// WallAt returns about when a tick was taken, and no time that is yet to come.
func (c *Clock) WallAt(t Tick) Unix { return c.Offset().Unix(min(t.Time(), c.Now())) }

// An Offset converts between a clock's times and the wall clock, as that stood at one moment.
type Offset int64

// Offset returns the present offset.
func (c *Clock) Offset() Offset {
	now := time.Now()
	return Offset(now.UnixNano() - int64(now.Sub(c.base)))
}

// Unix converts t.
func (o Offset) Unix(t Time) Unix { return Unix(t) + Unix(o) }

// Time converts t.
func (o Offset) Time(t Unix) Time { return Time(t) - Time(o) }

// An Atomic holds a Time or a Tick that moves forward.
type Atomic[T Time | Tick] struct{ n atomic.Int64 }

// Load returns the value, which is 0 at first.
func (a *Atomic[T]) Load() T { return T(a.n.Load()) }

// Store sets the value.
func (a *Atomic[T]) Store(t T) { a.n.Store(int64(t)) }

// Raise sets the value to t, unless it is later already.
func (a *Atomic[T]) Raise(t T) {
	for old := a.n.Load(); old < int64(t) && !a.n.CompareAndSwap(old, int64(t)); {
		old = a.n.Load()
	}
}
