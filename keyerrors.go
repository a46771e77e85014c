package corral

import (
	"errors"
	"fmt"
	"slices"

	"github.com/corral/corral/internal/engine"
)

// KeyErrors is the error with which a batch loader fails some of its keys. The values of the others stand. An entry
// counts even if the key has a value too, [ErrNotFound] or [Options.NotFound] in it means what leaving the key out
// does, and an empty KeyErrors is success. Each caller gets its own key's error, never the KeyErrors.
//
// It may be wrapped, also by [RetryAfter], and joined with others. If it is joined with an error of any other type, the
// keys without a value fail with that error, and none is taken for not found.
type KeyErrors[K comparable] map[K]error //nolint:errname // it is many errors

// Error says how many keys failed, and describes one of them.
func (e KeyErrors[K]) Error() string {
	var first string
	for key, err := range e {
		if text := fmt.Sprintf(", such as %v: %v", key, err); first == "" || text < first {
			first = text
		}
	}
	return fmt.Sprintf("corral: keys failed to load (%d)%s", len(e), first)
}

// anyKeyErrors is a KeyErrors of any key type.
type anyKeyErrors interface {
	Error() string // with error embedded, "go doc" would list New and the other constructors apart from their types
	isKeyErrors()
}

func (KeyErrors[K]) isKeyErrors() {}

// sealKeyErrors prepares an error for the callers of a key that has failed. A KeyErrors in it is not about their keys.
// If one of them is a batch loader and hands it on, the keys that it does not list must not count as not found.
func sealKeyErrors(err error) error {
	if _, ok := errors.AsType[anyKeyErrors](err); ok {
		return engine.Sealed(err)
	}
	return err
}

// batchErrors is the error of a batch loader, taken apart.
type batchErrors[K comparable] struct {
	hasKeyErrors bool
	byKey        map[K]error // the entries of all its KeyErrors, but for those that are nil
	rest         []error     // the parts that are no KeyErrors
}

func readBatchError[K comparable](err error) (b batchErrors[K]) {
	if err != nil {
		b.byKey = map[K]error{}
		b.add(err, nil)
	}
	return b
}

// add takes in one part. retry is the outermost RetryAfter around it, or nil.
func (b *batchErrors[K]) add(err error, retry *engine.RetryError) {
	forCallers := func(err error) error {
		if retry != nil {
			return &engine.RetryError{Err: sealKeyErrors(err), Wait: retry.Wait, OfSource: retry.OfSource}
		}
		return sealKeyErrors(err)
	}
	switch e := err.(type) { //nolint:errorlint // the parts follow
	case KeyErrors[K]:
		b.hasKeyErrors = true
		for key, keyErr := range e {
			if keyErr != nil {
				b.byKey[key] = joinErrors(b.byKey[key], forCallers(keyErr))
			}
		}
		return
	case *engine.RetryError:
		if retry == nil {
			retry = e
		}
	}
	parts := engine.Parts(err)
	if _, inside := errors.AsType[KeyErrors[K]](err); !inside || len(parts) == 0 {
		b.rest = append(b.rest, forCallers(err))
		return
	}
	for _, part := range parts {
		b.add(part, retry)
	}
}

// joinErrors is errors.Join, but returns a lone error as it is.
func joinErrors(errs ...error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}
