package engine_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store"
)

// skewedLeases dates the leases that are written through it by a clock that is off.
type skewedLeases struct {
	store.Store
	by time.Duration
}

func (s skewedLeases) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	swaps = slices.Clone(swaps)
	now := clock.Wall().Add(s.by)
	for i := range swaps {
		e, _ := record.ParseEntry(swaps[i].Value)
		if e.Lease.Token == 0 {
			continue
		}
		renewals := e.Lease.Renewals()
		e.Lease = record.NewLease(e.Lease.Token, e.Lease.TTL, e.Lease.Holder, now)
		for range renewals {
			e.Lease.Renew(now)
		}
		swaps[i].Value = e.Marshal()
	}
	return s.Store.Swap(ctx, swaps)
}

func TestLiveHolderWhoseClockIsOffIsNotTakenOver(t *testing.T) {
	for _, by := range []time.Duration{-2 * time.Second, -10 * time.Second, -record.MaxSkew, time.Hour} {
		t.Run(by.String(), func(t *testing.T) {
			rig.OnFleets(t, func(r rig.Rig) {
				skewed := r
				skewed.Store = skewedLeases{r.Store, by}
				o := &rig.Origin{Delay: 8 * time.Second}
				replies := []<-chan rig.Reply{r.Begin(skewed.Plain(rig.Options{}), o)}
				for range 5 { // at several points between two renewals
					replies = append(replies, r.Begin(r.Plain(rig.Options{}), o))
					rig.Pass(1230 * ms)
				}
				for _, got := range replies {
					r.Want(<-got, "k1", corral.Loaded, corral.Shared)
				}
				r.WantLoads(o, 1)
			})
		})
	}
}
