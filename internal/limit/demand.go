package limit

import (
	"sync"
	"time"
)

// readsPerCaller is how many reads of an old value count as much as one caller who waits. A key with that many is busy.
const readsPerCaller = 8

// A need sums up who wants some keys loaded.
type need struct {
	patient int           // callers who wait with no deadline
	timed   int           // callers who wait with one
	latest  time.Time     // of their deadlines, and perhaps of some who have left
	longest time.Duration // of the waits that those deadlines allowed
	reads   int           // that were served an old value
	busy    int           // how many callers those reads stand for
	keys    int
	awaited int           // keys for which some caller has ever waited
	lenders map[*Slot]int // the loads that those callers are in, and how many are in each
}

// add adds a change, whose counts may be negative.
func (n *need) add(change need) {
	n.patient += change.patient
	n.reads += change.reads
	n.busy += change.busy
	n.keys += change.keys
	n.awaited += change.awaited
	n.latest = later(n.latest, change.latest)
	n.longest = max(n.longest, change.longest)
	if n.timed += change.timed; n.timed == 0 {
		n.latest, n.longest = time.Time{}, 0
	}
	for s, callers := range change.lenders {
		if n.lenders == nil {
			n.lenders = map[*Slot]int{}
		}
		if n.lenders[s] += callers; n.lenders[s] == 0 {
			delete(n.lenders, s)
		}
	}
}

// tier returns the tier that the need earns if its load would end at end, and how many callers it would then answer.
func (n *need) tier(end time.Time) (t tier, callers int) {
	switch {
	case len(n.lenders) > 0:
		return nested, 0
	case n.latest.After(end):
		return inTime, n.busy + n.patient + n.timed
	case n.busy+n.patient > 0:
		return inTime, n.busy + n.patient
	case n.timed > 0:
		return late, 0
	case n.reads > 0:
		return refresh, 0
	case n.awaited == n.keys && n.keys > 0:
		return abandoned, 0
	}
	return unasked, 0
}

// A Demand is who wants one key loaded. The zero Demand is a load that nobody has asked for. It is safe for concurrent
// use.
type Demand struct {
	mu      sync.Mutex // taken before the request's
	need    need
	request *Request // the last that it was added to, which is told of each change
}

// A Caller is one wait for a Demand.
type Caller struct {
	demand  *Demand
	inside  *Slot
	patient bool
}

// need returns so many times the caller's part of a need.
func (c Caller) need(times int) (n need) {
	if n.timed = times; c.patient {
		n.patient, n.timed = times, 0
	}
	if c.inside != nil {
		n.lenders = map[*Slot]int{c.inside: times}
	}
	return n
}

// Join notes that a caller waits, until deadline if that is not zero. inside is the slot of a load that waits for the
// caller, or nil.
func (d *Demand) Join(deadline time.Time, inside *Slot) Caller {
	c := Caller{d, inside, deadline.IsZero()}
	d.mu.Lock()
	change := c.need(1)
	change.latest, change.awaited = deadline, 1-d.need.awaited
	if !c.patient {
		change.longest = time.Until(deadline)
	}
	r := d.add(change)
	d.mu.Unlock()
	r.reconsider()
	return c
}

// Leave notes that the caller has stopped waiting, answered or not. It does nothing for the zero Caller.
func (c Caller) Leave() {
	d := c.demand
	if d == nil {
		return
	}
	d.mu.Lock()
	r := d.add(c.need(-1))
	d.mu.Unlock()
	r.reconsider()
}

// Read notes that a read was served the old value, and wants it refreshed.
func (d *Demand) Read() {
	d.mu.Lock()
	reads := d.need.reads + 1
	r := d.add(need{reads: 1, busy: reads/readsPerCaller - d.need.busy})
	d.mu.Unlock()
	if reads&(reads-1) == 0 { // a rank goes by doublings
		r.reconsider()
	}
}

// add changes the need of the Demand and of its request, which it returns. The caller holds d.mu.
func (d *Demand) add(change need) *Request {
	d.need.add(change)
	d.request.addNeed(change)
	return d.request
}
