package engine_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

// forEachOutage runs test on a rig whose store cut takes away, by refusing connections or by freezing.
func forEachOutage(t *testing.T, test func(r rig.Rig, cut func())) {
	for _, kind := range []string{"down", "frozen"} {
		t.Run(kind, func(t *testing.T) {
			rig.OnMemstore(t, 0, func(r rig.Rig) {
				r, way := r.TroubledRig()
				thaw := make(chan struct{})
				defer close(thaw)
				test(r, func() {
					if kind == "down" {
						way.Inject(rig.Fault{Down: true})
					} else {
						way.Inject(rig.Fault{Frozen: thaw, Deaf: true})
					}
				})
			})
		})
	}
}

func TestNodeThatIsCutOffServesADeletedValueForASecondAtMost(t *testing.T) {
	for _, grouped := range []bool{false, true} {
		t.Run("grouped="+strconv.FormatBool(grouped), func(t *testing.T) {
			forEachOutage(t, func(r rig.Rig, cut func()) {
				db := &rig.Database{Origin: rig.Origin{Delay: 5 * ms}}
				s := r.Service(db, grouped)
				r.Want(r.Read(s.Front, "k"), "old")
				cut()
				db.Write("k", "new") // and the node does not hear of the Delete
				rig.Pass(time.Second + ms)
				old := 0
				for range 200 {
					got := r.Read(s.Front, "k")
					r.OK(got.Err)
					if got.Value == "old" && !got.Stale {
						old++
					}
					rig.Pass(10 * ms)
				}
				r.AtMost("of 200 later reads, those that got the old value as fresh", old, 0)
				r.Want(r.Read(s.Front, "k"), "new")
			})
		})
	}
}

func TestCopyIsTrustedForASecondOrNearTTLOrTenLoadTimes(t *testing.T) {
	for _, c := range []struct{ near, load, trusted time.Duration }{
		{0, 10 * ms, time.Second},
		{5 * time.Second, 10 * ms, 5 * time.Second},
		{0, 300 * ms, 3 * time.Second},
	} {
		rig.OnMemstore(t, c.near, func(r rig.Rig) {
			r, way := r.TroubledRig()
			node := r.Plain(rig.Options{Load: (&rig.Origin{Delay: c.load}).Load})
			r.Want(r.Read(node, "k"), "k1")
			way.Inject(rig.Fault{Down: true})
			rig.Pass(c.trusted - 5*ms)
			r.Want(r.Read(node, "k"), "k1", corral.Hit)
			rig.Pass(10 * ms)
			r.Want(r.Read(node, "k"), "k2", corral.Loaded)
			rig.Pass(c.trusted - 5*ms)
			r.Want(r.Read(node, "k"), "k2", corral.Hit)
			rig.Pass(10 * ms)
			r.Want(r.Read(node, "k"), "k3", corral.Loaded)
		})
	}
}

func TestTrustCountsFromTheLastConfirmation(t *testing.T) {
	forEachOutage(t, func(r rig.Rig, cut func()) {
		c := r.Plain(rig.Options{Load: (&rig.Origin{}).Load})
		r.Want(r.Read(c, "k"), "k1")
		rig.Pass(time.Minute)
		r.Want(r.Read(c, "k"), "k1")
		cut()
		r.Want(r.Read(c, "k"), "k1", corral.Hit)
	})
}

func TestNodeRunsTwoReloadsAtOnceAndServesTheRestAsStale(t *testing.T) {
	for _, grouped := range []bool{false, true} {
		t.Run("grouped="+strconv.FormatBool(grouped), func(t *testing.T) {
			forEachOutage(t, func(r rig.Rig, cut func()) {
				db := &rig.Database{}
				s := r.Service(db, grouped)
				keys := rig.KeysOf(10)
				for _, key := range keys {
					r.Want(r.Read(s.Front, key), "old")
					db.Write(key, "new")
				}
				db.Set(50*ms, nil)
				cut()
				rig.Pass(time.Second + ms)
				reloaded := 0
				rig.Repeat(200*ms, 2*time.Second, func() { // a fleet Limiter has no free slot until it too gives the store up
					for _, got := range r.FetchAll(s.Front, keys) {
						r.OK(got.Err)
						if got.Value == "new" {
							reloaded++
						}
					}
				})
				_, peak := db.Counts()
				r.AtMost("loads at once", peak, 2)
				if reloaded == 0 {
					r.Fatal("nothing was loaded again")
				}
			})
		})
	}
}

