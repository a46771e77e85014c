package rig

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/corral/corral"
)

// Want checks a value and, if any are given, that its outcome is one of these. A NearHit counts as a Hit.
func (r Rig) Want(got Reply, value string, outcomes ...corral.Outcome) {
	r.Helper()
	ok := len(outcomes) == 0
	for _, o := range outcomes {
		ok = ok || got.Outcome == o || o == corral.Hit && got.Outcome == corral.NearHit
	}
	if got.Err != nil || got.Value != value || !ok {
		r.Fatalf("got %+v, want %q as %v", got, value, outcomes)
	}
}

// WantErr checks that err is the target.
func (r Rig) WantErr(err, target error) {
	r.Helper()
	if !errors.Is(err, target) {
		r.Fatalf("got error %v, want %v", err, target)
	}
}

// OK checks that there is no error.
func (r Rig) OK(err error) {
	r.Helper()
	r.WantErr(err, nil)
}

// WantLoads checks how many loads have begun.
func (r Rig) WantLoads(o *Origin, want int) {
	r.Helper()
	if got, _ := o.Counts(); got != want {
		r.Fatalf("%d loads, want %d", got, want)
	}
}

// WantPeak checks the most loads that have run at once.
func (r Rig) WantPeak(o *Origin, want int) {
	r.Helper()
	if _, got := o.Counts(); got != want {
		r.Fatalf("%d loads at once, want %d", got, want)
	}
}

// WantMiss checks that the cache has nothing to serve for the key.
func (r Rig) WantMiss(c *Cache, key string) {
	r.Helper()
	if res, err := c.Peek(r.Context(), key); !errors.Is(err, corral.ErrMiss) {
		r.Fatalf("Peek(%q) = %+v, %v, want a miss", key, res, err)
	}
}

// Equal checks that got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// LogBook collects log lines.
type LogBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *LogBook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

// String returns all that has been logged.
func (b *LogBook) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// Count returns how often a phrase has been logged.
func (b *LogBook) Count(phrase string) int { return strings.Count(b.String(), phrase) }

// WantOther checks that a read gave none of these values.
func (r Rig) WantOther(got Reply, than ...string) {
	r.Helper()
	for _, old := range than {
		if got.Err != nil || got.Value == old {
			r.Fatalf("got %+v, want a value other than %q", got, than)
		}
	}
}

// AtMost logs a figure, and checks its bound.
func (r Rig) AtMost(what string, got, most int) {
	r.Helper()
	r.Logf("%s: %d", what, got)
	if got > most {
		r.Fatalf("%s: got %d, want %d at most", what, got, most)
	}
}
