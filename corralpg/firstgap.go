package corralpg

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/protocol"
)

// A term may begin with a gap, for commits that the slot will not send. Like any change, that must come after readers
// can see them (see awaitVisible), but their ids are unknown. One that is still hidden looks like a transaction that is
// open. So the leader waits a moment for those, and publishes another gap when one that outlasts that has ended.

const openWait = 500 * time.Millisecond

func (t *term) publishFirstGap(ctx context.Context) error {
	// This wait may be long, and a later leader would not know which transactions were open.
	if !mutant.Without(mutant.StandbysAtGap) {
		if err := t.db.AwaitStandbys(ctx); err != nil {
			return fmt.Errorf("waiting for the synchronous standbys: %w", err)
		}
	}
	var err error
	t.openAtGap, err = t.db.OpenTransactions(ctx)
	if err != nil {
		return err
	}
	for began := time.Now(); len(t.openAtGap) > 0 && time.Since(began) < openWait; {
		sleep(ctx, lastVisibilityPoll)
		if _, err := t.forgetEnded(ctx); err != nil {
			return err
		}
	}

	if err := t.send(ctx, protocol.Changes{Gap: true, End: t.positionOf(t.publishedLSN())}); err != nil {
		return err
	}
	t.noteGap("changes may have been missed, as at the first start, or after a restart of the database or the store")
	return nil
}

// forgetEnded reports whether a transaction that was open at the first gap has ended since the last call.
func (t *term) forgetEnded(ctx context.Context) (someEnded bool, _ error) {
	were := len(t.openAtGap)
	if were == 0 || mutant.Without(mutant.OpenAtGap) {
		return false, nil
	}
	snapshot, err := t.db.Snapshot(ctx)
	if err != nil {
		return false, err
	}
	t.openAtGap = slices.DeleteFunc(t.openAtGap, snapshot.Shows)
	return len(t.openAtGap) < were, nil
}
