package httpcache

import (
	"sync/atomic"

	"github.com/corral/corral"
)

const (
	// freeBytes of each body are outside the budget, so that large bodies cannot keep small ones from being cached.
	freeBytes = maxChunk

	// A body of up to smallBody is kept however much slow clients are holding.
	smallBody = 256 << 10
)

// A budget bounds the bodies that are in memory, besides those that the cache holds.
type budget struct {
	maxLoading, maxSending int64

	loading atomic.Int64 // on their way from the origin
	sending atomic.Int64 // whole, and on their way to clients, who keep them in memory even if they are evicted
}

// take takes n bytes for a body that is loading, if there is room, or with a negative n gives them back. A body that
// several clients are reading may go past the limit by half, since to give it up costs a request for each.
func (b *budget) take(n int64, shared bool) bool {
	limit := b.maxLoading
	if shared {
		limit += limit / 2
	}
	for {
		used := b.loading.Load()
		if n > 0 && used+n > limit {
			return false
		}
		if n == 0 || b.loading.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

// admits reports whether slow clients have left room for one more response of this size.
func (b *budget) admits(size int64) bool { return size <= smallBody || b.sending.Load() < b.maxSending }

// tryToSend calls startSending, unless that would add a body to more than slow clients may hold. Hits get only a
// quarter of the room, so that they alone never keep new responses from being cached.
func (b *budget) tryToSend(e *entry, outcome corral.Outcome) bool {
	limit := b.maxSending
	if outcome != corral.Loaded && outcome != corral.Shared {
		limit /= 4
	}
	if len(e.Stored.Body) > smallBody && e.clients.Load() == 0 && b.sending.Load() >= limit {
		return false
	}
	b.startSending(e)
	return true
}

// startSending counts an entry's body, once for all its clients, until each has called stopSending.
func (b *budget) startSending(e *entry) {
	if size := int64(len(e.Stored.Body)); size > smallBody && e.clients.Add(1) == 1 {
		b.sending.Add(size)
	}
}

func (b *budget) stopSending(e *entry) {
	if size := int64(len(e.Stored.Body)); size > smallBody && e.clients.Add(-1) == 0 {
		b.sending.Add(-size)
	}
}
