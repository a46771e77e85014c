package limit

import (
	"slices"
	"time"
)

// A pool is the loads that count against one limit, and the requests that wait for it.
type pool struct {
	l      *Limiter
	source source
	lends  bool // a load that waits for nested loads lends them its slot

	queue   queue
	running int // slots in use, not counting those that are borrowed
	waiting int // of them, those whose loads wait for other loads
}

// A source says how many loads a pool may run. Its methods are called with the limiter's mutex held.
type source interface {
	limit() int
	// spare reports whether one more load may run. nested says that a load which has a slot waits for it.
	spare(now time.Time, nested bool) bool
	// expected is how many slots the pool has, or is about to get.
	expected() int

	// began and ended are called for each call of a loader, ended once at most.
	began(now time.Time, s *Slot)
	ended(now time.Time, s *Slot, o Outcome)
	// freed is called when one fewer runs, before its slot goes to another.
	freed(now time.Time)
	// changed is called when requests have come or gone, or slots have.
	changed(now time.Time)
	// close is called when no more requests will be granted.
	close()
}

func (p *pool) add(now time.Time, r *Request) {
	if !slices.Contains(p.l.backlog, p) {
		p.l.backlog = append(p.l.backlog, p)
	}
	p.l.serial++
	r.since, r.rank.serial = now, p.l.serial
	p.queue.add(r, now)
	r.class.queued++
	p.l.queued++
}

// next returns the request that can have a slot now, or nil. A borrowed slot comes first, since it costs the others
// nothing.
func (p *pool) next(now time.Time) (r *Request, lender *Slot) {
	if p.lends {
		if r, lender = p.queue.borrower(); r != nil {
			return r, lender
		}
	}
	if r = p.queue.first(now); r == nil || !p.source.spare(now, r.rank.tier == nested) {
		return nil, nil
	}
	return r, nil
}

// ready returns how many of the queued loads could begin, but for the pace.
func (p *pool) ready() int { return min(p.queue.len(), p.source.expected()) }

func (p *pool) grant(now time.Time, r *Request, lender *Slot, start start) {
	s := &Slot{class: r.class, lender: lender, start: start, granted: now, deadline: r.deadline()}
	if lender != nil {
		lender.lent = true
	} else {
		s.setCounted(true)
	}
	p.answer(r, s, nil)
}

func (p *pool) answer(r *Request, s *Slot, err error) {
	p.queue.remove(r)
	r.class.queued--
	p.l.queued--
	r.slot, r.err = s, err
	close(r.done)
}

// shed fails the requests that there is no room for, and those whose callers have all left if they are many or the
// overload is lasting.
func (p *pool) shed(now time.Time) {
	q := &p.queue
	if q.abandoned() > manyAbandoned {
		q.overload.note(now)
	}
	before := q.len()
	for q.len() > maxQueued || q.abandoned() > maxAbandoned || q.abandoned() > 0 && q.overload.lasting(now) {
		q.overload.note(now)
		p.answer(q.last(), nil, ErrFull)
	}
	if q.len() < before {
		p.source.changed(now)
	}
}

// ownSlots is the source of a fixed limit that has no store.
type ownSlots struct{ *pool }

func (o ownSlots) limit() int                    { return o.l.fixed }
func (o ownSlots) spare(time.Time, bool) bool    { return o.running < o.l.fixed }
func (o ownSlots) expected() int                 { return o.l.fixed }
func (ownSlots) began(time.Time, *Slot)          {}
func (ownSlots) ended(time.Time, *Slot, Outcome) {}
func (ownSlots) freed(time.Time)                 {}
func (ownSlots) changed(time.Time)               {}
func (ownSlots) close()                          {}
