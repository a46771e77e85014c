package engine

import (
	"math"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
)

// A Copy is what a node holds of a key: a near copy of the store's value or, without a store, the only one. Once shared
// it is immutable, but for its atomic fields.
type Copy struct {
	Loaded, Stale clock.Time // as in policy.Life
	deltaMicros   uint32     // its Delta, in half a word so that the next fields cost a copy nothing
	ordinary      bool       // see isYoung
	followed      bool       // it depends on the feed
	*details

	// confirmed is a tick from before the copy was last known to be right: before the store call that found it, or
	// before its load if the store has no part in it. A change that is logged later applies to it.
	confirmed clock.Atomic[clock.Tick]
}

// details is the rest of a copy. The plain copies of a cache without a store share one, which keeps them small.
type details struct {
	policy.Status
	failure record.Failure // its At only tells one failure from another: see FailingUntil
	size    int
	feed    *feedTrust // nil unless it depends on the feed
	watch   *changes.Watch
	meta    *record.Value // without its Data; all zero in a plain copy
	stored  *stored       // nil without a store
	warm    *warmKey      // with KeepWarm, once it is held

	loadFacts
	sourceExpired bool // so it is no longer of use to Previous
}

// loadFacts is what only the node that made a value, or the record's last Refresh, can say of it.
type loadFacts struct {
	loadedAt    clock.Tick // from before its load, if this node made it
	refreshed   bool       // its load was a Refresh's
	refreshedAt clock.Tick // of the change that a local Refresh logged for the values built from the key, or 0
	unconfirmed bool       // it was built from a copy that the store could not confirm
	unkept      bool       // it is a value with a TTL of 0, for the callers who waited for it
}

// stored ties a copy to the store.
type stored struct {
	key          key
	dependencies []string       // the keys of its tags' and its sources' records
	fence        protocol.Fence // of the record that it was read from, or of its load's claim

	// revision is that of the record that it was read from, and verdict what was then said of it. While both stand, a
	// read need not parse or decode anything.
	revision string
	verdict  protocol.Verdict
	leased   bool
	large    *record.Entry // that record without its data, if it is large; see large.go

	// expiredCounts has, if the verdict is that it has expired, the count at which each dependency last did.
	expiredCounts []uint64

	// A private copy is a result that the store would not take. It stands while the record stays at its fence, and has
	// no value but the one that the load was to replace.
	private  bool
	replaces uint64

	// heldAt is, for a result that the store does not have, a tick from after it went into the table; see holdOwn.
	heldAt clock.Atomic[clock.Tick]

	rechecking atomic.Bool // it is queued to be confirmed in the background
}

// Value returns the value, which NewCopy allocates directly after c. That spares every copy a word, and a hit one trip
// to memory. No padding comes between, since nothing is aligned more than c's last field.
func (c *Copy) Value() Boxed { return Boxed(unsafe.Add(unsafe.Pointer(c), unsafe.Sizeof(*c))) }

// Size returns what the copy counts for in MaxBytes.
func (c *Copy) Size() int {
	const perSource = 112
	if c.stored == nil {
		return c.size
	}
	return c.size + perSource*len(c.meta.Sources)
}

// newCopy returns the copy of a draft. Every deadline is derived here, from the end of the load, so that no copy starts
// a new life.
func (n *Node) newCopy(k key, d *draft, offset clock.Offset) *Copy {
	c := n.cfg.Types.NewCopy(d.value)
	c.Loaded = offset.Time(d.At)
	c.Stale = offset.Time(d.FreshUntil())
	c.deltaMicros = uint32(min(d.Delta.Microseconds(), math.MaxUint32))
	status := policy.Status{
		Content: contentOf(&d.Value), Expired: d.ExpiredAt != 0, Provisional: d.Provisional,
		StaleFor: d.StaleFor, StaleIfError: d.StaleIfError, KeepFor: d.KeepFor,
	}
	if status.Expired {
		c.Stale = min(c.Stale, n.clock.Now()) // even if the clock that marked it is ahead
	}
	isFresh := status.Content == policy.Found && !status.Expired
	c.ordinary = isFresh && n.cfg.KeepWarm == 0 && n.cfg.Strategy.SparesFirstHalf() && d.Feed.Until == 0
	c.followed = d.Feed.ReadAt != 0
	isPlain := d.size == 0 && !d.HasDependencies() && d.FreshBy == 0 && d.EndsBy == 0 && !d.refreshed && !d.unkept
	if isPlain && n.plain != nil && status == n.plain.Status {
		c.details = n.plain
		return c
	}

	dependencies := n.names.Dependencies(&d.Value)
	c.details = &details{Status: status, size: d.size, meta: new(d.Value), loadFacts: d.loadFacts}
	c.meta.Data = nil
	c.feed = n.newFeedTrust(d.Feed, offset)
	c.watch = n.newWatch(&d.Value, dependencies, d.includes)
	n.watchFeed(c.watch, &d.Value)
	if n.ns.HasStore() {
		c.stored = &stored{key: k, dependencies: dependencies}
		c.watch.Key = n.changes.Track(changes.NameOf(k.name))
	}
	return c
}

