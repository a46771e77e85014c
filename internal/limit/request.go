package limit

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A Request is one call of a loader that needs a slot.
type Request struct {
	class   *Class
	pending atomic.Bool // whether Acquire is under way

	mu   sync.Mutex // taken last, if others are held
	need need       // the sum of its Demands', so that the cost of a change does not grow with their number

	// Guarded by the limiter's mutex.
	since   time.Time // when it joined the queue
	rank    rank
	inQueue bool

	done chan struct{} // closed once these are set
	slot *Slot
	err  error
}

// NewRequest returns a request that has no Demand yet.
func (c *Class) NewRequest() *Request { return &Request{class: c, done: make(chan struct{})} }

// Add adds a key's Demand, before Acquire or during it. A Demand is in one pending Request at a time.
func (r *Request) Add(d *Demand) {
	d.mu.Lock()
	d.request, d.need.keys = r, 1
	r.addNeed(d.need)
	d.mu.Unlock()
	r.reconsider()
}

// addNeed does nothing if r is nil.
func (r *Request) addNeed(change need) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.need.add(change)
	}
}

// lender returns a slot that the request can borrow now, or nil. The caller holds the limiter's mutex.
func (r *Request) lender() *Slot {
	r.mu.Lock()
	defer r.mu.Unlock()
	for s := range r.need.lenders {
		if s.class.pool == r.class.pool && !s.lent && !s.released {
			return s
		}
	}
	return nil
}

// deadline returns how long the request's callers would wait.
func (r *Request) deadline() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.need.timed == 0 {
		return r.class.loadTimeout
	}
	return min(r.need.longest, r.class.loadTimeout)
}

// reconsider moves the request to the place that it now deserves, if it is queued. r may be nil.
func (r *Request) reconsider() {
	if r == nil || !r.pending.Load() {
		return
	}
	l := r.class.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if !r.inQueue {
		return
	}
	now := time.Now()
	if moved := r.class.pool.queue.rerank(r, now); moved || r.rank.tier == nested {
		l.dispatch(now)
	}
	if r.rank.tier == abandoned {
		r.class.pool.shed(now)
	}
}

// Acquire waits for a slot, and is called once. queued reports a wait for anything but the store's answer. The error is
// [ErrFull], [ErrClosed], a [*PausedError] or ctx's.
func (r *Request) Acquire(ctx context.Context) (slot *Slot, queued bool, err error) {
	l, p := r.class.limiter, r.class.pool
	r.pending.Store(true)
	defer r.pending.Store(false)

	l.mu.Lock()
	now := time.Now()
	p.add(now, r)
	l.dispatch(now)
	p.shed(now)
	waits := r.inQueue
	l.mu.Unlock()
	if !waits {
		return r.slot, false, r.err
	}

	select {
	case <-r.done:
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now = time.Now()
	if r.inQueue {
		p.answer(r, nil, ctx.Err())
		l.dispatch(now)
	}
	return r.slot, now.Sub(r.since) >= l.link.delay(), r.err
}

// AcquireFree is Acquire for a load that is made only on a slot that is free. It waits for nothing but the store's
// answer, and not even for that while other requests are queued.
func (r *Request) AcquireFree(ctx context.Context) (*Slot, error) {
	l := r.class.limiter
	var patience time.Duration
	l.mu.Lock()
	if r.class.pool.queue.len() == 0 {
		patience = l.link.delay()
	}
	l.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	slot, _, err := r.Acquire(ctx)
	return slot, err
}
