package limit

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

const (
	// freshFor is how long after a scan was sent loads may begin on its word that there is no pause.
	freshFor = 700 * time.Millisecond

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
	freshUntil         time.Time

	pollTimer *time.Timer
	pollAt    time.Time // when the timer fires
}

// A poll is one read of the store.
type poll struct {
	sent         time.Time
	slots        []slotView
	pause, limit *storeclient.Item // nil in a check
	probe        bool              // whether to try a write too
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

func (f *fleet) schedulePoll(now time.Time) {
	if f.polling || f.l.closed || f.l.queue.len() == 0 && f.lacking() == 0 {
		return
	}
	due := f.scanDue(now)
	scan := !now.Before(due)
	if check, ok := f.checkDue(); ok && check.Before(due) {
		due = check
	}
	switch {
	case !now.Before(due):
		f.startPoll(now, scan)
	case !f.pollAt.After(now) || due.Before(f.pollAt):
		f.stopPollTimer()
		f.pollAt, f.pollTimer = due, time.AfterFunc(due.Sub(now), func() { f.l.update(func(time.Time) {}) })
	}
}

func (f *fleet) stopPollTimer() {
	if f.pollTimer != nil {
		f.pollTimer.Stop()
	}
}

func (f *fleet) scanDue(now time.Time) time.Time {
	every := usualScan
	switch {
	case !f.ready(now):
		return now
	case f.alone > 0:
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
func (f *fleet) checkDue() (due time.Time, ok bool) {
	if f.listening || len(f.places) == 0 {
		return due, false
	}
	every := maxCheck
	for _, p := range f.places {
		every = min(every, max(minCheck, f.lastPoll.Sub(p.since)/8))
	}
	return f.lastPoll.Add(every), true
}

func (f *fleet) startPoll(now time.Time, scan bool) {
	p := &poll{sent: now}
	for number, place := range f.places {
		if !place.writing && f.byNumber[number] == nil {
			p.slots = append(p.slots, slotView{number: number, place: place})
		}
	}
	if scan {
		p.pause, p.limit = &storeclient.Item{Key: f.names.Pause}, &storeclient.Item{Key: f.names.Limit}
		p.slots, p.probe = append(p.slots, f.slotsToScan()...), f.alone > 0
	}
	f.polling = true
	f.spawn(func() func(time.Time) {
		err := f.read(p)
		return func(now time.Time) { f.polled(now, p, err) }
	})
}

// slotsToScan returns slots that this process holds and, if it lacks any, others. Each run starts at random.
func (f *fleet) slotsToScan() (views []slotView) {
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

// read does a poll's I/O. It returns one of the errors, if there were any.
func (f *fleet) read(p *poll) (err error) {
	var items []*storeclient.Item
	for _, s := range p.slots {
		items = append(items,
			&storeclient.Item{Key: f.names.Slot(s.number)}, &storeclient.Item{Key: f.names.Waiter(s.number)})
	}
	if p.pause != nil {
		items = append(items, p.pause, p.limit)
	}
	f.client.Get(f.ctx, items...)
	for i := range p.slots {
		s, slot, waiter := &p.slots[i], items[2*i], items[2*i+1]
		s.holder, s.err = record.ParseSlot(slot.Value).Node, slot.Err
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

func (f *fleet) polled(now time.Time, p *poll, err error) {
	f.polling, f.lastPoll = false, now
	switch {
	case f.l.closed:
		return
	case err != nil:
		f.failed(err)
	case p.probe:
		f.alone = 0
		f.log.Trouble("corral: the Limiter has its store back")
	default:
		f.timed(now.Sub(p.sent))
	}
	if p.pause != nil {
		f.lastScan, f.jitter = now, 0.5+random.Float64()
		// However slow the store is, each scan lets some loads begin.
		f.freshUntil = later(p.sent.Add(freshFor), now.Add(aloneScan))
		f.sawPause(now, p.pause)
		f.sawLimit(now, p.limit)
	}
	for _, c := range slices.Backward(f.held) {
		if now.Sub(c.renewed) > trustedFor { // as after the process was suspended
			f.release(c)
		}
	}
	f.sawSlots(now, p.slots)
}

// sawSlots takes the free slots that this process lacks, and waits for others if those are too few.
func (f *fleet) sawSlots(now time.Time, views []slotView) {
	var busy []slotView
	for _, s := range views {
		mine := s.holder == f.self.Node
		spokenFor := s.waiter.Node != 0 && s.waiter.Node != f.self.Node
		if s.place != nil && f.places[s.number] == s.place && s.waiter.Node != f.self.Node {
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
		case f.byNumber[s.number] != nil || s.number >= f.slots() || f.taking >= f.lacking():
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
