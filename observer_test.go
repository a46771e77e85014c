package corral_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

func TestObserverHearsOfLoadsAndWaitsButNotHits(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		var (
			mu    sync.Mutex
			heard []string
		)
		hear := func(format string, args ...any) {
			mu.Lock()
			defer mu.Unlock()
			heard = append(heard, fmt.Sprintf(format, args...))
		}
		o, c := rig.SlowOrigin(), r.Node(rig.Options{Observer: &corral.Observer{
			Open: func(name string, stats func() corral.Stats) func() {
				return func() {
					s := stats()
					hear("closed %s: %d reads, %d load, %d saved, %v waited", name, s.Reads, s.Loads, s.LoadsSaved, s.WaitTime)
				}
			},
			Load: func(ctx context.Context, start corral.LoadStart) (context.Context, func(corral.LoadEnd)) {
				return ctx, func(end corral.LoadEnd) { hear("%+v took %v for %d", start, end.Duration, len(end.Callers)) }
			},
			Wait: func(_ context.Context, wait corral.Wait) { hear("waited %v", wait.Duration) },
		}})
		first, second := r.Begin(c, o), r.Begin(c, o)
		<-first
		<-second
		r.Want(r.Get(c, o), "k1", corral.Hit)
		r.OK(c.Close())
		rig.Equal(r, "heard", strings.Join(heard, "; "),
			"{Name:test Keys:1 Cause:absent Background:false} took 300ms for 2; "+
				"waited 300ms; waited 300ms; closed test: 3 reads, 1 load, 1 saved, 600ms waited")
	})
}
