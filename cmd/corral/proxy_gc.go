package main

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// By default Go lets the heap grow to twice what is live. For a proxy that is too little while it holds few responses,
// so it collects all the time, and too much when it holds many, since they are mostly bytes that cost nothing to scan.
const (
	minGCHeadroom, maxGCHeadroom = 16 << 20, 48 << 20
	minGCPercent, maxGCPercent   = 20, 400

	retuneEvery = 20 * time.Millisecond
)

// tuneGC has the heap grow by a headroom between collections, unless the operator has set the collector up.
func tuneGC() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		go retuneGC()
	}
}

// retuneGC keeps the collector's percentage in step with the heap, for as long as the process lives. A cleanup would
// tell of each collection, but under load only once the next is due, and a burst can by then have multiplied the heap.
func retuneGC() {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
	current := 0
	for range time.Tick(retuneEvery) {
		metrics.Read(heap)
		percent := gcPercentFor(heap[0].Value.Uint64(), heap[1].Value.Uint64())
		if percent != current {
			debug.SetGCPercent(percent)
			current = percent
		}
	}
}

// gcPercentFor gives more headroom the more a collection has to scan. It rounds to tens, since each change stops the
// world.
func gcPercentFor(live, scanned uint64) int {
	headroom := min(minGCHeadroom+2*scanned, maxGCHeadroom)
	return int(min(max(headroom*10/max(live, 1)*10, minGCPercent), maxGCPercent))
}
