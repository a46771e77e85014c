package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/random"
)

// This file keeps a key that fails a whole call of Options.LoadMany from failing the other keys of its batch. It does
// so with more calls, so it must also tell a bad key from an origin that is down.

const (
	// splitPause is how long a node splits no batch after it has given up on one. It ends sooner once so many calls in a
	// row have succeeded.
	splitPause          = 5 * time.Second
	successesToEndPause = 8

	// maxBadInBatch is how many bad keys one split looks for. It bounds the calls to an origin that fails at random, or
	// that goes down during the split.
	maxBadInBatch = 4

	// maxBadKeys bounds splits.badKeys, and so the calls that they add to a read of many keys. A key that is forgotten is
	// found by another split.
	maxBadKeys = 16
)

// splits is what a node has learned from its calls of Options.LoadMany. It is guarded by the node's mutex.
type splits struct {
	badKeys     map[any]struct{} // they failed alone while others loaded, and are loaded alone until they succeed
	successes   int              // calls in a row
	pausedUntil clock.Time       // 0 unless a split has been given up since the last successesToEndPause
	trial       chan struct{}    // closed when a running split knows whether the origin answers; nil if there is none
}

// A split is the search for the bad keys of one batch. It makes one call at a time.
type split struct {
	node *Node
	ctx  context.Context // ends at the batch's LoadTimeout, or at Close
	slot *limit.Slot     // the batch's

	originAnswers bool // so a call that fails is put down to its keys
	badKeys       int  // how many the batch has at least
	stopped       bool
	failed        []*callResult // those whose errors stand
	trial         chan struct{} // splits.trial, while this split is to close it
}

// keyCouldCause reports whether one key could have caused the error of a whole call. err may be nil.
func keyCouldCause(err error) bool {
	if err == nil {
		return false
	}
	if handsOnBackoff(err) {
		return isOriginFailure(err) // one key's source is backing off
	}
	_, asksForRest := RetryIn(err)
	return !asksForRest && !isTimeout(err) && !isAny(ErrBackoff, ErrOverloaded, ErrClosed)(err)
}

func isTimeout(err error) bool {
	if t, ok := err.(interface{ Timeout() bool }); ok && t.Timeout() {
		return true
	}
	return errors.Is(err, context.DeadlineExceeded) || slices.ContainsFunc(causesOf(err), isTimeout)
}

// splitIfFailed takes the first call for a batch, and returns the results that are yet to be settled.
//
// A source's back-off is often that of all the batch's keys, and then lasts a moment. So it is a cause to split only
// when it comes again.
func (n *Node) splitIfFailed(whole *callResult, slot *limit.Slot) []*callResult {
	lastSucceeded, failedBefore := n.noteCall(whole)
	if !whole.mayHaveBadKey || handsOnBackoff(whole.err) && !failedBefore {
		return []*callResult{whole}
	}
	return n.splitBatch(whole, slot, lastSucceeded && failedBefore)
}

// noteCall counts the first call for a batch. If that failed, it reports whether the call just before it succeeded, and
// whether one of its keys has failed before. With both, the keys are to blame; in an outage that is so once at most.
func (n *Node) noteCall(r *callResult) (lastSucceeded, failedBefore bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if r.err == nil {
		n.splits.successes++
		if n.splits.successes >= successesToEndPause {
			n.splits.pausedUntil = 0
		}
		return false, false
	}
	lastSucceeded = n.splits.successes > 0
	n.splits.successes = 0
	return lastSucceeded, slices.ContainsFunc(r.loads, func(kl keyLoad) bool {
		_, failed := n.ownFailures[kl.flight.key.user]
		return failed
	})
}

// splitBatch loads the keys of a call that failed in smaller calls. It settles the calls that succeed as they end, and
// returns results for the keys that are left.
func (n *Node) splitBatch(whole *callResult, slot *limit.Slot, keysToBlame bool) (failed []*callResult) {
	keys := byKey(whole.loads)
	if len(keys) < 2 || time.Until(whole.deadline) < 2*whole.took {
		return []*callResult{whole}
	}
	ctx, cancel := context.WithDeadline(n.ctx, whole.deadline)
	defer cancel()
	s := &split{node: n, ctx: ctx, slot: slot, originAnswers: keysToBlame, badKeys: 1}
	defer s.endTrial()
	s.awaitTrial(whole.took)
	n.mu.Lock()
	pausedUntil := n.splits.pausedUntil
	n.mu.Unlock()
	if pausedUntil != 0 && n.clock.Now() < pausedUntil {
		return []*callResult{whole}
	}

	if pausedUntil != 0 {
		keys = s.tryRandomKeys(whole, keys)
	}
	s.divide(whole, keys)
	if !s.originAnswers {
		s.giveUp()
	}

	// The keys that are left get one back-off, so that their next try is one call too.
	ended := n.clock.Offset().Unix(n.clock.Now())
	for _, r := range s.failed {
		r.ended = ended
	}
	return s.failed
}