// newWatch returns the trackers of a value's dependencies, and of Clears of its cache and of those that it was built
// from. includes is as in a draft.
func (n *Node) newWatch(v *record.Value, dependencies []string, includes map[string]clock.Tick) *changes.Watch {
	w := &changes.Watch{Cache: n.cleared}
	for i, name := range dependencies {
		w.Others = append(w.Others, changes.Dependency{
			Tracker: n.trackDependency(name), IsSource: i >= len(v.Tags), Includes: includes[name],
		})
	}
	last := n.names.Member
	for _, s := range v.Sources {
		if member, _, ok := s.Name.Key(); ok && member != last {
			w.Others = append(w.Others, changes.Dependency{Tracker: n.changes.Track(changes.NameOf(n.names.Cleared(member)))})
			last = member
		}
	}
	return w
}

func (n *Node) trackDependency(key string) *changes.Tracker {
	if key == n.names.Head { // see record.Everything
		return n.changes.TrackAnything()
	}
	return n.changes.Track(n.ns.NameOf(key))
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
func (n *Node) clone(c *Copy) *Copy {
	clone := n.cfg.Types.NewCopy(c.Value())
	clone.Loaded = c.Loaded
	clone.Stale = c.Stale
	clone.deltaMicros = c.deltaMicros
	clone.details = new(*c.details)
	clone.confirmed.Raise(c.confirmed.Load())
	return clone
}

// setFailure gives a new copy a run of failures, of which the last was at that time.
func (c *Copy) setFailure(f record.Failure, at clock.Time) {
	c.failure = f
	c.FailingUntil = at.Add(f.End().Sub(f.At))
	c.RetryAt = 0
	if f.Wait > 0 {
		c.RetryAt = at.Add(f.Wait)
	}
}

// failedAt returns the time that setFailure was given.
func (c *Copy) failedAt() clock.Time { return c.FailingUntil.Add(c.failure.At.Sub(c.failure.End())) }

// state lets a missing copy be decided on like any other. Its TrustedUntil may be later at the next call.
func (c *Copy) state() policy.State {
	if c == nil {
		return policy.State{}
	}
	life := policy.Life{Loaded: c.Loaded, Stale: c.Stale, Delta: c.delta()}
	return policy.State{Life: life, Status: &c.Status, TrustedUntil: c.trustedUntil()}
}

// delta returns how long the copy's load took.
func (c *Copy) delta() time.Duration { return time.Duration(c.deltaMicros) * time.Microsecond }

// isPrivate and sameAs take a nil copy too.
func (c *Copy) isPrivate() bool { return c != nil && c.stored != nil && c.stored.private }

// sameAs reports whether two copies hold the result of one load.
func (c *Copy) sameAs(other *Copy) bool {
	return c == other || c != nil && other != nil && c.stored != nil && c.meta.ID == other.meta.ID
}

// asKnownHere returns c as it stands by the changes that this node has made or heard of. c may be nil.
func (n *Node) asKnownHere(c *Copy) *Copy {
	if c == nil {
		return nil
	}
	return n.afterVerdict(c, n.ns.Judge(&protocol.Case{Watch: c.watch, Since: c.confirmed.Load()}, nil))
}

// afterVerdict returns what is left of c: itself, a clone that is expired, one that has only its back-off, or nil.
func (n *Node) afterVerdict(c *Copy, v protocol.Verdict) *Copy {
	switch {
	case v.Stands():
		return c
	case v.KeyDeleted || v.Deleted && c.failure.Count == 0: // only a Delete or a Set of the key ends a back-off
		return nil
	}
	c = n.clone(c)
	c.Deleted = v.Deleted
	if !v.Deleted {
		c.Expired = true
		c.Stale = min(c.Stale, n.clock.Offset().Time(v.ExpiredAt), n.clock.Now())
		c.sourceExpired = c.sourceExpired || v.SourceExpired
	}
	return c
}

// hold makes c the key's copy. A c that is nil, or of no use, removes the copy. A copy stays that is newer than the
// look which c comes from; lookedAt is clock.Last if there was none.
func (n *Node) hold(k key, c *Copy, lookedAt clock.Tick) {
	held := false
	n.cfg.Table.Update(k.user, func(old *Copy) *Copy {
		switch {
		case old != nil && (old.confirmed.Load() > lookedAt || old.stored != nil && old.stored.heldAt.Load() > lookedAt):
			return old
		case c == nil || c.Content == policy.Nothing && c.failure.Count == 0 || n.Disabled():
			return nil
		case n.cfg.KeepWarm > 0:
			c.inheritWarmth(k.user, old)
		}
		held = true
		return c
	})
	if held && c.warm != nil {
		n.warmer.replan(c, n.clock.Now())
	}
	if held && c.confirmed.Load() < n.near.subscribedAt.Load() {
		n.recheckLater(c)
	}
}
