package corral

import (
	"context"
	"slices"
	"time"

	"github.com/corral/corral/internal/codecinfo"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/engine/policy"
)

// This file, loader.go, table.go and values.go join a Cache to its engine, which knows nothing of K and V.

// handle is embedded under this name so that it is no exported field.
type handle = engine.Handle

// config returns the options that the engine reads.
func (o *Options[K, V]) config() engine.Config {
	cfg := engine.Config{
		Name: o.Name, Store: o.Store, Strategy: &policy.Strategies[o.Strategy],
		TTL: o.TTL, StaleFor: o.StaleFor, StaleIfError: o.StaleIfError, NotFoundTTL: o.NotFoundTTL,
		SoftTimeout: o.SoftTimeout, OriginLag: o.OriginLag, NearTTL: o.NearTTL,
		LoadTimeout: o.LoadTimeout, LeaseTTL: o.LeaseTTL, StoreTimeout: o.StoreTimeout,
		Beta: o.Beta, Jitter: o.Jitter, RequireStore: o.RequireStore, Logger: o.Logger,
		BatchWindow: o.BatchWindow, KeepWarm: o.KeepWarm, NotFound: o.NotFound, MaxEntries: o.MaxEntries,
	}
	if o.Group != nil {
		cfg.Group = o.Group.shared
	}
	if o.Limiter != nil {
		cfg.Limiter = o.Limiter.slots
	}
	if o.Load != nil {
		cfg.Loader = loadOne[K, V](o.Load)
	} else if o.LoadMany != nil {
		cfg.Loader, cfg.MaxBatch = loadMany[K, V](o.LoadMany), o.MaxBatch
	}
	return withObserver(cfg, *o.Observer)
}

func withObserver(cfg engine.Config, o Observer) engine.Config {
	if o.Load != nil {
		cfg.OnLoad = func(ctx context.Context, s engine.LoadStart) (context.Context, func(engine.LoadEnd)) {
			start := LoadStart{Name: cfg.Name, Keys: s.Keys, Cause: Cause(s.Cause), Background: s.Background}
			ctx, end := o.Load(ctx, start)
			if end == nil {
				return ctx, nil
			}
			return ctx, func(e engine.LoadEnd) {
				end(LoadEnd{Duration: e.Duration, Err: e.Err, Callers: e.Callers, Queued: e.Queued})
			}
		}
	}
	if o.Wait != nil {
		cfg.OnWait = func(ctx context.Context, waited time.Duration, outcome engine.Outcome) {
			o.Wait(ctx, Wait{Name: cfg.Name, Duration: waited, Outcome: Outcome(outcome)})
		}
	}
	return cfg
}

func box[V any](value V) engine.Boxed { return engine.Boxed(&value) }

func unbox[V any](b engine.Boxed) (value V) {
	if b != nil {
		value = *(*V)(b)
	}
	return value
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

// types implements [engine.Types].
type types[K comparable, V any] struct {
	opts   *Options[K, V]
	text   func(K) (string, error)
	codec  codecinfo.Info
	values *values[V]
}

func (t types[K, V]) KeyText(key any) (string, error) { return t.text(keyAs[K](key)) }

func (t types[K, V]) Tags(key any) []string {
	if t.opts.Tags == nil {
		return nil
	}
	return slices.Clone(t.opts.Tags(keyAs[K](key))) // which Adapt may append to
}

func (t types[K, V]) Adapt(key any, value engine.Boxed, p engine.Policy) engine.Policy {
	if t.opts.Adapt == nil {
		return p
	}
	adapted := Policy(p) // only this copy escapes to the heap
	t.opts.Adapt(keyAs[K](key), unbox[V](value), &adapted)
	return engine.Policy(adapted)
}

func (t types[K, V]) Encode(value engine.Boxed) ([]byte, error) {
	return t.values.encode(unbox[V](value))
}

func (t types[K, V]) Decode(data []byte, earlier bool) (engine.Boxed, error) {
	return t.values.decode(encoded{data, earlier})
}

func (t types[K, V]) NewEntry(held engine.Boxed) *engine.Entry { return t.values.newEntry(held) }

func (t types[K, V]) Size(key any, held engine.Boxed, encoded []byte) (int, error) {
	switch {
	case t.opts.Size != nil && t.opts.MaxBytes != 0:
		value, err := t.values.forCaller(held)
		if err != nil {
			return 0, err
		}
		return t.opts.Size(keyAs[K](key), value), nil
	case t.codec.Size != nil:
		return t.codec.Size(encoded), nil
	default:
		return len(encoded), nil
	}
}

func (t types[K, V]) Previous(held engine.Boxed) any {
	return func() (V, error) { return t.values.forCaller(held) }
}
