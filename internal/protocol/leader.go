package protocol

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// progressLife is long, since some servers evict the keys with the least time left, and the loss of this one is a gap.
const progressLife = 30 * 24 * time.Hour

// ErrLeadLost says that the progress record is not as the leader left it: another process has taken over, or the store
// has lost the record or gone back in time. A new call of Lead finds out whether changes were missed.
var ErrLeadLost = errors.New("the store no longer has this leader's progress")

// A Leader turns a database's changes into invalidations, and says how far it has got. The database decides which
// process leads, and the progress record shuts out the one before. A Leader is for one goroutine.
type Leader struct {
	ns      *Namespace
	item    storeclient.Item // the progress record
	written record.Progress  // as the store last confirmed it
	batches uint64           // that have been sent, with or without success
	asOf    clock.Time
	owesGap bool
}

// Changes are what a stretch of a database's log did.
type Changes struct {
	Sources []record.SourceName // each once
	Gap     bool                // some are not known

	End  record.Position
	AsOf clock.Time // if not 0, every commit before this time is before End
}

// Lead takes over the feed, for a process that is to get every change after from. If the store is not known to have had
// all those before, the first Publish deletes every value that depends on the feed.
func (ns *Namespace) Lead(ctx context.Context, from record.Position) (*Leader, error) {
	l := &Leader{ns: ns, item: storeclient.Item{Key: ns.progress.key}}
	if ns.HasStore() {
		ns.client.Get(ctx, &l.item)
	}
	term := record.NewID()
	err := l.write(ctx, nil, func(found record.Progress) (record.Progress, bool) {
		// The position stays, so that the gap is not lost if this leader ends before it has dealt with it.
		return record.Progress{Term: term, Leader: Process(), Position: found.Position}, true
	})
	if err != nil {
		return nil, err
	}
	l.owesGap = !l.written.Position.Reaches(from) && !mutant.Without(mutant.FeedGap)
	return l, nil
}

// OwesGap reports whether the next Publish is to delete every value that depends on the feed.
func (l *Leader) OwesGap() bool { return l.owesGap }

// Publish deletes the sources, and then moves the progress on. The changes must be visible to readers by then. Nothing
// is retried: after an error, the next call must have these changes too.
func (l *Leader) Publish(ctx context.Context, c Changes) error {
	keys := l.keysOf(c)
	if err := l.ns.deleteSources(ctx, keys); err != nil {
		return err
	}

	if len(keys) > 0 {
		l.batches++
	}
	next := l.written
	if !next.Position.Reaches(c.End) { // a new leader may be sent changes that the last one has published
		next.Position = c.End
	}
	asOf := max(l.asOf, c.AsOf)
	if asOf > l.asOf {
		next.AsOf = l.ns.Clock.Offset().Unix(asOf)
	}
	if err := l.replace(ctx, next, asOf, keys); err != nil {
		return err
	}
	l.asOf = asOf
	l.owesGap = false
	return nil
}

func (l *Leader) keysOf(c Changes) []string {
	if c.Gap || l.owesGap {
		return []string{l.ns.SourceKey(record.WholeFeed)} // which covers the rest
	}
	if len(c.Sources) == 0 {
		return nil
	}
	keys := make([]string, 0, len(c.Sources)+1)
	for _, name := range c.Sources {
		keys = append(keys, l.ns.SourceKey(name))
	}
	return append(keys, l.ns.SourceKey(record.AnyChange))
}

// Resign tells the other processes that one of them should take over.
func (l *Leader) Resign(ctx context.Context) error {
	next := l.written
	next.Leader = ""
	return l.replace(ctx, next, l.asOf, nil)
}

// replace writes the record, if it is still as this leader left it. A write that failed may have landed since.
func (l *Leader) replace(ctx context.Context, next record.Progress, asOf clock.Time, deleted []string) error {
	next.Batches = l.batches
	if asOf != 0 {
		next.Lag = l.ns.Clock.Now().Sub(asOf)
	}
	return l.write(ctx, deleted, func(found record.Progress) (record.Progress, bool) {
		was := l.written
		wentBack := found.Batches < was.Batches || found.Position != was.Position && was.Position.Reaches(found.Position)
		return next, found.Term == was.Term && !wentBack
	})
}

// write swaps the record for what change makes of it, and announces that along with the keys that were deleted.
func (l *Leader) write(
	ctx context.Context, deleted []string, change func(found record.Progress) (next record.Progress, ok bool),
) error {
	var notice record.FeedNotice
	for _, key := range deleted {
		notice.Changed = append(notice.Changed, uint64(changes.FeedNameOf(key)))
	}
	var ok bool
	if l.ns.HasStore() {
		l.ns.client.Update(ctx, []*storeclient.Item{&l.item}, storeclient.Change{
			Placeholder: placeholder(true),
			Swap: func(_ int, current []byte) (store.Swap, bool) {
				notice.Progress, ok = change(record.ParseProgress(current))
				return store.Swap{
					Value: notice.Marshal(), TTL: progressLife, Urgent: true,
					Topic: l.item.Key, Message: notice.Message(),
				}, ok
			},
		})
	} else {
		found, _ := l.ns.Progress()
		notice.Progress, ok = change(found)
	}

	if err := l.item.Err; err != nil {
		l.item.Err = nil
		return err
	}
	if !ok {
		return ErrLeadLost
	}
	l.written = notice.Progress
	l.ns.learnProgress(notice)
	return nil
}
