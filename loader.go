package corral

import (
	"context"

	"github.com/corral/corral/internal/engine"
)

// loadOne and loadMany are the two kinds of loader. They implement [engine.Loader].
type (
	loadOne[K comparable, V any]  func(context.Context, K) (V, error)
	loadMany[K comparable, V any] func(context.Context, []K) (map[K]V, error)
)

// orOwn returns nil for a nil function, which the engine takes for the cache's own loader.
func (f loadOne[K, V]) orOwn() engine.Loader {
	if f == nil {
		return nil
	}
	return f
}

func (f loadOne[K, V]) Load(ctx context.Context, keys []any, saysNotFound func(error) bool) (engine.LoadResult, error) {
	value, err := f(ctx, keyAs[K](keys[0]))
	switch {
	case err == nil:
		return engine.LoadResult{Keys: []engine.KeyResult{{Value: box(value)}}}, nil
	case saysNotFound(err):
		return engine.LoadResult{Keys: []engine.KeyResult{{}}}, nil
	}
	return engine.LoadResult{}, sealKeyErrors(err)
}

func (loadOne[K, V]) TakesOneKey() bool { return true }

func (f loadMany[K, V]) orOwn() engine.Loader {
	if f == nil {
		return nil
	}
	return f
}

func (f loadMany[K, V]) Load(
	ctx context.Context, keys []any, saysNotFound func(error) bool,
) (engine.LoadResult, error) {
	// A key comes twice if its callers share no flight, as under Naive.
	distinct := make([]K, 0, len(keys))
	asked := make(map[K]bool, len(keys))
	for _, key := range keys {
		if k := keyAs[K](key); !asked[k] {
			distinct = append(distinct, k)
			asked[k] = true
		}
	}
	found, err := f(ctx, distinct)
	failed := readBatchError[K](err)
	if err != nil && !failed.hasKeyErrors {
		return engine.LoadResult{}, sealKeyErrors(err)
	}
	rest := joinErrors(failed.rest...)
	if rest != nil && len(found) == 0 && len(failed.byKey) == 0 {
		return engine.LoadResult{}, rest // it says nothing of any one key
	}

	result := engine.LoadResult{Keys: make([]engine.KeyResult, len(keys))}
	for i, key := range keys {
		value, ok := found[keyAs[K](key)]
		own := failed.byKey[keyAs[K](key)]
		switch {
		case ok && own == nil:
			result.Keys[i].Value = box(value)
		case saysNotFound(own):
			result.Keys[i].Err = rest
		default:
			result.Keys[i].Err = joinErrors(own, rest)
		}
	}
	for key := range found {
		if !asked[key] {
			result.Unasked = append(result.Unasked, key)
		}
	}
	for key := range failed.byKey {
		if _, counted := found[key]; !asked[key] && !counted {
			result.Unasked = append(result.Unasked, key)
		}
	}
	return result, nil
}

func (loadMany[K, V]) TakesOneKey() bool { return false }
