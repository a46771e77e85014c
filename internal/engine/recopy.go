package engine

import (
	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// recopy gives the snapshot a new copy, made from its record and the verdict on its value, and holds that copy.
func (n *Node) recopy(s *snapshot, judged *protocol.Case, verdict protocol.Verdict) {
	// Callers who read the same new record take turns, and all but the first find their work done.
	if s.confirm(n.cfg.Table.Get(s.key.user), verdict) {
		return
	}
	if len(s.item.Value) > 0 {
		mu := &n.decoding[uint64(changes.NameOf(s.key.name))/2%uint64(len(n.decoding))]
		mu.Lock()
		defer mu.Unlock()
	}
	inTable := n.cfg.Table.Peek(s.key.user)
	if s.confirm(inTable, verdict) {
		return
	}

	earlier := s.held
	rec := s.entry()
	n.ns.Saw(s.key.name, rec, judged.Records)
	if s.damaged {
		n.log.Trouble("corral: a damaged or foreign entry counts as a miss", "key", s.key.user)
	}
	c, err := n.copyValue(s, judged, verdict, earlier, inTable)
	if err != nil {
		s.damaged = true
		n.log.Trouble("corral: a value that cannot be decoded counts as a miss", "key", s.key.user, "error", err)
	}
	if s.damaged {
		n.counts.Undecodable.Add(1)
	}
	if rec.Failure.Count > 0 && n.cfg.Strategy.Leases {
		if c == nil {
			c = n.newCopy(s.key, &draft{}, 0)
		}
		c.setFailure(rec.Failure, n.failureTime(rec.Failure, earlier, inTable))
	}
	if c != nil {
		s.tie(c, verdict)
	}
	if c != nil || inTable != nil {
		n.hold(s.key, c, s.at)
	}
	s.held = c
	s.deleted = verdict.Deleted
	s.lapsed = s.lapsed || earlier.state().HasResult() && s.at.Time() >= earlier.Stale
}

// tie notes in a new copy which record it was made from.
func (s *snapshot) tie(c *Copy, verdict protocol.Verdict) {
	rec := s.entry()
	c.stored.revision = string(store.Revision(s.item.Value))
	c.stored.verdict = verdict
	c.stored.fence = protocol.FenceOf(rec)
	c.stored.leased = rec.Lease.Token != 0
	if c.Content != policy.Nothing && (s.item.Partial || len(s.item.Value) >= largeRecord) {
		c.stored.large = rec.WithoutData()
	}
	s.vouchFor(c)
}

// copyValue returns the copy of a stored value, or nil if there is none that stands. It takes the decoded value from an
// earlier copy if it can.
func (n *Node) copyValue(
	s *snapshot, judged *protocol.Case, verdict protocol.Verdict, earlier ...*Copy,
) (*Copy, error) {
	if judged.Value == nil || verdict.Deleted {
		return nil, nil
	}
	d := &draft{Value: *judged.Value}
	d.loadedAt = judged.LoadedAt
	d.refreshed = s.entry().Refreshed == d.ID
	if verdict.ExpiredAt != 0 {
		d.Expire(max(verdict.ExpiredAt, d.At))
	}
	for _, c := range earlier {
		if c != nil && c.Content != policy.Nothing && c.meta.ID == d.ID {
			d.value = c.Value()
			d.size = c.size
		}
	}
	if d.value == nil && !d.NotFound && contentOf(&d.Value) != policy.Nothing {
		if err := n.decode(d, s.key.user, d.Data); err != nil {
			return nil, err
		}
	}

	c := n.newCopy(s.key, d, n.clock.Offset())
	c.meta.ExpiredAt = judged.Value.ExpiredAt // as in the record, since it is judged anew at each look
	c.sourceExpired = verdict.SourceExpired
	for i := 0; verdict.ExpiredAt != 0 && i < len(judged.Records); i++ {
		c.stored.expiredCounts = append(c.stored.expiredCounts, record.ParseTag(judged.Records[i].Value).Expired)
	}
	return c, nil
}

// failureTime places a stored failure on the node's clock. It came after the node last looked and not after now, which
// keeps a skewed clock from skipping the back-off or stretching it.
func (n *Node) failureTime(f record.Failure, earlier ...*Copy) clock.Time {
	at := n.clock.Offset().Time(f.At)
	for _, c := range earlier {
		switch {
		case c == nil:
		case c.failure.Count == f.Count && c.failure.Wait == f.Wait:
			return c.failedAt()
		default:
			at = max(at, c.confirmed.Load().Time())
		}
	}
	return min(at, n.clock.Now())
}
