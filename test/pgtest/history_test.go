package pgtest

import (
	"sync"
	"testing"
	"time"
)

// A history knows when each version of a row was replaced, and which versions the readers got. It judges them only at
// the end, since a crash can bring back a version that had been replaced.
type history struct {
	mu         sync.Mutex
	current    map[int]int // by row
	replacedAt map[rowVersion]time.Time
	latest     map[rowVersion]answer // of those that had the version, the one with the latest since
}

type rowVersion struct{ row, version int }

// An answer is what a reader got. It is wrong if that version was replaced before since.
type answer struct {
	rowVersion
	node  int
	since time.Time
}

func newHistory() *history {
	return &history{current: map[int]int{}, replacedAt: map[rowVersion]time.Time{}, latest: map[rowVersion]answer{}}
}

// noteCurrent is called after the database has shown the version, so it never dates a change too early.
func (h *history) noteCurrent(row, version int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.replacedAt[rowVersion{row, h.current[row]}] = time.Now()
	delete(h.replacedAt, rowVersion{row, version})
	h.current[row] = version
}

func (h *history) noteAnswer(a answer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if a.since.After(h.latest[a.rowVersion].since) {
		h.latest[a.rowVersion] = a
	}
}

func (h *history) judge(t testing.TB) {
	t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, a := range h.latest {
		replacedAt, isReplaced := h.replacedAt[a.rowVersion]
		if isReplaced && replacedAt.Before(a.since) {
			t.Errorf("%s: node %d got version %d of row %d, %v longer than it may",
				wrongRead, a.node, a.version, a.row, a.since.Sub(replacedAt))
		}
	}
}
