package engine

import "errors"

// This file keeps "not found", which is a result, apart from the errors of loads that failed.

// A notFoundError is what callers get for a key that the origin does not have. It is both ErrNotFound and the origin's
// own error for that.
type notFoundError struct{ origin error }

// notFoundFor returns the error that a node with this Config.NotFound gives its callers.
func notFoundFor(origin error) error {
	if origin == nil || origin == ErrNotFound { //nolint:errorlint // one that wraps it is an error of its own
		return ErrNotFound
	}
	return &notFoundError{origin}
}

func (e *notFoundError) Error() string { return ErrNotFound.Error() }

// Is also accepts a target that wraps the origin's error, as pgx.ErrNoRows wraps sql.ErrNoRows. Only the fact that the
// key is missing is stored, so a node cannot tell which of the two the loader returned.
func (e *notFoundError) Is(target error) bool {
	return target == ErrNotFound || everyPart(target, isAny(e.origin))
}

func (e *notFoundError) Unwrap() error { return e.origin }

// saysNotFound reports whether a loader's error for one key means that the origin does not have it.
func (n *Node) saysNotFound(err error) bool { return everyPart(err, n.mentionsNotFound) }

func (n *Node) mentionsNotFound(err error) bool {
	return errors.Is(err, ErrNotFound) || n.cfg.NotFound != nil && errors.Is(err, n.cfg.NotFound)
}

// asFailure keeps the error of a load that failed from passing for not found. It returns any other error as it is.
func (n *Node) asFailure(err error) error {
	if !n.mentionsNotFound(err) {
		return err
	}
	hidden := []error{n.notFound}
	if nested, ok := errors.AsType[*notFoundError](err); ok { // of another cache, whose origin may have another error
		hidden = append(hidden, nested)
	}
	return &failedError{cause: err, hidden: hidden}
}

// failureFor returns a failed read's error for the loader that made the read, if any. If the loader hands it on, its
// cache must not take the failure for its own NotFound, nor the key's back-off for its own.
func failureFor(inside *runningLoader, err error) error {
	if inside == nil {
		return err
	}
	err = inside.node.asFailure(err)
	if wait, ok := RetryIn(err); ok {
		return &RetryError{Err: err, Wait: wait, OfSource: true}
	}
	return err
}

// Sealed returns a load's error in a form that [Parts] does not open. errors.Is and errors.As still see into it.
func Sealed(err error) error { return &failedError{cause: err} }

// A failedError is all that its cause is, but for what the hidden errors are.
type failedError struct {
	cause  error
	hidden []error
}

func (e *failedError) Error() string { return "corral: the load failed: " + e.cause.Error() }

func (e *failedError) Is(target error) bool {
	for _, hidden := range e.hidden {
		if errors.Is(hidden, target) {
			return false
		}
	}
	return errors.Is(e.cause, target)
}

func (e *failedError) As(target any) bool { return errors.As(e.cause, target) }