// byKey groups loads. A key has several if its callers share no flight, and they must stay in one half.
func byKey(loads []keyLoad) (keys [][]keyLoad) {
	places := make(map[any]int, len(loads))
	for _, kl := range loads {
		i, seen := places[kl.flight.key.user]
		if !seen {
			i = len(keys)
			places[kl.flight.key.user] = i
			keys = append(keys, nil)
		}
		keys[i] = append(keys[i], kl)
	}
	return keys
}

// awaitTrial lets one split find out whether the origin is down, for all the batches that have failed at once. The wait
// is bounded by the time of a few calls, because that split's loader may be waiting for a key of this batch.
func (s *split) awaitTrial(oneCall time.Duration) {
	n := s.node
	n.mu.Lock()
	running := n.splits.trial
	if running == nil {
		s.trial = make(chan struct{})
		n.splits.trial = s.trial
	}
	n.mu.Unlock()
	if running == nil {
		return
	}
	select {
	case <-running:
	case <-time.After(3*oneCall + 100*time.Millisecond):
	case <-s.ctx.Done():
	}
}

func (s *split) endTrial() {
	if s.trial == nil {
		return
	}
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	s.node.splits.trial = nil
	close(s.trial)
	s.trial = nil
}

// tryRandomKeys finds out whether the origin is up by loading two keys at most, each alone, and returns the others.
// Halves cannot show that. With a bad key in each, both fail as if the origin were down, and would at every retry.
func (s *split) tryRandomKeys(whole *callResult, keys [][]keyLoad) (others [][]keyLoad) {
	var suspects []*callResult
	for len(suspects) < 2 && !s.originAnswers {
		drawn := random.N(len(keys))
		r := s.load(whole, keys[drawn])
		keys = slices.Delete(keys, drawn, drawn+1)
		if r.err != nil {
			suspects = append(suspects, r)
		}
	}
	if !s.originAnswers {
		s.giveUp()
	}
	for _, r := range suspects {
		s.search(r)
	}
	return keys
}

// divide loads keys of a call that failed in two calls, and goes on with each of those that fails.
func (s *split) divide(parent *callResult, keys [][]keyLoad) {
	var suspects []*callResult
	for half := range slices.Chunk(keys, max((len(keys)+1)/2, 1)) {
		r := s.load(parent, slices.Concat(half...))
		if r.err != nil {
			suspects = append(suspects, r)
		}
	}
	if len(suspects) == 2 && !s.stopped {
		s.badKeys++
		if !s.originAnswers || s.badKeys > maxBadInBatch {
			s.giveUp()
		}
	}
	for _, r := range suspects {
		s.search(r)
	}
}

// load calls the loader for some of a failed call's keys, and settles them if that succeeds. If the call cannot be
// made, they keep that call's error.
func (s *split) load(parent *callResult, loads []keyLoad) *callResult {
	n := s.node
	began := n.clock.Now()
	slot, ok := s.nextSlot(parent)
	if !ok {
		s.stopped = true
		rest := *parent
		rest.loads = loads
		return &rest
	}
	r := n.callLoader(parent.batchLoad, loads, slot, n.clock.Now().Sub(began))
	switch {
	case r.err == nil:
		s.originAnswers = true
		s.endTrial()
		n.wg.Go(func() { n.settle(r) })
	case !r.mayHaveBadKey:
		s.stopped = true
	}
	return r
}

// nextSlot returns the slot for one more call, or false if the split must end. It begins no call that would not fit in
// the time that is left, if it took as long as the one before.
func (s *split) nextSlot(parent *callResult) (*limit.Slot, bool) {
	if s.stopped || s.ctx.Err() != nil || time.Until(parent.deadline) <= parent.took {
		return nil, false
	}
	slot, err := s.slot.Next(s.ctx)
	return slot, err == nil
}

// search divides a call that failed, unless its error stands.
func (s *split) search(r *callResult) {
	keys := byKey(r.loads)
	if r.mayHaveBadKey && len(keys) > 1 && !s.stopped {
		s.divide(r, keys)
		return
	}
	s.failed = append(s.failed, r)
	if r.mayHaveBadKey && len(keys) == 1 && s.originAnswers {
		s.node.mu.Lock()
		defer s.node.mu.Unlock()
		putBounded(s.node.splits.badKeys, r.loads[0].flight.key.user, struct{}{}, maxBadKeys)
	}
}

// giveUp ends the split, and keeps the node from beginning another for a while.
func (s *split) giveUp() {
	s.stopped = true
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	s.node.splits.pausedUntil = s.node.clock.Now().Add(splitPause)
}
