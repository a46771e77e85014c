package engine

import (
	"context"
	"slices"

	"github.com/corral/corral/internal/limit"
)

// A batch is the flights for one call of a loader. Until it is closed it is guarded by the node's mutex.
type batch struct {
	flights []*flight
	ended   int                // of them, while they were queued
	request *limit.Request     // nil without a Limiter
	cancel  context.CancelFunc // takes the request out of the Limiter's queue

	// For Options.LoadMany.
	maxKeys int
	full    chan struct{}
}

// batches is what a node knows of how to batch. It is guarded by the node's mutex.
type batches struct {
	open     map[int]*batch // those that have room, by the most keys that they take
	maxKeys  int            // while batches have been having too many sources, the most keys in one; or 0
	checking bool           // checkQueued is running
}

// gathers reports whether the job's batches take the flights of many callers.
func (n *Node) gathers(j *job) bool { return j == n.ownJob && n.cfg.MaxBatch > 0 }

// batchUp queues flights of one job, and returns the batches that it had to start for them. A caller's loader gets them
// all in one call, Options.Load gets one at a time, and Options.LoadMany whatever has gathered. The caller holds n.mu.
func (n *Node) batchUp(flights []*flight) (started []*batch) {
	for _, f := range flights {
		var b *batch
		var maxKeys int
		if n.gathers(f.job) {
			maxKeys = n.maxKeysWith(f)
			b = n.batches.open[maxKeys]
		} else if f.job != n.ownJob && len(started) > 0 && len(started[len(started)-1].flights) != n.batches.maxKeys {
			b = started[len(started)-1]
		}
		if b == nil {
			b = n.newBatch(maxKeys)
			started = append(started, b)
		}
		f.moveTo(queued)
		if f.batch, b.flights = b, append(b.flights, f); b.request != nil {
			b.request.Add(&f.demand)
		}
		if len(b.flights) == maxKeys {
			delete(n.batches.open, maxKeys)
			close(b.full)
		}
	}
	return started
}

func (n *Node) newBatch(maxKeys int) *batch {
	b := &batch{maxKeys: maxKeys}
	if n.class != nil {
		b.request = n.class.NewRequest()
	}
	if maxKeys > 0 {
		b.full = make(chan struct{})
		n.batches.open[maxKeys] = b
	}
	return b
}

// maxKeysWith returns the most keys in a call of Options.LoadMany that has the flight's.
func (n *Node) maxKeysWith(f *flight) int {
	if _, bad := n.splits.badKeys[f.key.user]; bad {
		return 1
	}
	maxKeys := n.cfg.MaxBatch
	for _, most := range []int{f.maxKeys, n.batches.maxKeys} {
		if most > 0 {
			maxKeys = min(maxKeys, most)
		}
	}
	return maxKeys
}

// flightEnded gives up the batch's place in the queue once it has nothing left to load.
func (b *batch) flightEnded() {
	if b.ended++; b.ended == len(b.flights) && b.cancel != nil && b.full == nil {
		b.cancel() // one of Options.LoadMany stays, since more flights may come
	}
}

// closeBatch ends the batch's time in the queue, and returns the flights that still need it.
func (n *Node) closeBatch(b *batch) []*flight {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.batches.open[b.maxKeys] == b {
		delete(n.batches.open, b.maxKeys)
	}
	flights := slices.DeleteFunc(b.flights, func(f *flight) bool { return f.state == done })
	for _, f := range flights {
		f.moveTo(claiming)
		f.batch = nil
	}
	return flights
}

// fitBatches halves the node's batches after one that had too many sources, and doubles them again when there is room.
func (n *Node) fitBatches(keys, sources int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch most := &n.batches.maxKeys; {
	case sources > maxSources && keys > 1 && (*most == 0 || keys/2 < *most):
		*most = keys / 2
	case sources < maxSources/4 && keys == *most:
		*most *= 2
	}
}
