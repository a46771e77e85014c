package engine

import (
	"container/heap"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/protocol"
)

const (
	// KeepWarm may have more than policy.MaxWarmFlights, to fill so many batches.
	maxWarmBatches = 4

	minWarmRetry = 100 * time.Millisecond
)

// A warmKey is what KeepWarm knows of a key. Each of the key's copies hands it on to the next.
type warmKey struct {
	user     any
	lastRead clock.Atomic[clock.Time]
	planned  atomic.Bool // it is in the warmer's heap

	// Guarded by the warmer's mutex.
	due   clock.Time
	index int
}

// A warmer holds the keys that KeepWarm looks after, with the next one due first.
type warmer struct {
	wake    protocol.Signal
	flights atomic.Int64

	mu        sync.Mutex
	keys      warmHeap
	compactAt int // the length at which keys that have left the table are dropped
}

// worthWarming takes a nil copy too. A value whose source failed or was stale is fresh for only a second, and would be
// loaded every second though nobody read it.
func worthWarming(c *Copy) bool {
	return c.state().HasResult() && c.Content == policy.Found && c.meta.FreshBy == 0
}

// stopWarmingIfSourceFailed leaves a key alone until its next read, if a refresh by KeepWarm has failed on a source.
func (n *Node) stopWarmingIfSourceFailed(r *callResult) {
	for _, kl := range r.loads {
		if kl.flight.progress.warming && kl.err != nil && (kl.sources.failed || handsOnBackoff(kl.err)) {
			if c := n.cfg.Table.Peek(kl.flight.key.user); c != nil {
				c.warm.lastRead.Store(0)
			}
		}
	}
}

func warmAt(c *Copy) clock.Time { return policy.WarmAt(c.state()) }

// inheritWarmth gives a copy that is about to be held the key's warmKey. old may be nil.
func (c *Copy) inheritWarmth(user any, old *Copy) {
	if old != nil {
		c.warm = old.warm
	} else if c.warm == nil {
		c.warm = &warmKey{user: user}
	}
}

// noteRead keeps the key of c warm for another KeepWarm. c may be nil.
func (n *Node) noteRead(c *Copy, now clock.Time) {
	if !worthWarming(c) {
		return
	}
	w := &n.warmer
	k := c.warm
	if last := k.lastRead.Load(); last == 0 || now.Sub(last) > n.cfg.KeepWarm/1024 { // hits seldom write
		k.lastRead.Raise(now)
	}
	if k.planned.Load() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if k.planned.Swap(true) {
		return
	}
	k.due = warmAt(c)
	heap.Push(&w.keys, k)
	if k.index == 0 || len(w.keys) > w.compactAt {
		w.wake.Send()
	}
}

// replan moves a key to when its new copy is due.
func (w *warmer) replan(c *Copy, now clock.Time) {
	if at := warmAt(c); at > now {
		w.move(c.warm, at)
	}
}

func (w *warmer) move(k *warmKey, due clock.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if k.planned.Load() {
		k.due = due
		heap.Fix(&w.keys, k.index)
		if k.index == 0 {
			w.wake.Send()
		}
	}
}

func (w *warmer) flightEnded() {
	w.flights.Add(-1)
	w.wake.Send()
}

// keepWarm is the one goroutine, with the one timer, that refreshes keys before they expire.
func (n *Node) keepWarm() {
	timer := time.NewTimer(Longest)
	defer timer.Stop()
	for {
		due, wait := n.dueKeys()
		n.warm(due)
		timer.Reset(wait)
		select {
		case <-timer.C:
		case <-n.warmer.wake:
		case <-n.ctx.Done():
			return
		}
	}
}

// dueKeys returns the keys to refresh now, and how long it is until more may be. Those that it returns stay planned for
// another try, in case their refreshes come to nothing.
func (n *Node) dueKeys() (due []snapshot, wait time.Duration) {
	w := &n.warmer
	now := n.clock.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.keys) > w.compactAt {
		for _, k := range slices.Clone(w.keys) {
			if n.warmCopy(k, now) == nil {
				heap.Remove(&w.keys, k.index)
			}
		}
		w.compactAt = 2*len(w.keys) + 64
	}
	room := max(policy.MaxWarmFlights, maxWarmBatches*min(n.cfg.MaxBatch, 1<<16)) - int(w.flights.Load())
	for len(w.keys) > 0 && len(due) < room {
		k := w.keys[0]
		if k.due > now {
			return due, k.due.Sub(now)
		}
		c := n.warmCopy(k, now)
		if c == nil {
			heap.Pop(&w.keys)
			continue
		}
		k.due = now.Add(max(c.Stale.Sub(c.Loaded)/100, minWarmRetry))
		heap.Fix(&w.keys, 0)
		if key, err := n.keyOf(k.user, c); err == nil {
			due = append(due, snapshot{key: key, held: c})
		}
	}
	if len(due) > 0 {
		return due, 0 // not all of them will need a flight
	}
	return nil, Longest
}

// warmCopy returns the key's copy, or nil if the key is no longer to be kept warm.
func (n *Node) warmCopy(k *warmKey, now clock.Time) *Copy {
	c := n.cfg.Table.Peek(k.user)
	last := k.lastRead.Load()
	readLately := now.Sub(last) <= n.cfg.KeepWarm || mutant.Without(mutant.EndOfKeepWarm)
	if worthWarming(c) && c.warm == k && last != 0 && readLately {
		return c
	}
	return nil
}

// awaitsWarming reports whether c must stay until KeepWarm has asked the store about it. To this node, a Set or a
// Refresh looks like a Delete.
func (n *Node) awaitsWarming(c *Copy) bool {
	cleared := max(n.changes.All.Last(changes.Deleted), n.cleared.Last(changes.Deleted))
	return c.stored != nil && c.warm != nil && c.warm.planned.Load() && cleared < c.confirmed.Load()
}

// warm starts flights for those of the keys that another node has not refreshed, or begun to.
func (n *Node) warm(due []snapshot) {
	seen := n.look(n.ctx, slices.Clone(due))
	var started []*flight
	now := n.clock.Now()
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, s := range seen {
		switch k := due[i].held.warm; {
		case s.item.Err != nil && (s.held == nil || n.cfg.RequireStore):
		case !worthWarming(s.held):
			k.lastRead.Store(0)
		case warmAt(s.held) > now:
			n.warmer.move(k, warmAt(s.held))
		case len(n.flights[s.key.user]) == 0:
			f := n.startFlight(s, n.ownLoader)
			f.progress.warming = true
			started = append(started, f)
		}
	}
	n.warmer.flights.Add(int64(len(started)))
	n.advanceLater(started)
}

// warmHeap implements [heap.Interface].
type warmHeap []*warmKey

func (h *warmHeap) Len() int           { return len(*h) }
func (h *warmHeap) Less(i, j int) bool { return (*h)[i].due < (*h)[j].due }

func (h *warmHeap) Swap(i, j int) {
	keys := *h
	keys[i], keys[j] = keys[j], keys[i]
	keys[i].index = i
	keys[j].index = j
}

func (h *warmHeap) Push(x any) {
	k := x.(*warmKey)
	k.index = len(*h)
	*h = append(*h, k)
}

func (h *warmHeap) Pop() any {
	last := len(*h) - 1
	k := (*h)[last]
	k.planned.Store(false)
	*h = slices.Delete(*h, last, last+1)
	return k
}
