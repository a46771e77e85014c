package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"testing"
)

// A contender is one side of a row, ready to be measured.
type contender struct {
	name  string
	round func() sample
	// standIn is profiled in place of a round that runs in another process.
	standIn func() sample
}

// A sample is what one round measured. Lower is better.
type sample struct {
	cost   float64 // in nanoseconds or bytes
	allocs float64 // for each read, where they are counted
}

// compete returns each contender's median. They take turns, and another goes first in each round, so that a change
// in the machine's speed falls on all alike.
func compete(contenders []contender, rounds int) []sample {
	samples := make([][]sample, len(contenders))
	for round := range rounds {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			runtime.GC()
			samples[i] = append(samples[i], contenders[i].round())
		}
	}
	medians := make([]sample, len(contenders))
	for i, s := range samples {
		medians[i] = sample{
			cost:   median(s, func(s sample) float64 { return s.cost }),
			allocs: median(s, func(s sample) float64 { return s.allocs }),
		}
	}
	return medians
}

func median[T any](samples []T, figure func(T) float64) float64 {
	figures := make([]float64, len(samples))
	for i, s := range samples {
		figures[i] = figure(s)
	}
	slices.Sort(figures)
	return (figures[(len(figures)-1)/2] + figures[len(figures)/2]) / 2
}

// profile runs more rounds under the profiler, so that it slows none of those that count.
func profile(tb testing.TB, p plan, c contender) {
	if c.standIn != nil {
		c.round = c.standIn
	}
	file, err := os.Create(p.profile)
	must(tb, err)
	defer file.Close()
	must(tb, pprof.StartCPUProfile(file))
	defer pprof.StopCPUProfile()
	for range p.rounds {
		c.round()
	}
}
