package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/changes"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// commit keeps what a run produced, unless an invalidation came first, and finishes its flights. The store decides for
// the attempts that have a claim there. The node decides for the rest, and for what the store would not take.
func (n *Node) commit(r *run) {
	for _, a := range r.attempts {
		if a.draft != nil && a.draft.TTL == 0 {
			n.counts.NotKept.Add(1)
		}
		if a.local {
			n.commitLocally(r, a, a.flight.progress.fence)
		}
	}
	if slices.ContainsFunc(r.attempts, func(a attempt) bool { return !a.local }) {
		n.commitToStore(r)
	}
}

func (n *Node) commitToStore(r *run) {
	// Callers who began before this tick may take a result that the calls below find to stand.
	at := n.clock.Tick()
	tags := n.ensureTags(r)
	sourcesErr := n.confirmSources(r, tags)
	claims, tagErrs := r.takeClaims(r.attempts), make([]error, len(r.attempts))
	for i, a := range r.attempts {
		claims[i], tagErrs[i] = n.withResult(claims[i], r, a, tags, sourcesErr)
	}

	var written []attempt
	var answers []answer
	var records []snapshot
	for i, claim := range n.store.Commit(claims) {
		a, refusal := r.attempts[i], errors.Join(tagErrs[i], claim.Refused)
		if a.claim = claim; refusal != nil {
			n.counts.NotKept.Add(1)
			n.log.Trouble("corral: the store would not keep a value",
				"key", a.flight.key.user, "bytes", len(a.draft.Data), "error", refusal)
		}
		switch fence := a.flight.progress.fence; {
		case a.local:
		case !claim.Held:
			if !claim.Invalidated() {
				n.dropOlderLater(a)
			}
			n.counts.RefusedCommits.Add(1)
			n.finish(a.flight, n.ownAnswer(r, a))
		case claim.Record.Err != nil:
			n.commitLocally(r, a, fence)
		case refusal != nil && !errors.Is(refusal, store.ErrTooLarge):
			if fence = claim.Fence; claim.Result != nil {
				fence.ValueID = claim.Token // of the empty value that took its place
			}
			n.commitLocally(r, a, fence)
		case r.sources.tooMany() && a.draft != nil:
			n.finish(a.flight, n.ownAnswer(r, a))
		case claim.Result == nil && claim.Failed == nil:
			n.finish(a.flight, answer{err: a.err, confirmed: clock.Last})
		default:
			own, s := n.ownAnswer(r, a), snapshot{key: a.flight.key, entry: a.flight.seen.entry, item: claim.Record}
			if a.draft != nil {
				s.entry = own.entry // which spares decoding it again
			}
			written, answers, records = append(written, a), append(answers, own), append(records, s)
		}
	}

	// The node reads its own write as it would anybody's, and so learns whether a tag or a Clear has killed it.
	for i, s := range n.lookAt(records, at) {
		switch own := &answers[i]; {
		case own.err != nil:
			own.confirmed = clock.Last
		case s.deleted:
			n.counts.RefusedCommits.Add(1)
		case s.item.Err == nil && s.entry.sameAs(own.entry) && !s.entry.Expired && n.dependenciesStand(written[i]):
			own.confirmed = at
		}
		n.finish(written[i].flight, answers[i])
	}
}

// dependenciesStand checks the tags and sources of a value that was too large, since the mark in its place has none.
func (n *Node) dependenciesStand(a attempt) bool {
	if a.claim.Refused == nil {
		return true
	}
	unchanged, err := n.store.Unchanged(context.Background(), a.flight.key.stored, &a.draft.Value)
	return unchanged && err == nil && !n.changedLocally(a.flight, &a.draft.Value)
}

// ensureTags gives the tags and the sources of the run's values records that outlast them.
func (n *Node) ensureTags(r *run) protocol.TagRecords {
	var tags []string
	var life time.Duration
	for _, a := range r.attempts {
		if d := a.draft; d != nil && !a.local {
			tags, life = append(tags, n.names.Tags(d.Tags)...), max(life, d.End().Sub(d.At))
		}
	}
	if life == 0 {
		return nil
	}
	if !r.sources.tooMany() {
		tags = append(tags, r.sources.keys(n.names)...)
	}
	return n.store.EnsureTags(context.Background(), tags, r.head.Stamp, life)
}

// withResult returns the claim with what it is to write, and an error if the value's tags or sources keep it out of the
// store.
func (n *Node) withResult(
	c protocol.Claim, r *run, a attempt, tags protocol.TagRecords, sourcesErr error,
) (protocol.Claim, error) {
	if !c.Held || a.err != nil {
		if n.startsBackoff(a.err) {
			c.Failed = func(f record.Failure) record.Failure { return r.nextFailure(f, a.err) }
		}
		return c, nil
	}
	tagsAt, err := tags.Summary(n.names.Tags(a.draft.Tags))
	if a.draft.HasDependencies() {
		// With a stamp from memory, the value could be dead on arrival time after time.
		err = cmp.Or(err, sourcesErr, r.headErr)
	}
	n.applyOriginLag(r, a, max(a.flight.seen.record().InvalidatedAt, r.head.ClearedAt, tagsAt))
	if c.Result = &a.draft.Value; err != nil || r.sources.tooMany() {
		c.Result = a.draft.Unkept()
	}
	// Other nodes hold their own results for as long as the empty value that is there stays, so it is left alone.
	if s := &a.flight.seen; err != nil && !c.Leased && !c.Refresh && n.lastUnkept(s) && s.record().Failure.Count == 0 {
		c.Result = nil
	}
	return c, err
}

