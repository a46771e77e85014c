package main

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/corral/corral"
)

// A bin is a cache of 8-byte values, as a pointer is.
type bin struct {
	set  func(key string)
	size func() int
}

var bins = []struct {
	name string
	open func(testing.TB, setup) bin
}{
	{"Corral", func(tb testing.TB, s setup) bin {
		cache, err := corral.New(corral.Options[string, int64]{TTL: s.ttl, MaxEntries: s.capacity})
		must(tb, err)
		tb.Cleanup(func() { cache.Close() })
		return bin{
			set:  func(key string) { must(tb, cache.Set(context.Background(), key, 1)) },
			size: func() int { return cache.Stats().Entries },
		}
	}},
	{"otter", func(tb testing.TB, s setup) bin {
		cache := newOtter[int64](tb, s)
		return bin{set: func(key string) { cache.Set(key, 1) }, size: cache.EstimatedSize}
	}},
	{"sturdyc", func(tb testing.TB, s setup) bin {
		cache := newSturdy[int64](s)
		return bin{set: func(key string) { cache.Set(key, 1) }, size: cache.Size}
	}},
}

// heapPerEntry measures what stays on the heap for each entry, but for the keys' bytes, which are there before. It
// hardly varies and is slow, so each cache is filled once.
func heapPerEntry(tb testing.TB, p plan) (contenders []contender) {
	keys := newKeys(p.count(1_000_000))
	s := setup{ttl: time.Hour, capacity: 1 << 20}
	for _, b := range bins {
		var perEntry float64
		within(tb, func(tb testing.TB) {
			before := liveHeap()
			cache := b.open(tb, s)
			for _, key := range keys {
				cache.set(key)
			}
			perEntry = (liveHeap() - before) / float64(len(keys))
			if held := cache.size(); held != len(keys) {
				tb.Fatalf("%s holds %d of %d entries", b.name, held, len(keys))
			}
		})
		contenders = append(contenders, contender{name: b.name, round: func() sample { return sample{cost: perEntry} }})
	}
	runtime.KeepAlive(keys)
	return contenders
}

func memory() (stats runtime.MemStats) {
	runtime.ReadMemStats(&stats)
	return stats
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // a sync.Pool holds on for one cycle
	return float64(memory().HeapAlloc)
}
