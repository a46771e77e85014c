package corral

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/link"
)

// A read is one caller's way to one key's result.
type read struct {
	sight
	u float64

	// For this round.
	action action
	fresh  Outcome // what a fresh value counts as
	flight *flight // that it waits for
	leads  bool    // it started that flight

	waited  bool   // in an earlier round
	awaited *entry // the result of the last round's flight, which it joined too late to take on trust

	done   bool
	result Result[boxed]
	err    error
}

func (r *read) finish(result Result[boxed], err error) { r.done, r.result, r.err = true, result, err }

func (r *read) fail(err error) { r.finish(Result[boxed]{}, err) }

// serve finishes the read with the entry that it saw.
func (r *read) serve(now int64) {
	outcome := r.fresh
	switch fresh := now < r.entry.fresh; {
	case r.waited && fresh:
		outcome = Shared
	case r.waited:
		outcome = Fallback
	case !fresh:
		outcome = StaleHit
	}
	r.finish(r.entry.result(outcome, now))
}

// read is the one way to read: it finishes every read, in as many rounds as that takes.
//
// A caller takes a flight's answer only if that was confirmed after the caller began. Otherwise a load could begin, a
// Delete return, and a caller then join the flight and be handed what was deleted. Such a caller goes round again.
func (c *engine) read(ctx context.Context, reads []*read, load loader) {
	ticket := c.clock.Ticket()
	var waitingSince int64
	var waited *read
	for pending := reads; ; {
		now := c.consult(ctx, pending, c.row.shares)
		if pending = c.act(ctx, pending, load, now); len(pending) == 0 {
			break
		}
		if waited == nil {
			waited, waitingSince = pending[0], now
		}
		c.await(ctx, pending, ticket, waitingSince)
		if pending = slices.DeleteFunc(pending, func(r *read) bool { return r.done }); len(pending) == 0 {
			break
		}
		for _, r := range pending {
			r.waited, r.entry = true, c.table.get(r.key)
		}
	}
	for _, r := range reads {
		c.counts.reads.Add(uint8(r.result.Outcome))
	}
	if waited != nil {
		took := time.Duration(c.clock.Now() - waitingSince)
		c.counts.waitTime.Add(int64(took))
		if observe := c.opts.Observer.Wait; observe != nil {
			observe(ctx, Wait{Name: c.opts.Name, Duration: took, Outcome: waited.result.Outcome})
		}
	}
}

// consult sets each read's action, and returns the time that it decided at. It asks the store about the keys for which
// a near copy will not do, unless mayJoin lets it see that the key is cold and being loaded.
func (c *engine) consult(ctx context.Context, reads []*read, mayJoin bool) (now int64) {
	var room [1]*sight
	sights := room[:0]
	now = c.clock.Now()
	for _, r := range reads {
		r.ticket, r.Err, r.fresh = 0, nil, c.hitOutcome()
		if r.entry == nil && mayJoin && c.ledger != nil && c.isCold(&r.sight) {
			continue
		}
		if err := c.name(&r.sight); err != nil {
			r.fail(err)
		} else if r.entry == nil || !c.trusts(r.entry, now) || !c.settles(r, now) {
			sights = append(sights, &r.sight)
		}
	}
	if len(sights) > 0 {
		c.look(ctx, sights)
		now = c.clock.Now()
	}
	for _, r := range reads {
		switch {
		case r.done:
			continue
		case c.closed():
			r.fail(ErrClosed)
		case r.Err != nil && ctx.Err() != nil:
			r.fail(ctx.Err())
		case r.Err != nil && c.opts.RequireStore:
			r.fail(storeError(r.Err))
		case r.ticket != 0 && !errors.Is(r.Err, link.ErrDown):
			r.fresh = Hit
		}
		r.action = c.row.decide(r.entry.stateOrNil(), now, c.opts.Beta, r.u)
	}
	return now
}

// settles reports whether the read can go by its copy without waiting for a load.
func (c *engine) settles(r *read, now int64) bool {
	action := c.row.decide(&r.entry.state, now, c.opts.Beta, r.u)
	return action != lead && action != wait
}

// act finishes the reads that need not wait, starts or joins the flights that are called for, and returns the reads
// that wait.
func (c *engine) act(ctx context.Context, reads []*read, load loader, now int64) []*read {
	var boarding []*read
	for _, r := range reads {
		switch {
		case r.done:
		case r.awaited != nil && r.entry.sameAs(r.awaited) && r.entry.answers() && !r.entry.expired:
			r.finish(r.entry.result(Shared, now)) // at any age, since the TTL may be shorter than this round took
		case r.action == serve:
			if now >= r.entry.fresh {
				c.counts.backoffs.Add(1)
			}
			r.serve(now)
		case r.action == refuse:
			c.counts.backoffs.Add(1)
			r.fail(r.entry.backoffError(now))
		case r.action == wait && ctx.Err() != nil:
			r.fail(ctx.Err())
		default:
			boarding = append(boarding, r)
		}
	}
	if len(boarding) > 0 {
		c.embark(ctx, boarding, load, now)
	}
	return slices.DeleteFunc(boarding, func(r *read) bool { return r.done })
}

// await waits for the reads' flights. A read that is not done afterwards has to go round again.
func (c *engine) await(ctx context.Context, reads []*read, ticket, since int64) {
	var soft <-chan time.Time
	if c.opts.SoftTimeout > 0 && slices.ContainsFunc(reads, c.rescuable) {
		timer := time.NewTimer(c.opts.SoftTimeout - time.Duration(c.clock.Now()-since))
		defer timer.Stop()
		soft = timer.C
	}
	var failed []*read
	for i, r := range reads {
		for !r.done && !r.flight.await(ctx, soft) {
			if err := ctx.Err(); err != nil {
				r.fail(err)
			} else {
				soft = nil
				c.rescue(ctx, slices.DeleteFunc(slices.Clone(reads[i:]), func(r *read) bool { return r.flight.landed() }))
			}
		}
		if r.done {
			continue
		}
		switch a := &r.flight.answer; {
		case a.ticket <= ticket:
			r.awaited = a.entry
		case a.err != nil:
			if !a.loaded && errors.Is(a.err, ErrBackoff) {
				c.counts.backoffs.Add(1)
			}
			r.fail(a.err)
			failed = append(failed, r)
		case r.leads && a.loaded:
			r.finish(a.entry.result(Loaded, a.landed))
		default:
			r.finish(a.entry.result(Shared, a.landed))
		}
	}
	c.rescue(ctx, failed)
}

func (c *engine) rescuable(r *read) bool {
	return r.entry.stateOrNil().rescues(c.clock.Now())
}

// rescue serves the earlier value to the reads that may have it. It looks again first, because the value may have been
// deleted while they waited.
func (c *engine) rescue(ctx context.Context, reads []*read) {
	reads = slices.DeleteFunc(reads, func(r *read) bool { return !c.rescuable(r) })
	if len(reads) == 0 {
		return
	}
	sights := make([]*sight, len(reads))
	for i, r := range reads {
		sights[i] = &r.sight
	}
	c.look(ctx, sights)
	now := c.clock.Now()
	for _, r := range reads {
		if r.entry.stateOrNil().rescues(now) && (r.Err == nil || !c.opts.RequireStore) && !c.closed() {
			r.finish(r.entry.result(Fallback, now))
		}
	}
}
