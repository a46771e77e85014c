package corral_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral"
)

// forEachOutage runs test on a rig whose store cut takes away, by refusing connections or by freezing.
func forEachOutage(t *testing.T, test func(r rig, cut func())) {
	for _, kind := range []string{"down", "frozen"} {
		t.Run(kind, func(t *testing.T) {
			onMemstore(t, 0, func(r rig) {
				r, way := r.troubledRig()
				thaw := make(chan struct{})
				defer close(thaw)
				test(r, func() {
					if kind == "down" {
						way.inject(fault{down: true})
					} else {
						way.inject(fault{frozen: thaw, deaf: true})
					}
				})
			})
		})
	}
}

func TestNodeThatIsCutOffServesADeletedValueForASecondAtMost(t *testing.T) {
	for _, grouped := range []bool{false, true} {
		t.Run("grouped="+strconv.FormatBool(grouped), func(t *testing.T) {
			forEachOutage(t, func(r rig, cut func()) {
				db := &database{origin: origin{delay: 5 * ms}}
				s := r.service(db, grouped)
				r.want(r.read(s.front, "k"), "old")
				cut()
				db.write("k", "new") // and the node does not hear of the Delete
				pass(time.Second + ms)
				old := 0
				for range 200 {
					got := r.read(s.front, "k")
					r.ok(got.err)
					if got.Value == "old" && !got.Stale {
						old++
					}
					pass(10 * ms)
				}
				r.atMost("of 200 later reads, those that got the old value as fresh", old, 0)
				r.want(r.read(s.front, "k"), "new")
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
		onMemstore(t, c.near, func(r rig) {
			r, way := r.troubledRig()
			node := r.plain(options{Load: (&origin{delay: c.load}).load})
			r.want(r.read(node, "k"), "k1")
			way.inject(fault{down: true})
			pass(c.trusted - 5*ms)
			r.want(r.read(node, "k"), "k1", corral.Hit)
			pass(10 * ms)
			r.want(r.read(node, "k"), "k2", corral.Loaded)
			pass(c.trusted - 5*ms)
			r.want(r.read(node, "k"), "k2", corral.Hit)
			pass(10 * ms)
			r.want(r.read(node, "k"), "k3", corral.Loaded)
		})
	}
}

func TestTrustCountsFromTheLastConfirmation(t *testing.T) {
	forEachOutage(t, func(r rig, cut func()) {
		c := r.plain(options{Load: (&origin{}).load})
		r.want(r.read(c, "k"), "k1")
		pass(time.Minute)
		r.want(r.read(c, "k"), "k1")
		cut()
		r.want(r.read(c, "k"), "k1", corral.Hit)
	})
}

func TestNodeRunsTwoReloadsAtOnceAndServesTheRestAsStale(t *testing.T) {
	for _, grouped := range []bool{false, true} {
		t.Run("grouped="+strconv.FormatBool(grouped), func(t *testing.T) {
			forEachOutage(t, func(r rig, cut func()) {
				db := &database{}
				s := r.service(db, grouped)
				keys := keysOf(10)
				for _, key := range keys {
					r.want(r.read(s.front, key), "old")
					db.write(key, "new")
				}
				db.set(50*ms, nil)
				cut()
				pass(time.Second + ms)
				reloaded := 0
				repeat(200*ms, 2*time.Second, func() { // a fleet Limiter has no free slot until it too gives the store up
					for _, got := range r.fetchAll(s.front, keys) {
						r.ok(got.err)
						if got.Value == "new" {
							reloaded++
						}
					}
				})
				_, peak := db.counts()
				r.atMost("loads at once", peak, 2)
				if reloaded == 0 {
					r.Fatal("nothing was loaded again")
				}
			})
		})
	}
}

func TestCopyThatIsNotLoadedAgainIsMarkedStale(t *testing.T) {
	forEachOutage(t, func(r rig, cut func()) {
		db := &database{}
		c := r.plain(options{Load: db.read})
		keys := keysOf(10)
		for _, key := range keys {
			r.want(r.read(c, key), "old")
			db.write(key, "new")
		}
		db.set(50*ms, nil)
		cut()
		pass(time.Second + ms)
		for _, got := range r.fetchAll(c, keys) {
			r.ok(got.err)
			equal(r, "Stale of the "+got.Value+" value", got.Stale, got.Value == "old")
		}
	})
}

func TestReloadTakesOnlyASlotThatIsFree(t *testing.T) {
	forEachOutage(t, func(r rig, cut func()) {
		o := &origin{}
		c := r.plain(options{Load: o.load, Limiter: corral.NewLimiter(1)})
		r.want(r.read(c, "k"), "k1")
		cut()
		go fetch(r.Context(), c, "cold", (&origin{delay: 5 * time.Second}).load)
		pass(2 * time.Second)

		got := r.read(c, "k")
		r.want(got, "k1")
		equal(r, "Stale", got.Stale, true)
		equal(r, "wait", got.took, 0)
		pass(5 * time.Second)
		r.wantLoads(o, 1) // no reload was left in the queue
		r.want(r.read(c, "k"), "k2", corral.Loaded)
	})
}

func TestReloadThatFailsLeavesTheCopyAsStaleInsideItsTTL(t *testing.T) {
	for name, spoil := range map[string]func(*origin){
		"error":      func(o *origin) { o.set(0, errOrigin) },
		"RetryAfter": func(o *origin) { o.set(0, corral.RetryAfter(errOrigin, time.Hour)) },
		"hang":       func(o *origin) { o.set(time.Hour, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			forEachOutage(t, func(r rig, cut func()) {
				o := &origin{}
				c := r.plain(options{Load: o.load, TTL: time.Minute})
				r.want(r.read(c, "k"), "k1")
				spoil(o)
				cut()
				pass(time.Second + ms)
				read := func() reply {
					ctx, cancel := context.WithTimeout(r.Context(), 700*ms)
					defer cancel()
					return fetch(ctx, c, "k", nil)
				}
				repeat(500*ms, 45*time.Second, func() {
					got := read()
					r.want(got, "k1")
					equal(r, "Stale", got.Stale, true)
				})
				pass(15 * time.Second)
				if got := read(); got.err == nil {
					r.Fatalf("past the TTL, got %+v", got)
				}
			})
		})
	}
}

func TestLongOutageCostsEverFewerLoads(t *testing.T) {
	forEachOutage(t, func(r rig, cut func()) {
		o := &origin{}
		c := r.plain(options{Load: o.load})
		r.want(r.read(c, "k"), "k1")
		cut()
		for _, most := range []int{30, 8, 5} { // a tenth of the outage so far gives 27, 7 and 4
			loads := o.calls(func() { repeat(250*ms, time.Minute, func() { r.ok(r.read(c, "k").err) }) })
			r.atMost("loads in a minute", loads, most)
			if loads < most/2 {
				r.Fatalf("only %d loads in a minute", loads)
			}
		}
	})
}
