package corral

import (
	"hash/maphash"
	"iter"
	"math"

	"github.com/maypok86/otter/v2"

	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/random"
)

// A table is a node's entries. It implements [engine.Table].
type table[K comparable] struct {
	entries *otter.Cache[K, *engine.Entry]
	front   front[K]
}

// newTable returns a table that does not expire its entries: that would cost every hit a second reading of the clock,
// and every entry three more words. The engine's sweep does it instead.
func newTable[K comparable](maxEntries int, maxBytes int64) (t *table[K], err error) {
	t = &table[K]{front: front[K]{seed: maphash.MakeSeed()}}
	o := &otter.Options[K, *engine.Entry]{
		MaximumSize:      maxEntries,
		OnAtomicDeletion: func(e otter.DeletionEvent[K, *engine.Entry]) { t.front.remove(e.Key, e.WasEvicted()) },
	}
	if maxBytes > 0 {
		// One weight keeps both bounds if no entry weighs less than its share. Weights have 32 bits, hence the unit.
		unit := maxBytes>>30 + 1
		total := maxBytes / unit
		share := (total-1)/int64(maxEntries) + 1
		o.MaximumSize, o.MaximumWeight = 0, uint64(total)
		o.Weigher = func(_ K, e *engine.Entry) uint32 {
			return uint32(min(max(share, (int64(e.Size())+unit-1)/unit), math.MaxUint32))
		}
	}
	t.entries, err = otter.New(o)
	return t, err
}

// get returns a key's entry for a caller. One read in 64 always goes to otter, so that its policy knows which keys are
// busy, and puts the key in front. It seldom displaces another key there, since that allocates.
func (t *table[K]) get(key K) *engine.Entry {
	e, taken := t.front.find(key)
	inFront, draw := e != nil, random.Uint64()
	if inFront && draw%64 != 0 {
		return e
	}
	if e, _ = t.entries.GetIfPresent(key); e != nil && !inFront && (!taken && draw%64 == 0 || draw%1024 == 0) {
		entries := t.entries.EstimatedSize()
		t.entries.ComputeIfPresent(key, func(e *engine.Entry) (*engine.Entry, otter.ComputeOp) {
			t.front.put(key, e, entries)
			return nil, otter.CancelOp
		})
	}
	return e
}

func (t *table[K]) Get(key any) *engine.Entry {
	e, _ := t.entries.GetIfPresent(keyAs[K](key))
	return e
}

func (t *table[K]) Peek(key any) *engine.Entry {
	e, _ := t.entries.GetEntryQuietly(keyAs[K](key))
	return e.Value
}

func (t *table[K]) Update(key any, change func(*engine.Entry) *engine.Entry) {
	t.entries.Compute(keyAs[K](key), func(old *engine.Entry, _ bool) (*engine.Entry, otter.ComputeOp) {
		switch e := change(old); e {
		case old:
			return nil, otter.CancelOp
		case nil:
			return nil, otter.InvalidateOp
		default:
			return e, otter.WriteOp
		}
	})
}

func (t *table[K]) All() iter.Seq2[any, *engine.Entry] {
	return func(yield func(any, *engine.Entry) bool) {
		t.entries.All()(func(key K, e *engine.Entry) bool { return yield(key, e) })
	}
}

func (t *table[K]) Clear() { t.entries.InvalidateAll() }
