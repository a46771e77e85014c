package protocol

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// maxConflicts is how many conflicts make a write give way to a concurrent one, or do that one's work as well.
const maxConflicts = 8

// A headEdit is an invalidation that changes the head.
type headEdit struct {
	// done reports whether another call has done this one's work, between the head as it first was and as it is now.
	done  func(first, now *record.Head, contended bool) bool
	apply func(h *record.Head, now clock.Unix, contended bool)
	op    Op // that it is announced as, or 0
}

// updateHead repairs a head that has been read, if it is missing, behind or would not outlast life, and applies the
// edit, which may be nil. With an error it returns what the node remembers.
//
// The head may have been read before the edit was due, so no step that was taken since that read counts as the edit's
// own. Otherwise:
//
//  1. A Delete reads the head along with its key.
//  2. Another call raises the count in the key's bucket.
//  3. A load is stamped with that count, and reads the key's old value as a source.
//  4. The Delete writes its tombstone, and takes the count of step 2 for the key's source record.
//
// The value of step 3 would then outlive its source.
func (ns *Namespace) updateHead(
	ctx context.Context, read *headRead, life time.Duration, edit *headEdit,
) (record.Head, error) {
	early := store.Revision(read.Value)
	var first record.Head // the first that was seen since the edit was due
	tries := 0
	ns.client.Update(ctx, []*storeclient.Item{&read.Item}, storeclient.Change{
		Placeholder: placeholder(edit != nil),
		Swap: func(_ int, current []byte) (store.Swap, bool) {
			now := clock.Wall()
			was := record.ParseHead(current)
			h := ns.repair(was, &read.before, now, life)
			tries++
			if first.Gen != h.Gen && (!bytes.Equal(store.Revision(current), early) || mutant.Without(mutant.LateCount)) {
				first = h
			}
			contended := tries > maxConflicts
			applies := edit != nil && (first.Gen != h.Gen || !edit.done(&first, &h, contended))
			if applies {
				edit.apply(&h, now, contended)
			}
			if h.Equal(&was) {
				return store.Swap{}, false
			}
			swap := store.Swap{Value: h.Marshal(), TTL: h.Until.Sub(now), Urgent: edit != nil}
			if applies && edit.op != 0 {
				swap = ns.announce(swap, edit.op, ns.Head)
			}
			return swap, true
		},
	})
	if read.Err != nil {
		return ns.rememberedHead(), read.Err
	}
	h := record.ParseHead(read.Value)
	ns.learn(&h)
	return h, nil
}

// clearOf is a Clear of some members, of which "" is all. Under contention it gives way to a concurrent one.
func clearOf(members []string) *headEdit {
	return &headEdit{
		op: Clear,
		done: func(first, now *record.Head, contended bool) bool {
			return contended && !slices.ContainsFunc(members, func(m string) bool { return now.Marks().Of(m) <= first.Cleared })
		},
		apply: func(h *record.Head, now clock.Unix, _ bool) { h.Clear(members, now) },
	}
}

// countOf counts an invalidation of tags. Under contention it marks every bucket, which also does the work of the calls
// that it is contending with.
func countOf(tags []*storeclient.Item) *headEdit {
	return &headEdit{
		done: func(first, now *record.Head, _ bool) bool {
			return !slices.ContainsFunc(tags, func(tag *storeclient.Item) bool { return *now.Bucket(tag.Key) <= first.Count })
		},
		apply: func(h *record.Head, now clock.Unix, contended bool) {
			// The count keeps up with the clock, so that it passes any that the store has lost, even if no node remembers it.
			h.Count = max(h.Count+1, uint64(now/1000))
			h.AdvancedAt = now
			for _, tag := range tags {
				*h.Bucket(tag.Key) = h.Count
			}
			for i := 0; contended && i < len(h.Buckets); i++ {
				h.Buckets[i] = h.Count
			}
		},
	}
}

// repair repairs h, which was read after the node knew of before. A count that went back must not be counted up again,
// since values elsewhere are stamped with it, so that starts a new generation.
func (ns *Namespace) repair(h record.Head, before *record.Head, now clock.Unix, life time.Duration) record.Head {
	known := ns.rememberedHead()
	if h.Gen == 0 || h.Behind(before) {
		h.Stamp = record.Stamp{Cleared: h.Cleared, Gen: record.NewID()}
		h.AdvancedAt = known.AdvancedAt
		h.Until = max(h.Until, known.Until)
		clear(h.Buckets[:])
	}
	if !h.Marks().Covers(known.Marks()) {
		h.AddMarks(known.Marks())
		h.ClearedAt = max(h.ClearedAt, known.ClearedAt)
	}
	if h.Cleared == 0 {
		// Nobody remembers when the last Clear was, so it may have been just now.
		h.Cleared = uint64(now)
	}
	h.Until = extend(h.Until, now, life)
	return h
}

// extend returns a record's new end if it would not outlive life. It doubles the time, so that few commits need to.
func extend(until, now clock.Unix, life time.Duration) clock.Unix {
	if need := life + record.MaxSkew; until < now.Add(need) {
		return now.Add(2 * need)
	}
	return until
}

func placeholder(urgent bool) func() store.Swap {
	return func() store.Swap { return store.Swap{Value: record.Placeholder(), TTL: record.MaxSkew, Urgent: urgent} }
}
