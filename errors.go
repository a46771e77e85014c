package corral

import (
	"time"

	"github.com/corral/corral/internal/engine"
)

// Test for these with [errors.Is].
var (
	// ErrNotFound is what a loader returns, wrapped or not, for a key that the origin does not have; or it returns
	// [Options.NotFound]. It is a result, not a failure: it replaces the old value, is remembered for NotFoundTTL, and
	// reaches callers on every node. An error that joins several is not found only if each of them is.
	ErrNotFound = engine.ErrNotFound

	// ErrMiss is what Peek returns when there is no value that may be served.
	ErrMiss = engine.ErrMiss

	// ErrBackoff means that the fleet is leaving the origin alone for now: loads of the key are failing, or the Limiter
	// is paused. [RetryIn] tells when the next try is due. The error has the text of the last failure if that was on
	// this node, and otherwise names the process whose log has it.
	ErrBackoff = engine.ErrBackoff

	// ErrOverloaded means that the load was not made, because the Limiter had no slot for it within LoadTimeout, or
	// its queue was full. It starts no back-off.
	ErrOverloaded = engine.ErrOverloaded

	// ErrStore means that the store could not be reached, or would not make a write. Reads return it only under
	// RequireStore. An invalidation that returns it is retried in the background.
	ErrStore = engine.ErrStore

	// ErrClosed is what a Cache returns once it is closed.
	ErrClosed = engine.ErrClosed

	// ErrNoLoader means that a key had to be loaded, but the call's loader was nil and the cache has neither
	// [Options.Load] nor [Options.LoadMany]. It starts no back-off.
	ErrNoLoader = engine.ErrNoLoader
)

// RetryAfter wraps a loader's error so that the fleet leaves the key alone for d, in place of the usual back-off.
// It returns nil for a nil err.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &engine.RetryError{Err: err, Wait: min(d, engine.Longest)}
}

// RetryIn returns the wait that err carries: from [RetryAfter], or for [ErrBackoff] the time that was left until the
// next try when the error was returned. Of several that are joined, it returns the longest.
func RetryIn(err error) (time.Duration, bool) { return engine.RetryIn(err) }
