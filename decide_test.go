package corral

import (
	"math"
	"testing"

	"github.com/corral/corral/internal/record"
)

func TestDecide(t *testing.T) {
	// A value is fresh from 0 to 1000, and took 100 to load.
	value := func(g grace, f record.Failure) *state {
		return &state{fresh: 1000, delta: 100, terms: &terms{grace: g, failure: f}}
	}
	var (
		fine      record.Failure
		failed    = record.Failure{Count: 1, At: 900}
		backedOff = record.Failure{Count: 2, At: 900, Wait: 500}

		plain   = grace{holds: found}
		stale   = grace{holds: found, staleFor: 200}
		ifError = grace{holds: found, staleIfError: 200}

		eager = math.Exp(-30) // a draw that looks 30 deltas ahead
	)
	for name, test := range map[string]struct {
		strategy Strategy
		state    *state
		now      int64
		u        float64
		want     action
	}{
		"nothing held":                   {Auto, nil, 0, 1, wait},
		"never in the first half":        {Auto, value(plain, fine), 499, eager, serve},
		"by the draw in the second half": {Auto, value(plain, fine), 500, eager, refresh},
		"draw just short":                {Auto, value(plain, fine), 800, math.Exp(-1.99), serve},
		"draw just long enough":          {Auto, value(plain, fine), 800, math.Exp(-2.01), refresh},
		"always in the last twentieth":   {Auto, value(plain, fine), 950, 1, refresh},
		"not if cut short by OriginLag":  {Auto, value(grace{holds: found, provisional: true}, fine), 999, eager, serve},
		"expired":                        {Auto, value(plain, fine), 1000, 1, wait},
		"held for Previous alone":        {Auto, value(grace{holds: keepsake}, fine), 0, 1, wait},
		"not found is refreshed too":     {Auto, value(grace{holds: notFound}, fine), 950, 1, refresh},
		"Lock is never early":            {Lock, value(plain, fine), 999, eager, serve},
		"XFetch has no lower bound":      {XFetch, value(plain, fine), 1, eager, lead},
		"XFetch has no upper bound":      {XFetch, value(plain, fine), 999, 1, serve},
		"inside StaleFor":                {SWR, value(stale, fine), 1199, 1, refresh},
		"past StaleFor":                  {SWR, value(stale, fine), 1200, 1, wait},
		"StaleIfError needs a failure":   {Auto, value(ifError, fine), 1100, 1, wait},
		"one caller retries":             {Auto, value(ifError, failed), 1100, 1, lead},
		"no refresh in a back-off":       {Auto, value(plain, backedOff), 999, 1, serve},
		"stale in a back-off":            {Auto, value(ifError, backedOff), 1199, 1, serve},
		"too stale in a back-off":        {Auto, value(ifError, backedOff), 1200, 1, refuse},
		"back-off is over":               {Auto, value(ifError, backedOff), 1400, 1, wait},
	} {
		if got := strategies[test.strategy].decide(test.state, test.now, 1, test.u); got != test.want {
			t.Errorf("%s: got action %d, want %d", name, got, test.want)
		}
	}
}
