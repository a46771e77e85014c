package engine

import (
	"sync/atomic"
	"unsafe"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/changes"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
)

// An Entry is what a node holds of a key: its near copy, or without a store the value itself. Once shared it is
// immutable, but for its atomic fields.
type Entry struct {
	policy.Life
	*details

	// confirmed is a tick from before the entry was last known to be right: before the store call that found it, or
	// before its load if the store has no part in it. A change that is logged later applies to it.
	confirmed clock.Atomic[clock.Tick]
}

// details is the rest of an entry. The plain entries of a cache without a store share one, which keeps them small.
type details struct {
	policy.Status
	failure record.Failure // its At only tells one failure from another: see FailingUntil
	size    int
	tracked *tracked      // nil if there is nothing to track
	meta    *record.Value // without its Data; nil if there is no store and it has nothing to pass on
	stored  *stored       // nil without a store
	warm    *warmKey      // with KeepWarm, once it is held

	refreshed   bool // its load was a Refresh's
	unconfirmed bool // it was built from a near copy that the store could not confirm
}

// tracked is the names whose changes apply to an entry: with a store its key first, and then its tags and sources.
type tracked struct {
	trackers []*changes.Tracker
	checked  clock.Atomic[clock.Tick] // up to this change, none has applied
}

// stored ties an entry to the store.
type stored struct {
	key      key
	value    record.Value // without its Data
	tags     []string     // the keys of its tags' and its sources' records
	loadedAt clock.Tick   // from before its load, if this node made it

	// revision is that of the record that the entry copies, and expiredAt what its tags then said. While both stand, a
	// read need not parse or decode anything.
	revision  string
	expiredAt clock.Unix
	leased    bool
	fence     protocol.Fence // of that record, or of the load's claim
	large     *record.Entry  // that record without its data, if it is large; see large.go

	// A private entry is a result that the store would not take. It stands while the record stays at this fence.
	private *protocol.Fence

	rechecking atomic.Bool // it is queued to be confirmed in the background
}

// Value returns what NewEntry put behind e, which spares every entry a word and a hit one trip to memory. No padding
// comes between, since nothing is aligned more than e's last field.
func (e *Entry) Value() Boxed { return Boxed(unsafe.Add(unsafe.Pointer(e), unsafe.Sizeof(*e))) }

// Size returns what the entry counts for in MaxBytes.
func (e *Entry) Size() int {
	const perSource = 96
	if e.stored == nil {
		return e.size
	}
	return e.size + perSource*len(e.meta.Sources)
}

// newEntry returns the entry for a draft. Every deadline is derived here, from the end of the load, so that no copy
// starts a new life.
func (n *Node) newEntry(k key, d *draft, offset clock.Offset) *Entry {
	e, v := n.cfg.Types.NewEntry(d.value), &d.Value
	e.Life = policy.Life{Loaded: offset.Time(v.At), Stale: offset.Time(v.FreshUntil()), Delta: v.Delta}
	status := policy.Status{
		Content: contentOf(v), Expired: v.ExpiredAt != 0, Provisional: v.Provisional,
		StaleFor: v.StaleFor, StaleIfError: v.StaleIfError, KeepFor: v.KeepFor,
	}
	if status.Expired {
		e.Stale = min(e.Stale, n.clock.Now()) // even if the clock that marked it is ahead
	}
	tags := n.names.Dependencies(v)
	passesOn := len(tags) > 0 || v.FreshBy != 0 || v.EndsBy != 0
	if n.store == nil && status == n.plain.Status && !passesOn && d.size == 0 && !d.refreshed && n.cfg.KeepWarm == 0 {
		e.details = n.plain
		return e
	}
	e.details = &details{Status: status, size: d.size, refreshed: d.refreshed, unconfirmed: d.unconfirmed}
	var names []changes.Name
	if n.store != nil {
		e.stored = &stored{key: k, value: *v, tags: tags, loadedAt: d.loadedAt}
		e.stored.value.Data = nil
		e.meta, names = &e.stored.value, append(names, n.changeName(k))
	} else if passesOn && n.names.Group {
		e.meta = new(*v)
	}
	if names = append(names, n.changeNames(v, tags)...); len(names) > 0 {
		e.tracked = &tracked{trackers: make([]*changes.Tracker, len(names))}
		for i, name := range names {
			e.tracked.trackers[i] = n.changes.Track(name)
		}
	}
	return e
}

