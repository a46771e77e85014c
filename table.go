package corral

import (
	"math"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/stamp"
)

const (
	sweepEvery = time.Minute
	maxRecheck = 4096 // near copies queued to be confirmed; beyond that, a reader confirms its own when it runs out
)

// newTable returns the node's bounded map of entries. It does not expire them: that would cost every hit a second
// reading of the clock, and every entry three more words. The sweep does it instead.
func newTable[K comparable, V any](maxEntries int, maxBytes int64) (*otter.Cache[K, *entry[V]], error) {
	if maxBytes == 0 {
		return otter.New(&otter.Options[K, *entry[V]]{MaximumSize: maxEntries})
	}
	// One weight keeps both bounds if no entry weighs less than its share. Weights have 32 bits, hence the unit.
	unit := maxBytes>>30 + 1
	total := maxBytes / unit
	share := (total-1)/int64(maxEntries) + 1
	return otter.New(&otter.Options[K, *entry[V]]{
		MaximumWeight: uint64(total),
		Weigher: func(_ K, e *entry[V]) uint32 {
			return uint32(min(max(share, (int64(e.size)+unit-1)/unit), math.MaxUint32))
		},
	})
}

// held returns the key's entry, or nil.
func (c *Cache[K, V]) held(key K) *entry[V] {
	e, _ := c.table.GetIfPresent(key)
	return e
}

// hold makes e the key's entry, unless the one there has a later ticket. An e that is nil, or of no use, removes it.
func (c *Cache[K, V]) hold(key K, e *entry[V], ticket int64) {
	c.table.Compute(key, func(old *entry[V], ok bool) (*entry[V], otter.ComputeOp) {
		switch {
		case ok && old.ticket.Load() > ticket:
			return nil, otter.CancelOp
		case e == nil || e.holds == nothing && e.failure.Count == 0:
			return nil, otter.InvalidateOp
		}
		return e, otter.WriteOp
	})
}

// trusts reports whether e may be used as it is, without asking the store. It has a copy that is half way through
// NearTTL confirmed in the background, so that the readers of a busy key never have to.
func (c *Cache[K, V]) trusts(key K, e *entry[V], now int64) bool {
	ticket := e.ticket.Load()
	if e.last(stamp.Changed, &c.board.All) > ticket {
		return false
	}
	if c.ledger == nil {
		return true
	}
	age := time.Duration(max(now-ticket, 0))
	if age >= c.opts.NearTTL-c.opts.NearTTL/1024 { // ticks can run a little ahead of the time
		return false
	}
	if age >= c.opts.NearTTL/2 && !e.source.rechecking.Load() && !e.source.rechecking.Swap(true) {
		select {
		case c.recheck <- key:
		default:
		}
	}
	return true
}

// local returns e as it stands by what this node alone knows: expired, or nil, if a change has been stamped on it.
func (c *Cache[K, V]) local(e *entry[V]) *entry[V] {
	if e == nil {
		return nil
	}
	ticket := e.ticket.Load()
	if e.last(stamp.Deleted, &c.board.All) > ticket {
		return nil
	}
	if at := e.last(stamp.Expired, &c.board.All); at > ticket {
		return e.expiredAt(min(at, c.clock.Now()))
	}
	return e
}

// tend is the node's one standing goroutine. It confirms near copies and drops entries that have ended.
func (c *Cache[K, V]) tend() {
	sweep := time.NewTicker(sweepEvery)
	defer sweep.Stop()
	for {
		select {
		case key := <-c.recheck:
			sights := c.appendHeld(nil, key)
			for range len(c.recheck) {
				sights = c.appendHeld(sights, <-c.recheck)
			}
			c.look(c.ctx, sights)
		case <-sweep.C:
			c.sweep()
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *Cache[K, V]) appendHeld(sights []*sight[K, V], key K) []*sight[K, V] {
	if e := c.held(key); e != nil {
		sights = append(sights, &sight[K, V]{key: key, entry: e, Cell: link.Cell{Key: e.source.key}})
	}
	return sights
}

func (c *Cache[K, V]) sweep() {
	now := c.clock.Now()
	for key, e := range c.table.All() {
		if l := c.local(e); l == nil || now >= max(l.heldUntil(), l.failure.End()) {
			c.table.ComputeIfPresent(key, func(current *entry[V]) (*entry[V], otter.ComputeOp) {
				if current != e {
					return nil, otter.CancelOp
				}
				return nil, otter.InvalidateOp
			})
		}
	}
}
