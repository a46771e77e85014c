package corral

import (
	"slices"
	"unsafe"
)

// The engine is not generic. Go compiles generic code anew for each type, in each package that names it, and the engine
// would add seconds to a user's build for every kind of value that they cache. So keys are any, values are boxed, and
// the few steps that need K or V go through types, table and loader.

// A boxed value is a *V of the cache that it came from.
type boxed unsafe.Pointer

func box[V any](value V) boxed { return boxed(&value) }

func unbox[V any](b boxed) (value V) {
	if b != nil {
		value = *(*V)(b)
	}
	return value
}

func unboxResult[V any](r Result[boxed], err error) (Result[V], error) {
	value := unbox[V](r.Value)
	return Result[V]{Value: value, Age: r.Age, Stale: r.Stale, Refreshing: r.Refreshing, Outcome: r.Outcome}, err
}

// keyAs returns key as the K that it is, even if that is a nil interface.
func keyAs[K comparable](key any) K {
	k, _ := key.(K)
	return k
}

func keysAsAny[K comparable](keys []K) []any {
	all := make([]any, len(keys))
	for i, key := range keys {
		all[i] = key
	}
	return all
}

// types is the steps and options that depend on K and V.
type types interface {
	keyText(key any) (string, error)
	newEntry(value boxed) *entry
	tags(key any) []string
	adapt(key any, value boxed, p Policy) Policy
	marshal(value boxed) ([]byte, error)
	unmarshal(data []byte) (boxed, error)
	size(key any, value boxed, encoded int) int
}

type typesOf[K comparable, V any] struct {
	*Options[K, V]
	text func(K) (string, error)
}

func (t typesOf[K, V]) keyText(key any) (string, error) { return t.text(keyAs[K](key)) }

// newEntry puts the value right behind its entry, which spares every entry a word and a hit one trip to memory. No
// entry is made in any other way.
func (typesOf[K, V]) newEntry(value boxed) *entry {
	both := &struct {
		head entry
		tail V
	}{tail: unbox[V](value)}
	return &both.head
}

// value returns what newEntry put behind e. No padding comes between, since nothing is aligned more than e's ticket.
func (e *entry) value() boxed { return boxed(unsafe.Add(unsafe.Pointer(e), unsafe.Sizeof(*e))) }

func (t typesOf[K, V]) tags(key any) []string {
	if t.Tags == nil {
		return nil
	}
	return slices.Clone(t.Tags(keyAs[K](key))) // which Adapt may append to
}

func (t typesOf[K, V]) adapt(key any, value boxed, p Policy) Policy {
	if t.Adapt == nil {
		return p
	}
	adapted := p // only this copy escapes to the heap
	t.Adapt(keyAs[K](key), unbox[V](value), &adapted)
	return adapted
}

func (t typesOf[K, V]) marshal(value boxed) ([]byte, error) { return t.Codec.Marshal(unbox[V](value)) }

func (t typesOf[K, V]) unmarshal(data []byte) (boxed, error) {
	value, err := t.Codec.Unmarshal(data)
	return box(value), err
}

func (t typesOf[K, V]) size(key any, value boxed, encoded int) int {
	if t.Size == nil || t.MaxBytes == 0 {
		return encoded
	}
	return t.Size(keyAs[K](key), unbox[V](value))
}

// untyped returns the rest of the options.
func (o *Options[K, V]) untyped() Options[any, boxed] {
	return Options[any, boxed]{
		Name: o.Name, TTL: o.TTL, Store: o.Store, Strategy: o.Strategy, StaleFor: o.StaleFor,
		StaleIfError: o.StaleIfError, SoftTimeout: o.SoftTimeout, Beta: o.Beta, Jitter: o.Jitter,
		NotFoundTTL: o.NotFoundTTL, Version: o.Version, OriginLag: o.OriginLag, NearTTL: o.NearTTL, Limiter: o.Limiter,
		LoadTimeout: o.LoadTimeout, LeaseTTL: o.LeaseTTL, StoreTimeout: o.StoreTimeout, RequireStore: o.RequireStore,
		Logger: o.Logger, Observer: o.Observer,
	}
}
