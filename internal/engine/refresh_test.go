package engine_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

// beginRefresh starts a Refresh of the key "k", and lets it get as far as it can.
func beginRefresh(r rig.Rig, c *rig.Cache, o *rig.Origin) <-chan rig.Reply {
	done := make(chan rig.Reply, 1)
	go func() {
		value, err := c.Refresh(r.Context(), "k", o.Load)
		done <- rig.Reply{Result: rig.Result{Value: value}, Err: err}
	}()
	synctest.Wait()
	return done
}

func TestRefreshReplacesAFreshValueWhileReadersGoOn(t *testing.T) {
	for _, strategy := range []corral.Strategy{corral.Auto, corral.Lock, corral.Naive} {
		rig.Everywhere(t, func(r rig.Rig) {
			o := rig.SlowOrigin()
			a, b := r.Pair(rig.Options{Strategy: strategy})
			r.Want(r.Get(b, o), "k1")
			refreshed := beginRefresh(r, a, o)
			r.Want(r.Get(a, o), "k1", corral.Hit)
			r.Want(r.Get(b, o), "k1", corral.Hit)
			r.Want(<-refreshed, "k2")
			r.Want(r.Get(a, o), "k2", corral.Hit)
			synctest.Wait()
			r.Want(r.Get(b, o), "k2", corral.Hit)
		})
	}
}

func TestRefreshesMadeDuringALoadShareTheNext(t *testing.T) {
	for _, first := range []func(rig.Rig, *rig.Cache, *rig.Origin) <-chan rig.Reply{rig.Rig.Begin, beginRefresh} {
		rig.Everywhere(t, func(r rig.Rig) {
			o, nodes := rig.SlowOrigin(), r.Nodes(3, rig.Options{})
			running := first(r, nodes[0], o)
			var later []<-chan rig.Reply
			for i := range 12 {
				rig.Pass(20 * ms)
				later = append(later, beginRefresh(r, nodes[i%3], o))
			}
			r.Want(<-running, "k1")
			for _, done := range later {
				r.Want(<-done, "k2")
			}
			r.WantLoads(o, 2)
			r.WantPeak(o, 1)
		})
	}
}

func TestRefreshTakesNoValueThatWasSet(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{})
		running, refreshed := r.Begin(a, o), beginRefresh(r, b, o)
		r.OK(a.Set(r.Context(), "k", "set"))
		<-running
		r.Want(<-refreshed, "k2")
	})
}

func TestFailedRefreshReturnsItsErrorAndLeavesTheValue(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{StaleIfError: time.Hour})
		r.Want(r.Get(a, o), "k1")
		o.Set(rig.LoadTime, rig.ErrOrigin)
		r.WantErr((<-beginRefresh(r, a, o)).Err, rig.ErrOrigin)
		r.WantErr((<-beginRefresh(r, a, o)).Err, rig.ErrOrigin)
		r.WantErr((<-beginRefresh(r, b, o)).Err, corral.ErrBackoff)
		r.Want(r.Get(b, o), "k1", corral.Hit)

		rig.Pass(time.Second)
		o.Set(rig.LoadTime, corral.ErrNotFound)
		r.WantErr((<-beginRefresh(r, a, o)).Err, corral.ErrNotFound)
		synctest.Wait()
		r.WantErr(r.Get(b, o).Err, corral.ErrNotFound)
		r.WantLoads(o, 4)
	})
}

func TestRefreshReplacesTheValuesOfOtherVersions(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o, old, next := rig.SlowOrigin(), r.Node(rig.Options{Version: "1"}), r.Node(rig.Options{Version: "2"})
		r.Want(r.Get(old, o), "k1")
		r.Want(<-beginRefresh(r, next, o), "k2")
		synctest.Wait()
		r.Want(r.Get(old, o), "k3")
	})
}

func TestRefreshInAnOutageDeletesTheOldValueAfterwards(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o, other := rig.SlowOrigin(), r.Node(rig.Options{})
		c, link := r.Troubled(rig.Options{})
		r.Want(r.Get(other, o), "k1")
		link.Inject(rig.Fault{Down: true})
		r.Want(<-beginRefresh(r, c, o), "k2")
		r.Want(r.Get(c, o), "k2")
		link.Inject(rig.Fault{})
		rig.Pass(2 * time.Second)
		r.Want(r.Get(other, o), "k3")
	})
}

func TestEarlierLoadDoesNotReplaceARefreshedValue(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c, slow, quick := r.Node(rig.Options{Strategy: corral.Naive}), &rig.Origin{Delay: 5 * time.Second}, rig.SlowOrigin()
		quick.Loads = 10
		var wg sync.WaitGroup
		wg.Go(func() { r.Get(c, slow) })
		rig.Pass(ms)
		wg.Go(func() { r.Get(c, quick) })
		rig.Pass(ms)
		r.Want(<-beginRefresh(r, c, quick), "k12")
		wg.Wait()
		r.Want(r.Get(c, quick), "k12")
	})
}

