package corral_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

func TestBusyKeyShowsEveryWriteAtOnce(t *testing.T) {
	c, ctx := rig.Open(t, corral.Options[int, int]{TTL: time.Hour}), t.Context()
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
			rig.Equal(t, "Set", c.Set(ctx, 0, i), nil)
		} else {
			rig.Equal(t, "Delete", c.Delete(ctx, 0), nil)
		}
		for range 100 {
			got, _ := c.Get(ctx, 0, load)
			rig.Equal(t, "value", got, i)
		}
	}
}
