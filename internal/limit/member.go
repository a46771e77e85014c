package limit

import (
	"context"
	"time"

	"github.com/corral/corral/internal/limit/search"
	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

const (
	// The time between a process's exchanges with the record. It grows with the fleet, so that the record is being written
	// for a third of the time at most.
	minExchange, maxExchange = 50 * time.Millisecond, search.Silence / 4

	exchangeTries = 4

	// leaveAfter is how long a process stays in the record when none of its loads has queued.
	leaveAfter = 500 * time.Millisecond
)

// A member is one process's part in the record of a found limit. Without the store, it keeps a record for itself.
type member struct {
	found *found
	l     *Limiter
	node  uint64
	skew  time.Duration // from this process's clock to the record's

	joined  bool
	heard   bool         // from the record, since it joined
	alone   bool         // the record is this process's own, because the store failed
	record  record.Found // as of the last exchange
	grant   search.Grant
	sample  sample
	written time.Time // when the record last took a report; zero if it has not since the process joined

	blockedAt  time.Time // when the limit last held a load up
	exchanging bool
	mayHurry   bool // the last exchange went well, so the next need not wait for its time
	next       alarm
}

// A sample is this process's loads in a round, as far as they have not been reported.
type sample struct {
	round   int64
	ended   record.Tally
	overdue float64
	open    int
}

func (m *member) held() bool { return m.heard && m.record.Search.Held }

// enrol returns the round that a load which begins now belongs to, or 0.
func (m *member) enrol() int64 {
	if !m.grant.Sampling {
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
	if m.l.closed {
		m.next.stop()
		return
	}
	pool, blocked := m.found.pool, m.found.blocked(now)
	if blocked {
		m.blockedAt = now
	}
	used := pool.running + m.found.resting
	wantsMore := blocked && !m.grant.Crowded
	hasSpare := m.held() && m.grant.Crowded && m.ownSlots() > max(used, min(m.grant.Slots, used+pool.queue.len()))
	if blocked && !m.joined || m.mayHurry && (wantsMore || hasSpare) {
		m.joined, m.mayHurry = true, false
		m.next.set(m.l, now, m.exchange)
	}
}

// ownSlots is how many slots the record has down for this process.
func (m *member) ownSlots() int {
	for _, n := range m.record.Nodes {
		if n.Node == m.node {
			return n.Slots
		}
	}
	return 0
}

// A step is the record after one report, which counts once it is written.
type step struct {
	report search.Report
	record record.Found
	grant  search.Grant
}

// exchange reports to the record, and takes this process's part of the limit from it.
func (m *member) exchange(now time.Time) {
	k := m.l.link
	if k == nil {
		m.adopt(now, m.step(now, m.record, true), true)
		return
	}
	if m.exchanging {
		return
	}
	m.exchanging = true
	key, patience := k.names.Found(m.found.class.name), 2*k.patience()
	k.spawn(func() func(time.Time) {
		ctx, cancel := context.WithTimeout(k.ctx, patience)
		defer cancel()
		var s step
		var written bool
		value, err := k.read(ctx, key)
		took := time.Since(now)
		if err == nil {
			_, written, err = k.write(ctx, key, value, exchangeTries, func(current []byte) (store.Swap, bool) {
				s = m.stepStored(record.ParseFound(current))
				return store.Swap{Value: s.record.Marshal(), TTL: lasting}, true
			})
		}
		return func(now time.Time) {
			m.exchanging = false
			if m.l.closed {
				return
			}
			if err != nil {
				m.goOnAlone(now, err)
				return
			}
			k.timed(took)
			if m.alone {
				m.alone = false
				k.regained()
			}
			m.adopt(now, s, written)
		}
	})
}

// stepStored is step for what the store holds. If that is nothing, the store may have lost the record just when it matters
// most, so this process's copy stands in. The caller does not hold the limiter's mutex.
func (m *member) stepStored(stored record.Found) step {
	m.l.mu.Lock()
	defer m.l.mu.Unlock()
	switch {
	case m.alone:
	case stored.Written == 0:
		stored = m.record
	case stored.Search.Rounds == 0 && m.record.Search.Rounds > 0 && time.Since(m.written) < search.Silence:
		stored.Search = m.record.Search // a newcomer has begun it anew
	}
	return m.step(time.Now(), stored, false)
}

// goOnAlone takes a step with a record of this process's own.
func (m *member) goOnAlone(now time.Time, err error) {
	if !m.alone {
		m.alone = true
		m.l.link.lost(err)
		m.record = search.Alone(m.record, m.processes())
	}
	m.adopt(now, m.step(now, m.record, true), true)
}

func (m *member) processes() int { return max(m.l.census.processes, len(m.record.Nodes)) }

func (m *member) step(now time.Time, before record.Found, alone bool) step {
	// Like the limiter's, this clock never goes back.
	clock := m.l.epoch.UnixNano() + int64(now.Sub(m.l.epoch))
	m.skew = max(m.skew, time.Duration(before.Written-clock))

	s := step{report: m.report(now)}
	if alone {
		s.report.First = max(s.report.First/float64(m.processes()), 1)
		s.report.Unseen = m.processes() > 1
	}
	s.record, s.grant = search.Exchange(before, clock+int64(m.skew), s.report)
	return s
}

func (m *member) report(now time.Time) search.Report {
	f, pool := m.found, m.found.pool
	f.sweep(now)
	quiet := now.Sub(m.blockedAt) > leaveAfter && pool.queue.len() == 0 && m.sample.open == 0
	r := search.Report{
		Node: m.node, Running: pool.running + f.resting, Waiting: pool.waiting, Queued: pool.queue.len(),
		Leaving: quiet && (pool.running == 0 || search.Settled(m.record)),
		Round:   m.sample.round, Ended: m.sample.ended, Overdue: m.sample.overdue, Open: m.sample.open,
		Guess: guess(f.patience), First: search.FirstLimit,
	}
	if m.written.IsZero() {
		r.Baseline = f.window.history(now)
	}
	for _, c := range m.l.classes {
		other := &c.pool.source.(*found).member
		if other == m || !other.joined || !other.grant.Crowded {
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
	w := &m.found.window
	if written {
		m.written = now
		m.sample.ended = m.sample.ended.Minus(s.report.Ended)
		m.sample.overdue -= s.report.Overdue
	} else {
		s.grant.Slots = m.unwrittenSlots(now, s)
	}
	m.record, m.grant, m.heard, m.mayHurry = s.record, s.grant, true, written
	if m.sample.round != m.record.Round.Began {
		m.sample = sample{round: m.record.Round.Began}
	}
	if m.record.Search.Held {
		w.size = 0
	}
	if m.record.Search.Rounds > 0 || m.record.Search.Baseline.Calls > w.baseline.Calls {
		w.baseline = m.record.Search.Baseline.AtMost(search.MaxBaseline)
	}
	if !s.report.Leaving {
		m.next.set(m.l, now.Add(m.interval()), m.exchange)
		return
	}
	if !m.record.Search.Held {
		w.size = max(w.size, float64(m.grant.Slots))
	}
	w.at = now
	m.joined, m.heard, m.mayHurry = false, false, false
	m.grant, m.sample, m.written = search.Grant{}, sample{}, time.Time{}
}

// unwrittenSlots is for a step that other processes kept from being written. They do not know of its slots, so it takes
// no more than it had, or than an equal part of an open limit. But it is not shut out for good.
func (m *member) unwrittenSlots(now time.Time, s step) int {
	most := m.grant.Slots
	if !s.record.Search.Held {
		most = max(most, int(s.record.Search.Limit)/m.processes())
	}
	slots := min(s.grant.Slots, most)
	if now.Sub(m.written) > search.Silence {
		return max(slots, 1)
	}
	return slots
}

func (m *member) interval() time.Duration {
	every := minExchange
	if k := m.l.link; k != nil {
		every = min(max(3*max(k.latency, time.Millisecond)*time.Duration(len(m.record.Nodes)), minExchange), maxExchange)
	}
	return every*3/4 + random.N(every/2)
}
