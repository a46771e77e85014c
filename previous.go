package corral

import (
	"context"
	"reflect"
	"sync/atomic"

	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/reflectutil"
)

// Previous returns, inside a loader of one key, the value that the load will replace. Use it to ask the origin only
// whether anything has changed.
//
// A loader that returns this value keeps its tags and sources, beside any that it names anew. One that returns anything
// else has only those that it names. An equal copy counts as this value only where callers get copies: with a store,
// and without Options.Shared.
//
// It reports false once the value is past its TTL and each of StaleFor, StaleIfError and [Policy.KeepFor]; if it was
// deleted; if one of its sources has been expired, or was in doubt when it was built; and in a batch loader.
func Previous[V any](ctx context.Context) (value V, ok bool) {
	p, ok := engine.PreviousOf(ctx).(*previous[V])
	if !ok {
		return value, false
	}
	value, err := p.values.forCaller(p.held)
	if err != nil {
		return value, false
	}
	p.given.Store(new(value))
	return value, true
}

// previous implements [engine.Previous].
type previous[V any] struct {
	values *values[V]
	held   engine.Boxed
	given  atomic.Pointer[V] // what Previous last returned
}

func (p *previous[V]) Gave(value engine.Boxed) bool {
	given := p.given.Load()
	if given == nil {
		return false
	}
	returned := (*V)(value)
	if reflectutil.Identical(reflect.ValueOf(given).Elem(), reflect.ValueOf(returned).Elem()) {
		return true
	}
	// A shared value may have parts that its callers change under a lock, so nothing here may look inside it.
	return !p.values.needNoCopy() && reflect.DeepEqual(given, returned)
}