// slowWrites is a store whose reads overtake its writes.
type slowWrites struct{ store.Store }

func (s slowWrites) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	time.Sleep(100 * ms)
	return s.Store.Swap(ctx, swaps)
}

func TestCopyThatIsConfirmedDuringARefreshsCommitDoesNotOutliveIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, o := rig.Rig{T: t, Store: slowWrites{memstore.New()}, Near: 70 * ms}, rig.SlowOrigin()
		c := r.Node(rig.Options{})
		r.Want(r.Get(c, o), "k1")
		for refreshed := beginRefresh(r, c, o); len(refreshed) == 0; rig.Pass(ms) {
			r.OK(r.Get(c, o).Err)
		}
		r.Want(r.Get(c, o), "k2")
	})
}

// slowReplies is a store that makes its writes at once, and is slow to say so.
type slowReplies struct{ store.Store }

func (s slowReplies) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	defer time.Sleep(100 * ms)
	return s.Store.Swap(ctx, swaps)
}

func TestRefreshDoesNotSettleForALoadThatWasDeletedBeforeTheCall(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		r.Cleanup(func() { rig.Pass(time.Second) }) // for the calls that Close abandons
		o, other := &rig.Origin{}, r.Node(rig.Options{})
		r.Store = slowReplies{r.Store}
		c := r.Node(rig.Options{})
		claiming := r.Begin(c, o)
		r.OK(other.Delete(r.Context(), "k"))
		r.Want(r.Get(other, o), "k1")
		refreshed := <-beginRefresh(r, c, o)
		r.OK((<-claiming).Err)
		r.Want(r.Get(other, o), refreshed.Value)
	})
}

func TestRefreshWhoseResultIsLostStillTakesTheOldValue(t *testing.T) {
	t.Run("to an eviction", func(t *testing.T) {
		rig.OnFleets(t, func(r rig.Rig) {
			o, c := rig.SlowOrigin(), r.Node(rig.Options{})
			r.Want(r.Get(c, o), "k1")
			refreshed := beginRefresh(r, c, o)
			r.Overwrite("corral:test:k:k", nil)
			r.Want(<-refreshed, "k2")
			r.Want(r.Get(c, o), "k3")
		})
	})
	t.Run("to a tag that the old value lacks", func(t *testing.T) {
		rig.Everywhere(t, func(r rig.Rig) {
			o := rig.SlowOrigin()
			c := r.Node(rig.Options{Adapt: func(_, value string, p *corral.Policy) { p.Tags = []string{value} }})
			r.Want(r.Get(c, o), "k1")
			refreshed := beginRefresh(r, c, o)
			r.OK(c.DeleteTags(r.Context(), "k2"))
			r.Want(<-refreshed, "k2")
			r.Want(r.Get(c, o), "k3")
		})
	})
}

func TestEarlierLoadOnAnotherNodeDoesNotUndoARefresh(t *testing.T) {
	t.Run("that found nothing", func(t *testing.T) {
		rig.OnFleets(t, func(r rig.Rig) {
			a, b := r.Pair(rig.Options{Strategy: corral.Naive, NotFoundTTL: -1})
			earlier := r.Begin(a, rig.SlowOrigin())
			r.WantErr((<-beginRefresh(r, b, &rig.Origin{Err: corral.ErrNotFound})).Err, corral.ErrNotFound)
			r.Want(<-earlier, "k1")
			r.WantMiss(b, "k")
		})
	})
	t.Run("of another version", func(t *testing.T) {
		rig.OnFleets(t, func(r rig.Rig) {
			old, next := r.Node(rig.Options{Strategy: corral.Naive, Version: "1"}), r.Node(rig.Options{Version: "2"})
			earlier := r.Begin(old, rig.SlowOrigin())
			r.Want(<-beginRefresh(r, next, &rig.Origin{Loads: 1}), "k2")
			r.Want(<-earlier, "k1")
			r.WantMiss(old, "k")
		})
	})
	t.Run("when neither has the lease", func(t *testing.T) {
		rig.OnFleets(t, func(r rig.Rig) {
			a, b := r.Pair(rig.Options{NotFoundTTL: -1})
			r.WantErr(r.Get(a, &rig.Origin{Err: corral.ErrNotFound}).Err, corral.ErrNotFound)
			earlier := beginRefresh(r, a, rig.SlowOrigin())
			r.Want(<-beginRefresh(r, b, &rig.Origin{Loads: 1}), "k2")
			r.Want(<-earlier, "k1")
			if got := r.Get(b, &rig.Origin{Loads: 2}); got.Value != "k2" && got.Value != "k3" {
				r.Fatalf("got %+v", got)
			}
		})
	})
}

