package corral

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// commit keeps what a run produced, unless an invalidation came first, and lands its flights. The store decides for the
// flights that have a claim there. The node decides for the rest, and for what the store would not take.
func (c *engine) commit(r *run) {
	offset := c.clock.Offset()
	var claimed []int
	for i, f := range r.flights {
		p := r.products[i]
		if p.draft != nil {
			c.date(p.draft, f.claim.Token, r.ended+offset, time.Duration(r.ended-r.began), r.head.Stamp)
			if p.TTL == 0 {
				c.counts.notKept.Add(1)
			}
		}
		if f.step == loadUnaided {
			c.commitLocally(r, i, offset)
		} else {
			claimed = append(claimed, i)
		}
	}
	if len(claimed) > 0 {
		c.commitToStore(r, claimed, offset)
	}
}

func (c *engine) commitToStore(r *run, claimed []int, offset int64) {
	// Callers who began before this tick may take a result that the calls below find to stand.
	ticket := c.clock.Tick()
	cover := c.cover(r, claimed)
	r.stopRenewing()
	claims := make([]*ledger.Claim, len(claimed))
	uncovered := make([]error, len(claimed))
	for n, i := range claimed {
		uncovered[n] = c.propose(r, i, cover, offset)
		claims[n] = &r.flights[i].claim
	}
	refusals := c.ledger.Commit(claims)

	var (
		committed []*flight
		sights    []*sight
	)
	for n, i := range claimed {
		f, p := r.flights[i], r.products[i]
		refusal := errors.Join(uncovered[n], refusals[&f.claim])
		if refusal != nil {
			c.counts.notKept.Add(1)
			c.log.Trouble("corral: the store would not keep a value", "key", f.key, "bytes", len(p.Data), "error", refusal)
		}
		switch {
		case !f.claim.Held:
			c.counts.refusedCommits.Add(1)
			c.land(f, c.answerOf(f, p, offset))
		case f.Err != nil:
			c.commitLocally(r, i, offset)
		case refusal != nil && !errors.Is(refusal, store.ErrTooLarge):
			f.fence = f.claim.Fence
			f.fence.ValueID = f.claim.Token // the mark that took the value's place
			c.commitLocally(r, i, offset)
		case f.claim.Result == nil && f.claim.Failed == nil:
			c.land(f, answer{err: p.err, ticket: anyone})
		default:
			f.pending = c.answerOf(f, p, offset)
			if p.draft != nil {
				f.entry = f.pending.entry // which spares decoding it again
			}
			committed, sights = append(committed, f), append(sights, &f.sight)
		}
	}

	// The node reads its own write as it would anybody's, and so learns whether a tag or a Clear has killed it.
	c.absorb(context.Background(), sights, make([]ledger.Case, len(sights)), ticket)
	for _, f := range committed {
		switch a, e := &f.pending, f.entry; {
		case a.err != nil:
			a.ticket = anyone
		case f.dead:
			c.counts.refusedCommits.Add(1)
		case f.Err == nil && e.sameAs(a.entry) && !e.expired:
			a.ticket = ticket
		}
		c.land(f, f.pending)
	}
}

// cover gives the tags of the run's values records that outlast them.
func (c *engine) cover(r *run, claimed []int) ledger.Cover {
	var tags []string
	var life time.Duration
	for _, i := range claimed {
		if d := r.products[i].draft; d != nil {
			tags, life = append(tags, d.Tags...), max(life, d.life())
		}
	}
	if life == 0 {
		return nil
	}
	return c.ledger.Cover(context.Background(), tags, r.head.Stamp, life)
}

// propose says what flight i's claim is to write. It returns an error if the value's tags keep it out of the store.
func (c *engine) propose(r *run, i int, cover ledger.Cover, offset int64) (err error) {
	f, p := r.flights[i], r.products[i]
	switch {
	case !f.claim.Held:
	case p.err != nil:
		if c.startsBackoff(p.err) {
			f.claim.Failed = func(run record.Failure) record.Failure { return failAgain(run, r.ended+offset, p.err) }
		}
	default:
		var tagsAt int64
		if tagsAt, err = cover.Of(p.Tags); err == nil && len(p.Tags) > 0 {
			err = r.headErr // with a stamp from memory, the value could be dead on arrival time after time
		}
		c.suspect(p.draft, max(f.record().InvalidatedAt, r.head.ClearedAt, tagsAt), f.loadingSince+offset)
		if f.claim.Result = &p.Value; err != nil {
			f.claim.Result = ledger.Unkept(&p.Value)
		}
	}
	return err
}

