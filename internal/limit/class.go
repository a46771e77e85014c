package limit

import (
	"slices"
	"time"
)

// A Class is the loads of one cache, which are taken to be alike.
type Class struct {
	limiter     *Limiter
	pool        *pool
	name        string
	loadTimeout time.Duration

	// Guarded by the limiter's mutex.
	running, queued int
	mean, spread    time.Duration // how long its loads hold their slots: a moving mean, and the mean distance from it
}

// NewClass returns a class, which must be closed. Those of one name share a found limit, in the whole fleet.
func (l *Limiter) NewClass(name string, loadTimeout time.Duration) *Class {
	c := &Class{limiter: l, pool: l.shared, name: name, loadTimeout: loadTimeout}
	if c.pool == nil {
		c.pool = &pool{l: l}
		c.pool.source = newFound(c)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.classes = append(l.classes, c)
	return c
}

// Close is called when the class makes no more requests.
func (c *Class) Close() {
	l := c.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	l.classes = slices.DeleteFunc(l.classes, func(other *Class) bool { return other == c })
	if c.pool != l.shared {
		c.pool.source.close()
	}
}

// Used says that the class's cache is in use, though it may make no loads. A process that may have to keep to its share
// of a hard limit must be counted before it has any. Used is cheap, and does nothing for a nil Class.
func (c *Class) Used() {
	if c == nil {
		return
	}
	if l := c.limiter; l.census.due.Load() && (l.fixed > 0 || l.pace.perSecond > 0) {
		l.update(func(time.Time) { l.census.refresh() })
	}
}

// Stats returns the limit that holds for the class, and its part of the other figures.
func (c *Class) Stats() Stats {
	l := c.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	return Stats{Limit: c.pool.source.limit(), Running: c.running, Queued: c.queued}
}

// HardCap reports whether loaders that never return could take all the slots. A limit that is found stops counting
// them, and one past MaxSlots stands for no cap.
func (c *Class) HardCap() bool { return c.limiter.fixed > 0 && c.limiter.fixed <= MaxSlots }

func (c *Class) observe(took time.Duration) {
	if c.mean == 0 {
		c.mean = took
	}
	c.spread += ((took - c.mean).Abs() - c.spread) / 8
	c.mean += (took - c.mean) / 8
}

// timeToAnswer is how long after it gets a slot a load will very likely have reached its callers. It errs on the long
// side, because under overload most loads begin with just this much time left.
func (c *Class) timeToAnswer() time.Duration {
	return c.mean + c.mean/4 + 3*c.spread + 2*c.limiter.link.delay()
}
