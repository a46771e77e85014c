package limit

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/limit/search"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/internal/record"
)

const (
	// The time between a process's exchanges with the record. It grows with the fleet, so that the record is being
	// written for a third of the time at most.
	minExchange, maxExchange = 50 * time.Millisecond, 750 * time.Millisecond

	// leaveAfter is how long a process stays in the record when none of its loads has queued.
	leaveAfter = 500 * time.Millisecond

	// lookEvery is how often a process whose loads are late looks for a held limit.
	lookEvery = time.Second

	// shutOutAfter is how long other processes may keep one from writing the record, before it takes a slot unasked.
	shutOutAfter = 3 * time.Second
)

// A member is one process's part in the record of a found limit.
//
// It joins when a load is held up, or most are late. It then makes one exchange after another (exchange.go): it reports
// to the record, and adopts the slots that it is granted. It leaves when its loads have stopped queueing.
type member struct {
	found *found
	l     *Limiter
	node  uint64
	skew  time.Duration // from this process's clock to the record's

	record record.Found // as of the last exchange, also after it has left
	alone  bool         // that record is this process's own, because the store failed

	next       alarm // for the next exchange
	exchanging bool
	lookedAt   time.Time
	closed     bool

	membership
}

// A membership lasts from joining to leaving.
type membership struct {
	joined    bool
	heard     bool      // an exchange has ended
	wroteAt   time.Time // when the record last took a report, or zero
	mayHurry  bool      // it took the last one, so the next need not wait for its time
	blockedAt time.Time // when the limit last held a load up
	gainedAt  time.Time // when it last got more slots
	peak      int       // the most loads at once
	grant     search.Grant
	sample    sample
}

// A sample is this process's loads in a round, as far as they have not been reported.
type sample struct {
	round   int64
	since   time.Time // when this process heard of it
	ended   record.Tally
	overdue float64
	open    int
}

func (m *member) held() bool { return m.heard && m.record.Search.Held }

// done reports whether the process has no more need of the record, nor the search of its loads.
func (m *member) done(now time.Time) bool {
	pool := m.found.pool
	switch {
	case pool.queue.len() > 0 || now.Sub(m.blockedAt) <= leaveAfter:
		return false
	case pool.running == 0:
		return true
	case m.blockedAt.IsZero(): // it came only to look
		return m.heard && !m.record.Search.Held
	}
	return search.Settled(m.record)
}

// look joins the record to see whether the limit is held. Otherwise a process whose loads are slow, but do not queue,
// could keep an origin full that the others are trying to relieve.
func (m *member) look(now time.Time) {
	if !m.joined && !m.closed && m.l.link != nil && now.Sub(m.lookedAt) > lookEvery {
		m.joined, m.lookedAt = true, now
		m.next.set(m.l, now, m.exchange)
	}
}

// began returns the round that a load which begins now belongs to, or 0. A slot from before a cut would make the cut
// seem to be in vain.
func (m *member) began(now time.Time, s *Slot) (round int64) {
	if !m.joined {
		return 0
	}
	m.peak = max(m.peak, m.found.pool.running)
	if !m.grant.Sampling || s.granted.Before(m.sample.since) || m.done(now) {
		return 0
	}
	m.sample.open++
	return m.sample.round
}

// note adds a call to the sample, if it belongs to the round and has not been added.
func (m *member) note(c *call, tally record.Tally, overdue bool) {
	if c.round == 0 || c.round != m.sample.round {
		return
	}
	c.round = 0
	m.sample.open--
	m.sample.ended = m.sample.ended.Plus(tally)
	if overdue {
		m.sample.overdue++
	}
}

// changed joins the record when a load is held up. It exchanges before the time if there are slots to be had, or to be
// given back.
func (m *member) changed(now time.Time) {
	blocked := m.found.blocked(now)
	if blocked {
		m.blockedAt = now
	}
	joins := blocked && !m.joined
	wantsMore := blocked && !m.grant.Crowded
	if !m.closed && (joins || m.mayHurry && (wantsMore || m.hasSpare())) {
		m.joined, m.mayHurry = true, false
		m.next.set(m.l, now, m.exchange)
	}
}

// hasSpare reports whether the record has slots down for this process that it will not use, and that others want.
func (m *member) hasSpare() bool {
	if !m.held() || !m.grant.Crowded {
		return false
	}
	used := m.found.used()
	needed := max(used, min(m.grant.Slots, used+m.found.pool.queue.len()))
	return slices.ContainsFunc(m.record.Nodes, func(n record.Share) bool { return n.Node == m.node && n.Slots > needed })
}

func (m *member) report(now time.Time) search.Report {
	f := m.found
	f.sweep(now)
	r := search.Report{
		Node: m.node, Running: f.used(), Waiting: f.pool.waiting, Queued: f.pool.queue.len(),
		Gained: now.Sub(m.gainedAt),
		Lasts:  leaveAfter + 3*m.interval(), Leaving: m.done(now) && m.sample.open == 0,
		Round: m.sample.round, Ended: m.sample.ended, Overdue: m.sample.overdue, Open: m.sample.open,
		Deadline: f.deadline, First: search.FirstLimit,
	}
	if mutant.Without(mutant.OpenLimit) {
		r.First = 1
	}
	if m.wroteAt.IsZero() || m.record.Search.Rounds == 0 {
		r.Keys = f.keys()
	}
	if m.wroteAt.IsZero() {
		r.Baseline = f.window.history(now)
	}
	for _, p := range m.l.pools() {
		other := &p.source.(*found).member
		if other == m || !other.grant.Crowded {
			continue
		}
		r.Others += search.Total(other.record).Running
		if other.record.Search.Rounds == 0 {
			r.Starting++
		}
	}
	return r
}

// adopt acts on a step, and sets the time of the next.
func (m *member) adopt(now time.Time, s step, written bool) {
	if written {
		m.wroteAt = now
		m.sample.ended = m.sample.ended.Minus(s.report.Ended)
		m.sample.overdue -= s.report.Overdue
	} else {
		s.grant.Slots = m.unwrittenSlots(now, s)
	}
	if s.grant.Slots > m.grant.Slots {
		m.gainedAt = now
	}
	m.record, m.grant = s.record, s.grant
	m.heard, m.mayHurry = true, written
	if m.sample.round != m.record.Round.Began {
		m.sample = sample{round: m.record.Round.Began, since: now}
	}
	m.found.window.follow(m.record.Search)

	switch every := m.interval(); {
	case s.report.Leaving:
		m.found.window.resume(now, m.record.Search, m.peak)
		m.membership = membership{}
	case m.wroteAt.IsZero(): // many have joined at once, and it has no slots yet
		m.next.set(m.l, now.Add(random.N(every/2)), m.exchange)
	default:
		m.next.set(m.l, now.Add(every*3/4+random.N(every/2)), m.exchange)
	}
}

// unwrittenSlots is for a step that other processes kept from being written. They do not know of its slots, so it takes
// no more than it had. But it is not shut out for good.
func (m *member) unwrittenSlots(now time.Time, s step) int {
	slots := min(s.grant.Slots, m.grant.Slots)
	if now.Sub(m.wroteAt) > shutOutAfter {
		return max(slots, 1)
	}
	return slots
}

func (m *member) processes() int { return max(m.l.census.processes, len(m.record.Nodes)) }

// interval is the mean time between exchanges.
func (m *member) interval() time.Duration {
	if m.l.link == nil {
		return minExchange
	}
	oneWrite := max(m.l.link.latency, time.Millisecond)
	return min(max(3*oneWrite*time.Duration(len(m.record.Nodes)), minExchange), maxExchange)
}
