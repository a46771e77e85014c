package protocol

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// While somebody waits for the feed, the record is read after a pause between these.
const (
	firstProgressPoll = 2 * time.Millisecond
	lastProgressPoll  = 50 * time.Millisecond
)

// ErrFollowing is the error of a second Follow.
var ErrFollowing = errors.New("the group has an open feed already")

// A Follower keeps its namespace's knowledge of the feed up to date. It goes by the leader's notices, and reads the
// progress record only while none come.
type Follower struct {
	ns *Namespace

	wake      Signal
	listening atomic.Bool
	newTerm   atomic.Bool              // a notice has come from a leader that no read has shown yet
	waiters   atomic.Int64             // calls of Await
	awaitedAt clock.Atomic[clock.Time] // when the last of them began
	readAt    clock.Atomic[clock.Time] // after the last read, even if it failed

	ctx    context.Context // ends at Close, or at the namespace's
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

// Follow starts a follower. From then on, and also after that is closed, the node trusts no value that depends on the
// feed for longer than maxLag without word from the leader. It does no I/O.
func (ns *Namespace) Follow(maxLag time.Duration) (*Follower, error) {
	f := &Follower{ns: ns, wake: NewSignal()}
	f.ctx, f.cancel = context.WithCancel(ns.ctx)
	if !ns.follower.CompareAndSwap(nil, f) {
		f.cancel()
		return nil, ErrFollowing
	}
	ns.progress.setMaxLag(maxLag)
	if ns.HasStore() {
		ns.Start()
		f.wg.Go(f.run)
	}
	return f, nil
}

// Close stops the follower.
func (f *Follower) Close() {
	f.cancel()
	f.wg.Wait()
	f.ns.follower.CompareAndSwap(f, nil)
}

// Context ends when the follower or its namespace is closed.
func (f *Follower) Context() context.Context { return f.ctx }

func (f *Follower) run() {
	unwatch := f.ns.cfg.Store.Watch(f.ns.progress.key, f.hear)
	defer unwatch()
	for f.ctx.Err() == nil {
		wait := f.nextRead().Sub(f.ns.Clock.Now())
		if wait <= 0 {
			f.read(f.ctx)
			continue
		}
		select {
		case <-time.After(wait):
		case <-f.wake:
		case <-f.ctx.Done():
		}
	}
}

// nextRead returns when the record is to be read, unless a notice comes first.
func (f *Follower) nextRead() clock.Time {
	if f.newTerm.Load() {
		return f.readAt.Load().Add(lastProgressPoll)
	}
	last := max(f.readAt.Load(), f.ns.progress.lastHeard())
	idle := last.Add(f.idlePause())
	if f.waiters.Load() == 0 {
		return idle
	}
	awaitedAt := f.awaitedAt.Load()
	if f.listening.Load() { // a read that overtakes a notice would send near copies to the store
		return min(idle, max(last, awaitedAt).Add(lastProgressPoll))
	}
	waited := f.ns.Clock.Now().Sub(awaitedAt)
	return last.Add(min(max(waited/4, firstProgressPoll), lastProgressPoll))
}

func (f *Follower) idlePause() time.Duration {
	return min(max(f.ns.progress.lag.MaxLag()/8, firstProgressPoll), time.Second)
}

func (f *Follower) read(ctx context.Context) {
	f.newTerm.Store(false)
	item := &storeclient.Item{Key: f.ns.progress.key}
	f.ns.client.Get(ctx, item)
	if item.Err == nil {
		f.ns.learnProgress(record.FeedNotice{Progress: record.ParseProgress(item.Value)})
	}
	f.readAt.Raise(f.ns.Clock.Now())
}

func (f *Follower) hear(notice store.Notice) {
	if notice.Kind != store.Changed {
		f.listening.Store(notice.Kind == store.Listening)
		f.wake.Send()
		return
	}
	n := record.ParseFeedNotice(notice.Message)
	known, _ := f.ns.Progress()
	if n.Term != 0 && n.Term == known.Term {
		f.ns.learnProgress(n)
		return
	}
	// Redis sends a notice to the watchers of every database, so only the record can say whether this leader is ours.
	f.newTerm.Store(true)
	f.wake.Send()
}

// Await returns once the node has applied every change up to a position that the database's log had at that time.
func (f *Follower) Await(ctx context.Context, position record.Position, at clock.Time) error {
	f.awaitedAt.Raise(f.ns.Clock.Now())
	f.waiters.Add(1)
	defer f.waiters.Add(-1)
	f.wake.Send()
	for {
		ok, moved := f.ns.progress.reached(position, at)
		if ok {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return ctx.Err()
		case <-f.ctx.Done():
			return storeclient.ErrClosed
		}
	}
}

// HearsFeed reports whether the feed's notices are coming.
func (ns *Namespace) HearsFeed() bool {
	f := ns.follower.Load()
	return f != nil && f.listening.Load() && ns.Clock.Now() < ns.progress.lag.Until()
}

// ReadWithProgress is [Namespace.Read]. It also reports whether the change log has every batch that the feed had
// published before the call.
func (ns *Namespace) ReadWithProgress(ctx context.Context, item *storeclient.Item) (hasAll bool) {
	progress := storeclient.Item{Key: ns.progress.key}
	ns.Read(ctx, item, &progress)
	stored := record.ParseProgress(progress.Value)
	known, _ := ns.Progress()
	isLogged := stored.Term != 0 && stored.Term == known.Term && stored.Batches <= known.Batches
	return progress.Err == nil && isLogged || mutant.Without(mutant.HitReadsProgress)
}

// CatchUpWithFeed comes before a look. It reads the record if the feed may seem behind only because the node has not:
// it has just started, or has just got its store back.
func (ns *Namespace) CatchUpWithFeed(ctx context.Context) {
	f := ns.follower.Load()
	if f == nil {
		return
	}
	now := ns.Clock.Now()
	if now >= ns.progress.lag.Until() && now.Sub(ns.progress.lastHeard()) > 2*f.idlePause() {
		f.read(ctx)
	}
}
