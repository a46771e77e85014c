package limit

import (
	"context"
	"slices"
	"time"

	"github.com/corral/corral/internal/limit/search"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// This file has a member's calls to the store, and what it does when there is none.

const exchangeTries = 4

// A step is the record after one report, which counts once it is written.
type step struct {
	report search.Report
	record record.Found
	grant  search.Grant
}

// exchange reports to the record, and takes this process's part of the limit from it.
func (m *member) exchange(sent time.Time) {
	k := m.l.link
	if k == nil {
		m.stepAlone(sent)
		return
	}
	if m.exchanging {
		return
	}
	m.exchanging = true
	// Loads are waiting, so the client's retries are not waited for.
	timeout := k.timeout + exchangeTries*k.latency
	k.spawn(func() func(time.Time) {
		ctx, cancel := context.WithTimeout(k.ctx, timeout)
		defer cancel()
		var s step
		written, err := m.update(ctx, func(stored record.Found) record.Found {
			m.l.mu.Lock()
			defer m.l.mu.Unlock()
			s = m.step(time.Now(), m.restored(stored), false)
			return s.record
		})
		return func(now time.Time) { m.exchanged(now, s, written, err) }
	})
}

// update changes the record in the store. The caller does not hold the limiter's mutex.
func (m *member) update(ctx context.Context, change func(record.Found) record.Found) (written bool, err error) {
	k := m.l.link
	key, sent := k.names.Found(m.found.class.name), time.Now()
	value, err := k.read(ctx, key)
	if err != nil {
		return false, err
	}
	m.l.update(func(now time.Time) { k.timed(now.Sub(sent)) })
	_, written, err = k.write(ctx, key, value, exchangeTries, func(current []byte) (store.Swap, bool) {
		return store.Swap{Value: change(record.ParseFound(current)).Marshal(), TTL: lasting}, true
	})
	return written, err
}

// restored returns the stored record, with what the store has lost put back. That is when a held limit matters most.
func (m *member) restored(stored record.Found) record.Found {
	switch {
	case m.alone:
	case stored.Written == 0:
		return m.record
	case stored.Search.Rounds == 0 && m.record.Search.Rounds > 0 && time.Since(m.wroteAt) < shutOutAfter:
		stored.Search = m.record.Search // a newcomer has begun it anew
	}
	return stored
}

func (m *member) exchanged(now time.Time, s step, written bool, err error) {
	m.exchanging = false
	switch {
	case m.closed:
	case err == nil:
		if m.alone {
			m.alone = false
			m.l.link.regained()
		}
		m.adopt(now, s, written)
	case !m.alone:
		m.alone = true
		m.l.link.lost(err)
		m.record = search.Alone(m.record, m.processes())
		m.stepAlone(now)
	default:
		m.stepAlone(now)
	}
}

// stepAlone is an exchange with a record of this process's own.
func (m *member) stepAlone(now time.Time) { m.adopt(now, m.step(now, m.record, true), true) }

func (m *member) step(now time.Time, before record.Found, alone bool) step {
	clock := m.l.epoch.UnixNano() + int64(now.Sub(m.l.epoch)) // which never goes back
	m.skew = max(m.skew, time.Duration(before.Written-clock))

	s := step{report: m.report(now)}
	if alone {
		s.report.First = max(s.report.First/float64(m.processes()), 1)
		s.report.Unseen = m.processes() > 1
	}
	s.record, s.grant = search.Exchange(before, clock+int64(m.skew), s.report)
	return s
}

// close takes this process out of the record, so that the next to start has its slots. If that fails, they are soon
// free all the same.
func (m *member) close() {
	m.next.stop()
	k := m.l.link
	if k != nil && m.joined && !m.alone && !m.closed {
		k.spawn(func() func(time.Time) {
			ctx, cancel := context.WithTimeout(context.Background(), k.timeout)
			defer cancel()
			_, _ = m.update(ctx, func(f record.Found) record.Found {
				f.Nodes = slices.DeleteFunc(f.Nodes, func(n record.Share) bool { return n.Node == m.node })
				return f
			})
			return noChange
		})
	}
	m.closed = true
}
