package simtest

import (
	"slices"
	"strconv"
	"time"

	"github.com/corral/corral/store"
)

// A stretch is a time in which a shard has a fault with writes.
type stretch struct {
	fault    writeFault
	shard    string
	from, to time.Duration
}

// A rollback is a failover to a replica that is behind, or a restart from a snapshot.
type rollback struct {
	since, at time.Duration // the writes between these were lost
	records   []string
}

func (s *sim) scheduleTroubles() {
	p, d := &s.plan, s.dice
	for range p.Evictions {
		n := d.Int()
		s.after(d.upTo(p.Span), func() { s.evict(n) })
	}
	for range p.Outages {
		at, lasts, shard := d.upTo(p.Span), d.upTo(p.OutageLasts), strconv.Itoa(d.IntN(p.Shards))
		for _, n := range s.seats[:1+d.IntN(p.Nodes)] {
			s.after(at, func() { n.wire.cut(shard, lasts) })
		}
	}
	if p.Writes != "" {
		at := d.upTo(p.Span / 2)
		s.badWrites = stretch{p.Writes, s.someShard(), at, at + ms + d.upTo(p.Span)}
		s.after(s.badWrites.to, func() {})
	}
	for range p.Rollbacks {
		shard, loses, down := s.someShard(), d.upTo(pick(d, 20*ms, p.Span/2, p.Span)), maybe(d, 0.5, d.upTo(500*ms))
		reconnects := d.chance(0.5)
		s.after(d.upTo(p.Span), func() { s.rollBack(shard, loses, down, reconnects) })
	}
	for i := range p.Deaths + p.Restarts {
		seat := d.IntN(p.Nodes)
		s.after(d.upTo(p.Span), func() { s.replace(seat, i < p.Deaths) })
	}
}

const everyShard = "every"

func (s *sim) someShard() string {
	return pick(s.dice, everyShard, s.shardOf(s.names.Head), strconv.Itoa(s.dice.IntN(s.plan.Shards)))
}

func (s *sim) isOn(shard, key string) bool { return shard == everyShard || shard == s.shardOf(key) }

// writeFault returns what is now wrong with writes of a key, if anything.
func (s *sim) writeFault(key string) writeFault {
	if b, now := s.badWrites, s.elapsed(); b.from <= now && now < b.to && s.isOn(b.shard, key) {
		return b.fault
	}
	return ""
}

// evict drops the nth of the store's records, counted round and round.
func (s *sim) evict(n int) {
	if keys := s.store.keys(); len(keys) > 0 {
		key := keys[n%len(keys)]
		s.upset("evicted", key, 0)
		s.store.swap(store.Swap{Key: key, Force: true})
	}
}

// rollBack makes a shard lose its latest writes. It may then be down for a while, and the nodes' subscriptions may
// break; or they may notice nothing, as when theirs are to another server.
func (s *sim) rollBack(shard string, loses, down time.Duration, reconnects bool) {
	s.fleet.Lock()
	nodes := slices.Clone(s.seats)
	s.fleet.Unlock()
	for _, n := range nodes {
		for i := range s.plan.Shards {
			if name := strconv.Itoa(i); shard == everyShard || shard == name {
				n.wire.cut(name, down)
			}
		}
	}
	records := s.store.undo(loses, func(key string) bool { return s.isOn(shard, key) })
	for _, key := range records {
		s.upset("rolled back by "+loses.String(), key, 0)
	}
	s.mu.Lock()
	s.rollbacks = append(s.rollbacks, rollback{s.elapsed() - loses, s.elapsed(), records})
	s.mu.Unlock()
	for _, n := range nodes {
		if reconnects {
			n.wire.resubscribe(down)
		}
	}
	time.Sleep(down)
}

// replace gives a seat to a new node. The old one closes, or dies without a word to the store.
func (s *sim) replace(seat int, dies bool) {
	s.fleet.Lock()
	old := s.seats[seat]
	s.seats[seat] = s.newNode()
	s.fleet.Unlock()
	if s.note("%v leaves, dead=%t", old, dies); dies {
		old.died = s.now()
		old.wire.mark(&old.wire.severed)
	}
	s.close(old)
}
