package corralpg

import (
	"errors"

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