func TestCopyThatIsNotLoadedAgainIsMarkedStale(t *testing.T) {
	forEachOutage(t, func(r rig.Rig, cut func()) {
		db := &rig.Database{}
		c := r.Plain(rig.Options{Load: db.Read})
		keys := rig.KeysOf(10)
		for _, key := range keys {
			r.Want(r.Read(c, key), "old")
			db.Write(key, "new")
		}
		db.Set(50*ms, nil)
		cut()
		rig.Pass(time.Second + ms)
		for _, got := range r.FetchAll(c, keys) {
			r.OK(got.Err)
			rig.Equal(r, "Stale of the "+got.Value+" value", got.Stale, got.Value == "old")
		}
	})
}

func TestReloadTakesOnlyASlotThatIsFree(t *testing.T) {
	forEachOutage(t, func(r rig.Rig, cut func()) {
		o := &rig.Origin{}
		c := r.Plain(rig.Options{Load: o.Load, Limiter: corral.NewLimiter(1)})
		r.Want(r.Read(c, "k"), "k1")
		cut()
		go rig.Fetch(r.Context(), c, "cold", (&rig.Origin{Delay: 5 * time.Second}).Load)
		rig.Pass(2 * time.Second)

		got := r.Read(c, "k")
		r.Want(got, "k1")
		rig.Equal(r, "Stale", got.Stale, true)
		rig.Equal(r, "wait", got.Took, 0)
		rig.Pass(5 * time.Second)
		r.WantLoads(o, 1) // no reload was left in the queue
		r.Want(r.Read(c, "k"), "k2", corral.Loaded)
	})
}

func TestReloadThatFailsLeavesTheCopyAsStaleInsideItsTTL(t *testing.T) {
	for name, spoil := range map[string]func(*rig.Origin){
		"error":      func(o *rig.Origin) { o.Set(0, rig.ErrOrigin) },
		"RetryAfter": func(o *rig.Origin) { o.Set(0, corral.RetryAfter(rig.ErrOrigin, time.Hour)) },
		"hang":       func(o *rig.Origin) { o.Set(time.Hour, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			forEachOutage(t, func(r rig.Rig, cut func()) {
				o := &rig.Origin{}
				c := r.Plain(rig.Options{Load: o.Load, TTL: time.Minute})
				r.Want(r.Read(c, "k"), "k1")
				spoil(o)
				cut()
				rig.Pass(time.Second + ms)
				read := func() rig.Reply {
					ctx, cancel := context.WithTimeout(r.Context(), 700*ms)
					defer cancel()
					return rig.Fetch(ctx, c, "k", nil)
				}
				rig.Repeat(500*ms, 45*time.Second, func() {
					got := read()
					r.Want(got, "k1")
					rig.Equal(r, "Stale", got.Stale, true)
				})
				rig.Pass(15 * time.Second)
				if got := read(); got.Err == nil {
					r.Fatalf("past the TTL, got %+v", got)
				}
			})
		})
	}
}

func TestLongOutageCostsEverFewerLoads(t *testing.T) {
	forEachOutage(t, func(r rig.Rig, cut func()) {
		o := &rig.Origin{}
		c := r.Plain(rig.Options{Load: o.Load})
		r.Want(r.Read(c, "k"), "k1")
		cut()
		for _, most := range []int{30, 8, 5} { // a tenth of the outage so far gives 27, 7 and 4
			loads := o.Calls(func() { rig.Repeat(250*ms, time.Minute, func() { r.OK(r.Read(c, "k").Err) }) })
			r.AtMost("loads in a minute", loads, most)
			if loads < most/2 {
				r.Fatalf("only %d loads in a minute", loads)
			}
		}
	})
}
