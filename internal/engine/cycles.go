package engine

import (
	"slices"
	"sync"

	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/record"
)

// This file keeps loaders that read caches from waiting for each other, in one process or in several.

const maxWaitsFor = 64

// nesting guards which loaders wait for which flights. It is one for the process, since a cycle can pass through any
// caches, and only reads inside loaders take it. It is taken after a node's mutex.
var nesting sync.Mutex

// outerLoaders describes the loaders that will wait if a read does: the one that it is made in, and all that wait for
// that one.
type outerLoaders struct {
	all     []*runningLoader
	related []*runningLoader // those whose keys certainly need the read: no batch of unrelated keys lies between

	inLoadMany bool        // one of them is the LoadMany of the cache that is read
	slot       *limit.Slot // the nearest of that cache's Limiter, or else of any
}

// outerLoaders is for a read of n that is made in l. The caller holds nesting.
func (l *runningLoader) outerLoaders(n *Node) outerLoaders {
	o := outerLoaders{
		all:     l.withWaiters(everyLoader),
		related: l.withWaiters(func(l *runningLoader) bool { return !l.loadMany || len(l.batch.all) == 1 }),
	}
	for _, outer := range o.all {
		o.inLoadMany = o.inLoadMany || outer.node == n && outer.loadMany
		if o.slot == nil || outer.slot.Of(n.cfg.Limiter) && !o.slot.Of(n.cfg.Limiter) {
			o.slot = outer.slot
		}
	}
	return o
}

// withWaiters returns l and the loaders that wait for it, nearest first, going only through those that include accepts.
func (l *runningLoader) withWaiters(include func(*runningLoader) bool) (found []*runningLoader) {
	visit := func(l *runningLoader) {
		if !l.ended.Load() && include(l) && !slices.Contains(found, l) {
			found = append(found, l)
		}
	}
	visit(l)
	for i := 0; i < len(found); i++ { //nolint:intrange // found grows
		for _, kl := range found[i].batch.all {
			for _, waiter := range kl.flight.waiters {
				visit(waiter)
			}
		}
	}
	return found
}

// checkWait says what would come of waiting for a key that has these flights. If an outer loader is loading the key,
// that is a cycle, or only the result of how unrelated keys were batched. In the second case the key must be loaded
// again, in a batch of maxKeys at most. Batches thus shrink until a true cycle shows.
func (o *outerLoaders) checkWait(flights []*flight) (maxKeys int, err error) {
	for _, f := range flights {
		if slices.Contains(o.related, f.running) {
			return 0, errOwnKey
		}
		if slices.Contains(o.all, f.running) {
			if half := (len(f.running.keys) + 1) / 2; maxKeys == 0 || half < maxKeys {
				maxKeys = half
			}
		}
	}
	return maxKeys, nil
}

// A leaseSet is the tokens of other nodes' leases that a loader has lately waited for. It is guarded by nesting.
type leaseSet []uint64

func (s *leaseSet) add(token uint64) {
	*s = append(slices.DeleteFunc(*s, func(t uint64) bool { return t == token }), token)
	*s = (*s)[max(len(*s)-maxWaitsFor, 0):]
}

func (s *leaseSet) list() []uint64 {
	nesting.Lock()
	defer nesting.Unlock()
	return slices.Clone(*s)
}

// holderWaitsForCaller reports whether the holder of the record's lease is waiting for a loader that waits for f. The
// flight must then load by itself, and if the cycle is a true one, checkWait will see it.
//
// It also passes on what the holder waits for to those loaders, which publish that when they renew their own leases.
func (f *flight) holderWaitsForCaller(rec *record.Entry) (cycle bool) {
	if !f.nested.Load() {
		return false
	}
	nesting.Lock()
	defer nesting.Unlock()
	for _, waiter := range f.waiters {
		for _, outer := range waiter.withWaiters(everyLoader) {
			for _, token := range rec.WaitsFor {
				outer.batch.waitsFor.add(token)
				cycle = cycle || slices.ContainsFunc(outer.batch.all, func(kl keyLoad) bool { return kl.claim.Token == token })
			}
			outer.batch.waitsFor.add(rec.Lease.Token)
		}
	}
	return cycle
}

func everyLoader(*runningLoader) bool { return true }
