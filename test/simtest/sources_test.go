package simtest

import (
	"errors"
	"slices"
	"time"

	"github.com/corral/corral"
)

// sourcesOf returns all that the load's value was built from, to any depth.
func (s *sim) sourcesOf(l *load) (all []basis) {
	for _, read := range l.sources {
		var found []basis
		for _, key := range read.keys {
			if id, ok := read.values[key]; ok {
				found = append(append(found, basisOf(s.loads[id])), s.sourcesOf(s.loads[id])...)
			} else {
				found = append(found, s.absence(read, key))
			}
		}
		for _, b := range found {
			if b.source = true; s.mayBeStale(read) {
				b.staleUntil = read.end
			}
			all = append(all, b)
		}
	}
	return all
}

// absence returns the basis of a read that gave no value for a key. "Not found" has no id, so it is taken to be from
// the last load that could have made it.
func (s *sim) absence(read *call, key int) basis {
	b := basis{key: key, began: read.end}
	if s.plan.Tags == fromKey {
		b.tags = tagsOfKey(key)
	}
	for _, l := range s.loads {
		if read.missing() && l.key == key && l.fate == notFound && l.end.before(read.end) {
			b.began = l.start
		}
	}
	return b
}

// missing reports whether the keys that the read has no values for were not found.
func (c *call) missing() bool { return c.err == nil || errors.Is(c.err, corral.ErrNotFound) }

// failed reports whether the read gave an error that is neither not found nor a miss.
func (c *call) failed() bool { return !c.missing() && !errors.Is(c.err, corral.ErrMiss) }

// builtOn reports whether test accepts one of the reads that the load's value was built from, at any depth.
func (s *sim) builtOn(l *load, test func(*call) bool) bool {
	return slices.ContainsFunc(l.sources, func(read *call) bool {
		return test(read) || slices.ContainsFunc(read.keys, func(key int) bool {
			id, ok := read.values[key]
			return ok && s.builtOn(s.loads[id], test)
		})
	})
}

// isUnkept reports whether the load's value has a TTL of 0, or was built from one that has.
func (s *sim) isUnkept(l *load) bool {
	return l.fate == unkept || l.fate != failed && s.builtOn(l, func(read *call) bool {
		return slices.ContainsFunc(read.keys, func(key int) bool {
			id, ok := read.values[key]
			return ok && s.loads[id].fate == unkept
		})
	})
}

// freshUntil returns when a value must turn stale because a source was stale or failed, at any depth.
func (s *sim) freshUntil(l *load) time.Duration {
	if s.builtOn(l, func(read *call) bool { return read.result.Stale || read.failed() }) {
		return l.end.at + time.Second
	}
	return forever
}

// doubted reports whether a value may have been given a short life, or none, for the state that its sources were in.
func (s *sim) doubted(l *load) bool {
	return s.builtOn(l, func(read *call) bool {
		someMissing := read.member > 0 && read.missing() && len(read.values) < len(read.keys)
		return s.mayBeStale(read) || read.cutOff() || read.failed() || someMissing
	})
}
