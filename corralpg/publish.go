package corralpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/protocol"
)

const (
	// batchEvery bounds how often a busy database makes the leader write to the store, and every process hear of it.
	batchEvery = 10 * time.Millisecond

	maxSourcesInNotice = 2048
	storeRetry         = 50 * time.Millisecond

	firstVisibilityPoll = 500 * time.Microsecond
	lastVisibilityPoll  = 20 * time.Millisecond
)

// publish takes batches from the backlog.
func (t *term) publish(ctx context.Context) error {
	if t.leader.OwesGap() {
		if err := t.publishFirstGap(ctx); err != nil {
			return err
		}
	}
	var gathering <-chan time.Time // nil once the last batch is batchEvery old
	for {
		select {
		case <-t.backlog.grown:
		case <-gathering:
			gathering = nil
		case <-ctx.Done():
			return ctx.Err()
		}
		b, ok := t.backlog.take(gathering != nil)
		if !ok {
			continue
		}
		gathering = time.After(batchEvery)
		if err := t.publishBatch(ctx, b); err != nil {
			return err
		}
	}
}

func (t *term) publishBatch(ctx context.Context, b batch) error {
	if err := t.awaitVisible(ctx, b.xids...); err != nil {
		return err
	}
	someEnded, err := t.forgetEnded(ctx)
	if err != nil {
		return err
	}
	c := protocol.Changes{Gap: b.isGap || someEnded, End: t.positionOf(t.publishedLSN())}
	if !c.Gap {
		c.Sources = b.changes.Sources()
	}
	for len(c.Sources) > maxSourcesInNotice {
		part := protocol.Changes{Sources: c.Sources[:maxSourcesInNotice], End: c.End}
		if err := t.send(ctx, part); err != nil {
			return err
		}
		c.Sources = c.Sources[maxSourcesInNotice:]
	}

	c.End.Offset = max(c.End.Offset, uint64(b.end))
	c.AsOf = b.asOf
	if err := t.send(ctx, c); err != nil {
		return err
	}
	t.published.Store(c.End.Offset)

	t.state.update(func(s *Stats) {
		s.Rows += b.rows
		s.Wildcards += b.changes.Overflows
	})
	if b.isGap {
		t.noteGap(fmt.Sprintf("%.64s", cmp.Or(b.command, "DDL")))
	} else if someEnded {
		t.noteGap("a transaction has ended that was open when changes may have been missed")
	}
	return nil
}

func (t *term) noteGap(cause string) {
	t.state.update(func(s *Stats) { s.Gaps++ })
	t.log.Info("corralpg: deleted every value that depends on the database", "cause", cause)
}

// send tries for a while. After that another process should have the slot, since it may reach the store.
func (t *term) send(ctx context.Context, c protocol.Changes) error {
	giveUp := time.Now().Add(t.silence())
	for {
		err := t.leader.Publish(ctx, c)
		if err == nil {
			return nil
		}
		if errors.Is(err, protocol.ErrLeadLost) || time.Now().After(giveUp) || !sleep(ctx, storeRetry) {
			return fmt.Errorf("writing to the group's store: %w", err)
		}
	}
}

// awaitVisible returns once readers can see these commits. The slot sends a commit as soon as it is in the log, but
// readers see it only once the synchronous standbys have it too. So otherwise:
//
//  1. The leader deletes a row's source.
//  2. A loader reads the old row, and its value is kept.
//  3. The commit becomes visible, and nothing deletes that value.
func (t *term) awaitVisible(ctx context.Context, xids ...uint32) error {
	if len(xids) == 0 || mutant.Without(mutant.VisibleFirst) {
		return nil
	}
	began := time.Now()
	for pause := firstVisibilityPoll; ; pause = min(2*pause, lastVisibilityPoll) {
		snapshot, err := t.db.Snapshot(ctx)
		if err != nil {
			return err
		}
		xids = slices.DeleteFunc(xids, snapshot.Shows)
		if len(xids) == 0 {
			return nil
		}
		if time.Since(began) > t.maxLag {
			t.trouble.Trouble("corralpg: the feed is behind, since a commit waits for a synchronous standby", "xid", xids[0])
		}
		if !sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}
