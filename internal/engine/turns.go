package engine

import (
	"context"
	"sync"
)

// turns lets a limited number of keys be worked on at once, in the order that they were asked for. All who wait for one
// key get their turn together, so that their reads still share a call to the store.
type turns struct {
	least int // that the limit can be

	mu      sync.Mutex
	limit   int
	running int
	queue   []*turn
	waiting map[string]*turn // those of queue, by key
}

type turn struct {
	key     string
	callers int // who have not ended it
	begun   bool
	ready   chan struct{} // closed when it begins
}

func newTurns(limit int) *turns {
	return &turns{least: limit, limit: limit, waiting: make(map[string]*turn)}
}

// take waits for a key's next turn, or until ctx ends. It returns the function that ends the turn, which may be called
// more than once.
func (ts *turns) take(ctx context.Context, key string) (end func()) {
	ts.mu.Lock()
	t := ts.waiting[key]
	if t == nil {
		t = &turn{key: key, ready: make(chan struct{})}
		ts.waiting[key] = t
		ts.queue = append(ts.queue, t)
	}
	t.callers++
	ts.beginNext()
	ts.mu.Unlock()

	select {
	case <-t.ready:
	case <-ctx.Done():
	}
	return sync.OnceFunc(func() { ts.end(t) })
}

func (ts *turns) end(t *turn) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.callers--
	if t.callers == 0 && t.begun {
		ts.running--
		ts.beginNext()
	}
}

// beginNext begins the turns that there is room for. The caller holds mu.
func (ts *turns) beginNext() {
	for ts.running < ts.limit && len(ts.queue) > 0 {
		t := ts.queue[0]
		ts.queue[0] = nil
		ts.queue = ts.queue[1:]
		delete(ts.waiting, t.key)
		if t.callers > 0 {
			t.begun = true
			ts.running++
			close(t.ready)
		}
	}
}

// widen raises the limit, if any key is waiting.
func (ts *turns) widen(by int) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.limit += min(by, len(ts.queue))
	ts.beginNext()
}

// narrow puts the limit back to what it was at first.
func (ts *turns) narrow() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.limit = ts.least
}
