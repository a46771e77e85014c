package search

import (
	"math"
	"testing"
	"time"

	"github.com/corral/corral/internal/record"
)

const ms = time.Millisecond

// calls returns the tally of n calls of one key that took so long, and of so many more that failed.
func calls(n int, took time.Duration, failed int) (t record.Tally) {
	for range n {
		t = t.Plus(Call(took-noise, 1, 0))
	}
	for range failed {
		t = t.Plus(Call(0, 1, 1))
	}
	return t
}

// batches returns the tally of 32 calls, of keys and of twice as many, whose times follow from their sizes.
func batches(keys int, timeOf func(keys int) time.Duration) (t record.Tally) {
	for i := range 32 {
		size := keys << (i % 2)
		t = t.Plus(Call(timeOf(size)-noise, size, 0))
	}
	return t
}

func TestOneStepOfTheSearch(t *testing.T) {
	type search = record.Search
	usual, ln := calls(32, 40*ms, 0), math.Log
	open := search{Limit: 32, Baseline: usual}
	held := func(limit float64, calm int) search {
		return search{Limit: limit, Held: true, Calm: calm, Baseline: usual}
	}
	onTrial := func(limit float64, trial record.Trial) search {
		return search{Limit: limit, Held: true, Baseline: usual, Trial: trial}
	}
	pressed := func(atOnce float64, loads record.Tally) round {
		return round{loads: loads, atOnce: atOnce, pressed: true}
	}
	byTheKey := func(keys int) time.Duration { return time.Duration(keys) * 10 * ms }
	flat := func(d time.Duration) func(int) time.Duration { return func(int) time.Duration { return d } }

	for _, c := range []struct {
		name   string
		before search
		round  round

		limit    float64
		held     bool
		baseline time.Duration
		onTrial  bool
	}{
		{"the first round is the baseline", search{Limit: 32}, pressed(32, calls(32, 200*ms, 0)), 96, false, 200 * ms, false},
		{"also if it is over the guess", search{Limit: 32}, pressed(32, calls(32, 500*ms, 0)), 96, false, 500 * ms, false},
		{
			"unless the limit is swamped", search{Limit: 32},
			round{loads: calls(32, 500*ms, 0), atOnce: 32, pressed: true, swamped: true}, 8, true, 250 * ms, true,
		},
		{"or its loads are barely in time", search{Limit: 32}, pressed(32, calls(32, 800*ms, 0)), 5, true, 250 * ms, true},
		{"and its failures are not usual", search{Limit: 32}, pressed(32, calls(16, 40*ms, 16)), 8, true, 40 * ms, true},

		{"open and calm: it triples", open, pressed(32, usual), 96, false, 40 * ms, false},
		{"but not without a queue", open, round{loads: usual, atOnce: 20}, 32, false, 40 * ms, false},
		{"a little slower is calm", open, pressed(32, calls(32, 50*ms, 0)), 96, false, 40 * ms, false},
		{"one failure is chance", open, pressed(32, calls(31, 40*ms, 1)), 96, false, 40 * ms, false},
		{"open and slow: it is held", open, pressed(32, calls(32, 80*ms, 0)), 12.8, true, 40 * ms, true},
		{"open and failing: it is held", open, pressed(32, calls(8, 40*ms, 24)), 6.4, true, 40 * ms, true},
		{"a cut leaves a tenth", open, pressed(100, calls(32, 4*time.Second, 0)), 10, true, 40 * ms, true},
		{"and one load", held(1, 0), pressed(1, calls(8, 80*ms, 0)), 1, true, 40 * ms, true},
		{"slow, few and not queueing", open, round{loads: calls(32, 400*ms, 0), atOnce: 20}, 32, false, 40 * ms, false},
		{"slow, with many", open, round{loads: calls(32, 160*ms, 0), atOnce: 100}, 20, true, 40 * ms, true},
		{
			"too slow to measure", open, round{loads: calls(32, 500*ms, 0), overdue: 16, atOnce: 50, pressed: true},
			5, true, 40 * ms, false,
		},

		{"held and calm: it grows by a tenth", held(20, 0), pressed(20, usual), 22, true, 40 * ms, false},
		{"and by half after five rounds", held(20, 4), pressed(20, usual), 30, true, 40 * ms, false},
		{"held and slow", held(20, 0), pressed(20, calls(32, 56*ms, 0)), 13.6, true, 40 * ms, true},
		{"held and much faster: it looks lower", held(20, 0), pressed(20, calls(32, 20*ms, 0)), 10, true, 20 * ms, false},
		{
			"and goes back if that is no faster", search{Limit: 10, Held: true, Halved: true, Baseline: usual},
			pressed(10, usual), 20, true, 40 * ms, false,
		},

		{
			"the cut was enough", onTrial(10, record.Trial{Excess: ln(4), AtOnce: 50}), pressed(10, usual),
			11, true, 40 * ms, false,
		},
		{
			"the cut helped, and is repeated", onTrial(40, record.Trial{Excess: ln(20), AtOnce: 400}),
			pressed(40, calls(32, 80*ms, 0)), 20, true, 40 * ms, true,
		},
		{
			"the cut was in vain", onTrial(10, record.Trial{Excess: ln(5), AtOnce: 60}), pressed(10, calls(32, 200*ms, 0)),
			120, false, 200 * ms, false,
		},
		{
			"but a small origin whose times drift stays held", onTrial(1, record.Trial{Excess: ln(1.5), AtOnce: 2}),
			pressed(1, calls(32, 60*ms, 0)), 2, true, 60 * ms, false,
		},
		{
			"it waits for other caches to come down", onTrial(10, record.Trial{Excess: ln(5), AtOnce: 60, Others: 60}),
			round{loads: calls(32, 200*ms, 0), atOnce: 10, others: 60, pressed: true}, 10, true, 40 * ms, true,
		},
		{
			"for three rounds at most", onTrial(10, record.Trial{Excess: ln(5), AtOnce: 60, Others: 60, Waits: 3}),
			round{loads: calls(32, 200*ms, 0), atOnce: 10, others: 60, pressed: true}, 120, false, 200 * ms, false,
		},
		{
			"fewer loads fail, but still do where the origin would have room",
			onTrial(5, record.Trial{Excess: ln(3), Failing: true, AtOnce: 32, Waits: 1}),
			pressed(5, calls(20, 40*ms, 12)), 64, false, 40 * ms, false,
		},
		{
			"an origin that is down keeps its times", onTrial(3, record.Trial{Excess: ln(20), AtOnce: 32, Waits: 1}),
			pressed(3, calls(0, 0, 8)), 64, false, 40 * ms, false,
		},

		{
			"larger batches that cost by the key are calm", search{Limit: 32, Baseline: batches(1, byTheKey)},
			pressed(32, batches(4, byTheKey)), 96, false, 0, false,
		},
		{
			"but not if keys cost nothing", search{Limit: 32, Baseline: batches(1, flat(40*ms))},
			pressed(32, batches(4, flat(160*ms))), 7, true, 0, true,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.round.first, c.round.deadline = FirstLimit, 4*(250*ms-noise)
			got := next(c.before, c.round)
			if math.Abs(got.Limit-c.limit) > 0.1 || got.Held != c.held || (got.Trial.AtOnce > 0) != c.onTrial {
				t.Errorf("got a limit of %.1f, held %v, with trial %+v; want %.1f, held %v, with a trial %v",
					got.Limit, got.Held, got.Trial, c.limit, c.held, c.onTrial)
			}
			if took, _ := Typical(got.Baseline); c.baseline > 0 && (took+noise-c.baseline).Abs() > ms {
				t.Errorf("the baseline is %v, want %v", took+noise, c.baseline)
			}
		})
	}
}

func TestACutForFailuresIsNotJudgedByAFewLoadsThatSucceed(t *testing.T) {
	for failing, want := range map[bool]float64{false: 6, true: 32} {
		trial := record.Trial{Excess: 1, Failing: failing, AtOnce: 32}
		s := record.Search{Limit: 6, Held: true, Baseline: calls(32, 40*ms, 0), Trial: trial}
		if got := roundSize(s, calls(6, 40*ms, 0)); got != want {
			t.Errorf("failing is %v, and the round needs %v loads, want %v", failing, got, want)
		}
	}
}
