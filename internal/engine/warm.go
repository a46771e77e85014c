package engine

import (
	"container/heap"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/changes"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/mutant"
)

const (
	// KeepWarm may have more than policy.MaxWarmFlights, to fill so many batches.
	maxWarmBatches = 4

	minWarmRetry = 100 * time.Millisecond
)

// A warmKey is what KeepWarm knows of a key. Each of the key's entries hands it on to the next.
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
	wake    chan struct{}
	flights atomic.Int64

	mu        sync.Mutex
	keys      warmHeap
	compactAt int // the length at which keys that have left the table are dropped
}

func worthWarming(e *Entry) bool { return e.state().HasResult() && e.Content == policy.Found }

func warmAt(e *Entry) clock.Time { return policy.WarmAt(e.state()) }

// inheritWarmth gives an entry that is about to be held the key's warmKey. old may be nil.
func (e *Entry) inheritWarmth(user any, old *Entry) {
	if old != nil {
		e.warm = old.warm
	} else if e.warm == nil {
		e.warm = &warmKey{user: user}
	}
}

// noteRead keeps the key of e warm for another KeepWarm. e may be nil.
func (n *Node) noteRead(e *Entry, now clock.Time) {
	if !worthWarming(e) {
		return
	}
	w, k := &n.warmer, e.warm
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
	k.due = warmAt(e)
	if heap.Push(&w.keys, k); k.index == 0 || len(w.keys) > w.compactAt {
		signal(w.wake)
	}
}

// replan moves a key to when its new entry is due.
func (w *warmer) replan(e *Entry, now clock.Time) {
	if at := warmAt(e); at > now {
		w.move(e.warm, at)
	}
}

func (w *warmer) move(k *warmKey, due clock.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if k.planned.Load() {
		k.due = due
		if heap.Fix(&w.keys, k.index); k.index == 0 {
			signal(w.wake)
		}
	}
}

func (w *warmer) flightEnded() {
	w.flights.Add(-1)
	signal(w.wake)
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
	w, now := &n.warmer, n.clock.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.keys) > w.compactAt {
		for _, k := range slices.Clone(w.keys) {
			if n.warmEntry(k, now) == nil {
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
		e := n.warmEntry(k, now)
		if e == nil {
			heap.Pop(&w.keys)
			continue
		}
		k.due = now.Add(max(e.Stale.Sub(e.Loaded)/100, minWarmRetry))
		heap.Fix(&w.keys, 0)
		if key, err := n.keyOf(k.user, e); err == nil {
			due = append(due, snapshot{key: key, entry: e})
		}
	}
	if len(due) > 0 {
		return due, 0 // not all of them will need a flight
	}
	return nil, Longest
}

// warmEntry returns the key's entry, or nil if the key is no longer to be kept warm.
func (n *Node) warmEntry(k *warmKey, now clock.Time) *Entry {
	e, last := n.cfg.Table.Peek(k.user), k.lastRead.Load()
	readLately := now.Sub(last) <= n.cfg.KeepWarm || mutant.Without(mutant.EndOfKeepWarm)
	if worthWarming(e) && e.warm == k && last != 0 && readLately {
		return e
	}
	return nil
}

// awaitsWarming reports whether e must stay until KeepWarm has asked the store about it. To this node, a Set or a
// Refresh looks like a Delete.
func (n *Node) awaitsWarming(e *Entry) bool {
	cleared := max(n.changes.All.Last(changes.Deleted), n.cleared.Last(changes.Deleted))
	return n.store != nil && e.warm != nil && e.warm.planned.Load() && cleared < e.confirmed.Load()
}

// warm starts flights for those of the keys that another node has not refreshed, or begun to.
func (n *Node) warm(due []snapshot) {
	seen := n.look(n.ctx, slices.Clone(due))
	var started []*flight
	now := n.clock.Now()
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, s := range seen {
		switch k := due[i].entry.warm; {
		case s.item.Err != nil && (s.entry == nil || n.cfg.RequireStore):
		case !worthWarming(s.entry):
			k.lastRead.Reset()
		case warmAt(s.entry) > now:
			n.warmer.move(k, warmAt(s.entry))
		case len(n.flights[s.key.user]) == 0:
			f := n.startFlight(s, n.ownJob)
			f.warming, started = true, append(started, f)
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
	keys[i].index, keys[j].index = i, j
}

func (h *warmHeap) Push(x any) {
	k := x.(*warmKey)
	k.index, *h = len(*h), append(*h, k)
}

func (h *warmHeap) Pop() any {
	last := len(*h) - 1
	k := (*h)[last]
	k.planned.Store(false)
	*h = slices.Delete(*h, last, last+1)
	return k
}
