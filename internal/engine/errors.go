package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/internal/limit"
)

// Package corral exports and documents the first seven.
var (
	ErrNotFound   = errors.New("corral: not found")
	ErrMiss       = errors.New("corral: miss")
	ErrBackoff    = errors.New("corral: backing off")
	ErrOverloaded = errors.New("corral: overloaded")
	ErrStore      = errors.New("corral: store failed")
	ErrClosed     = errors.New("corral: closed")
	ErrNoLoader   = errors.New("corral: the loader is nil")

	errOwnKey = errors.New("corral: a loader read the key that it is loading")
	errNaNKey = errors.New("corral: a key is not equal to itself")
	errGoexit = errors.New("corral: the loader called runtime.Goexit")
)

// A RetryError says how long to wait before the next try.
type RetryError struct {
	Err  error
	Wait time.Duration

	// OfSource says that a loader got it from a read of another key. The wait is that key's, not the loader's.
	OfSource bool
}

func (e *RetryError) Error() string { return e.Err.Error() }

func (e *RetryError) Unwrap() error { return e.Err }

// A pausedError is a back-off of the whole Limiter.
type pausedError struct{ pause *limit.PausedError }

func (e pausedError) Error() string { return fmt.Sprintf("%v: %v", ErrBackoff, e.pause) }

func (e pausedError) Is(target error) bool { return target == ErrBackoff }

func storeError(err error) error { return fmt.Errorf("%w: %w", ErrStore, err) }

// readError is the error of a read that needs the store, and could not reach it.
func (n *Node) readError(err error) error { return n.asFailure(storeError(err)) }

// isOriginFailure reports whether some part of a load's error says anything about the origin.
func isOriginFailure(err error) bool { return err != nil && !everyPart(err, originWasNotAsked) }

func originWasNotAsked(err error) bool {
	_, paused := errors.AsType[pausedError](err)
	return paused || errors.Is(err, ErrOverloaded) || errors.Is(err, ErrClosed) || errors.Is(err, ErrNoLoader)
}

// onlyClosed reports whether a load ended for no other reason than a Close.
func onlyClosed(err error) bool { return everyPart(err, isAny(ErrClosed)) }

// panicError describes a panic in the user's code.
func panicError(recovered any, doing string) error {
	if err, ok := recovered.(error); ok {
		return fmt.Errorf("corral: panic in %s: %w", doing, err)
	}
	return fmt.Errorf("corral: panic in %s: %v", doing, recovered)
}
