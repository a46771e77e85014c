package drill

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/flushmodel"
	"github.com/corral/corral/internal/seeded"
)

// small returns a drill with a request every 10 ms, none of them due just as a load ends.
func small(t *testing.T, scenario string, strategies ...corral.Strategy) Config {
	t.Helper()
	config := Config{
		Strategies: strategies, Store: "memory", Pool: 10, LoadTime: 295 * time.Millisecond,
		Nodes: 4, Rate: 100, Callers: 500, Duration: 9 * time.Second, Timeout: 5 * time.Second,
		StoreTimeout: 250 * time.Millisecond, Beta: 1, Keys: 50, Limiter: 2, Cores: 16, DeleteEvery: 2 * time.Second,
	}
	if err := config.Scenario.UnmarshalText([]byte(scenario)); err != nil {
		t.Fatal(err)
	}
	config.TTL, config.StaleIfError = config.Scenario.TTL, config.Scenario.StaleIfError
	return config
}

func noProgress(string, float64) {}

func mustRun(t *testing.T, config Config) *Report {
	t.Helper()
	report, err := Run(t.Context(), config, noProgress)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// simulate runs a drill on a simulated clock, where nothing but the scenario can go wrong.
func simulate(t *testing.T, config Config) (results []Result) {
	t.Helper()
	seeded.Test(t, func(t *testing.T) {
		report := mustRun(t, config)
		if len(report.Warnings) > 0 {
			t.Errorf("warnings: %q", report.Warnings)
		}
		results = report.Results
	})
	return results
}

// counts is the part of a result that is exact on a simulated clock.
type counts struct{ requests, loads, peak, waited, stale, errors int }

func countsOf(r Result) counts {
	return counts{r.Requests, r.Loads, r.PeakLoads, r.Waited, r.Stale, r.Errors}
}

func wantCounts(t *testing.T, r Result, want counts) {
	t.Helper()
	if got := countsOf(r); got != want {
		t.Errorf("%v: got %+v, want %+v", r.Entrant, got, want)
	}
}

func want(t *testing.T, r Result, promise string, kept bool) {
	t.Helper()
	if !kept {
		t.Errorf("%v: want %s, got %+v, max %v", r.Entrant, promise, countsOf(r), r.Max)
	}
}

func TestExpiryShowsWhatEachStrategyCosts(t *testing.T) {
	config := small(t, "expiry", Strategies...)
	config.TTL = 3002 * time.Millisecond // nor just as the value expires
	results := simulate(t, config)
	naive, xfetch, singleFlight, lock, swr, auto := results[0], results[1], results[2], results[3], results[4], results[5]

	// The value expires twice, and 30 requests arrive during each load.
	wantCounts(t, naive, counts{requests: 900, loads: 60, peak: 30, waited: 60})
	wantCounts(t, lock, counts{requests: 900, loads: 2, peak: 1, waited: 60})
	wantCounts(t, swr, counts{requests: 900, loads: 2, peak: 1, stale: 60})
	wantCounts(t, auto, counts{requests: 900, loads: auto.Loads, peak: 1})
	want(t, auto, "a load in the second half of each TTL", auto.Loads >= 3 && auto.Loads <= 5)
	for _, r := range []Result{xfetch, singleFlight} {
		want(t, r, "only those who load to wait", r.Loads >= 2 && r.Waited == r.Loads && r.Stale == 0)
	}

	// The 21st of a herd queues behind two rounds of the pool, and was due 200 ms after the first.
	want(t, naive, "the herd to inflate latency", naive.Max == 3*config.LoadTime-200*time.Millisecond)
	want(t, lock, "a wait of one load", lock.Max == config.LoadTime && lock.P50 == 0)
	want(t, auto, "no latency", auto.Max == 0)

	for _, r := range []Result{naive, lock, swr} {
		want(t, r, "two cycles", len(r.Cycles) == 2)
		for _, cycle := range r.Cycles {
			late := cycle.Start - cycle.Expiry
			want(t, r, "the first request after each expiry to load", cycle.Expired() && late >= 0 && late < 10*ms)
		}
	}
	want(t, xfetch, "predictions for 29.5 reads per delta",
		xfetch.Theory != nil && math.Round(xfetch.Theory.ReadsPerDelta*10) == 295 && singleFlight.Theory == nil)
	want(t, auto, "no expiry", len(auto.Cycles) == auto.Loads && !slices.ContainsFunc(auto.Cycles, Cycle.Expired))
}

func TestColdHerdTimesOutWithoutProtection(t *testing.T) {
	results := simulate(t, small(t, "cold", corral.Naive, corral.XFetchSingleFlight, corral.Auto))
	// The pool of 10 gets through 16 rounds in 5 s.
	wantCounts(t, results[0], counts{requests: 500, loads: 500, peak: 500, waited: 160, errors: 340})
	want(t, results[0], "the timeout as the longest wait", results[0].Max == 5*time.Second)
	wantCounts(t, results[1], counts{requests: 500, loads: 4, peak: 4, waited: 500})
	wantCounts(t, results[2], counts{requests: 500, loads: 1, peak: 1, waited: 500})
}

func TestFlushIsTriedWithAndWithoutALimiter(t *testing.T) {
	config := small(t, "flush", corral.Auto)
	config.Nodes, config.FleetLoads = 2, 3
	results := simulate(t, config)
	free, limited, fleet, batched := results[0], results[1], results[2], results[3]
	want(t, fleet, "3 loads at once in the fleet", fleet.FleetCap && fleet.PeakLoads == 3 && fleet.Limit == 3)
	want(t, batched, "fewer loads", batched.Batches && batched.PeakLoads <= 3 && batched.Loads < fleet.Loads)
	want(t, free, "more loads at once than limiters would allow", free.Limiter == 0 && free.PeakLoads > 4)
	want(t, limited, "2 loads at once on each node", limited.Limiter == 2 && limited.PeakLoads == 4)
	for _, r := range results {
		want(t, r, "each key loaded once at most", (r.Loads > 30 || r.Batches) && r.Loads <= config.Keys && r.Errors == 0)
		beforeFlush := r.Timeline.Loads[:r.Faults[0].Start/r.Timeline.Step]
		want(t, r, "warm keys until the flush", slices.Max(beforeFlush) == 0)
	}
}

func TestOnlyTheFleetsCapKeepsTheOriginUpInAFlush(t *testing.T) {
	given := small(t, "flush")
	config := given.Scenario.Defaults(false)
	config.Store, config.StoreTimeout, config.Beta = given.Store, given.StoreTimeout, given.Beta
	config.Callers, config.DeleteEvery, config.Limiter = given.Callers, given.DeleteEvery, given.Limiter
	// A quarter of the default drill, but for the origin's 500 connections.
	config.Cores, config.Rate, config.Nodes, config.Keys = 4, config.Rate/4, config.Nodes/4, 5000
	results := simulate(t, config)
	free, perNode, fleet, batched := results[0], results[1], results[2], results[3]
	for _, r := range results {
		f := r.Flush
		want(t, r, "two thirds of the requests and queries after the flush", f.Requests == 3000 && f.Bystander.Queries == 60)
		want(t, r, "no errors before it", f.Answered == f.Requests-r.Errors && f.Bystander.Usual == 10*ms)
	}
	// The bystander's queries take connections too, at most as many as it starts during its slowest.
	others := int(slices.Max(free.Flush.BystanderWaits)/flushmodel.BystanderEvery) + 1
	want(t, free, "a full origin", free.PeakLoads+others >= flushmodel.MaxQueries && free.Flush.Bystander.Failed > 0)
	want(t, free, "failures to shade", len(free.Flush.BystanderFails) > 0 && slices.Max(free.Flush.Unanswered) > 0.5)
	want(t, perNode, "a slow origin", perNode.PeakLoads == 20 && perNode.Flush.Bystander.P50 > 50*ms)
	want(t, fleet, "a well origin", fleet.Flush.Bystander.Failed == 0 && fleet.Flush.Bystander.P50 <= 20*ms)
	want(t, fleet, "more answers", fleet.Flush.Answered > max(free.Flush.Answered, perNode.Flush.Answered))
	want(t, batched, "a well origin", batched.Flush.Bystander.P50 <= 20*ms)
	// The first limit is eight times what this origin has cores for, which costs up to 2% of these 6 s.
	want(t, batched, "nearly all answered", batched.AnsweredShare() > 0.97)
}

// burst returns the default burst, with a fixed cap for the fleet.
func burst(t *testing.T) Config {
	t.Helper()
	given := small(t, "burst")
	config := given.Scenario.Defaults(false)
	config.Store, config.StoreTimeout, config.Beta = given.Store, given.StoreTimeout, given.Beta
	config.Callers, config.DeleteEvery, config.Cores = given.Callers, given.DeleteEvery, given.Cores
	config.Limiter, config.FleetLoads = given.Limiter, 40
	return config
}

func TestBurstShowsWhatEachCapCosts(t *testing.T) {
	config := burst(t)
	config.Timeout, config.TimeoutInLoads = 900*ms, 0 // not just as a load ends
	results := simulate(t, config)
	free, perNode, fleet, batched := results[0], results[1], results[2], results[3]

	wantCounts(t, free, counts{requests: 400, loads: 400, peak: 400, waited: 400})
	want(t, free, "a wait of one load", free.P50 == 200*ms && free.Max == 200*ms && free.AnsweredShare() == 1)

	// 8 nodes with 2 slots each finish four rounds of loads, and begin a fifth.
	wantCounts(t, perNode, counts{requests: 400, loads: 80, peak: 16, waited: 64, errors: 336})
	want(t, perNode, "the timeout as the median wait", perNode.P50 == 900*ms && perNode.AnsweredShare() == 0.16)

	want(t, fleet, "40 loads at once", fleet.PeakLoads == 40 && fleet.Limit == 40)
	want(t, fleet, "four rounds at most", fleet.Waited > perNode.Waited && fleet.Waited <= 160)
	want(t, batched, "all answered by few loads", batched.AnsweredShare() == 1 && batched.Loads <= 40)
	for _, r := range results {
		want(t, r, "no warm-up, fault or other client", r.WarmUpLoads == 0 && len(r.Faults) == 0 && r.Flush == nil)
		want(t, r, "every caller waiting at the start", r.Timeline.Open[0] == 400)
	}
}

func TestBurstsModelHasRoomForMoreThanTheFlushs(t *testing.T) {
	config := burst(t)
	config.Keys = flushmodel.MaxQueries + 100
	free := simulate(t, config)[0]
	wantCounts(t, free, counts{requests: 600, loads: 600, peak: 600, waited: 600})
	want(t, free, "a wait of one load", free.Max == config.LoadTime)
}

func TestBurstTimesOutAfterFiveLoadTimes(t *testing.T) {
	config := burst(t)
	config.Keys, config.Nodes, config.LoadTime = 20, 1, 70*ms
	perNode := simulate(t, config)[1]
	want(t, perNode, "a longest wait of 350 ms", perNode.Errors > 0 && perNode.Max == 350*ms)

	config.LoadTime = 0
	free := simulate(t, config)[0]
	want(t, free, "some time, though loads take none", free.Errors == 0)
}

func TestBurstWarnsIfMoreThanTheCapsHeldCallersUp(t *testing.T) {
	for warning, spoil := range map[string]func(*Config){
		"up to 20 loads at once shared a --pool of 10": func(c *Config) { c.Pool = 10 },
		"even with no cap": func(c *Config) { c.Timeout, c.TimeoutInLoads = 150*ms, 0 },
	} {
		seeded.Test(t, func(t *testing.T) {
			config := burst(t)
			config.Keys = 20
			spoil(&config)
			if got := mustRun(t, config).Warnings; len(got) != 1 || !strings.Contains(got[0], warning) {
				t.Errorf("got %q, want %q", got, warning)
			}
		})
	}
}

func TestEachDeleteCostsOneLoadUnderAuto(t *testing.T) {
	config := small(t, "invalidate", corral.Naive, corral.Auto)
	config.DeleteEvery = 2002 * time.Millisecond
	results := simulate(t, config)
	wantCounts(t, results[0], counts{requests: 900, loads: 120, peak: 30, waited: 120})
	wantCounts(t, results[1], counts{requests: 900, loads: 4, peak: 1, waited: 120})
}

func TestADeletedValueCountsAsStale(t *testing.T) {
	config := small(t, "invalidate", corral.Auto)
	config.Scenario.inject = func(ctx context.Context, t *trial) []Span {
		t.sleepUntil(ctx, 8005*time.Millisecond)
		t.oldestAllowed.Store(t.version.Add(1)) // as if a Delete had returned, and been lost
		return nil
	}
	wantCounts(t, simulate(t, config)[0], counts{requests: 900, stale: 99})
}

func TestOriginDownShowsBackoffAndStaleIfError(t *testing.T) {
	config := small(t, "origin-down", corral.Naive, corral.Lock, corral.Auto)
	config.TTL = time.Second
	results := simulate(t, config)
	naive, lock, auto := results[0], results[1], results[2]
	want(t, naive, "a retry by every caller", naive.FailedLoads > 150)
	want(t, lock, "errors, and few retries", lock.Errors > 150 && lock.FailedLoads > 0 && lock.FailedLoads <= 12)
	want(t, auto, "stale values, and few retries", auto.Errors == 0 && auto.Stale > 150 && auto.FailedLoads <= 12)
}

func TestStoreDownCostsALoadPerNodeAndNoError(t *testing.T) {
	config := small(t, "store-down", corral.Auto)
	config.TTL, config.Duration = 2*time.Second, 24*time.Second
	r := simulate(t, config)[0]
	want(t, r, "nodes to load alone", r.Errors == 0 && r.PeakLoads > 1 && r.PeakLoads <= config.Nodes+1)
	recovered := r.Timeline.Loads[(r.Faults[0].End+3*time.Second)/r.Timeline.Step:]
	want(t, r, "one load at a time once the store is back", slices.Max(recovered) == 1)
}

func TestOnlyLightTrialsOnAModelRunSideBySide(t *testing.T) {
	seeded.Test(t, func(t *testing.T) {
		for _, scenario := range []string{"expiry", "cold"} {
			config := small(t, scenario, corral.Lock, corral.Auto)
			config.Duration = time.Second
			var running []string
			var done []float64
			report, err := Run(t.Context(), config, func(name string, share float64) {
				running, done = append(running, name), append(done, share)
			})
			if err != nil {
				t.Fatal(err)
			}
			want := map[bool][]string{true: {"side by side"}, false: {"lock", "auto"}}[scenario == "expiry"]
			if !slices.Equal(slices.Compact(running), want) || report.SideBySide != (scenario == "expiry") {
				t.Errorf("%s ran %q, want %q", scenario, running, want)
			}
			if !slices.IsSorted(done) || done[0] != 0 || slices.Max(done) < 0.5 || slices.Max(done) > 1 {
				t.Errorf("%s made progress %v", scenario, done)
			}
		}
	})
}

func TestEveryScenarioEndsAtOnceWhenInterrupted(t *testing.T) {
	for _, scenario := range Scenarios {
		seeded.Test(t, func(t *testing.T) {
			const after = 4 * time.Second // in the midst of each fault
			interrupted, start := errors.New("interrupted"), time.Now()
			ctx, cancel := context.WithTimeoutCause(t.Context(), after, interrupted)
			defer cancel()
			config := small(t, scenario.Name, corral.Naive, corral.Auto)
			config.Rate, config.Callers, config.Pool = 10, 50, 1
			_, err := Run(ctx, config, noProgress)
			if late := time.Since(start) - after; !errors.Is(err, interrupted) || late > time.Second {
				t.Errorf("%s: got %v, %v late", scenario.Name, err, late)
			}
		})
	}
}

func TestBadSettingsAreRefusedByTheirFlagsName(t *testing.T) {
	for flag, spoil := range map[string]func(*Config){
		"--nodes":          func(c *Config) { c.Nodes = 0 },
		"--rate":           func(c *Config) { c.Rate = -1 },
		"--callers":        func(c *Config) { c.Callers = math.MaxInt },
		"--pool":           func(c *Config) { c.Pool = 0 },
		"--keys":           func(c *Config) { c.Keys = 0 },
		"--limiter":        func(c *Config) { c.Limiter = 0 },
		"--cores":          func(c *Config) { c.Cores = 0 },
		"--fleet-loads":    func(c *Config) { c.FleetLoads = -1 },
		"--ttl":            func(c *Config) { c.TTL = 0 },
		"--load-time":      func(c *Config) { c.LoadTime = -1 },
		"--stale-if-error": func(c *Config) { c.StaleIfError = -1 },
		"--duration":       func(c *Config) { c.Duration = 0 },
		"--timeout":        func(c *Config) { c.Timeout = math.MaxInt64 },
		"--store-timeout":  func(c *Config) { c.StoreTimeout = 0 },
		"--delete-every":   func(c *Config) { c.DeleteEvery = 0 },
		"--beta":           func(c *Config) { c.Beta = math.NaN() },
		"--strategy":       func(c *Config) { c.Strategies = nil },
		"--origin":         func(c *Config) { c.Origin = "postgres://127.0.0.1/db" },
		"--query":          func(c *Config) { c.Query = "select 1" },
		"--rate times":     func(c *Config) { c.Rate, c.Duration = 100_000, 24*time.Hour },
	} {
		config := small(t, "expiry", corral.Auto)
		spoil(&config)
		if _, err := Run(t.Context(), config, noProgress); err == nil || !strings.HasPrefix(err.Error(), flag) {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}
