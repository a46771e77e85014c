package corral

import (
	"context"
	"errors"
	"hash/maphash"
	"time"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/stamp"
	"github.com/corral/corral/store"
)

// A private entry must be confirmed more often than tombstones expire, or a Delete could come and go unseen.
const privateFor = record.TombstoneTTL - 5*time.Second

// A sight is one look at a key.
type sight struct {
	key       any
	link.Cell // the key's record in the store, or why the store could not say

	ticket  int64  // from before the look
	entry   *entry // before the look, the one that the node holds; after it, the one that stands; or nil
	dead    bool   // the store has a value that was invalidated
	damaged bool   // the store has something that cannot be read
	lapsed  bool   // at this look or an earlier one, the node's copy was past its TTL

	parsed *record.Entry // of Value; see record
}

// record returns the entry in the store. It is parsed on demand, since most reads only compare revisions.
func (s *sight) record() *record.Entry {
	if s.parsed == nil {
		e, err := record.ParseEntry(s.Value)
		s.parsed, s.damaged = &e, err != nil
	}
	return s.parsed
}

// mirrored reports whether the sight's entry was made from the record that the store has now.
func (s *sight) mirrored() bool {
	e := s.entry
	return e != nil && e.holds != nothing && len(s.Value) > 0 && e.source.revision == string(store.Revision(s.Value))
}

// name sets the sight's key in the store.
func (c *engine) name(s *sight) (err error) {
	if e := s.entry; e != nil && e.source != nil {
		s.Key = e.source.name
	} else if s.Key == "" {
		s.Key, err = c.storeKey(s.key)
	}
	return err
}

// look finds out how the keys stand, by the store if there is one, and holds what it learns.
func (c *engine) look(ctx context.Context, sights []*sight) {
	if c.ledger == nil {
		ticket := c.clock.Tick()
		for _, s := range sights {
			e := c.table.get(s.key)
			s.ticket, s.entry = ticket, c.local(e)
			s.dead = e != nil && s.entry == nil
		}
		return
	}
	c.ledger.Start()
	var (
		caseRoom [1]ledger.Case
		cellRoom [4]*link.Cell
	)
	cases, cells := caseRoom[:0], cellRoom[:0]
	for _, s := range sights {
		// The value has probably not changed, so its tags are asked for in the same call.
		var tags []link.Cell
		if s.entry != nil && len(s.entry.source.tags) > 0 {
			tags = make([]link.Cell, len(s.entry.source.tags))
		}
		cells = append(cells, &s.Cell)
		for i := range tags {
			tags[i].Key = s.entry.source.tags[i]
			cells = append(cells, &tags[i])
		}
		cases = append(cases, ledger.Case{Tags: tags})
	}
	ticket := c.clock.Tick()
	c.ledger.Read(ctx, cells...)
	c.absorb(ctx, sights, cases, ticket)
}

// absorb turns the records in the sights, which the store gave after ticket, into entries. cases has room for each.
func (c *engine) absorb(ctx context.Context, sights []*sight, cases []ledger.Case, ticket int64) {
	for i, s := range sights {
		s.ticket, s.parsed, s.dead, s.damaged = ticket, nil, false, false
		switch cases[i].Key = s.Key; {
		case s.Err != nil:
		case s.mirrored():
			cases[i].Value = &s.entry.source.value
		default:
			cases[i].Value, cases[i].Tags = s.record().Value(c.opts.Version), nil
		}
	}
	c.ledger.Judge(ctx, cases)
	for i, s := range sights {
		verdict := &cases[i]
		if s.Err == nil {
			s.Err = verdict.Err
		}
		switch {
		case errors.Is(s.Err, link.ErrDown):
			s.entry = c.local(c.table.get(s.key))
		case s.Err != nil:
			s.entry = nil
		case !c.confirm(ctx, s, verdict):
			c.rebuild(ctx, s, verdict)
		}
	}
}

// confirm renews the ticket of the sight's entry if that still stands.
func (c *engine) confirm(ctx context.Context, s *sight, verdict *ledger.Case) bool {
	e := s.entry
	switch {
	case e == nil:
		return false
	case e.source.private:
		if e.source.fence != ledger.FenceOf(s.record(), c.opts.Version) || c.local(e) != e ||
			s.ticket-e.ticket.Load() > int64(privateFor) ||
			!c.ledger.Unmoved(ctx, e.source.value.Stamp, e.source.tags) {
			return false
		}
	case !s.mirrored() || verdict.Dead || verdict.ExpiredAt != e.source.expiredAt:
		return false
	}
	stamp.Raise(&e.ticket, s.ticket)
	if e.source.rechecking.Load() {
		e.source.rechecking.Store(false)
	}
	return true
}

var stripeSeed = maphash.MakeSeed()

