package drill

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/flushmodel"
)

// A Report is all that a drill found.
type Report struct {
	// Config is as given, except that its URLs hold no password, that a real origin's LoadTime is measured, and that
	// Timeout follows from any TimeoutInLoads.
	Config

	Started    time.Time
	SideBySide bool // the trials ran at once, each on its own model
	Results    []Result
	Warnings   []string

	QueryIgnoresKeys bool // the origin is real, and its query has no parameter
}

// A Span is a stretch of a trial, counted from the start of its traffic.
type Span struct{ Start, End time.Duration }

// A Result is what one entrant's callers and origin went through, after the warm-up.
type Result struct {
	Entrant

	Requests int
	Waited   int // were answered after waiting for a load
	Stale    int // got a value past its TTL, or one deleted before they were sent
	Errors   int // timeouts among them

	// Latency counts from when a request was due, and takes in those that failed.
	P50, P99, Max time.Duration

	Loads       int
	PeakLoads   int // most running at once, or queueing for the origin
	FailedLoads int // those cut short by the end of the trial among them
	WarmUpLoads int // not in Loads

	Limit int // of the first node's Limiter when the traffic ended, or 0

	Timeline Timeline
	Faults   []Span

	// Cycles is set in a scenario that Expires.
	Cycles []Cycle

	// Theory is set for plain XFetch, where nothing went wrong and at least one cycle was seen.
	Theory *Theory

	// Flush is set in a scenario that is Contended.
	Flush *Flush

	lag         time.Duration
	storeErrors uint64
	loadError   error // the first that the drill did not cause
}

// AnsweredShare is the share of the requests that got a value in time: from the flush on, if there was one. It is 1 if
// there were no such requests.
func (r *Result) AnsweredShare() float64 {
	answered, requests := r.Requests-r.Errors, r.Requests
	if r.Flush != nil {
		answered, requests = r.Flush.Answered, r.Flush.Requests
	}
	if requests == 0 {
		return 1
	}
	return float64(answered) / float64(requests)
}

// A Timeline cuts a trial into equal steps.
type Timeline struct {
	Step  time.Duration
	Loads []int           // most at once during each step
	Waits []time.Duration // the longest that a request open during each step had been open
	Open  []int           // the requests that were open during each step
}

func (r *Result) summarize(config *Config, requests []request, loads []load) {
	const steps = 240
	r.Timeline.Step = max(config.span()/steps, time.Millisecond)
	r.countRequests(requests)
	r.countLoads(loads)
	if config.Scenario.Expires {
		r.Cycles = cycles(loads, config.TTL)
	}
	if r.Strategy == corral.XFetch && len(r.Faults) == 0 {
		r.Theory = compareXFetch(config, r.Cycles)
	}
}

func (r *Result) countRequests(requests []request) {
	r.Requests = len(requests)
	latencies := make([]time.Duration, len(requests))
	step := r.Timeline.Step
	for i, request := range requests {
		latencies[i] = request.End - request.Start
		for at := request.Start.Truncate(step); at <= request.End; at += step {
			raise(&r.Timeline.Waits, int(at/step), min(request.End, at+step)-request.Start)
			increment(&r.Timeline.Open, int(at/step))
		}
		r.lag = max(r.lag, request.lag)
		if request.waited {
			r.Waited++
		}
		if request.stale {
			r.Stale++
		}
		if request.failed {
			r.Errors++
		}
	}
	slices.Sort(latencies)
	r.P50, r.P99, r.Max = percentile(latencies, 50), percentile(latencies, 99), percentile(latencies, 100)
}

// percentile is by nearest rank, so it is always a latency that some request had.
func percentile(sorted []time.Duration, p int) time.Duration {
	return sorted[(len(sorted)*p+99)/100-1]
}

// countLoads takes loads in the order of their starts.
func (r *Result) countLoads(loads []load) {
	r.Loads = len(loads)
	ends := make([]time.Duration, len(loads))
	for i, load := range loads {
		ends[i] = max(load.End, load.Start+1) // a load that took no time was still running
		if load.err != nil {
			r.FailedLoads++
		}
		if r.loadError == nil && !causedByDrill(load.err) {
			r.loadError = load.err
		}
	}
	slices.Sort(ends)

	// Walk through the starts and ends in order of time. The count between two of them holds for every step it touches.
	since, step := time.Duration(0), r.Timeline.Step
	for started, ended := 0, 0; ended < len(ends); {
		running, until := started-ended, ends[ended]
		if started < len(loads) && loads[started].Start < until {
			until = loads[started].Start
			started++
		} else {
			ended++
		}
		r.PeakLoads = max(r.PeakLoads, running)
		for at := since.Truncate(step); at < until; at += step {
			raise(&r.Timeline.Loads, int(at/step), running)
		}
		since = until
	}
}

func causedByDrill(err error) bool {
	return errors.Is(err, errOriginDown) || errors.Is(err, flushmodel.ErrRefused) || errors.Is(err, context.Canceled)
}

// increment adds one to the ith of counts, and adds zeros to reach it.
func increment(counts *[]int, i int) {
	raise(counts, i, 0)
	(*counts)[i]++
}

// raise makes the ith of values at least v, and adds zeros to reach it.
func raise[T int | time.Duration](values *[]T, i int, v T) {
	*values = append(*values, make([]T, max(0, i+1-len(*values)))...)
	(*values)[i] = max((*values)[i], v)
}
