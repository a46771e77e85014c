package engine

import (
	"cmp"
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
	reload  bool               // it counts in batches.reloads
	full    chan struct{}      // for Options.LoadMany
	batchKind
}

// A batchKind is what the flights of a batch must have in common.
type batchKind struct {
	maxKeys int             // 0 but for Options.LoadMany
	stuck   <-chan struct{} // what it waits for before it asks for a slot, or nil; see stuck.go
}

// batches is what a node knows of its batches. It is guarded by the node's mutex.
type batches struct {
	open     map[batchKind]*batch  // those of Options.LoadMany that have room
	reloads  int                   // see outage.go
	checking bool                  // checkQueued is running
	stuck    map[any]chan struct{} // see stuck.go
}

// gathers reports whether the loader's batches take the flights of many callers.
func (n *Node) gathers(loader *boundLoader) bool { return loader == n.ownLoader && n.cfg.MaxBatch > 0 }

// batchUp queues flights that have one loader, and returns the batches that it had to start for them. A caller's loader
// gets them all in one call, Options.Load gets one at a time, and Options.LoadMany whatever has gathered.
func (n *Node) batchUp(flights []*flight) (started []*batch) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, f := range flights {
		var b *batch
		kind := batchKind{stuck: n.batches.stuck[f.key.user]}
		if n.gathers(f.loader) {
			kind.maxKeys = n.maxKeysWith(f)
			b = n.batches.open[kind]
		} else if f.loader != n.ownLoader {
			if i := slices.IndexFunc(started, func(b *batch) bool { return b.batchKind == kind }); i >= 0 {
				b = started[i]
			}
		}
		if b == nil {
			b = n.newBatch(kind)
			started = append(started, b)
		}
		f.moveTo(queued)
		f.batch = b
		b.flights = append(b.flights, f)
		if b.request != nil {
			b.request.Add(&f.demand)
		}
		if len(b.flights) == kind.maxKeys {
			delete(n.batches.open, kind)
			close(b.full)
		}
	}
	return started
}

func (n *Node) newBatch(kind batchKind) *batch {
	b := &batch{batchKind: kind}
	if n.class != nil {
		b.request = n.class.NewRequest()
	}
	if kind.maxKeys > 0 {
		b.full = make(chan struct{})
		n.batches.open[kind] = b
	}
	return b
}

// maxKeysWith returns the most keys in a call of Options.LoadMany that has the flight's.
func (n *Node) maxKeysWith(f *flight) int {
	if _, bad := n.splits.badKeys[f.key.user]; bad {
		return 1
	}
	return min(cmp.Or(f.maxKeys, n.cfg.MaxBatch), n.cfg.MaxBatch)
}

// flightEnded gives up the batch's place in the queue once it has nothing left to load.
func (b *batch) flightEnded() {
	b.ended++
	if b.ended == len(b.flights) && b.cancel != nil && b.full == nil {
		b.cancel() // one of Options.LoadMany stays, since more flights may come
	}
}

// closeBatch ends the batch's time in the queue, and returns the flights that still need it.
func (n *Node) closeBatch(b *batch) []*flight {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.batches.open[b.batchKind] == b {
		delete(n.batches.open, b.batchKind)
	}
	flights := slices.DeleteFunc(b.flights, func(f *flight) bool { return f.state == done })
	for _, f := range flights {
		f.moveTo(claiming)
		f.batch = nil
	}
	return flights
}
