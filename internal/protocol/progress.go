package protocol

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
)

// One process leads a group's feed (leader.go), and the others follow it by the progress record and its notices
// (follow.go). This file is what any of them knows as a result.

// A FeedLag says for how long a node may trust the values that depend on the feed.
type FeedLag struct {
	maxLag atomic.Int64
	until  clock.Atomic[clock.Time]
}

// MaxLag is 0 if no feed has been opened.
func (l *FeedLag) MaxLag() time.Duration { return time.Duration(l.maxLag.Load()) }

// Until returns when the feed will be MaxLag behind, unless it gets further. Without a feed that is never.
func (l *FeedLag) Until() clock.Time { return l.until.Load() }

// knownProgress is what a namespace knows of its feed.
type knownProgress struct {
	key string // of the record
	lag FeedLag

	// missed gets a change whenever the node may have missed a notice. Every copy that depends on the feed watches it.
	missed changes.Name

	mu      sync.Mutex
	last    record.Progress // whose batches are all in the change log, by name or as missed
	asOf    clock.Time      // every commit before it has been applied; 0 if none is known to have been
	heardAt clock.Time      // of the last notice, read or write
	foreign uint64          // an epoch that is not that of this process's database, or 0
	moved   chan struct{}   // closed when last next changes; nil while nobody waits for that
}

// FeedLag returns the node's, which lasts as long as the namespace.
func (ns *Namespace) FeedLag() *FeedLag { return &ns.progress.lag }

// MissedFeedNotices returns a name in the change log that every copy which depends on the feed must watch.
func (ns *Namespace) MissedFeedNotices() changes.Name { return ns.progress.missed }

// Progress returns the feed's as the node last knew it, and the time before which every commit is known to have been
// applied, or 0. It does no I/O.
func (ns *Namespace) Progress() (_ record.Progress, asOf clock.Time) {
	k := &ns.progress
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.last, k.asOf
}

// DistrustEpoch has the node take progress in that epoch for no sign that the feed is up to date. 0 undoes that.
func (ns *Namespace) DistrustEpoch(epoch uint64) {
	k := &ns.progress
	k.mu.Lock()
	defer k.mu.Unlock()
	k.foreign = epoch
}

func (k *knownProgress) setMaxLag(maxLag time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lag.maxLag.Store(int64(maxLag))
	k.raiseAsOf(0)
}

// raiseAsOf is called with the mutex held.
func (k *knownProgress) raiseAsOf(asOf clock.Time) {
	k.asOf = max(k.asOf, asOf)
	until := clock.Time(1) // long ago
	if k.asOf != 0 {
		until = k.asOf.Add(k.lag.MaxLag())
	}
	k.lag.until.Store(until)
}

// learnProgress takes note of a notice, a read or a write. The change log gets its news first, so that no copy is
// trusted for a progress that has outdated it.
func (ns *Namespace) learnProgress(n record.FeedNotice) {
	k := &ns.progress
	k.mu.Lock()
	defer k.mu.Unlock()
	k.heardAt = ns.Clock.Now()
	if n.Term == 0 || n.Term == k.last.Term && n.Batches < k.last.Batches {
		return
	}
	var last record.Progress // of the same term
	if n.Term == k.last.Term {
		last = k.last
	}

	if n.Term != last.Term || n.Batches > last.Batches {
		ns.logBatch(n, last)
	}
	// Its age at the write bounds the time, in case the leader's clock is ahead. That holds only for a time that is new.
	if n.AsOf > last.AsOf && n.Position.Epoch != k.foreign {
		k.raiseAsOf(min(ns.Clock.Offset().Time(n.AsOf), k.heardAt.Add(-n.Lag)))
	}

	k.last = n.Progress
	k.last.AsOf = max(n.AsOf, last.AsOf)
	if last.Position.Reaches(n.Position) {
		k.last.Position = last.Position
	}
	if k.moved != nil {
		close(k.moved)
		k.moved = nil
	}
}

// logBatch logs the changes of a notice, and that others may have been missed unless it is the next after last.
func (ns *Namespace) logBatch(n record.FeedNotice, last record.Progress) {
	names := make([]changes.Name, len(n.Changed))
	for i, hash := range n.Changed {
		names[i] = changes.Name(hash)
	}
	ns.Changes.RecordFeed(names...)

	isNext := n.Term == last.Term && n.Batches == last.Batches+1 && len(names) > 0
	if !isNext && ns.HasStore() && !mutant.Without(mutant.MissedFeedNotices) {
		ns.Changes.Record(ns.progress.missed, changes.Deleted)
	}
}

// reached reports whether the feed has got to a position that the log had at that time. If not, it returns a channel
// that is closed when that may have changed.
func (k *knownProgress) reached(position record.Position, at clock.Time) (ok bool, moved <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.last.Position.Reaches(position) {
		k.raiseAsOf(at)
		return true, nil
	}
	if k.moved == nil {
		k.moved = make(chan struct{})
	}
	return false, k.moved
}

func (k *knownProgress) lastHeard() clock.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.heardAt
}
