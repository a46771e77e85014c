package drill

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"
)

const ms = time.Millisecond

func TestLoadsAreCountedInEveryStepThatTheyTouch(t *testing.T) {
	r := Result{Timeline: Timeline{Step: 10 * ms}}
	broken := errors.New("broken")
	r.countLoads([]load{
		{Span{12 * ms, 40 * ms}, nil},
		{Span{21 * ms, 22 * ms}, errOriginDown},
		{Span{22 * ms, 23 * ms}, broken}, // follows the one before, and does not overlap it
		{Span{65 * ms, 65 * ms}, nil},
	})
	if want := []int{0, 1, 2, 1, 0, 0, 1}; !slices.Equal(r.Timeline.Loads, want) {
		t.Errorf("timeline %v, want %v", r.Timeline.Loads, want)
	}
	if r.Loads != 4 || r.PeakLoads != 2 || r.FailedLoads != 2 || !errors.Is(r.loadError, broken) {
		t.Errorf("got %+v", r)
	}
}

func TestPercentilesAreByNearestRank(t *testing.T) {
	var requests []request
	for i := 200; i > 0; i-- {
		requests = append(requests, request{Span: Span{5 * ms, 5*ms + time.Duration(i)*ms}})
	}
	r := Result{Timeline: Timeline{Step: 100 * ms}}
	r.countRequests(requests)
	if r.P50 != 100*ms || r.P99 != 198*ms || r.Max != 200*ms {
		t.Errorf("got %v, %v and %v", r.P50, r.P99, r.Max)
	}
	if want := []time.Duration{95 * ms, 195 * ms, 200 * ms}; !slices.Equal(r.Timeline.Waits, want) {
		t.Errorf("timeline %v, want %v", r.Timeline.Waits, want)
	}
	if want := []int{200, 106, 6}; !slices.Equal(r.Timeline.Open, want) {
		t.Errorf("open requests %v, want %v", r.Timeline.Open, want)
	}
}

func TestACycleLastsUntilALoadSucceeds(t *testing.T) {
	got := cycles([]load{
		{Span{500 * ms, 600 * ms}, nil},
		{Span{601 * ms, 700 * ms}, nil}, // began before the result was stored
		{Span{1600 * ms, 1610 * ms}, errOriginDown},
		{Span{1900 * ms, 2000 * ms}, nil},
		{Span{2800 * ms, 2810 * ms}, errOriginDown},
	}, time.Second)
	want := []Cycle{
		{Expiry: 1000 * ms, Span: Span{500 * ms, 600 * ms}, Loads: 2, delta: 100 * ms},
		{Expiry: 1600 * ms, Span: Span{1600 * ms, 2000 * ms}, Loads: 2, delta: 100 * ms},
		{Expiry: 3000 * ms, Span: Span{2800 * ms, never}, Loads: 1},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestXFetchIsPredictedAndMeasuredOverWholeCycles(t *testing.T) {
	config := &Config{Rate: 500, Beta: 2, TTL: 5 * time.Second, Duration: 10 * time.Second}
	cycles := []Cycle{
		{Expiry: 5000 * ms, Span: Span{2000 * ms, 2200 * ms}, Loads: 1, delta: 200 * ms},
		{Expiry: 7200 * ms, Span: Span{7200 * ms, 7600 * ms}, Loads: 4, delta: 400 * ms},
		{Expiry: 12600 * ms, Span: Span{9900 * ms, 10200 * ms}, Loads: 1, delta: 300 * ms}, // outlives the traffic
	}
	got := compareXFetch(config, cycles)
	if want := (XFetchFigures{2.5, 0.5, 1500 * ms, 0.5}); got.Measured != want || got.Cycles != 2 || !got.Applies {
		t.Errorf("got %+v, want %+v", got, want)
	}
	p := got.Predicted
	if got := fmt.Sprintf("%.3f %.3f %v %.1e", p.Loads, p.OneLoad, p.Lead.Round(ms), p.Missed); got !=
		"1.649 0.607 3.769s 5.1e-131" {
		t.Errorf("predicted %s", got)
	}
	if config.TTL = 3 * time.Second; compareXFetch(config, cycles).Applies {
		t.Error("the formulas were applied to a TTL shorter than their lead")
	}
}

func TestWhatColoursTheFiguresIsWarnedOf(t *testing.T) {
	got := warnings(&Report{Results: []Result{
		{lag: time.Second, storeErrors: 2},
		{storeErrors: 1, loadError: errors.New("deadlock detected")},
	}})
	want := []string{
		"a load failed under auto: deadlock detected",
		"this machine sent requests up to 1s late, and their latencies include that",
		"3 calls to the store failed or outlasted --store-timeout, so nodes may have loaded alone",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