func TestRefreshThatLosesToAnEarlierOneHasDeletedThatWhenItReturns(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		far := r
		far.Store = rig.Distant{Store: r.Store, RoundTrip: 10 * ms}
		a := r.Node(rig.Options{NotFoundTTL: -1})
		b := far.Node(rig.Options{NotFoundTTL: -1})
		r.WantErr(r.Get(a, &rig.Origin{Err: corral.ErrNotFound}).Err, corral.ErrNotFound) // so that neither takes the lease
		earlier := beginRefresh(r, a, rig.SlowOrigin())
		later := beginRefresh(r, b, &rig.Origin{Loads: 1, Delay: rig.LoadTime})
		r.Want(<-earlier, "k1")
		r.Want(<-later, "k2")
		r.WantMiss(a, "k")
	})
}

// sluggish is the context of a caller who is always a step behind the others.
type sluggish struct{ context.Context }

func (s sluggish) Err() error {
	time.Sleep(ms)
	return s.Context.Err()
}

func TestRefreshesShareALoadWhoseResultIsNotKept(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, c := rig.SlowOrigin(), r.Node(rig.Options{Adapt: func(_, _ string, p *corral.Policy) { p.TTL = 0 }})
		running := beginRefresh(r, c, o)
		next := beginRefresh(r, c, o)
		value, err := c.Refresh(sluggish{r.Context()}, "k", o.Load)
		r.Want(rig.Reply{Result: rig.Result{Value: value}, Err: err}, "k2")
		r.Want(<-running, "k1")
		r.Want(<-next, "k2")
	})
}

func TestRefreshThatTakesAnotherNodesResultStillTakesWhatWasBuiltFromTheOld(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		r.Store = rig.Pushless{Store: r.Store}
		db := &rig.Database{}
		reader := r.Service(db, true)
		r.Want(r.Read(reader.Front, "k"), "old")
		db.Write("k", "new")

		// The node that loads stalls between its commit and the count for the source record.
		loaderRig, loaderWay := r.Interruptible()
		loader := loaderRig.Service(db, true)
		stalled := make(chan struct{})
		resume := make(chan struct{})
		defer close(resume)
		loaderWay.BeforeWrite(":head", func() {
			close(stalled)
			<-resume
		})
		r, way := r.Interruptible()
		way.BeforeWrite(":k:prices:k", func() { // the claim
			go loader.Prices.Refresh(r.Context(), "k", nil)
			<-stalled
		})

		got, err := r.Service(db, true).Prices.Refresh(r.Context(), "k", nil)
		r.OK(err)
		rig.Equal(r, "the result", got, "new")
		r.WantLoads(&db.Origin, 2)
		r.WantMiss(reader.Front, "k")
	})
}

func TestRefreshThatHalfADeleteShutsOutStillTakesWhatWasBuiltFromTheKey(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		db := rig.SlowOrigin()
		refresher := r.Shop(db, rig.Options{})
		stalling, way := r.Interruptible()
		deleter := stalling.Shop(db, rig.Options{})
		r.Want(r.Page(refresher, "k"), "k1")

		// The tombstone lands during the Refresh's load, and the source record is left as it was.
		resume := make(chan struct{})
		defer close(resume)
		way.BeforeWrite(":head", func() { <-resume })
		time.AfterFunc(100*ms, func() { _ = deleter.Prices.Delete(r.Context(), "k") })
		_, err := refresher.Prices.Refresh(r.Context(), "k", nil)
		r.OK(err)
		r.WantMiss(refresher.Pages, "k")
	})
}

// slowReads is a store whose next read of an entry is made at once, and answered late.
type slowReads struct {
	store.Store
	armed *atomic.Bool
}

func (s slowReads) Get(ctx context.Context, keys []string) ([][]byte, error) {
	values, err := s.Store.Get(ctx, keys)
	if strings.Contains(strings.Join(keys, " "), ":k:") && s.armed.Swap(false) {
		time.Sleep(40 * ms)
	}
	return values, err
}

func TestLookThatOverlapsTheLocalCommitOfARefreshDoesNotUndoIt(t *testing.T) {
	rig.OnMemstore(t, 30*time.Second, func(r rig.Rig) {
		r.Want(r.Get(r.Node(rig.Options{}), &rig.Origin{}), "k1")
		var armed atomic.Bool
		r.Store = slowReads{r.Store, &armed}
		c, way := r.Troubled(rig.Options{})
		r.WantMiss(c, "other")

		way.Inject(rig.Fault{Down: true})
		_, err := c.Refresh(r.Context(), "k", func(context.Context, string) (string, error) {
			way.Inject(rig.Fault{})
			time.Sleep(2 * time.Second)
			armed.Store(true)
			go c.Peek(r.Context(), "k")
			time.Sleep(20 * ms)
			return "new", nil
		})
		r.OK(err)
		rig.Pass(5 * time.Second)
		rig.Equal(r, "no read was held up", armed.Swap(false), false)
		r.WantOther(r.Get(c, &rig.Origin{Loads: 1}), "k1")
	})
}
