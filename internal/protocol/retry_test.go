package protocol_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

func TestFailedInvalidationHoldsLocallyAndIsRetried(t *testing.T) {
	for name, call := range rig.Deletions {
		t.Run(name, func(t *testing.T) {
			rig.OnFleets(t, func(r rig.Rig) {
				o, opts := &rig.Origin{}, rig.Options{Adapt: rig.Tagged("t")}
				a, way := r.Troubled(opts)
				b := r.Node(opts)
				r.Get(a, o)
				rig.Pass(ms)
				way.Inject(rig.Fault{Down: true})
				r.WantErr(call(r.Context(), a), corral.ErrStore)
				r.WantOther(r.Get(a, o), "k1")
				r.Want(r.Get(b, o), "k1")
				if a.Stats().OwedInvalidations == 0 {
					r.Fatal("nothing is owed")
				}
				way.Inject(rig.Fault{})
				for range 200 {
					if res, _ := a.Peek(r.Context(), "k"); res.Value == "k1" {
						r.Fatal("the node read back what it had invalidated")
					}
					rig.Pass(5 * ms)
				}
				r.WantMiss(b, "k")
				rig.Equal(r, "owed", a.Stats().OwedInvalidations, 0)
			})
		})
	}
}

func TestInvalidationOnACancelledContextStillHappens(t *testing.T) {
	for name, call := range rig.Deletions {
		t.Run(name, func(t *testing.T) {
			rig.OnFleets(t, func(r rig.Rig) {
				a, b := r.Pair(rig.Options{Adapt: rig.Tagged("t")})
				r.Get(a, &rig.Origin{})
				ctx, cancel := context.WithCancel(r.Context())
				cancel()
				r.WantErr(call(ctx, b), context.Canceled)
				rig.Pass(ms)
				r.WantMiss(a, "k")
			})
		})
	}
}

func TestBacklogPastItsBoundBecomesOneClear(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		a, way := r.Troubled(rig.Options{})
		b := r.Node(rig.Options{})
		r.Get(b, &rig.Origin{})
		way.Inject(rig.Fault{Down: true})
		keys := make([]string, 10_001)
		for i := range keys {
			keys[i] = strconv.Itoa(i)
		}
		r.WantErr(a.Delete(r.Context(), keys...), corral.ErrStore)
		rig.Equal(r, "owed", a.Stats().OwedInvalidations, 1)
		way.Inject(rig.Fault{})
		rig.Pass(2 * time.Second)
		r.WantMiss(b, "k")
	})
}

func TestCloseReportsInvalidationsThatAreLost(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		c, way := r.Troubled(rig.Options{})
		way.Inject(rig.Fault{Down: true})
		r.WantErr(c.Delete(r.Context(), "k"), corral.ErrStore)
		r.WantErr(c.Close(), corral.ErrStore)
	})
}

func TestCloseMakesTheInvalidationsThatAreOwedIfItCan(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		c, way := r.Troubled(rig.Options{})
		r.Get(c, &rig.Origin{})
		way.Inject(rig.Fault{Down: true})
		r.WantErr(c.Delete(r.Context(), "k"), corral.ErrStore)
		way.Inject(rig.Fault{})
		r.OK(c.Close())
		r.WantMiss(r.Node(rig.Options{}), "k")
	})
}

func TestCancelledInvalidationHoldsAtOnceOnASlowStore(t *testing.T) {
	for name, call := range rig.Deletions {
		t.Run(name, func(t *testing.T) {
			rig.OnFleets(t, func(r rig.Rig) {
				r.Cleanup(func() { rig.Pass(time.Second) }) // for the calls that Close abandons
				for wait := range 24 {
					r.Store = &rig.Faulty{Store: memstore.New(), Delay: 3 * ms}
					o, opts := &rig.Origin{}, rig.Options{Adapt: rig.Tagged("t")}
					r.Get(r.Node(opts), o)
					c := r.Node(opts)
					ctx, cancel := context.WithCancel(r.Context())
					cancel()
					r.WantErr(call(ctx, c), context.Canceled)
					time.Sleep(time.Duration(wait) * ms / 2)
					r.WantOther(r.Get(c, o), "k1")
				}
			})
		})
	}
}

func TestRetriedInvalidationCoversAValueFromAClockThatIsAhead(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o := &rig.Origin{}
		r.Get(r.Node(rig.Options{}), o)
		e := storedEntry(r)
		e.Values[0].At += 2e9
		r.Overwrite("corral:test:k:k", e.Marshal())

		c, way := r.Troubled(rig.Options{})
		way.Inject(rig.Fault{ReadOnly: true})
		r.WantErr(c.Delete(r.Context(), "k"), corral.ErrStore)
		r.Want(r.Get(c, o), "k2", corral.Loaded)
		r.Want(r.Get(c, o), "k2", corral.Hit)
	})
}

func TestOwedInvalidationsCountsEachOnce(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		c, way := r.Troubled(rig.Options{})
		loading := r.Begin(c, rig.SlowOrigin())
		way.Inject(rig.Fault{Down: true})
		<-loading // which leaves a lease to hand back
		for range 3 {
			r.WantErr(c.Delete(r.Context(), "a", "b"), corral.ErrStore)
		}
		rig.Equal(r, "owed", c.Stats().OwedInvalidations, 2)
		r.WantErr(c.Clear(r.Context()), corral.ErrStore)
		rig.Equal(r, "owed after a Clear", c.Stats().OwedInvalidations, 1)
		way.Inject(rig.Fault{})
		rig.Pass(time.Second)
		rig.Equal(r, "owed at the end", c.Stats().OwedInvalidations, 0)
	})
}

// hooked is a store that asks before each Swap whether to fail it.
type hooked struct {
	store.Store
	beforeSwap func([]store.Swap) error
}

func (s hooked) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	if err := s.beforeSwap(swaps); err != nil {
		return nil, err
	}
	return s.Store.Swap(ctx, swaps)
}

func TestLeaseThatFailsTwiceIsNoOwedInvalidation(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		var c *rig.Cache
		var swaps atomic.Int64
		other := r.Node(rig.Options{})
		r.Store = hooked{r.Store, func([]store.Swap) error {
			if swaps.Add(1) > 6 {
				return nil
			}
			r.WantMiss(c, "j")                 // a call that works, so that there is no outage
			_ = other.Delete(r.Context(), "k") // a notice, so that the flight tries again
			return rig.ErrUnreachable
		}}
		c = r.Node(rig.Options{RequireStore: true})
		r.Cleanup(func() { rig.Equal(r, "owed", c.Stats().OwedInvalidations, 0) })
		r.Get(c, &rig.Origin{})
		rig.Pass(time.Second)
	})
}

func TestFailedDeleteOfASourceHoldsInTheGroupAndIsRetried(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		db, other := &rig.Origin{}, r
		link := &rig.Faulty{Store: r.Store}
		r.Store = link
		a, b := r.Shop(db, rig.Options{}), other.Shop(db, rig.Options{})
		r.Want(r.Page(a, "k"), "k1")
		link.Inject(rig.Fault{ReadOnly: true})
		r.WantErr(a.Prices.Delete(r.Context(), "k"), corral.ErrStore)
		r.WantMiss(a.Pages, "k")
		r.Want(r.Page(b, "k"), "k1")
		link.Inject(rig.Fault{})
		rig.Pass(time.Second)
		r.WantMiss(b.Pages, "k")
	})
}
