// Package topk finds the keys with the most reads, loads and load time of late, in bounded memory.
//
// It has its own summary, because a ranking by load time needs weights of any size, added in one step and faded by any
// factor. A HeavyKeeper sketch, which is what Go's libraries offer, counts in whole units and takes a step for each.
package topk

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/random"
)

const (
	// Capacity is how many keys each ranking holds. A key with more than one part in Capacity of the total is in it.
	Capacity = 1024

	// HalfLife is the age at which a read or a load counts half.
	HalfLife = time.Minute

	// Every read is counted until there are samplesPerSecond of them. Past that they are sampled, down to one in
	// maxStride, so that a busy cache seldom takes the lock.
	samplesPerSecond = 1024
	maxStride        = 128
)

// A Tracker counts reads and loads by key. The zero value is ready, and its methods are safe for concurrent use.
type Tracker[K comparable] struct {
	skip atomic.Uint32 // one read in skip+1, a power of two, is counted

	mu                     sync.Mutex
	reads, loads, loadTime summary[K]
	agedAt                 time.Time
	samples                int // since agedAt, or since skip last grew
}

// A Row is what is known of a key. Each figure is an estimate, and 0 if the key is not in that ranking.
type Row[K comparable] struct {
	Key          K
	Reads, Loads int64
	LoadTime     time.Duration
}

// Read counts a read.
func (t *Tracker[K]) Read(key K) {
	if skip := t.skip.Load(); uint32(random.Uint64())&skip == 0 {
		t.sample(key, skip+1)
	}
}

func (t *Tracker[K]) sample(key K, stride uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.age()
	t.reads.add(key, float64(stride))
	if t.samples++; t.samples >= samplesPerSecond && stride < maxStride {
		t.samples = 0
		t.skip.Store(2*stride - 1)
	}
}

// Load counts a load, and the time that it took.
func (t *Tracker[K]) Load(key K, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.age()
	t.loads.add(key, 1)
	t.loadTime.add(key, float64(took))
}

// Top returns up to n rows for each ranking, the greatest first.
func (t *Tracker[K]) Top(n int) (byReads, byLoads, byLoadTime []Row[K]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.age()
	rows := func(ranking *summary[K]) []Row[K] {
		rows := []Row[K]{}
		for _, key := range ranking.top(n) {
			row := Row[K]{
				Key:      key,
				Reads:    int64(math.Round(t.reads.count(key))),
				Loads:    int64(math.Round(t.loads.count(key))),
				LoadTime: time.Duration(t.loadTime.count(key)),
			}
			if row.Reads > 0 || row.Loads > 0 || row.LoadTime >= time.Millisecond { // or else it has faded
				rows = append(rows, row)
			}
		}
		return rows
	}
	return rows(&t.reads), rows(&t.loads), rows(&t.loadTime)
}

// age fades the counts, once a second at most, and samples more of the reads if they have become fewer.
func (t *Tracker[K]) age() {
	elapsed := time.Since(t.agedAt)
	if elapsed < time.Second {
		return
	}
	factor := math.Exp2(-float64(elapsed) / float64(HalfLife))
	t.reads.scale(factor)
	t.loads.scale(factor)
	t.loadTime.scale(factor)

	skip := t.skip.Load()
	readsPerSecond := float64(t.samples) * float64(skip+1) / elapsed.Seconds()
	for skip > 0 && readsPerSecond/float64(skip+1) < samplesPerSecond/4 {
		skip /= 2
	}
	t.skip.Store(skip)
	t.agedAt, t.samples = time.Now(), 0
}
