package policy

import (
	"math"
	"testing"

	"github.com/corral/corral/internal/clock"
)

// value is fresh from 0 to 1000, and took 100 to load.
func value(s Status) State { return State{Life: Life{Stale: 1000, Delta: 100}, Status: &s} }

func TestUse(t *testing.T) {
	all := Status{Content: Found, StaleFor: 100, StaleIfError: 200, KeepFor: 300}
	cutShort := Status{Content: Found, Provisional: true, StaleFor: 99}
	expired := cutShort
	expired.Expired = true
	trustedUntil := func(t clock.Time) State {
		s := value(all)
		s.TrustedUntil = t
		return s
	}
	for name, test := range map[string]struct {
		state State
		now   clock.Time
		want  Use
	}{
		"nothing held":           {State{}, 0, Unusable},
		"only a failure":         {value(Status{RetryAt: 500}), 0, Unusable},
		"fresh":                  {value(all), 999, AsFresh},
		"not found":              {value(Status{Content: NotFound}), 999, AsFresh},
		"deleted":                {value(Status{Content: Found, Deleted: true, KeepFor: 300}), 0, Unusable},
		"just stale":             {value(all), 1000, AsStale},
		"past StaleFor":          {value(all), 1100, AfterFailure},
		"past StaleIfError":      {value(all), 1200, AsPrevious},
		"past KeepFor":           {value(all), 1300, Unusable},
		"stale, and no window":   {value(Status{Content: Found}), 1000, Unusable},
		"cut short":              {value(cutShort), 1000, AsStale},
		"cut short, and expired": {value(expired), 1000, Unusable},
		"still trusted":          {trustedUntil(500), 499, AsFresh},
		"no longer trusted":      {trustedUntil(500), 500, AfterFailure},
		"long past its trust":    {trustedUntil(500), 700, Unusable},
		"stale, and not trusted": {trustedUntil(1050), 1050, AfterFailure},
		"unkept is never served": {value(Status{Content: PreviousOnly, StaleFor: 300, KeepFor: 300}), 0, AsPrevious},
	} {
		if got := test.state.Use(test.now); got != test.want {
			t.Errorf("%s: got use %d, want %d", name, got, test.want)
		}
	}
}

func TestDecide(t *testing.T) {
	const auto, lock, swr, xfetch = 0, 1, 2, 3
	var (
		plain     = value(Status{Content: Found})
		stale     = value(Status{Content: Found, StaleFor: 200})
		failed    = value(Status{Content: Found, StaleIfError: 200, FailingUntil: 30_000})
		backedOff = value(Status{Content: Found, StaleIfError: 200, RetryAt: 1400, FailingUntil: 30_000})

		eager = math.Exp(-30) // a draw that looks 30 deltas ahead
	)
	for name, test := range map[string]struct {
		strategy int
		state    State
		now      clock.Time
		draw     float64
		want     Action
	}{
		"nothing held":                   {auto, State{}, 0, 1, Wait},
		"never in the first half":        {auto, plain, 499, eager, Serve},
		"by the draw in the second half": {auto, plain, 500, eager, ServeAndLoad},
		"draw just short":                {auto, plain, 800, math.Exp(-1.99), Serve},
		"draw just long enough":          {auto, plain, 800, math.Exp(-2.01), ServeAndLoad},
		"always in the last twentieth":   {auto, plain, 950, 1, ServeAndLoad},
		"not if cut short by OriginLag":  {auto, value(Status{Content: Found, Provisional: true}), 999, eager, Serve},
		"expired":                        {auto, plain, 1000, 1, Wait},
		"held for Previous alone":        {auto, value(Status{Content: PreviousOnly}), 0, 1, Wait},
		"not found is refreshed too":     {auto, value(Status{Content: NotFound}), 950, 1, ServeAndLoad},
		"Lock is never early":            {lock, plain, 999, eager, Serve},
		"XFetch has no lower bound":      {xfetch, plain, 1, eager, Lead},
		"XFetch has no upper bound":      {xfetch, plain, 999, 1, Serve},
		"inside StaleFor":                {swr, stale, 1199, 1, ServeAndLoad},
		"past StaleFor":                  {swr, stale, 1200, 1, Wait},
		"StaleIfError needs a failure":   {auto, value(Status{Content: Found, StaleIfError: 200}), 1100, 1, Wait},
		"one caller retries":             {auto, failed, 1100, 1, Lead},
		"no refresh in a back-off":       {auto, backedOff, 999, 1, Serve},
		"stale in a back-off":            {auto, backedOff, 1199, 1, Serve},
		"too stale in a back-off":        {auto, backedOff, 1200, 1, Refuse},
		"back-off is over":               {auto, backedOff, 1400, 1, Wait},
	} {
		if got := Strategies[test.strategy].Decide(test.state, test.now, 1, test.draw); got != test.want {
			t.Errorf("%s: got action %d, want %d", name, got, test.want)
		}
	}
}

func TestForSource(t *testing.T) {
	s := value(Status{Content: Found, StaleFor: 500})
	for _, test := range []struct {
		now          clock.Time
		action, want Action
	}{
		{999, ServeAndLoad, ServeAndLoad},
		{1000, ServeAndLoad, Wait},
		{1000, Lead, Wait},
		{1000, Serve, Serve}, // as in a back-off
		{1000, Refuse, Refuse},
	} {
		if got := ForSource(test.action, s, test.now); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}
