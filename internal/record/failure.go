package record

import (
	"strings"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/random"
)

const (
	firstBackoff  = 100 * time.Millisecond
	lastBackoff   = 5 * time.Second
	failureMemory = 30 * time.Second // after a back-off ends, the next failure still counts as one in a row
	maxErrorText  = 512
)

// A Failure is the run of failed loads that a key is in.
type Failure struct {
	Count int // 0 when the last load did not fail
	At    clock.Unix
	Wait  time.Duration // how long from At the key is left alone
	Text  string
}

// RetryAt returns when the key may be loaded again.
func (f Failure) RetryAt() clock.Unix { return f.At.Add(f.Wait) }

// End returns when the run of failures is forgotten.
func (f Failure) End() clock.Unix {
	if f.Count == 0 {
		return 0
	}
	return f.RetryAt().Add(failureMemory)
}

// Next returns the run with one more failure. The first is retried at once, and each later one waits twice as long,
// less a random quarter at most. A positive retryAfter is the loader's own choice of wait.
func (f Failure) Next(now clock.Unix, text string, retryAfter time.Duration) Failure {
	next := Failure{Count: 1, At: now, Text: strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "")}
	if now < f.End() {
		next.Count += f.Count
	}
	switch {
	case retryAfter > 0:
		next.Wait = retryAfter
	case next.Count > 1:
		wait := min(firstBackoff<<min(next.Count-2, 16), lastBackoff)
		next.Wait = wait - random.N(wait/4)
	}
	return next
}
