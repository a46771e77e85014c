package engine

import (
	"errors"
	"slices"
	"time"
)

// This file judges errors that have several parts. errors.Is is true if any one part is, which is too little to go by.

// Parts returns the errors that err itself wraps or joins.
func Parts(err error) []error {
	defer func() { _ = recover() }() // these methods may be those of a nil pointer

	var parts []error
	switch e := err.(type) { //nolint:errorlint // one step of unwrapping
	case interface{ Unwrap() []error }:
		parts = e.Unwrap()
	case interface{ WrappedErrors() []error }: // hashicorp/go-multierror
		parts = e.WrappedErrors()
	case interface{ Errors() []error }: // the aggregates of Kubernetes
		parts = e.Errors()
	case interface{ Unwrap() error }:
		parts = []error{e.Unwrap()}
	}
	return slices.DeleteFunc(slices.Clone(parts), func(part error) bool { return part == nil })
}

// causesOf is Parts, but also sees into a failedError.
func causesOf(err error) []error {
	if failed, ok := err.(*failedError); ok { //nolint:errorlint // one step of unwrapping
		return []error{failed.cause}
	}
	return Parts(err)
}

// everyPart reports whether test holds for err and for each of its parts, at any depth. test works as errors.Is does.
// An error that passes while none of its parts does, as by an Is method, speaks for those parts.
func everyPart(err error, test func(error) bool) bool {
	if !test(err) {
		return false
	}
	parts := causesOf(err)
	if !slices.ContainsFunc(parts, test) {
		return true
	}
	return !slices.ContainsFunc(parts, func(part error) bool { return !everyPart(part, test) })
}

// isAny returns a test of whether an error is one of the targets.
func isAny(targets ...error) func(error) bool {
	return func(err error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
}

// RetryIn returns the longest wait that a part of err asks for. A RetryError overrules those that it wraps.
func RetryIn(err error) (wait time.Duration, found bool) {
	return longestWait(err, func(*RetryError) bool { return true })
}

// ownWait is RetryIn for the waits that a loader asks for itself.
func ownWait(err error) (wait time.Duration, found bool) {
	return longestWait(err, func(r *RetryError) bool { return !r.OfSource })
}

// handsOnBackoff reports whether a loader's error has the back-off of a key that it read, and no wait of its own.
func handsOnBackoff(err error) bool {
	_, anyWait := RetryIn(err)
	_, own := ownWait(err)
	return anyWait && !own
}

func longestWait(err error, counts func(*RetryError) bool) (wait time.Duration, found bool) {
	if r, ok := err.(*RetryError); ok { //nolint:errorlint // the parts follow
		if !counts(r) {
			return 0, false
		}
		return r.Wait, true
	}
	if _, ok := errors.AsType[*RetryError](err); !ok {
		return 0, false
	}
	for _, part := range causesOf(err) {
		partWait, ok := longestWait(part, counts)
		if ok && (!found || partWait > wait) {
			wait = partWait
			found = true
		}
	}
	return wait, found
}
