package corralpg

import (
	"log/slog"
	"sync"
)

// maxWarnings is how many different ones a process logs.
const maxWarnings = 1000

// A onceLogger logs each warning the first time.
type onceLogger struct {
	log *slog.Logger

	mu   sync.Mutex
	seen map[warning]bool
}

type warning struct{ message, table, why string }

func (o *onceLogger) warn(message, table, why string) {
	if o.isNew(warning{message, table, why}) {
		o.log.Warn(message, "table", table, "why", why)
	}
}

func (o *onceLogger) isNew(w warning) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.seen[w] || len(o.seen) >= maxWarnings {
		return false
	}
	o.seen[w] = true
	return true
}
