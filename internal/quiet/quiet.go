// Package quiet logs without flooding.
package quiet

import (
	"log/slog"
	"sync"
	"time"
)

const interval = 10 * time.Second

// A Logger passes on each message once in ten seconds at most, with a count of those that it held back.
type Logger struct {
	*slog.Logger // for what needs no holding back

	mu   sync.Mutex
	seen map[string]*repeats
}

type repeats struct {
	next time.Time
	held int
}

// New wraps to.
func New(to *slog.Logger) *Logger { return &Logger{Logger: to, seen: map[string]*repeats{}} }

// Trouble logs a warning. msg must be a constant, since each one is remembered.
func (l *Logger) Trouble(msg string, args ...any) {
	held, ok := l.admit(msg)
	if !ok {
		return
	}
	if held > 0 {
		args = append(args, "repeats_not_logged", held)
	}
	l.Warn(msg, args...)
}

func (l *Logger) admit(msg string) (held int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, r := time.Now(), l.seen[msg]
	if r != nil {
		if now.Before(r.next) {
			r.held++
			return 0, false
		}
		held = r.held
	}
	l.seen[msg] = &repeats{next: now.Add(interval)}
	return held, true
}