// suspect applies OriginLag to a draft whose load began at began. Times are Unix nanoseconds.
func (c *engine) suspect(d *draft, invalidatedAt, began int64) {
	// An invalidation that the load has outlived came before it, whatever the clock that dated it says.
	if until := min(invalidatedAt, began) + int64(c.opts.OriginLag); began < until {
		d.Suspect(until)
	}
}

func (c *engine) startsBackoff(err error) bool {
	return c.row.leases && !errors.Is(err, ErrOverloaded) && !errors.Is(err, ErrClosed) && !errors.Is(err, errNoLoader)
}

func failAgain(run record.Failure, now int64, err error) record.Failure {
	wait, _ := RetryIn(err)
	return run.Next(now, err.Error(), wait)
}

// answerOf returns a product as an answer for those who began before its load did, whom no invalidation can have
// preceded.
func (c *engine) answerOf(f *flight, p product, offset int64) answer {
	a := answer{err: p.err, loaded: true, ticket: f.loadingSince}
	if p.draft != nil {
		served := *p.draft
		served.TTL = max(served.TTL, 1) // even what is not kept is an answer
		a.entry = c.entryOf(&f.sight, &served, offset, c.clock.Now())
	}
	return a
}

// commitLocally keeps product i in the node's own table, and lands its flight.
func (c *engine) commitLocally(r *run, i int, offset int64) {
	f, p := r.flights[i], r.products[i]
	var failure record.Failure
	backsOff := p.err != nil && c.startsBackoff(p.err)
	if backsOff {
		if f.entry != nil {
			failure = f.entry.failure
		}
		failure = failAgain(failure, c.clock.Now(), p.err)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	var e *entry
	if p.draft != nil {
		if at := c.invalidatedAt(f, p.Tags); at != 0 {
			c.suspect(p.draft, at+offset, f.loadingSince+offset)
		}
		if f.expiredAt > f.loadingSince {
			p.Expire(p.At)
		}
		e = c.entryOf(&f.sight, p.draft, offset, c.clock.Now())
	} else if e = c.local(c.table.get(f.key)); e != nil && backsOff {
		e = e.clone(c.types)
	} else {
		e = c.emptyEntry(&f.sight, r.head.Stamp)
	}
	if backsOff {
		e.failure = failure
	}
	e.ticket.CompareAndSwap(0, f.loadingSince)

	a, standing := c.answerOf(f, p, offset), c.local(e)
	if f.doomed() || standing == nil {
		c.counts.refusedCommits.Add(1)
		c.landLocked(f, a)
		return
	}
	if p.draft != nil || backsOff {
		c.pin(f, e)
		c.hold(f.key, e, anyone)
	}
	// With a store, callers who joined late go round again, since the store may be back and know better.
	if p.err != nil || c.ledger == nil && !standing.expired {
		a.ticket = anyone
	}
	c.landLocked(f, a)
}

// pin lets an entry outlast the next look at the store, if that is up and merely would not take it. What a node made
// while the store was down is not trusted once it is back.
func (c *engine) pin(f *flight, e *entry) {
	if old := e.source; old != nil {
		e.source = &source{key: old.key, name: old.name, value: old.value, tags: old.tags, fence: f.fence}
		// "No record" is a weak fence, since a tombstone can be evicted. Only a full store leaves no other choice.
		e.source.private = f.fenced && !errors.Is(f.Err, link.ErrDown) &&
			(f.fence.Era != 0 || errors.Is(f.Err, link.ErrRefused))
	}
}

// invalidatedAt returns the tick of the last invalidation that this node knows of, for a key with those tags.
func (c *engine) invalidatedAt(f *flight, tags []string) int64 {
	at := max(c.board.All.Invalidated(), c.slot(f.key, f.Key).Invalidated())
	for _, tag := range c.tagKeys(tags) {
		at = max(at, c.board.Tag(tag).Invalidated())
	}
	return at
}
