package corralpg

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/corralpg/internal/database"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
)

// A leader's word is worth nothing if it follows another database than this process would: an old primary after a
// failover, or one that its URL names by mistake. So each process compares the leader's epoch with its own database's,
// whenever that is new to it. This also shows at once if the process could not connect to take over.

var errOtherDatabase = errors.New("another process follows another database or server for this group; " +
	"all must have the same URL, or else a Name or a Store of their own")

func (f *Feed) hasCheckedEpoch() bool {
	progress, _ := f.core.Progress()
	return progress.Position.Epoch == f.checkedEpoch
}

// progressToCheck comes before the state is read. If the epoch is new, the pool's connections may be the ones that are
// to an old primary.
func (f *Feed) progressToCheck() record.Progress {
	progress, _ := f.core.Progress()
	if epoch := progress.Position.Epoch; epoch != f.seenEpoch {
		f.seenEpoch = epoch
		f.db.Reset()
	}
	return progress
}

// checkEpoch takes the progress from before the state was read. It returns an error if that leader is still at work.
func (f *Feed) checkEpoch(progress record.Progress, found *database.State) error {
	epoch := progress.Position.Epoch
	if epoch == found.Epoch {
		f.checkedEpoch = epoch
		f.core.Distrust(0)
		return nil
	}
	f.checkedEpoch = 0
	f.core.Distrust(epoch)
	isAtWork := progress.Leader != "" && clock.Wall().Sub(progress.AsOf) < f.silence()
	if isAtWork && progress.Term != f.lastTerm && found.Slot.PID == 0 {
		return errOtherDatabase
	}
	return nil
}

// watchURL is for a failover that leaves the old primary running, and so breaks none of the leader's connections. A
// server that cannot be asked is no reason to stop.
func (t *term) watchURL(ctx context.Context) error {
	for sleep(ctx, min(max(t.maxLag, time.Second), defaultMaxLag)) {
		epoch, err := t.db.EpochAtURL(ctx)
		if err == nil && epoch != t.epoch {
			t.db.Reset()
			return errNewEpoch
		}
	}
	return ctx.Err()
}
