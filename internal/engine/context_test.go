package engine_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

// A report keeps its loader's context, as an http.Response does.
type report struct {
	ctx context.Context
	_   [1 << 10]byte
}

// reports makes reports, and counts those that are still in memory.
type reports struct {
	made []weak.Pointer[report]
	last context.Context // as a connection or a stopped timer keeps it
}

func (r *reports) load(ctx context.Context, _ int) (*report, error) {
	value := &report{ctx: ctx}
	r.made, r.last = append(r.made, weak.Make(value)), ctx
	return value, nil
}

func (r *reports) live() (n int) {
	synctest.Wait()
	runtime.GC()
	for _, p := range r.made {
		if p.Value() != nil {
			n++
		}
	}
	return n
}

func TestValueThatKeepsItsContextKeepsNoEarlierValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, r := rig.Open(t, corral.Options[int, *report]{}), new(reports)
		for range 50 {
			_, err := c.Refresh(t.Context(), 0, r.load)
			rig.Equal(t, "error", err, nil)
			synctest.Wait()
		}
		rig.Equal(t, "values in memory", r.live(), 1)
	})
}

func TestContextOfAnEndedBatchKeepsNoValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, r, keys := rig.Open(t, corral.Options[int, *report]{}), new(reports), []int{1, 2, 3}
		_, err := c.GetMany(t.Context(), keys, func(ctx context.Context, keys []int) (map[int]*report, error) {
			values := map[int]*report{}
			for _, key := range keys {
				values[key], _ = r.load(ctx, key)
			}
			return values, nil
		})
		rig.Equal(t, "error", err, nil)
		rig.Equal(t, "values in memory", r.live(), 3)
		rig.Equal(t, "Delete", c.Delete(t.Context(), keys...), nil)
		rig.Equal(t, "values in memory after Delete", r.live(), 0)
		runtime.KeepAlive(r.last)
	})
}

func TestPreviousLastsUntilTheLoaderReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, late := rig.Open(t, rig.Options{LoadTimeout: time.Second}), make(chan string)
		rig.Equal(t, "Set", c.Set(t.Context(), "k", "old"), nil)
		_, err := c.Refresh(t.Context(), "k", func(ctx context.Context, _ string) (string, error) {
			time.Sleep(2 * time.Second)
			previous, _ := corral.Previous[string](ctx)
			late <- previous
			return "new", nil
		})
		rig.Equal(t, "the load timed out", err != nil, true)
		rig.Equal(t, "Previous past LoadTimeout", <-late, "old")
	})
}
