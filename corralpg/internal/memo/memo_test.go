package memo

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/engine"
)

func TestAValueServesItsGenerationAndEarlierOnes(t *testing.T) {
	var m Map[string, int]
	for i, c := range []struct {
		generation engine.Generation
		err        error
		want       int // the step whose work gave the value
	}{{2, nil, 0}, {2, nil, 0}, {1, nil, 0}, {3, errors.ErrUnsupported, 3}, {3, nil, 4}, {3, nil, 4}} {
		got, err := m.Get(t.Context(), "key", Moment{Generation: c.generation}, func() (int, error) { return i, c.err })
		if got != c.want || !errors.Is(err, c.err) {
			t.Errorf("step %d got %d and %v", i, got, err)
		}
	}
}

func TestACallerWaitsForAnothersWorkOnlyBriefly(t *testing.T) {
	for takes, want := range map[time.Duration]string{patience / 2: "first", time.Hour: "second"} {
		synctest.Test(t, func(t *testing.T) {
			var m Map[string, string]
			go func() {
				_, _ = m.Get(t.Context(), "key", Moment{}, func() (string, error) {
					time.Sleep(takes)
					return "first", nil
				})
			}()
			synctest.Wait()
			began := time.Now()
			got, _ := m.Get(t.Context(), "key", Moment{}, func() (string, error) { return "second", nil })
			if got != want || time.Since(began) > patience {
				t.Errorf("got %s after %v, want %s", got, time.Since(began), want)
			}
			time.Sleep(takes)
		})
	}
}

func TestAMapIsBounded(t *testing.T) {
	var m Map[int, int]
	for key := range maxEntries + 10 {
		_, _ = m.Get(t.Context(), key, Moment{}, func() (int, error) { return key, nil })
	}
	if len(m.entries) != maxEntries {
		t.Errorf("it has %d entries", len(m.entries))
	}
}
