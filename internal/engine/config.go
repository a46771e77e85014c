package engine

import (
	"context"
	"iter"
	"log/slog"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/store"
)

// Longest caps every duration, so that sums of them cannot overflow.
const Longest = 10 * 365 * 24 * time.Hour

// Config is corral.Options, checked and with its defaults, which documents the fields.
type Config struct {
	Name, Version                            string
	Store                                    store.Store
	Group                                    *Group // nil for a lone cache
	Strategy                                 *policy.Strategy
	TTL, StaleFor, StaleIfError, NotFoundTTL time.Duration
	SoftTimeout, OriginLag, NearTTL          time.Duration
	LoadTimeout, LeaseTTL, StoreTimeout      time.Duration
	Beta, Jitter                             float64
	NotFound                                 error
	RequireStore                             bool
	Limiter                                  *limit.Limiter
	Logger                                   *slog.Logger

	Loader                Loader // Options.Load or LoadMany, or nil
	MaxBatch              int    // 0 unless it is LoadMany
	BatchWindow, KeepWarm time.Duration

	// corral.Observer's hooks. Each may be nil.
	OnLoad func(context.Context, LoadStart) (context.Context, func(LoadEnd))
	OnWait func(ctx context.Context, waited time.Duration, outcome Outcome)

	Types Types
	Table Table

	HugeValues bool // as the codec says; see huge.go

	// OmittedKeyFields names the parts of the key type that its text leaves out.
	OmittedKeyFields []string
}

// LoadStart is corral.LoadStart.
type LoadStart struct {
	Keys       int
	Cause      Cause
	Background bool
}

// LoadEnd is corral.LoadEnd.
type LoadEnd struct {
	Duration time.Duration
	Err      error
	Callers  []context.Context
	Queued   time.Duration
}

// Policy is corral.Policy.
type Policy struct {
	TTL, StaleFor, StaleIfError, KeepFor time.Duration
	Tags                                 []string
}

// A Boxed value is a *V of the cache that it came from.
type Boxed unsafe.Pointer

// Types is the steps and options that depend on a cache's K and V.
type Types interface {
	KeyText(key any) (string, error)
	// NewEntry returns a zero Entry with a copy of the value right behind it. No entry is made in any other way.
	NewEntry(value Boxed) *Entry
	Tags(key any) []string
	Adapt(key any, value Boxed, p Policy) Policy
	Marshal(value Boxed) ([]byte, error)
	Unmarshal(data []byte) (Boxed, error)
	// Changed names the fields in which a value came back from the codec changed. fields is empty if there are none.
	Changed(original, decoded Boxed) (typeName, fields string)
	Size(key any, value Boxed, encoded []byte) int
}

// A Table is the node's bounded map of entries.
type Table interface {
	Get(key any) *Entry
	// Peek is Get, but does not count as a use of the entry.
	Peek(key any) *Entry
	// Update replaces the key's entry, in one step, by what change makes of it. nil is no entry.
	Update(key any, change func(*Entry) *Entry)
	All() iter.Seq2[any, *Entry]
	Clear()
}

// A Loader is a user's function, of either kind.
type Loader interface {
	// Load returns what it made of the keys, or an error that fails them all. saysNotFound tells it which of the user's
	// errors for one key are no failures.
	Load(ctx context.Context, keys []any, saysNotFound func(error) bool) (LoadResult, error)
	// Previous returns what corral.Previous finds in the loader's context, given the value that is being replaced.
	Previous(Boxed) any
}

// A LoadResult is what one call of a loader made of its keys.
type LoadResult struct {
	Keys    []KeyResult // one for each key that it was asked for
	Unasked []any       // other keys that it answered under
}

// A KeyResult is a loader's value for one key, or its error. With neither, the key was not found.
type KeyResult struct {
	Value Boxed
	Err   error
}
