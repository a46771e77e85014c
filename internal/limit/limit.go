// Package limit caps how many loads run at once.
package limit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

// ErrFull is the error of a request that found no room in the queue, or lost it to one that is more urgent.
var ErrFull = errors.New("the limiter's queue is full")

// A Limiter hands out slots, first to requests that somebody waits for, and otherwise in order.
type Limiter struct {
	bound int

	mu    sync.Mutex
	free  int
	queue []*waiter
}

// A Slot is the right to load. Nested loads share it, and it is free again when the last of them releases it.
type Slot struct {
	limiter *Limiter
	users   int // guarded by the limiter's mutex
}

// A Request is the standing of some loads, which can improve while they queue. The zero Request is a background one.
type Request struct {
	urgent atomic.Bool
	loan   *Slot // guarded by the limiter's mutex
}

type waiter struct {
	*Request
	granted chan *Slot // gets nil if the waiter is pushed out
}

// New returns a limiter with so many slots, and so many places in its queue.
func New(slots, queue int) *Limiter { return &Limiter{free: slots, bound: queue} }

// Urge says that a caller now waits for the request.
func (r *Request) Urge() {
	if !r.urgent.Load() {
		r.urgent.Store(true)
	}
}

// Urgent reports whether a caller has waited for the request.
func (r *Request) Urgent() bool { return r.urgent.Load() }

// Acquire returns a slot, and whether it had to queue for it.
func (l *Limiter) Acquire(ctx context.Context, r *Request) (slot *Slot, queued bool, err error) {
	slot, w := l.enter(r)
	switch {
	case slot != nil:
		return slot, false, nil
	case w == nil:
		return nil, false, ErrFull
	}
	select {
	case slot = <-w.granted:
		if slot == nil {
			return nil, true, ErrFull
		}
		return slot, true, nil
	case <-ctx.Done():
		l.leave(w)
		return nil, true, ctx.Err()
	}
}

func (l *Limiter) enter(r *Request) (*Slot, *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case r.loan != nil && r.loan.users > 0:
		r.loan.users++
		return r.loan, nil
	case l.free > 0:
		l.free--
		return &Slot{limiter: l, users: 1}, nil
	case len(l.queue) == l.bound:
		i := slices.IndexFunc(l.queue, func(w *waiter) bool { return !w.Urgent() })
		if i < 0 || !r.Urgent() {
			return nil, nil
		}
		l.grant(i, nil)
	}
	w := &waiter{r, make(chan *Slot, 1)}
	l.queue = append(l.queue, w)
	return nil, w
}

func (l *Limiter) leave(w *waiter) {
	l.mu.Lock()
	if i := slices.Index(l.queue, w); i >= 0 {
		l.grant(i, nil)
	}
	l.mu.Unlock()
	(<-w.granted).Release()
}

func (l *Limiter) grant(i int, slot *Slot) {
	l.queue[i].granted <- slot
	l.queue = slices.Delete(l.queue, i, i+1)
}

// Of reports whether the slot is one of l's. A nil slot is nobody's.
func (s *Slot) Of(l *Limiter) bool { return s != nil && s.limiter == l }

// Lend lets r share the slot, whose holder is about to wait for r's loads and would otherwise block them.
func (s *Slot) Lend(r *Request) {
	l := s.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.users == 0 || r.loan == s {
		return
	}
	r.loan = s
	l.queue = slices.DeleteFunc(l.queue, func(w *waiter) bool {
		if w.Request == r {
			s.users++
			w.granted <- s
		}
		return w.Request == r
	})
}

// Release ends one use of the slot. It does nothing for a nil slot.
func (s *Slot) Release() {
	if s == nil {
		return
	}
	l := s.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.users--; s.users > 0 {
		return
	}
	if len(l.queue) == 0 {
		l.free++
		return
	}
	next := max(0, slices.IndexFunc(l.queue, (*waiter).Urgent))
	l.grant(next, &Slot{limiter: l, users: 1})
}
