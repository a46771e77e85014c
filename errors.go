package corral

import (
	"errors"
	"fmt"
	"time"
)

// Test for these with [errors.Is].
var (
	// ErrNotFound is what a loader returns, wrapped or not, for a key that the origin does not have. It is a result,
	// not a failure: it replaces the old value, is remembered for NotFoundTTL, and reaches callers on every node.
	ErrNotFound = errors.New("corral: not found")

	// ErrMiss is what Peek returns when there is no value that may be served.
	ErrMiss = errors.New("corral: miss")

	// ErrBackoff means that loads of the key are failing, and the fleet is leaving the origin alone for now. The error
	// has the text of the last failure, and [RetryIn] tells when the next try is due.
	ErrBackoff = errors.New("corral: backing off")

	// ErrOverloaded means that the load was not made, because the Limiter had no slot for it and its queue was full
	// or too slow. It starts no back-off.
	ErrOverloaded = errors.New("corral: overloaded")

	// ErrStore means that the store could not be reached, or would not make a write. Reads return it only under
	// RequireStore. An invalidation that returns it is retried in the background.
	ErrStore = errors.New("corral: store failed")

	// ErrClosed is what a Cache returns once it is closed.
	ErrClosed = errors.New("corral: closed")
)

var (
	errOwnKey   = errors.New("corral: a loader read the key that it is loading")
	errNoLoader = errors.New("corral: the loader is nil")
	errNaNKey   = errors.New("corral: a key is not equal to itself")
)

// RetryAfter wraps a loader's error so that the fleet leaves the key alone for d, in place of the usual back-off.
// It returns nil for a nil err.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &retryError{err, min(d, longest)}
}

// RetryIn returns the wait that err carries: from [RetryAfter], or for [ErrBackoff] the time that was left until the
// next try when the error was returned.
func RetryIn(err error) (time.Duration, bool) {
	if r, ok := errors.AsType[*retryError](err); ok {
		return r.wait, true
	}
	return 0, false
}

type retryError struct {
	error
	wait time.Duration
}

func (e *retryError) Unwrap() error { return e.error }

func backoffError(text string, wait time.Duration) error {
	return &retryError{fmt.Errorf("%w, next try in %v: %s", ErrBackoff, wait.Round(time.Millisecond), text), wait}
}

func storeError(err error) error { return fmt.Errorf("%w: %w", ErrStore, err) }
