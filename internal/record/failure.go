package record

import (
	"strings"
	"time"

	"github.com/corral/corral/internal/clock"
)

const (
	firstBackoff   = 100 * time.Millisecond
	lastBackoff    = 5 * time.Second
	failureMemory  = 30 * time.Second // after a back-off ends, the next failure still counts as one in a row
	maxFailureText = 512
)

// FailedIn begins the Text of a Failure. The name of a process follows.
const FailedIn = "a load failed in process "

// A Failure is the run of failed loads that a key is in.
type Failure struct {
	Count int // 0 when the last load did not fail
	At    clock.Unix
	Wait  time.Duration // how long from At the key is left alone
	Text  string        // which process failed. Earlier releases stored the text of the error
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
// less a quarter at most, by a random draw in [0, 1). A positive retryAfter is the loader's own choice of wait.
func (f Failure) Next(now clock.Unix, text string, retryAfter time.Duration, draw float64) Failure {
	next := Failure{Count: 1, At: now, Text: strings.ToValidUTF8(text[:min(len(text), maxFailureText)], "")}
	if now < f.End() {
		next.Count += f.Count
	}
	switch {
	case retryAfter > 0:
		next.Wait = retryAfter
	case next.Count > 1:
		wait := min(firstBackoff<<min(next.Count-2, 16), lastBackoff)
		next.Wait = wait - time.Duration(draw*float64(wait/4))
	}
	return next
}
