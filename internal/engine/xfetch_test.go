package engine_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/internal/seeded"
)

// xfetchCycle reads a new value at Poisson times until the first refresh of it has ended. It returns how many loads
// that made, and how long before the expiry the first began.
func xfetchCycle(
	t *testing.T, c *corral.Cache[int, int], key int, rng *rand.Rand, n, beta float64,
) (int, time.Duration) {
	var (
		mu     sync.Mutex
		starts []time.Time
		wg     sync.WaitGroup
	)
	read := func() {
		if _, err := c.Get(t.Context(), key, func(context.Context, int) (int, error) {
			mu.Lock()
			starts = append(starts, time.Now())
			mu.Unlock()
			time.Sleep(time.Second)
			return 0, nil
		}); err != nil {
			t.Error(err)
		}
	}
	read()
	starts = nil
	expiry := time.Now().Add(time.Hour)
	// Before this, a refresh comes once in e^6 cycles.
	time.Sleep(time.Hour - time.Duration(beta*(math.Log(n*beta)+6)*float64(time.Second)))
	for {
		time.Sleep(time.Duration(rng.ExpFloat64() / n * float64(time.Second)))
		if synctest.Wait(); len(starts) > 0 && time.Since(starts[0]) >= time.Second {
			wg.Wait()
			return len(starts), expiry.Sub(starts[0])
		}
		wg.Go(read)
		synctest.Wait()
	}
}

func TestXFetchAgreesWithItsClosedForms(t *testing.T) {
	const n, cycles = 20, 400 // reads per delta, which is a second
	for _, beta := range []float64{1, 2} {
		t.Run(fmt.Sprint("beta ", beta), func(t *testing.T) {
			seeded.Test(t, func(t *testing.T) {
				c := rig.Open(t, corral.Options[int, int]{TTL: time.Hour, Strategy: corral.XFetch, Beta: beta})
				rng := rand.New(rand.NewPCG(1, 2))
				var loads, single, early float64
				for key := range cycles {
					made, lead := xfetchCycle(t, c, key, rng, n, beta)
					loads, early = loads+float64(made), early+lead.Seconds()
					if made == 1 {
						single++
					}
				}
				// Each bound is five standard errors, so that it holds for any seed.
				near := func(what string, sum, want, deviation float64) {
					got := sum / cycles
					if t.Logf("%s: %.3f, predicted %.3f", what, got, want); math.Abs(got-want) > 5*deviation/math.Sqrt(cycles) {
						t.Errorf("%s is too far out", what)
					}
				}
				p := math.Exp(-1 / beta) // the count of loads is geometric, and the lead is Gumbel
				near("loads per cycle", loads, 1/p, math.Sqrt(1-p)/p)
				near("share of cycles with one load", single, p, math.Sqrt(p*(1-p)))
				near("lead in deltas", early, beta*(math.Log(n*beta)+0.577), beta*math.Pi/math.Sqrt(6))
			})
		})
	}
}
