package corral

import (
	"iter"
	"math"

	"github.com/maypok86/otter/v2"
)

// A table is the node's bounded map of entries.
type table interface {
	get(key any) *entry
	// update replaces the key's entry, in one step, by what change makes of it. nil is no entry.
	update(key any, change func(*entry) *entry)
	all() iter.Seq2[any, *entry]
	clear()
	len() int
}

type tableOf[K comparable] struct{ *otter.Cache[K, *entry] }

// newTable returns a table that does not expire its entries: that would cost every hit a second reading of the clock,
// and every entry three more words. The engine's sweep does it instead.
func newTable[K comparable](maxEntries int, maxBytes int64) (t tableOf[K], err error) {
	o := &otter.Options[K, *entry]{MaximumSize: maxEntries}
	if maxBytes > 0 {
		// One weight keeps both bounds if no entry weighs less than its share. Weights have 32 bits, hence the unit.
		unit := maxBytes>>30 + 1
		total := maxBytes / unit
		share := (total-1)/int64(maxEntries) + 1
		o.MaximumSize, o.MaximumWeight = 0, uint64(total)
		o.Weigher = func(_ K, e *entry) uint32 {
			return uint32(min(max(share, (int64(e.size)+unit-1)/unit), math.MaxUint32))
		}
	}
	t.Cache, err = otter.New(o)
	return t, err
}

func (t tableOf[K]) get(key any) *entry {
	e, _ := t.GetIfPresent(keyAs[K](key))
	return e
}

func (t tableOf[K]) update(key any, change func(*entry) *entry) {
	t.Compute(keyAs[K](key), func(old *entry, _ bool) (*entry, otter.ComputeOp) {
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

func (t tableOf[K]) all() iter.Seq2[any, *entry] {
	return func(yield func(any, *entry) bool) {
		t.All()(func(key K, e *entry) bool { return yield(key, e) })
	}
}

func (t tableOf[K]) clear() { t.InvalidateAll() }

func (t tableOf[K]) len() int { return t.EstimatedSize() }
