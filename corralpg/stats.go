package corralpg

import (
	"sync"

	"github.com/corral/corral"
	"github.com/corral/corral/corralpg/internal/database"
)

// Stats describe a feed. Package corralotel reports them, if it made the Observer of the feed's Group.
type Stats = corral.FeedStats

// Stats does no I/O.
func (f *Feed) Stats() Stats {
	f.state.mu.Lock()
	stats := f.state.stats
	f.state.mu.Unlock()
	_, stats.Lag = f.core.Progress()
	return stats
}

// state is all of Stats but the lag.
type state struct {
	mu    sync.Mutex
	stats Stats
}

func (s *state) update(change func(*Stats)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.stats)
}

func (s *state) setErr(err error) { s.update(func(stats *Stats) { stats.Err = err }) }

func (s *state) noteSlot(found *database.State) {
	s.update(func(stats *Stats) {
		stats.RetainedWAL = found.Slot.Retained
		stats.MaxRetainedWAL = max(found.MaxRetainedWAL, 0)
	})
}

// noteOtherLeader forgets what the process knew while it led or tried to.
func (s *state) noteOtherLeader() {
	s.update(func(stats *Stats) {
		stats.Err = nil
		stats.RetainedWAL = 0
		stats.MaxRetainedWAL = 0
	})
}
