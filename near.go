package corral

import (
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/stamp"
)

const (
	sweepEvery = time.Minute
	maxRecheck = 4096 // near copies queued to be confirmed; beyond that, a reader confirms its own when it runs out
)

// hit is the fast path of a read: it reports whether e is a fresh value that can be served with nothing more to do.
// If not, the read goes on with the random number u.
func (c *engine) hit(e *entry) (now int64, u float64, ok bool) {
	if e == nil || e.holds != found || c.ledger != nil && c.opts.NearTTL == 0 {
		return 0, draw(), false
	}
	if now = c.clock.Now(); now >= e.fresh || !c.trusts(e, now) {
		return 0, draw(), false
	}
	if c.row.mayBeDue(&e.state, now) {
		if u = draw(); c.row.due(&e.state, now, c.opts.Beta, u) {
			return 0, u, false
		}
	}
	c.counts.reads.Add(uint8(c.hitOutcome()))
	return now, 0, true
}

// hitOutcome is the outcome of a fresh value from the node's own memory.
func (c *engine) hitOutcome() Outcome {
	if c.ledger == nil {
		return Hit
	}
	return NearHit
}

// trusts reports whether e may be used as it is, without asking the store. It has a copy that is half way through
// NearTTL confirmed in the background, so that the readers of a busy key never have to.
func (c *engine) trusts(e *entry, now int64) bool {
	ticket := e.ticket.Load()
	if c.board.Latest() > ticket && e.last(stamp.Changed, &c.board.All) > ticket {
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
		case c.recheck <- e:
		default:
		}
	}
	return true
}

// local returns e as it stands by what this node alone knows: expired, or nil, if a change has been stamped on it.
func (c *engine) local(e *entry) *entry {
	if e == nil {
		return nil
	}
	ticket := e.ticket.Load()
	if e.last(stamp.Deleted, &c.board.All) > ticket {
		return nil
	}
	if at := e.last(stamp.Expired, &c.board.All); at > ticket {
		return e.expiredAt(min(at, c.clock.Now()), c.types)
	}
	return e
}

// hold makes e the key's entry, unless the one there has a later ticket. An e that is nil, or of no use, removes it.
func (c *engine) hold(key any, e *entry, ticket int64) {
	c.table.update(key, func(old *entry) *entry {
		switch {
		case old != nil && old.ticket.Load() > ticket:
			return old
		case e == nil || e.holds == nothing && e.failure.Count == 0:
			return nil
		}
		return e
	})
}

// tend is the engine's one standing goroutine. It confirms near copies and drops entries that have ended.
func (c *engine) tend() {
	sweep := time.NewTicker(sweepEvery)
	defer sweep.Stop()
	for {
		select {
		case e := <-c.recheck:
			sights := []*sight{sightOf(e)}
			for range len(c.recheck) {
				sights = append(sights, sightOf(<-c.recheck))
			}
			c.look(c.ctx, sights)
		case <-sweep.C:
			c.sweep()
		case <-c.ctx.Done():
			return
		}
	}
}

func sightOf(e *entry) *sight {
	return &sight{key: e.source.key, entry: e, Cell: link.Cell{Key: e.source.name}}
}

func (c *engine) sweep() {
	now := c.clock.Now()
	ended := func(e *entry) bool {
		e = c.local(e)
		return e == nil || now >= max(e.heldUntil(), e.failure.End())
	}
	for key, e := range c.table.all() {
		if ended(e) {
			c.table.update(key, func(current *entry) *entry {
				if current == e {
					return nil
				}
				return current
			})
		}
	}
}
