package corralpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/corralpg/internal/database"
	"github.com/corral/corral/corralpg/internal/stream"
	"github.com/corral/corral/internal/random"
)

// PostgreSQL lets one connection have the slot, and that is the election. While a leader is heard from, the other
// processes leave the database alone.

const (
	// maxBacklog is how much of the log a new leader reads rather than skips.
	maxBacklog  = 1 << 30
	skipTimeout = 10 * time.Minute

	// slotRelease is time for the server to notice that a connection has been closed.
	slotRelease = 20 * time.Millisecond

	maxPause = 4 // heartbeats between tries that fail
)

var errStoreDown = errors.New("this process cannot reach the group's store")

// elect tries for the lead whenever there may be no leader.
func (f *Feed) elect() {
	longest := f.heartbeat() / 5
	for {
		// At random, so that most of a fleet hears of the winner before it would connect.
		if !sleep(f.ctx, longest/10+random.N(longest)) {
			return
		}
		if f.isLedByOther() {
			f.state.noteOtherLeader()
			for f.isLedByOther() && sleep(f.ctx, f.heartbeat()/5) {
				continue
			}
			longest = f.heartbeat()
			continue
		}

		led, err := f.tryToLead()
		if f.ctx.Err() != nil {
			return
		}
		f.report(err)
		longest = min(2*longest, maxPause*f.heartbeat())
		if err == nil {
			longest = f.heartbeat()
		}
		if led {
			longest = f.heartbeat() / 5
		}
	}
}

func (f *Feed) isLedByOther() bool { return f.hearsLeader() && f.hasCheckedEpoch() }

// hearsLeader leaves out the process's own last word, which stays if it could not resign.
func (f *Feed) hearsLeader() bool {
	progress, lag := f.core.Progress()
	return progress.Leader != "" && progress.Term != f.lastTerm && lag < f.silence()
}

func (f *Feed) report(err error) {
	if errors.Is(err, errNewEpoch) {
		err = nil
	}
	f.state.setErr(err)
	if err != nil {
		f.trouble.Trouble("corralpg: cannot follow the database; while no process does, values are fresh for MaxLag at most",
			"error", err)
	}
}

// tryToLead returns when the process has failed to get the lead, or has lost it. led says that it was doing well.
func (f *Feed) tryToLead() (led bool, _ error) {
	progress := f.progressToCheck()
	found, err := f.db.State(f.ctx)
	if err != nil {
		return false, err
	}
	otherDatabase := f.checkEpoch(progress, found)
	if f.isLedByOther() {
		return false, nil
	}
	if otherDatabase != nil {
		f.trouble.Trouble("corralpg: the group's leader is not to be trusted", "error", otherDatabase)
	}
	f.state.noteSlot(found)
	if found.Slot.PID != 0 {
		return false, f.checkOnLeader(found.Slot)
	}
	if err := f.skipBacklog(found); err != nil {
		return false, err
	}
	if err := whyNotFollow(found); err != nil {
		return false, cmp.Or(otherDatabase, err)
	}
	if f.core.StoreDown() {
		return false, errStoreDown
	}

	// If this process hangs, the server frees the slot in time for another.
	timeout := min(max(f.maxLag/2, 2*time.Second), 10*time.Second)
	conn, err := stream.Open(f.ctx, f.db, found.Slot.Name, timeout)
	if database.Code(err) == database.ObjectInUse {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	began := time.Now()
	err = f.lead(conn)
	if errors.Is(err, stream.ErrUnreadable) && sleep(f.ctx, slotRelease) {
		err = errors.Join(err, f.skip(found.Slot))
	}
	return time.Since(began) > f.silence() || errors.Is(err, errNewEpoch), err
}

func whyNotFollow(found *database.State) error {
	if err := found.SettingProblems(); err != nil {
		return err
	}
	return found.SetupProblem()
}

// checkOnLeader is for a slot that is in use, though the lag is high. The leader may only have a clock that is behind,
// or a longer MaxLag. A Sync goes by this process's clock, and so brings the lag down.
func (f *Feed) checkOnLeader(slot database.Slot) error {
	ctx, cancel := context.WithTimeout(f.ctx, f.heartbeat())
	defer cancel()
	err := f.sync(ctx)
	if _, lag := f.core.Progress(); err == nil || lag < f.maxLag {
		return nil
	}
	return fmt.Errorf("the slot is in use by %q, which is behind or does not share this group's Store", slot.Follower)
}

// skipBacklog moves on a slot that nobody has followed for long, as during an outage of the store. The next leader
// then deletes every value, where a slot that was lost would need an operator.
func (f *Feed) skipBacklog(found *database.State) error {
	limit := int64(maxBacklog)
	if found.MaxRetainedWAL > 0 {
		limit = min(limit, found.MaxRetainedWAL/2)
	}
	if found.Slot.Lost || found.Slot.Behind <= limit {
		return nil
	}
	if err := f.skip(found.Slot); err != nil {
		return err
	}
	// One skip frees the log only up to about where the slot was before it. By the next, the slot would hold twice the
	// limit, which is all that it may. A second one frees the rest.
	return f.skip(found.Slot)
}

// skip moves the slot to the end of the log, unless another process has it.
func (f *Feed) skip(slot database.Slot) error {
	ctx, cancel := context.WithTimeout(f.ctx, skipTimeout)
	defer cancel()
	_, err := f.db.Exec(ctx, "select pg_replication_slot_advance($1, pg_current_wal_flush_lsn())", slot.Name)
	if database.Code(err) == database.ObjectInUse {
		return nil
	}
	return err
}
