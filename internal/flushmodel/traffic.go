package flushmodel

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// The model's usual figures.
const (
	Cores     = 16
	QueryWork = 40 * time.Millisecond // for one key
	Rate      = 2000                  // reads a second
	Keys      = 20_000
	Deadline  = time.Second
	Duration  = 30 * time.Second
)

// SkewedKeys returns a source of keys from 0 to n-1. All sources of one n give the same sequence.
func SkewedKeys(n int) func() int { return SeededKeys(n, 1) }

// SeededKeys is SkewedKeys with a sequence for each seed.
func SeededKeys(n int, seed uint64) func() int {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(seed, 2)), 1.01, 5, uint64(n-1))
	return func() int { return int(zipf.Uint64()) }
}

// Traffic is reads at a steady rate, whatever became of the earlier ones.
type Traffic struct {
	Rate     int
	Duration time.Duration
	Deadline time.Duration
	NextKey  func() int
}

// Flush returns the usual traffic.
func Flush() Traffic { return Traffic{Rate, Duration, Deadline, SkewedKeys(Keys)} }

// Send makes the reads, numbered from 0, and returns how many were answered within their deadline, and how many sent.
func (t Traffic) Send(read func(ctx context.Context, i, key int) error) (answered, sent int) {
	var running sync.WaitGroup
	var inTime atomic.Int64
	start := time.Now()
	sent = int(time.Duration(t.Rate) * t.Duration / time.Second)
	for i := range sent {
		due, key := start.Add(time.Duration(i)*time.Second/time.Duration(t.Rate)), t.NextKey()
		time.Sleep(time.Until(due))
		running.Go(func() {
			ctx, cancel := context.WithDeadline(context.Background(), due.Add(t.Deadline))
			defer cancel()
			if read(ctx, i, key) == nil && time.Since(due) <= t.Deadline {
				inTime.Add(1)
			}
		})
	}
	running.Wait()
	return int(inTime.Load()), sent
}

// A Gauge counts calls that are under way. The zero Gauge is ready to use.
type Gauge struct {
	mu               sync.Mutex
	now, peak, total int
}

// Enter counts a call until leave is called.
func (g *Gauge) Enter() (leave func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now++
	g.total++
	g.peak = max(g.peak, g.now)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.now--
	}
}

// TakePeak returns the most calls that were under way at once since it was last called.
func (g *Gauge) TakePeak() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	peak := g.peak
	g.peak = g.now
	return peak
}

// Total returns how many calls have begun.
func (g *Gauge) Total() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.total
}