// changeNames returns the names of a value's Dependencies, and of Clears of the other members that it was built from.
func (n *Node) changeNames(v *record.Value, dependencies []string) (names []changes.Name) {
	for _, key := range dependencies {
		names = append(names, changes.NameOf(key))
	}
	last := n.names.Member
	for _, s := range v.Sources {
		if member, _, ok := s.Name.Key(); ok && member != last {
			names, last = append(names, changes.NameOf(n.names.Cleared(member))), member
		}
	}
	return names
}

func contentOf(v *record.Value) policy.Content {
	switch {
	case v.TTL == 0 && (v.KeepFor == 0 || v.NotFound):
		return policy.Nothing
	case v.TTL == 0:
		return policy.PreviousOnly
	case v.NotFound:
		return policy.NotFound
	}
	return policy.Found
}

// clone returns a copy whose details may be changed.
func (n *Node) clone(e *Entry) *Entry {
	c := n.cfg.Types.NewEntry(e.Value())
	c.Life, c.details = e.Life, new(*e.details)
	c.confirmed.Raise(e.confirmed.Load())
	return c
}

// expired returns a copy that is stale from at.
func (n *Node) expired(e *Entry, at clock.Time) *Entry {
	c := n.clone(e)
	c.Expired, c.Stale = true, min(e.Stale, at)
	return c
}

// setFailure gives a new entry a run of failures, of which the last was at that time.
func (e *Entry) setFailure(f record.Failure, at clock.Time) {
	e.failure, e.RetryAt, e.FailingUntil = f, 0, at.Add(f.End().Sub(f.At))
	if f.Wait > 0 {
		e.RetryAt = at.Add(f.Wait)
	}
}

// failedAt returns the time that setFailure was given.
func (e *Entry) failedAt() clock.Time { return e.FailingUntil.Add(e.failure.At.Sub(e.failure.End())) }

// state lets a missing entry be decided on like any other.
func (e *Entry) state() policy.State {
	if e == nil {
		return policy.State{}
	}
	return policy.State{Life: e.Life, Status: &e.Status}
}

// sameAs reports whether two entries hold the result of one load.
func (e *Entry) sameAs(other *Entry) bool {
	if e == nil || other == nil || e.stored == nil || other.stored == nil {
		return e == other
	}
	return e.stored.value.ID == other.stored.value.ID
}

// Result returns what a caller gets for an entry.
func (n *Node) Result(e *Entry, outcome Outcome, now clock.Time) Result {
	r := Result{Value: e.Value(), Age: max(now.Sub(e.Loaded), 0), Outcome: outcome, entry: e}
	r.Stale = outcome != Loaded && outcome != Shared && now >= e.Stale
	if e.Content == policy.NotFound {
		r.Err = n.notFound
	}
	return r
}

// lastChange returns the tick of the last change of a kind to the entry's key, tags, sources or cache.
func (n *Node) lastChange(e *Entry, k changes.Kind) clock.Tick {
	tick := max(n.changes.All.Last(k), n.cleared.Last(k))
	if e.tracked != nil {
		for _, t := range e.tracked.trackers {
			tick = max(tick, t.Last(k))
		}
	}
	return tick
}

// applyChanges returns e as it stands by what this node alone knows: the same, expired, deleted or nil.
func (n *Node) applyChanges(e *Entry) *Entry {
	if e == nil {
		return nil
	}
	confirmed := e.confirmed.Load()
	if n.lastChange(e, changes.Deleted) > confirmed {
		// Only a Delete or a Set of the key itself ends a back-off.
		if e.failure.Count == 0 || e.stored != nil && e.tracked.trackers[0].Last(changes.Deleted) > confirmed {
			return nil
		}
		e = n.clone(e)
		e.Deleted = true
	} else if at := n.lastChange(e, changes.Expired); at > confirmed {
		return n.expired(e, min(at.Time(), n.clock.Now()))
	}
	return e
}

// hold makes e the key's entry, unless the one there was confirmed after tick. An e that is nil, or of no use, removes
// the entry.
func (n *Node) hold(k key, e *Entry, tick clock.Tick) {
	held := false
	n.cfg.Table.Update(k.user, func(old *Entry) *Entry {
		switch {
		case old != nil && old.confirmed.Load() > tick:
			return old
		case e == nil || e.Content == policy.Nothing && e.failure.Count == 0:
			return nil
		}
		if held = true; n.cfg.KeepWarm > 0 {
			e.inheritWarmth(k.user, old)
		}
		return e
	})
	if held && e.warm != nil {
		n.warmer.replan(e, n.clock.Now())
	}
	if held && e.confirmed.Load() < n.near.subscribedAt.Load() {
		n.recheckLater(e)
	}
}