// applyOriginLag cuts the attempt's draft short if its load began too soon after an invalidation.
func (n *Node) applyOriginLag(r *run, a attempt, invalidatedAt clock.Unix) {
	// An invalidation that the load has outlived came before it, whatever the clock that dated it says.
	began := r.offset.Unix(a.flight.loadingSince.Time())
	if until := min(invalidatedAt, began).Add(n.cfg.OriginLag); began < until {
		if a.draft.CutShort(until); n.names.Group {
			a.draft.EndsBy = earlier(a.draft.EndsBy, until)
		}
	}
}

// ownAnswer returns the attempt's result as an answer that only callers who arrived before its load began may take.
func (n *Node) ownAnswer(r *run, a attempt) answer {
	own := answer{err: a.err, loaded: true, confirmed: a.flight.loadingSince}
	if a.draft != nil {
		served := *a.draft
		served.TTL = max(served.TTL, 1) // with a TTL of 0, the callers would not count it as found
		if own.entry = n.newEntry(a.flight.key, &served, r.offset); n.store != nil {
			own.entry.stored.fence = a.claim.Fence
		}
	}
	return own
}

// commitLocally keeps the attempt's result in the node's own table, and finishes its flight. fence is where the record
// was last seen.
func (n *Node) commitLocally(r *run, a attempt, fence protocol.Fence) {
	f, backsOff := a.flight, n.startsBackoff(a.err)
	var failure record.Failure
	if backsOff {
		if e := f.seen.entry; e != nil {
			failure, failure.At = e.failure, r.offset.Unix(e.failedAt())
		}
		failure = r.nextFailure(failure, a.err)
	}
	n.dropOlderLater(a)

	n.mu.Lock()
	defer n.mu.Unlock()
	var e *Entry
	if a.draft != nil {
		if n.applyOriginLag(r, a, n.invalidatedAt(f.key, a.draft.Tags)); f.expiredAt > f.loadingSince {
			a.draft.Expire(a.draft.At)
		}
		e = n.newEntry(f.key, a.draft, r.offset)
	} else if e = n.applyChanges(n.cfg.Table.Get(f.key.user)); e != nil && backsOff {
		e = n.clone(e)
	} else {
		e = n.newEntry(f.key, &draft{Value: record.Value{Stamp: r.head.Stamp}}, 0)
	}
	if backsOff {
		e.setFailure(failure, r.offset.Time(r.ended))
	}
	if e.confirmed.Load() == 0 {
		e.confirmed.Raise(f.loadingSince)
	}

	own, standing := n.ownAnswer(r, a), n.applyChanges(e)
	refreshed := a.draft != nil && a.draft.refreshed && !f.unwanted()
	if refreshed {
		n.beatEarlierLoads(f)
	}
	if f.unwanted() || standing == nil {
		if refreshed {
			n.hold(f.key, nil, clock.Last) // what killed the result may have spared the value that it replaces
		}
		n.counts.RefusedCommits.Add(1)
		n.finishLocked(f, own)
		return
	}
	if a.draft != nil || backsOff {
		if old := e.stored; old != nil {
			e.stored = &stored{key: old.key, value: old.value, tags: old.tags, private: privateFence(a, fence)}
		}
		n.hold(f.key, e, clock.Last)
	}
	// Callers who joined late go round again if there is a store, which may be back and know better, or if the value had
	// too many sources to track.
	if a.err != nil || n.store == nil && !standing.Expired && !r.sources.tooMany() {
		own.confirmed = clock.Last
	}
	n.finishLocked(f, own)
}

// privateFence returns the fence that lets a local result outlast the next look, if the store is up and merely would
// not take it. What a node made while the store was down is not trusted once it is back.
func privateFence(a attempt, fence protocol.Fence) *protocol.Fence {
	// "No record" is a weak fence, since a tombstone can be evicted. Only a full store leaves no other choice.
	err := a.claim.Record.Err
	if a.flight.progress.plan == loadAlone || errors.Is(err, storeclient.ErrDown) ||
		fence.Era == 0 && !errors.Is(err, storeclient.ErrRefused) {
		return nil
	}
	return &fence
}

// invalidatedAt returns the time of the last invalidation that this node knows of, for a key with those tags; or 0.
func (n *Node) invalidatedAt(k key, tags []string) clock.Unix {
	at := max(n.changes.Invalidated(n.changeName(k)), n.cleared.Last(changes.Deleted))
	for _, tag := range n.names.Tags(tags) {
		at = max(at, n.changes.Invalidated(changes.NameOf(tag)))
	}
	if at == 0 {
		return 0
	}
	return n.clock.Offset().Unix(min(at.Time(), n.clock.Now()))
}
