package limit

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

const (
	waiterTTL    = time.Second
	rewriteEvery = 300 * time.Millisecond
	// patience is how long a process waits for one slot before it tries another, since a load may hang.
	patience = 250 * time.Millisecond
	// seniority is how much longer a process must have waited to take another's place. It is more than rewriteEvery,
	// by which a record can be out of date.
	seniority = 400 * time.Millisecond

	maxPlaces = 32
	// crowdedFor is how long one sign of competition for slots counts.
	crowdedFor = 2 * maxScan
)

// A place is a slot whose waiter this process is. It tells the holder that the slot is wanted, and others that it is
// spoken for. It is only advice: the cap holds without it.
type place struct {
	since, written time.Time
	says           record.Waiter
	value          []byte // the record
	writing        bool
}

type waiters struct {
	places       map[int]*place // by the number of the slot
	waitingSince time.Time      // since when loads have waited with no slot held; or zero

	watching  bool // whether the job that listens for notices is running
	listening bool // whether notices arrive
}

// outranks reports whether a may take b's place.
func outranks(a, b record.Waiter) bool {
	switch {
	case a.Urgent != b.Urgent:
		return a.Urgent
	case a.Held != b.Held:
		return a.Held < b.Held
	}
	return a.Waited > b.Waited+seniority
}

// standing is what this process says in a place, if it has so many better ones.
func (f *fleetSlots) standing(now time.Time, ahead int) record.Waiter {
	next := f.pool.queue.first(now)
	w := record.Waiter{Node: f.node, Urgent: next == nil || next.rank.urgent(), Held: len(f.held) + f.taking + ahead}
	if !f.waitingSince.IsZero() {
		w.Waited = now.Sub(f.waitingSince)
	}
	return w
}

// bestPlaces returns the numbers of the slots that this process waits for, the one that it expects soonest first.
func (f *fleetSlots) bestPlaces(now time.Time) []int {
	expected := func(number int) time.Duration {
		waited := now.Sub(f.places[number].since)
		if waited < patience {
			return -waited
		}
		return waited
	}
	return slices.SortedFunc(maps.Keys(f.places), func(a, b int) int {
		return cmp.Or(cmp.Compare(expected(a), expected(b)), a-b)
	})
}

// choosePlaces makes this process the waiter of up to n of the slots, which are held or spoken for.
func (f *fleetSlots) choosePlaces(now time.Time, slots []slotView, n int) {
	slots = slices.DeleteFunc(slots, func(s slotView) bool { return f.places[s.number] != nil })
	ahead := 0
	for _, p := range f.places {
		if now.Sub(p.since) < patience {
			ahead++
		}
	}
	for ; ahead < min(n, maxPlaces) && len(slots) > 0; ahead++ {
		weakest := 0
		for i, s := range slots {
			if w := slots[weakest].waiter; w.Node != 0 && (s.waiter.Node == 0 || outranks(w, s.waiter)) {
				weakest = i
			}
		}
		s, standing := slots[weakest], f.standing(now, ahead)
		if s.waiter.Node != 0 && s.waiter.Node != f.node && !outranks(standing, s.waiter) {
			return
		}
		slots = slices.Delete(slots, weakest, weakest+1)
		f.places[s.number] = &place{since: now, value: s.waiterValue}
		f.writePlace(now, s.number, standing)
	}
}

// refreshPlaces rewrites the places that are out of date.
func (f *fleetSlots) refreshPlaces(now time.Time) {
	for ahead, number := range f.bestPlaces(now) {
		p, w := f.places[number], f.standing(now, ahead)
		if !p.writing && (w.Urgent != p.says.Urgent || w.Held != p.says.Held || now.Sub(p.written) >= rewriteEvery) {
			f.writePlace(now, number, w)
		}
	}
}

func (f *fleetSlots) writePlace(now time.Time, number int, w record.Waiter) {
	p := f.places[number]
	p.says, p.written, p.writing = w, now, true
	known := p.value
	f.watch()
	f.spawn(func() func(time.Time) {
		value, _, err := f.write(context.Background(), f.names.Waiter(number), known, enoughTries,
			func(current []byte) (store.Swap, bool) {
				other := record.ParseWaiter(current)
				unchanged := slices.Equal(store.Revision(current), store.Revision(known))
				return store.Swap{Value: w.Marshal(), TTL: waiterTTL}, unchanged || other.Node == 0 || other.Node == w.Node
			})
		return func(time.Time) {
			p.value, p.writing = value, false
			if err != nil {
				f.failed(err)
			}
			switch won := err == nil && record.ParseWaiter(value).Node == w.Node; {
			case won && f.places[number] == nil:
				f.removeWaiter(number, value) // the place was left meanwhile
			case !won && f.places[number] == p:
				delete(f.places, number)
			}
		}
	})
}

func (f *fleetSlots) leavePlace(number int) {
	p := f.places[number]
	if delete(f.places, number); p != nil && !p.writing {
		f.removeWaiter(number, p.value)
	}
}

// removeWaiter removes a waiter's record if it has not changed. If that fails, the record soon expires.
func (f *fleetSlots) removeWaiter(number int, known []byte) {
	f.spawn(func() func(time.Time) {
		_, _, _ = f.write(context.Background(), f.names.Waiter(number), known, 1,
			func([]byte) (store.Swap, bool) { return store.Swap{Urgent: true}, true })
		return func(time.Time) {}
	})
}

// leaveSurplusPlaces leaves the worst places until there are no more than slots are lacking.
func (f *fleetSlots) leaveSurplusPlaces(now time.Time) {
	lacking := f.lacking()
	switch {
	case lacking == 0 || len(f.held) > 0:
		f.waitingSince = time.Time{}
	case f.waitingSince.IsZero():
		f.waitingSince = now
	}
	if keep := min(lacking, maxPlaces); len(f.places) > keep {
		for _, number := range f.bestPlaces(now)[keep:] {
			f.leavePlace(number)
		}
	}
}

// watch listens for slots that are given back, for as long as processes compete for them.
func (f *fleetSlots) watch() {
	if f.watching {
		return
	}
	f.watching = true
	f.spawn(func() func(time.Time) {
		stop := f.store.Watch(f.names.Topic, f.hear)
		for crowded := true; crowded && f.sleep(crowdedFor); {
			f.l.mu.Lock()
			crowded = f.crowded(time.Now()) || len(f.places) > 0
			f.l.mu.Unlock()
		}
		stop()
		return func(time.Time) { f.watching, f.listening = false, false }
	})
}

func (f *fleetSlots) hear(n store.Notice) {
	f.l.mu.Lock()
	defer f.l.mu.Unlock()
	if n.Kind != store.Changed {
		f.listening = n.Kind == store.Listening
	} else if number, err := strconv.Atoi(n.Message); err == nil && f.places[number] != nil && f.byNumber[number] == nil {
		f.take(number)
	}
}
