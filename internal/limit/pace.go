package limit

import (
	"math"
	"slices"
	"time"

	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

const (
	// Loads are spaced this much further apart than PerSecond asks, so that they can begin a little late without
	// crowding any one second.
	paceMargin = 1.05
	// beginWithin is the part of that allowance which is left for taking the lease, between a slot and its load.
	beginWithin = 25 * time.Millisecond
	// reserveAhead is how much of the fleet's pace a process reserves at once.
	reserveAhead = 50 * time.Millisecond
	// retryReserve is the time between tries of a store that is failing.
	retryReserve = 100 * time.Millisecond
)

// A start is the right to begin one load under PerSecond, within a span of time.
type start struct{ from, until time.Time }

// A pace holds the starts that this process has reserved.
type pace struct {
	l         *Limiter
	perSecond float64   // 0 if there is no cap
	starts    []start   // earliest first
	next      time.Time // the earliest start that nobody is known to have reserved
	alarm     alarm

	value     []byte // the fleet's record
	reserving bool
	retryAt   time.Time // zero unless the store is failing
}

// interval is the time between starts, for a process that has this share of the rate.
func (p *pace) interval(share float64) time.Duration {
	return time.Duration(math.Ceil(min(paceMargin/(p.perSecond*share), Longest.Seconds()) * float64(time.Second)))
}

// batch is how many loads it is worth preparing for at once: the slots and starts of more would stand idle.
func (p *pace) batch() int {
	if p.perSecond == 0 {
		return math.MaxInt
	}
	return int(min(math.Ceil(p.perSecond*reserveAhead.Seconds()), MaxSlots))
}

// add takes in n starts, the first of them at from.
func (p *pace) add(now, from time.Time, n int, interval time.Duration) {
	// A second may hold PerSecond starts and one more. That many intervals are longer than a second, by the slack.
	slack := time.Duration((math.Floor(p.perSecond)+1)*float64(p.interval(1))) - time.Second - beginWithin
	for p.next = from; n > 0; n-- {
		p.starts = append(p.starts, start{p.next, later(p.next, now).Add(slack)})
		p.next = p.next.Add(interval)
	}
}

// reserveAlone adds a start without asking the store.
func (p *pace) reserveAlone(now time.Time, share float64) {
	// Counting from a moment ago makes up for a timer that fired late, which would otherwise cap high rates.
	from := p.next
	if now.Sub(from) > beginWithin/5 {
		from = now
	}
	p.add(now, from, 1, p.interval(share))
}

// giveBack returns a start that was not used.
func (p *pace) giveBack(s start) {
	if p.perSecond > 0 {
		p.starts = slices.Insert(p.starts, 0, s)
	}
}

func (p *pace) dropMissed(now time.Time) {
	p.starts = slices.DeleteFunc(p.starts, func(s start) bool { return now.After(s.until) })
}

// take returns a start that is due. If there is none, the limiter dispatches again when there is. So many loads are
// ready to begin.
func (p *pace) take(now time.Time, ready int) (s start, ok bool) {
	if p.perSecond == 0 {
		return s, true
	}
	if p.reserveEarly(now, ready); len(p.starts) == 0 {
		return s, false
	}
	if s = p.starts[0]; now.Before(s.from) {
		p.alarm.set(p.l, s.from, noChange)
		return s, false
	}
	p.starts = slices.Delete(p.starts, 0, 1)
	return s, true
}

// reserveEarly asks for starts if there are none. That can be before there are slots to go with them, so that the two
// take one round trip together.
func (p *pace) reserveEarly(now time.Time, ready int) {
	if p.dropMissed(now); p.perSecond == 0 || len(p.starts) > 0 {
		return
	}
	alone := p.l.link == nil || !p.retryAt.IsZero()
	if alone {
		p.reserveAlone(now, 1/float64(p.l.census.processes))
	}
	if p.l.link != nil && !p.reserving && !now.Before(p.retryAt) {
		p.reserve(now, min(max(ready, 1), p.batch()), alone)
	}
}

// reserve takes the next n starts from the fleet's pace. A process that is alone only finds out whether it can.
func (p *pace) reserve(now time.Time, n int, alone bool) {
	k := p.l.link
	p.reserving = true
	interval, earliest, latency, known := p.interval(1), p.next, k.latency, p.value
	if record.ParsePace(known).Next <= now.UnixNano() {
		known = nil // it has probably expired
	}
	k.spawn(func() func(time.Time) {
		var sent, from time.Time
		value, written, err := k.write(k.ctx, k.names.Pace, known, enoughTries, func(current []byte) (store.Swap, bool) {
			stored := record.ParsePace(current)
			sent = time.Now()
			// Lead bounds the harm that a clock which is ahead can do.
			wait := max(min(time.Duration(stored.Next-sent.UnixNano()), stored.Lead), latency, earliest.Sub(sent))
			from = sent.Add(wait)
			lead := wait + time.Duration(n)*interval
			swap := store.Swap{Value: record.Pace{Next: sent.UnixNano() + int64(lead), Lead: lead}.Marshal(), TTL: lead}
			// A record that is absent can be written without a read. So it is lasting only while it holds loads up.
			if wait > latency {
				swap.TTL = max(lead, lasting)
			}
			return swap, true
		})
		return func(now time.Time) {
			p.reserving, p.value, p.retryAt = false, value, time.Time{}
			switch {
			case err != nil:
				k.lost(err)
				p.retryAt = now.Add(retryReserve)
			case written && !alone:
				p.add(sent, from, n, interval)
			}
		}
	})
}
