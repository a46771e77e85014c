package engine

import (
	"context"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// recopy returns the snapshot with a new entry, made from its record, and holds that entry.
func (n *Node) recopy(ctx context.Context, s snapshot, q *protocol.Query, inv protocol.Invalidations) snapshot {
	// Callers who read the same new record take turns, and all but the first find their work done.
	before := s.entry
	if s.entry = n.cfg.Table.Get(s.key.user); s.entry != before && n.confirm(ctx, s.entry, &s, inv) {
		return s
	}
	if len(s.item.Value) > 0 {
		mu := &n.decoding[uint64(n.changeName(s.key))%uint64(len(n.decoding))]
		mu.Lock()
		defer mu.Unlock()
		if s.entry = n.cfg.Table.Get(s.key.user); s.copies(s.entry) && n.confirm(ctx, s.entry, &s, inv) {
			return s
		}
	}
	held, rec := s.entry, s.record()
	if s.damaged {
		n.log.Trouble("corral: a damaged or foreign entry counts as a miss", "key", s.key.user)
	}
	e, err := n.copyValue(&s, q, inv, before, held)
	if err != nil {
		s.damaged = true
		n.log.Trouble("corral: a value that cannot be decoded counts as a miss", "key", s.key.user, "error", err)
	}
	if rec.Failure.Count > 0 && n.cfg.Strategy.Leases {
		if e == nil {
			e = n.newEntry(s.key, &draft{}, 0)
		}
		e.setFailure(rec.Failure, n.failureTime(rec.Failure, before, held))
	}
	if e != nil {
		e.stored.revision = string(store.Revision(s.item.Value))
		e.stored.fence = protocol.Fence{Era: rec.Era, Expires: rec.Expires}
		e.stored.expiredAt, e.stored.leased = inv.ExpiredAt, rec.Lease.Token != 0
		if e.Content != policy.Nothing && (s.item.Partial || len(s.item.Value) >= largeRecord) {
			e.stored.large = rec.WithoutData()
		}
		e.confirmed.Raise(s.at)
	}
	if s.damaged {
		n.counts.Undecodable.Add(1)
	}
	if e != nil || held != nil {
		n.hold(s.key, e, s.at)
	}
	s.entry, s.deleted = e, inv.Deleted
	s.lapsed = s.lapsed || before.state().HasResult() && s.at.Time() >= before.Stale
	return s
}

// copyValue returns the entry for a stored value, or nil if there is none that stands. It takes the decoded value from
// an earlier entry if it can.
func (n *Node) copyValue(
	s *snapshot, q *protocol.Query, inv protocol.Invalidations, earlier ...*Entry,
) (*Entry, error) {
	if q.Value == nil || inv.Deleted {
		return nil, nil
	}
	k, d := s.key, &draft{Value: *q.Value, loadedAt: q.LoadedAt, refreshed: s.record().Refreshed == q.Value.ID}
	d.Expire(inv.ExpiredAt)
	decoded := d.NotFound || contentOf(&d.Value) == policy.Nothing
	for _, e := range earlier {
		if !decoded && e != nil && e.Content != policy.Nothing && e.stored.value.ID == d.ID {
			d.value, d.size, decoded = e.Value(), e.size, true
		}
	}
	if !decoded {
		var err error
		d.value, d.size, err = n.decode(k.user, d.Data, d.Version)
		if err != nil {
			return nil, err
		}
	}
	e := n.newEntry(k, d, n.clock.Offset())
	e.stored.value.ExpiredAt = q.Value.ExpiredAt
	return e, nil
}

// failureTime places a stored failure on the node's clock. It came after the node last looked and not after now, which
// keeps a skewed clock from skipping the back-off or stretching it.
func (n *Node) failureTime(f record.Failure, earlier ...*Entry) clock.Time {
	at, now := n.clock.Offset().Time(f.At), n.clock.Now()
	for _, e := range earlier {
		switch {
		case e == nil:
		case e.failure.Count == f.Count && e.failure.Wait == f.Wait:
			return e.failedAt()
		default:
			at = max(at, e.confirmed.Load().Time())
		}
	}
	return min(at, now)
}