// rebuild makes a new entry from the sight's record.
func (c *engine) rebuild(ctx context.Context, s *sight, verdict *ledger.Case) {
	// Callers who read the same new record take turns, and all but the first find their work done.
	before := s.entry
	if s.entry = c.table.get(s.key); s.entry != before && c.confirm(ctx, s, verdict) {
		return
	}
	if len(s.Value) > 0 {
		mu := &c.decoding[maphash.String(stripeSeed, s.Key)%uint64(len(c.decoding))]
		mu.Lock()
		defer mu.Unlock()
		if s.entry = c.table.get(s.key); s.mirrored() && c.confirm(ctx, s, verdict) {
			return
		}
	}
	held := s.entry
	s.lapsed = s.lapsed || before.answers() && s.ticket >= before.fresh
	s.entry, s.dead = c.mirror(s, verdict, before, held), verdict.Dead
	if s.damaged {
		c.counts.undecodable.Add(1)
	}
	if s.entry != nil || held != nil {
		c.hold(s.key, s.entry, s.ticket)
	}
}

// mirror returns the entry for the sight's record, or nil if that has neither a live value nor a failure. It takes the
// decoded value from an earlier entry if it can.
func (c *engine) mirror(s *sight, verdict *ledger.Case, earlier ...*entry) (e *entry) {
	rec, offset, now := s.record(), c.clock.Offset(), c.clock.Now()
	if s.damaged {
		c.log.Trouble("corral: a damaged or foreign entry counts as a miss", "key", s.key)
	}
	if stored := rec.Value(c.opts.Version); stored != nil && !verdict.Dead {
		v := *stored
		v.Expire(verdict.ExpiredAt)
		if d, err := c.reuseOrDecode(s.key, &v, earlier); err != nil {
			s.damaged = true
			c.log.Trouble("corral: a value that cannot be decoded counts as a miss", "key", s.key, "error", err)
		} else {
			e = c.entryOf(s, d, offset, now)
			e.source.value.ExpiredAt = stored.ExpiredAt
		}
	}
	if rec.Failure.Count > 0 && c.row.leases {
		if e == nil {
			e = c.emptyEntry(s, record.Stamp{})
		}
		e.failure = localFailure(rec.Failure, offset, now, earlier)
	}
	if e != nil {
		e.source.revision = string(store.Revision(s.Value))
		e.source.expiredAt, e.source.leased = verdict.ExpiredAt, rec.Lease.Token != 0
		e.ticket.Store(s.ticket)
	}
	return e
}

// localFailure moves f onto the node's clock. The failure came after the node last looked and not after now, which
// keeps a skewed clock from skipping the back-off or stretching it.
func localFailure(f record.Failure, offset, now int64, earlier []*entry) record.Failure {
	f.At = min(f.At-offset, now)
	for _, e := range earlier {
		switch {
		case e == nil:
		case e.failure.Count == f.Count && e.failure.Wait == f.Wait:
			return e.failure
		default:
			f.At = max(f.At, min(e.ticket.Load(), now))
		}
	}
	return f
}

func (c *engine) reuseOrDecode(key any, v *record.Value, earlier []*entry) (d *draft, err error) {
	d = &draft{Value: *v}
	if v.NotFound || v.TTL == 0 && v.KeepFor == 0 {
		return d, nil
	}
	for _, e := range earlier {
		if e != nil && e.holds != nothing && e.source.value.ID == v.ID {
			d.value, d.size = e.value(), e.size
			return d, nil
		}
	}
	defer func() {
		if r := recover(); r != nil {
			err = panicError(r, "decoding")
		}
	}()
	return d, c.decode(key, d)
}

// entryOf returns the entry for a draft, tied to the key's slots and to the store. offset is as for setLife.
func (c *engine) entryOf(s *sight, d *draft, offset, now int64) *entry {
	e := c.types.newEntry(d.value)
	e.setLife(&d.Value, offset, now)
	e.size = d.size
	tags := c.tagKeys(d.Tags)
	if c.ledger != nil {
		e.source = &source{key: s.key, name: s.Key, value: d.Value, tags: tags}
		e.source.value.Data = nil
		e.slots = append(make([]*stamp.Slot, 0, 1+len(tags)), c.slot(s.key, s.Key))
	} else if e.grace == c.plain.grace && len(tags) == 0 && e.size == 0 {
		e.terms = c.plain
	}
	for _, tag := range tags {
		e.slots = append(e.slots, c.board.Tag(tag))
	}
	return e
}

// emptyEntry returns an entry that holds nothing, to carry a failure.
func (c *engine) emptyEntry(s *sight, stamp record.Stamp) *entry {
	return c.entryOf(s, &draft{Value: record.Value{Stamp: stamp}}, 0, 0)
}
