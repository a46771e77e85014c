package memcachestore

import "time"

// SetClock replaces the clock that times surveys and changes of the list. It must come before any call.
func (s *Store) SetClock(now func() time.Time) { s.now = now }

// SetLateBy sets how long a survey waits for a slow server. It must come before any call.
func (s *Store) SetLateBy(d time.Duration) { s.lateBy = d }
