package policy

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/clock"
)

func TestKeepWarmRefreshesInTimeForAFewTries(t *testing.T) {
	const second, loaded = time.Second, clock.Time(time.Hour)
	for name, test := range map[string]struct {
		delta   time.Duration
		status  Status
		want    time.Duration // after the load, of a TTL of 100 s
		rounded bool
	}{
		"a quick load":      {delta: second / 100, want: 95 * second, rounded: true},
		"a slow load":       {delta: 3 * second, want: 88 * second, rounded: true},
		"a very slow load":  {delta: 30 * second, want: 80 * second, rounded: true},
		"a value cut short": {status: Status{Provisional: true}, want: 100 * second},
		"a back-off":        {status: Status{RetryAt: loaded.Add(97 * second)}, want: 97 * second},
	} {
		life := Life{Loaded: loaded, Stale: loaded.Add(100 * second), Delta: test.delta}
		got := WarmAt(State{Life: life, Status: &test.status})
		early := test.want - got.Sub(loaded)
		if test.rounded && (early < 0 || early > 100*second/64 || got%(1<<30) != 0) || !test.rounded && early != 0 {
			t.Errorf("%s: at %v, want %v", name, got.Sub(loaded), test.want)
		}
	}
}
