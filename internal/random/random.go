// Package random is the library's one source of random numbers, so that a test can seed them. They spread work and tell
// writes apart, and are no secrets. Every function is safe for concurrent use.
package random

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

// seeded is nil except in tests. The runtime's generator then serves, which takes no lock.
var seeded atomic.Pointer[stream]

type stream struct {
	mu  sync.Mutex
	pcg *rand.PCG
}

func (s *stream) next() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pcg.Uint64()
}

// Seed makes the numbers of the whole process follow from seed, until restore is called. It is for tests that do not
// run in parallel. Ids and revisions repeat with the seed, so each such test needs a store of its own.
func Seed(seed uint64) (restore func()) {
	before := seeded.Swap(&stream{pcg: rand.NewPCG(seed, seed)})
	return func() { seeded.Store(before) }
}

// Uint64 returns 64 random bits.
func Uint64() uint64 {
	if s := seeded.Load(); s != nil {
		return s.next()
	}
	return rand.Uint64()
}

// source gives the same bits to math/rand, for its distributions.
type source struct{}

func (source) Uint64() uint64 { return Uint64() }

// Float64 returns a number from 0 up to, but not including, 1.
func Float64() float64 { return rand.New(source{}).Float64() }

// N returns a number from 0 up to, but not including, n, which must be positive.
func N[T ~int | ~int64](n T) T { return T(rand.New(source{}).Int64N(int64(n))) }
