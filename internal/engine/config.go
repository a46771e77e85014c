package engine

import (
	"context"
	"iter"
	"log/slog"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// Longest caps every duration, so that sums of them cannot overflow.
const Longest = 10 * 365 * 24 * time.Hour

// Config is corral.Options, checked and with its defaults, which documents the fields.
type Config struct {
	Name                                     string
	Version                                  record.Version
	Store                                    store.Store
	Group                                    *Group // nil for a lone cache
	Strategy                                 *policy.Strategy
	TTL, StaleFor, StaleIfError, NotFoundTTL time.Duration
	SoftTimeout, OriginLag, NearTTL          time.Duration
	LoadTimeout, LeaseTTL, StoreTimeout      time.Duration
	Beta, Jitter                             float64
	MaxEntries                               int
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

// A Boxed value is a *V of the cache that it came from. One that is from [Types.Decode], and so in an entry of a cache
// with a store, points to whatever that cache holds of a value.
type Boxed unsafe.Pointer

// Types is the steps and options that depend on a cache's K and V.
type Types interface {
	KeyText(key any) (string, error)
	Tags(key any) []string
	Adapt(key any, value Boxed, p Policy) Policy
	Encode(value Boxed) ([]byte, error)
	// Decode returns what the node is to hold of a value. earlier says that data is from record.Version's earlier name.
	Decode(data []byte, earlier bool) (held Boxed, err error)

	// NewEntry returns a zero Entry with a copy of held right behind it. No entry is made in any other way.
	NewEntry(held Boxed) *Entry
	Size(key any, held Boxed, encoded []byte) (int, error)
	// Previous returns what corral.Previous finds in a loader's context, given the value that is being replaced.
	Previous(held Boxed) any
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
	// TakesOneKey reports whether it is no batch loader.
	TakesOneKey() bool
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
