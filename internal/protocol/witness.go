package protocol

import (
	"slices"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
)

// A witness is an invalidation that a server is known to have had. See rollback.go.
type witness struct {
	invalidation
	left position // where it left its record
	at   clock.Unix

	// inferred marks the invalidation of a key whose entry the node has not read. It has seen only the key's source
	// record, so left is unknown until the first check.
	inferred bool

	absent bool // it is of a feed's source that had no record
}

// A position is how far a record's invalidations have got. n is comparable only within one gen.
type position struct{ gen, n uint64 }

// witnessOf returns the last invalidation that a record shows, and false if there is no record.
func witnessOf(op Op, item *storeclient.Item) (_ witness, exists bool) {
	inv := invalidation{op, item.Key}
	switch op {
	case Clear:
		h := record.ParseHead(item.Value)
		return witness{invalidation: inv, left: position{n: h.Cleared}, at: h.ClearedAt}, h.Gen != 0
	case DeleteTags, ExpireTags:
		t := record.ParseTag(item.Value)
		left := position{t.Gen, max(t.Deleted, t.Expired)}
		return witness{invalidation: inv, left: left, at: max(t.DeletedAt, t.ExpiredAt)}, t.Gen != 0
	}
	e := record.ParseEntryStart(item.Value)
	return entryWitness(inv, &e), e.Era != 0
}

func entryWitness(inv invalidation, e *record.Entry) witness {
	return witness{invalidation: inv, left: position{n: uint64(e.InvalidatedAt)}, at: e.InvalidatedAt}
}

// missedBy reports whether an entry has a value from before an inferred witness, and no invalidation that could be that
// one. A Refresh dates its own a TombstoneTTL back, and the source record is written some time after the entry.
func (w witness) missedBy(item *storeclient.Item) bool {
	e := record.ParseEntryStart(item.Value)
	return len(e.Values) > 0 && e.Values[0].At <= w.at && w.at.Sub(e.InvalidatedAt) > 2*record.TombstoneTTL
}

// precedes reports whether w is from an earlier state of a record than other.
func (w witness) precedes(other witness) bool {
	if w.left.gen != other.left.gen {
		return w.at < other.at // a tag's record keeps its time when it moves to a new generation
	}
	return w.left.n < other.left.n
}

// item returns the read that shows what has become of the witness.
func (w witness) item() *storeclient.Item {
	if w.op.onEntry() {
		return &storeclient.Item{Key: w.key, Limit: record.StartLen}
	}
	return &storeclient.Item{Key: w.key}
}

// witnessOwn notes the invalidations among the items that the store has made for this node.
func (ns *Namespace) witnessOwn(op Op, items []*storeclient.Item) {
	for _, item := range items {
		if item.Err == nil {
			w, _ := witnessOf(op, item)
			w.at = max(w.at, clock.Wall())
			ns.withServer(item.Key, func(s *server) { ns.addWitness(s, w) })
		}
	}
}

// Saw notes the invalidations that a key's record, and those of its value's dependencies, show to this node.
func (ns *Namespace) Saw(key string, e *record.Entry, dependencies []*storeclient.Item) {
	w := entryWitness(invalidation{Delete, key}, e)
	if v := e.LastRefresh(); v != nil {
		w.at = max(w.at, v.At)
	}
	ns.witnessSeen(w)
	for _, item := range dependencies {
		w, _ := witnessOf(DeleteTags, item)
		ns.witnessSeen(w)
		// A source's entry may be on another server than its record.
		if entry, ok := ns.EntryKeyBehind(item.Key); ok {
			ns.witnessSeen(witness{invalidation: invalidation{Delete, entry}, at: w.at, inferred: true})
		}
	}
}

// witnessSeen notes another node's invalidation, unless a later one on the same server is noted already.
func (ns *Namespace) witnessSeen(w witness) {
	if clock.Wall().Sub(w.at) > longestRollback {
		return
	}
	ns.withServer(w.key, func(s *server) {
		if w.at > s.latest {
			ns.addWitness(s, w)
		}
	})
}

// addWitness is called with the guard's mutex held.
func (ns *Namespace) addWitness(s *server, w witness) {
	if len(s.recent) >= maxWitnesses {
		s.recent = slices.Delete(s.recent, 0, len(s.recent)-maxWitnesses/2)
		s.dropped = true
		ns.rollback.now.Send()
	}
	s.recent = append(s.recent, w)
	s.latest = max(s.latest, w.at)
	ns.rollback.wake.Send()
}

// WentBack reports whether a key's record, with its value v, is from before an invalidation whose effect this node has
// seen: it had read held, in a record that stood at was. If so, the key is deleted again.
//
// The time of a value alone would not do, since clocks differ and the loss of a load is harmless.
func (ns *Namespace) WentBack(key string, e *record.Entry, v, held *record.Value, was Fence) bool {
	if v.At > held.At || e.InvalidatedAt > was.InvalidatedAt || v.TTL == 0 {
		return false
	}
	lostByKey := e.InvalidatedAt < was.InvalidatedAt || was.Refreshed == held.ID && e.Refreshed != was.Refreshed
	lostByTag := v.HasDependencies() && v.Stamp.Gen == held.Stamp.Gen && v.Stamp.Count < held.Stamp.Count
	if !lostByKey && !lostByTag {
		return false
	}
	ns.sendAgain(invalidation{Delete, key})
	ns.rollback.now.Send()
	return true
}

// sendAgain treats a lost invalidation as one that has just failed.
func (ns *Namespace) sendAgain(inv invalidation) {
	// A source record stands for its key. Were the record alone put right, values would be built from the old entry.
	if entry, ok := ns.EntryKeyBehind(inv.key); ok && inv.op == DeleteTags {
		inv = invalidation{Delete, entry}
	}
	ns.retryLater(inv)
	ns.cfg.Listener.Changed(inv.op, inv.key, false)
	if ns.Group && inv.op.onEntry() {
		ns.cfg.Listener.Changed(inv.op.OnTags(), ns.SourceKey(ns.SourceOf(inv.key)), false)
	}
}
