package limit

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"time"
)

const (
	// A request leaves the queue by its LoadTimeout. These bound the memory of those that come before then.
	maxQueued    = 1 << 16
	maxAbandoned = 256

	// Each doubling of a load's callers counts as this much time in the queue. So a load that answers many goes before
	// one that answers few, but not for ever.
	headStart  = 250 * time.Millisecond
	maxCallers = 64 // more are not counted

	// Under lasting overload, loads whose callers have left would fill the queue, and keep the origin busy long after
	// the overload has ended. So they are shed once the queue has had more than manyAbandoned of them again and again,
	// for lastingOverload.
	manyAbandoned   = 16
	lastingOverload = time.Second
)

// A tier is a kind of request. Each goes before all of the later ones, and is shed after them.
type tier uint8

const (
	nested    tier = iota // a load that has a slot waits for it
	inTime                // a caller can still be answered, or the key is busy
	late                  // its callers will probably have left before it ends
	refresh               // of a key that is seldom read
	unasked               // nobody has read the key since it fell due
	abandoned             // its callers have all left
)

// A rank is a request's place in the queue. The least goes first.
type rank struct {
	tier   tier
	order  time.Duration // within the tier
	serial uint64
}

func (a rank) compare(b rank) int {
	return cmp.Or(cmp.Compare(a.tier, b.tier), cmp.Compare(a.order, b.order), cmp.Compare(a.serial, b.serial))
}

func (a rank) urgent() bool { return a.tier <= inTime }

// A queue keeps requests in order of rank. A rank changes with a request's Demands, which say so, and with time, which
// can only make it worse. So it is enough to check the first request before it is served.
type queue struct {
	requests []*Request
	overload overload
}

func (q *queue) len() int { return len(q.requests) }

func (q *queue) last() *Request { return q.requests[len(q.requests)-1] }

// first returns the request to serve next, or nil.
func (q *queue) first(now time.Time) *Request {
	for len(q.requests) > 0 {
		if r := q.requests[0]; !q.rerank(r, now) {
			return r
		}
	}
	return nil
}

// borrower returns the first request that can borrow a slot, with that slot, or nil.
func (q *queue) borrower() (*Request, *Slot) {
	for _, r := range q.requests {
		if r.rank.tier != nested {
			break
		}
		if s := r.lender(); s != nil {
			return r, s
		}
	}
	return nil, nil
}

func (q *queue) add(r *Request, now time.Time) {
	if len(q.requests) == 0 {
		q.overload = overload{}
	}
	q.insert(r, q.rankOf(r, now))
}

// rerank reports whether the request's rank has changed.
func (q *queue) rerank(r *Request, now time.Time) (changed bool) {
	k := q.rankOf(r, now)
	if k == r.rank {
		return false
	}
	q.remove(r)
	q.insert(r, k)
	return true
}

func (q *queue) insert(r *Request, k rank) {
	r.rank, r.inQueue = k, true
	q.requests = slices.Insert(q.requests, q.index(k), r)
}

func (q *queue) remove(r *Request) {
	r.inQueue = false
	i := q.index(r.rank)
	if i > len(q.requests)/2 {
		q.requests = slices.Delete(q.requests, i, i+1)
		return
	}
	// Most leave near the front of a long queue, so the shorter side is moved.
	copy(q.requests[1:], q.requests[:i])
	q.requests[0] = nil
	q.requests = q.requests[1:]
}

func (q *queue) index(k rank) int {
	i, _ := slices.BinarySearchFunc(q.requests, k, func(r *Request, k rank) int { return r.rank.compare(k) })
	return i
}

func (q *queue) rankOf(r *Request, now time.Time) rank {
	r.mu.Lock()
	defer r.mu.Unlock()
	t, callers := r.need.tier(now.Add(r.class.timeToAnswer()))
	epoch := r.class.limiter.epoch
	k := rank{tier: t, order: r.since.Sub(epoch), serial: r.rank.serial}
	switch k.tier {
	case inTime:
		k.order -= headStart * time.Duration(bits.Len(uint(min(callers, maxCallers))))
	case late:
		k.order = epoch.Sub(r.need.latest) // whoever has the most time left has the best chance
	}
	return k
}

func (q *queue) abandoned() int {
	return len(q.requests) - q.index(rank{tier: abandoned - 1, order: math.MaxInt64})
}

// An overload is a run of signs that loads come faster than they can be made.
type overload struct{ first, last time.Time }

func (o *overload) note(now time.Time) {
	if now.Sub(o.last) > lastingOverload {
		o.first = now
	}
	o.last = now
}

func (o *overload) lasting(now time.Time) bool {
	return now.Sub(o.last) <= lastingOverload && now.Sub(o.first) > lastingOverload
}
