package limit

import (
	"cmp"
	"slices"
	"time"

	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

const (
	// The time between scans. A process that has no slot starts at the least, and slows down as it goes on waiting.
	usualScan        = 50 * time.Millisecond
	minScan, maxScan = 10 * time.Millisecond, 200 * time.Millisecond
	aloneScan        = 100 * time.Millisecond
	// confirmedFor is how long after a scan loads may begin on the slots that it showed. That is the usual time with the
	// most jitter, so a process with a steady queue does not wait for its scans.
	confirmedFor = usualScan * 3 / 2
	// The time between checks of the slots that this process waits for, if the store sends no notices.
	minCheck, maxCheck = 2 * time.Millisecond, 25 * time.Millisecond

	// How many slots a scan reads, of those that this process holds and of the others.
	maxHeldScanned         = 128
	minScanned, maxScanned = 16, 128
)

// A poller says when the store is read. There are no polls unless loads are queued, or running without a slot.
//
// A scan is a poll of all that concerns this process. A check is a poll of only the slots that it waits for.
type poller struct {
	polling            bool
	lastScan, lastPoll time.Time // when they ended
	jitter             float64   // what the time to the next scan is multiplied by
	nextPoll           alarm
}

// A poll is one read of the store.
type poll struct {
	sent  time.Time
	slots []slotView
	scan  bool
	probe bool // whether to try a write too
}

// A slotView is a slot and its waiter, as a poll saw them.
type slotView struct {
	number int
	claim  *claim // if this process held the slot when the poll was sent
	place  *place // if it was the waiter then

	holder      uint64 // 0 if it is free
	waiter      record.Waiter
	waiterValue []byte
	err         error
}

func (f *fleetSlots) schedulePoll(now time.Time) {
	if f.polling || f.l.closed || f.pool.queue.len() == 0 && f.lacking() == 0 {
		return
	}
	due := f.scanDue(now)
	scan := !now.Before(due)
	if check, ok := f.checkDue(); ok && check.Before(due) {
		due = check
	}
	if now.Before(due) {
		f.nextPoll.set(f.l, due, noChange)
	} else {
		f.startPoll(now, scan)
	}
}

func (f *fleetSlots) scanDue(now time.Time) time.Time {
	every := usualScan
	switch {
	case !f.confirmed(now):
		return now
	case f.alone:
		every = aloneScan
	case f.lacking() <= f.taking:
	case !f.crowded(now): // there are probably free slots
		every = minCheck
	case !f.waitingSince.IsZero():
		every = min(max(minScan, f.lastScan.Sub(f.waitingSince)/4), maxScan)
	}
	return f.lastScan.Add(time.Duration(f.jitter * float64(every)))
}

// checkDue keeps the time that a slot stands empty to a small part of the time for which it was held.
func (f *fleetSlots) checkDue() (due time.Time, ok bool) {
	if f.listening || len(f.places) == 0 {
		return due, false
	}
	every := maxCheck
	for _, p := range f.places {
		every = min(every, max(minCheck, f.lastPoll.Sub(p.since)/8))
	}
	return f.lastPoll.Add(every), true
}

func (f *fleetSlots) startPoll(now time.Time, scan bool) {
	p := &poll{sent: now, scan: scan}
	for number, place := range f.places {
		if !place.writing && f.byNumber[number] == nil {
			p.slots = append(p.slots, slotView{number: number, place: place})
		}
	}
	if scan {
		p.slots, p.probe = append(p.slots, f.slotsToScan()...), f.alone
	}
	f.polling = true
	f.spawn(func() func(time.Time) {
		err := f.readSlots(p)
		return func(now time.Time) { f.polled(now, p, err) }
	})
}

// slotsToScan returns slots that this process holds and, if it lacks any, others. Each run starts at random.
func (f *fleetSlots) slotsToScan() (views []slotView) {
	for i, from := 0, random.N(MaxSlots); i < min(len(f.held), maxHeldScanned); i++ {
		c := f.held[(from+i)%len(f.held)]
		views = append(views, slotView{number: c.number, claim: c})
	}
	missing := f.lacking() - f.taking
	if missing <= 0 {
		return views
	}
	slots, most := f.slots(), len(views)+min(max(minScanned, 2*missing), maxScanned)
	for i, from := 0, random.N(slots); i < slots && len(views) < most; i++ {
		if n := (from + i) % slots; f.byNumber[n] == nil && f.places[n] == nil {
			views = append(views, slotView{number: n})
		}
	}
	return views
}

// readSlots does a poll's I/O. It returns one of the errors, if there were any.
func (f *fleetSlots) readSlots(p *poll) (err error) {
	var items []*storeclient.Item
	for _, s := range p.slots {
		for _, key := range [...]string{f.names.Slot(s.number), f.names.Guard(s.number), f.names.Waiter(s.number)} {
			items = append(items, &storeclient.Item{Key: key})
		}
	}
	f.client.Get(f.ctx, items...)
	for i := range p.slots {
		s, slot, guard, waiter := &p.slots[i], items[3*i], items[3*i+1], items[3*i+2]
		s.holder, s.err = slotRecords{slot.Value, guard.Value}.holder(f.node), cmp.Or(slot.Err, guard.Err)
		s.waiter, s.waiterValue = record.ParseWaiter(waiter.Value), waiter.Value
	}
	for _, item := range items {
		if item.Err != nil {
			return item.Err
		}
	}
	if p.probe {
		_, _, err = f.write(f.ctx, f.names.Probe, nil, enoughTries, func([]byte) (store.Swap, bool) {
			return store.Swap{Force: true, Value: record.Placeholder(), TTL: time.Second}, true
		})
	}
	return err
}

func (f *fleetSlots) polled(now time.Time, p *poll, err error) {
	f.polling, f.lastPoll = false, now
	switch {
	case f.l.closed:
		return
	case err != nil:
		f.failed(err)
	case p.probe:
		f.alone = false
		f.regained()
	case len(p.slots) > 0:
		f.timed(now.Sub(p.sent))
	}
	if p.scan {
		f.lastScan, f.jitter = now, 0.5+random.Float64()
	}
	for _, c := range slices.Backward(f.held) {
		if now.Sub(c.renewed) > trustedFor { // as after the process was suspended
			f.release(c)
		}
	}
	f.sawSlots(now, p.slots)
}

// sawSlots takes the free slots that this process lacks, and waits for others if those are too few.
func (f *fleetSlots) sawSlots(now time.Time, views []slotView) {
	var busy []slotView
	for _, s := range views {
		mine := s.holder == f.node
		spokenFor := s.waiter.Node != 0 && s.waiter.Node != f.node
		if s.place != nil && f.places[s.number] == s.place && s.waiter.Node != f.node {
			delete(f.places, s.number)
		}
		switch {
		case s.err != nil:
		case s.claim != nil && !mine: // the store has lost it
			f.release(s.claim)
		case s.claim != nil && spokenFor:
			s.claim.waiter, f.crowdedUntil = s.waiter, now.Add(crowdedFor)
		case s.claim != nil:
			s.claim.waiter = record.Waiter{}
		case f.byNumber[s.number] != nil || f.taking >= f.lacking():
		case mine || s.holder == 0 && !spokenFor:
			f.take(s.number)
		default:
			busy = append(busy, s)
		}
	}
	if missing := f.lacking() - f.taking; missing > 0 && len(busy) > 0 {
		f.crowdedUntil = now.Add(crowdedFor)
		f.choosePlaces(now, busy, missing)
	}
	f.refreshPlaces(now)
}
