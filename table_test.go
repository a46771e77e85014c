package corral_test

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/corral/corral"
)

// busyReads is enough to put a key in front of the table in all but one of 10^13 runs.
const busyReads = 2000

func TestBusyKeyShowsEveryWriteAtOnce(t *testing.T) {
	c, ctx := open(t, corral.Options[int, int]{TTL: time.Hour}), t.Context()
	var current atomic.Int64
	load := func(context.Context, int) (int, error) { return int(current.Load()), nil }
	var stop atomic.Bool
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop.Store(true)
	readers.Go(func() {
		for !stop.Load() {
			_, _ = c.Get(ctx, 0, load)
		}
	})
	for i := 1; i <= 2000; i++ {
		if current.Store(int64(i)); i%2 == 0 {
			equal(t, "Set", c.Set(ctx, 0, i), nil)
		} else {
			equal(t, "Delete", c.Delete(ctx, 0), nil)
		}
		for range 100 {
			got, _ := c.Get(ctx, 0, load)
			equal(t, "value", got, i)
		}
	}
}

func TestBusyValueThatIsEvictedIsFreed(t *testing.T) {
	type blob = *[1 << 10]byte
	c := open(t, corral.Options[string, blob]{MaxEntries: 10, TTL: time.Hour})
	var values []weak.Pointer[[1 << 10]byte]
	for i := range 200 {
		value := new([1 << 10]byte)
		values = append(values, weak.Make(value))
		for range busyReads {
			_, err := c.Get(t.Context(), strconv.Itoa(i), func(context.Context, string) (blob, error) { return value, nil })
			equal(t, "error", err, nil)
		}
	}
	runtime.GC()
	live := 0
	for _, p := range values {
		if p.Value() != nil {
			live++
		}
	}
	// otter evicts in the background, so a few more than MaxEntries may be left.
	if live > 100 {
		t.Errorf("%d of 200 values are live", live)
	}
}
