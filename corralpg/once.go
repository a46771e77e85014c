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

type warning struct{ message, subject, why string }

// warn takes the kind of its subject, such as "table" or "query".
func (o *onceLogger) warn(message, kind, subject, why string) {
	if o.isNew(warning{message, subject, why}) {
		o.log.Warn(message, kind, subject, "why", why)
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
