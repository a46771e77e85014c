package engine

import (
	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
)

// A feedTrust says until when a copy that depends on the feed is trusted: for MaxLag from the start of its load, or
// from a time that the feed has reached without deleting it.
//
// So the feed's progress counts only once the copy is known to have outlasted it. Otherwise:
//
//  1. The feed has been down for a minute, and a read finds that a copy's records still stand.
//  2. The feed catches up, and deletes one of them.
//  3. The read sees a feed that is current, and serves the copy.
type feedTrust struct {
	lag     *protocol.FeedLag
	changes *changes.Log

	readAt, until clock.Time               // as in record.FeedTimes
	vouchedUntil  clock.Atomic[clock.Time] // the latest FeedLag.Until that the copy has outlasted
}

// newFeedTrust returns nil for a value that does not depend on the feed.
func (n *Node) newFeedTrust(times record.FeedTimes, offset clock.Offset) *feedTrust {
	if times.ReadAt == 0 || mutant.Without(mutant.MaxLag) {
		return nil
	}
	if ahead := offset.Time(times.ReadAt).Sub(n.clock.Now()); ahead > 0 { // it is from another clock
		offset += clock.Offset(ahead)
	}
	t := &feedTrust{lag: n.feedLag, changes: n.changes, readAt: offset.Time(times.ReadAt), until: clock.Time(clock.Last)}
	if times.Until != 0 {
		t.until = offset.Time(times.Until)
	}
	t.vouchedUntil.Store(1) // long ago
	return t
}

// vouch takes the FeedLag.Until from before the copy was last found to stand. t may be nil.
func (t *feedTrust) vouch(until clock.Time) {
	if t != nil {
		t.vouchedUntil.Raise(until)
	}
}

// end returns policy.State.TrustedUntil. t may be nil.
func (t *feedTrust) end() clock.Time {
	if t == nil {
		return 0
	}
	return min(t.until, max(t.vouchedUntil.Load(), t.readAt.Add(t.lag.MaxLag())))
}

// trustedUntil is [feedTrust.end], with the progress that the node has heard of since the copy was confirmed. The
// change log has a batch before the node takes note of its progress.
func (c *Copy) trustedUntil() clock.Time {
	t := c.feed
	if t == nil {
		return 0
	}
	if until := t.lag.Until(); until > t.vouchedUntil.Load() && t.changes.Quiet(c.watch, c.confirmed.Load()) {
		t.vouch(until)
	}
	return t.end()
}

// watchFeed has a watch count it as a deletion when the node misses the feed's notices.
func (n *Node) watchFeed(w *changes.Watch, v *record.Value) {
	if v.Feed.ReadAt != 0 && n.ns.HasStore() {
		w.Others = append(w.Others, changes.Dependency{Tracker: n.changes.Track(n.ns.MissedFeedNotices())})
	}
}
