package corral_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

// refresh starts a Refresh of the key "k", and lets it get as far as it can.
func (r rig) refresh(c *cache, o *origin) <-chan reply {
	done := make(chan reply, 1)
	go func() {
		value, err := c.Refresh(r.Context(), "k", o.load)
		done <- reply{result: result{Value: value}, err: err}
	}()
	synctest.Wait()
	return done
}

func TestRefreshReplacesAFreshValueWhileReadersGoOn(t *testing.T) {
	for _, strategy := range []corral.Strategy{corral.Auto, corral.Lock, corral.Naive} {
		everywhere(t, func(r rig) {
			o := slowOrigin()
			a, b := r.pair(options{Strategy: strategy})
			r.want(r.get(b, o), "k1")
			refreshed := r.refresh(a, o)
			r.want(r.get(a, o), "k1", corral.Hit)
			r.want(r.get(b, o), "k1", corral.Hit)
			r.want(<-refreshed, "k2")
			r.want(r.get(a, o), "k2", corral.Hit)
			synctest.Wait()
			r.want(r.get(b, o), "k2", corral.Hit)
		})
	}
}

func TestRefreshesMadeDuringALoadShareTheNext(t *testing.T) {
	for _, first := range []func(rig, *cache, *origin) <-chan reply{rig.begin, rig.refresh} {
		everywhere(t, func(r rig) {
			o, nodes := slowOrigin(), r.nodes(3, options{})
			running := first(r, nodes[0], o)
			var later []<-chan reply
			for i := range 12 {
				pass(20 * ms)
				later = append(later, r.refresh(nodes[i%3], o))
			}
			r.want(<-running, "k1")
			for _, done := range later {
				r.want(<-done, "k2")
			}
			r.wantLoads(o, 2)
			r.wantPeak(o, 1)
		})
	}
}

func TestRefreshTakesNoValueThatWasSet(t *testing.T) {
	everywhere(t, func(r rig) {
		o := slowOrigin()
		a, b := r.pair(options{})
		running, refreshed := r.begin(a, o), r.refresh(b, o)
		r.ok(a.Set(r.Context(), "k", "set"))
		<-running
		r.want(<-refreshed, "k2")
	})
}

func TestFailedRefreshReturnsItsErrorAndLeavesTheValue(t *testing.T) {
	everywhere(t, func(r rig) {
		o := slowOrigin()
		a, b := r.pair(options{StaleIfError: time.Hour})
		r.want(r.get(a, o), "k1")
		o.set(loadTime, errOrigin)
		r.wantErr((<-r.refresh(a, o)).err, errOrigin)
		r.wantErr((<-r.refresh(a, o)).err, errOrigin)
		r.wantErr((<-r.refresh(b, o)).err, corral.ErrBackoff)
		r.want(r.get(b, o), "k1", corral.Hit)

		pass(time.Second)
		o.set(loadTime, corral.ErrNotFound)
		r.wantErr((<-r.refresh(a, o)).err, corral.ErrNotFound)
		synctest.Wait()
		r.wantErr(r.get(b, o).err, corral.ErrNotFound)
		r.wantLoads(o, 4)
	})
}

func TestRefreshReplacesTheValuesOfOtherVersions(t *testing.T) {
	onFleets(t, func(r rig) {
		o, old, next := slowOrigin(), r.node(options{Version: "1"}), r.node(options{Version: "2"})
		r.want(r.get(old, o), "k1")
		r.want(<-r.refresh(next, o), "k2")
		synctest.Wait()
		r.want(r.get(old, o), "k3")
	})
}

func TestRefreshInAnOutageDeletesTheOldValueAfterwards(t *testing.T) {
	onFleets(t, func(r rig) {
		o, other := slowOrigin(), r.node(options{})
		c, link := r.troubled(options{})
		r.want(r.get(other, o), "k1")
		link.inject(fault{down: true})
		r.want(<-r.refresh(c, o), "k2")
		r.want(r.get(c, o), "k2")
		link.inject(fault{})
		pass(2 * time.Second)
		r.want(r.get(other, o), "k3")
	})
}

func TestEarlierLoadDoesNotReplaceARefreshedValue(t *testing.T) {
	everywhere(t, func(r rig) {
		c, slow, quick := r.node(options{Strategy: corral.Naive}), &origin{delay: 5 * time.Second}, slowOrigin()
		quick.loads = 10
		var wg sync.WaitGroup
		wg.Go(func() { r.get(c, slow) })
		pass(ms)
		wg.Go(func() { r.get(c, quick) })
		pass(ms)
		r.want(<-r.refresh(c, quick), "k12")
		wg.Wait()
		r.want(r.get(c, quick), "k12")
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
		r, o := rig{T: t, store: slowWrites{memstore.New()}, near: 70 * ms}, slowOrigin()
		c := r.node(options{})
		r.want(r.get(c, o), "k1")
		for refreshed := r.refresh(c, o); len(refreshed) == 0; pass(ms) {
			r.ok(r.get(c, o).err)
		}
		r.want(r.get(c, o), "k2")
	})
}

// slowReplies is a store that makes its writes at once, and is slow to say so.
type slowReplies struct{ store.Store }

func (s slowReplies) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	defer time.Sleep(100 * ms)
	return s.Store.Swap(ctx, swaps)
}

func TestRefreshDoesNotSettleForALoadThatWasDeletedBeforeTheCall(t *testing.T) {
	onFleets(t, func(r rig) {
		r.Cleanup(func() { pass(time.Second) }) // for the calls that Close abandons
		o, other := &origin{}, r.node(options{})
		r.store = slowReplies{r.store}
		c := r.node(options{})
		claiming := r.begin(c, o)
		r.ok(other.Delete(r.Context(), "k"))
		r.want(r.get(other, o), "k1")
		refreshed := <-r.refresh(c, o)
		r.ok((<-claiming).err)
		r.want(r.get(other, o), refreshed.Value)
	})
}

func TestRefreshWhoseResultIsLostStillTakesTheOldValue(t *testing.T) {
	t.Run("to an eviction", func(t *testing.T) {
		onFleets(t, func(r rig) {
			o, c := slowOrigin(), r.node(options{})
			r.want(r.get(c, o), "k1")
			refreshed := r.refresh(c, o)
			r.overwrite("corral:test:k:k", nil)
			r.want(<-refreshed, "k2")
			r.want(r.get(c, o), "k3")
		})
	})
	t.Run("to a tag that the old value lacks", func(t *testing.T) {
		everywhere(t, func(r rig) {
			o := slowOrigin()
			c := r.node(options{Adapt: func(_, value string, p *corral.Policy) { p.Tags = []string{value} }})
			r.want(r.get(c, o), "k1")
			refreshed := r.refresh(c, o)
			r.ok(c.DeleteTags(r.Context(), "k2"))
			r.want(<-refreshed, "k2")
			r.want(r.get(c, o), "k3")
		})
	})
}

func TestEarlierLoadOnAnotherNodeDoesNotUndoARefresh(t *testing.T) {
	t.Run("that found nothing", func(t *testing.T) {
		onFleets(t, func(r rig) {
			a, b := r.pair(options{Strategy: corral.Naive, NotFoundTTL: -1})
			earlier := r.begin(a, slowOrigin())
			r.wantErr((<-r.refresh(b, &origin{err: corral.ErrNotFound})).err, corral.ErrNotFound)
			r.want(<-earlier, "k1")
			r.wantMiss(b, "k")
		})
	})
	t.Run("of another version", func(t *testing.T) {
		onFleets(t, func(r rig) {
			old, next := r.node(options{Strategy: corral.Naive, Version: "1"}), r.node(options{Version: "2"})
			earlier := r.begin(old, slowOrigin())
			r.want(<-r.refresh(next, &origin{loads: 1}), "k2")
			r.want(<-earlier, "k1")
			r.wantMiss(old, "k")
		})
	})
	t.Run("when neither has the lease", func(t *testing.T) {
		onFleets(t, func(r rig) {
			a, b := r.pair(options{NotFoundTTL: -1})
			r.wantErr(r.get(a, &origin{err: corral.ErrNotFound}).err, corral.ErrNotFound)
			earlier := r.refresh(a, slowOrigin())
			r.want(<-r.refresh(b, &origin{loads: 1}), "k2")
			r.want(<-earlier, "k1")
			if got := r.get(b, &origin{loads: 2}); got.Value != "k2" && got.Value != "k3" {
				r.Fatalf("got %+v", got)
			}
		})
	})
}

// sluggish is the context of a caller who is always a step behind the others.
type sluggish struct{ context.Context }

func (s sluggish) Err() error {
	time.Sleep(ms)
	return s.Context.Err()
}

func TestRefreshesShareALoadWhoseResultIsNotKept(t *testing.T) {
	everywhere(t, func(r rig) {
		o, c := slowOrigin(), r.node(options{Adapt: func(_, _ string, p *corral.Policy) { p.TTL = 0 }})
		running := r.refresh(c, o)
		next := r.refresh(c, o)
		value, err := c.Refresh(sluggish{r.Context()}, "k", o.load)
		r.want(reply{result: result{Value: value}, err: err}, "k2")
		r.want(<-running, "k1")
		r.want(<-next, "k2")
	})
}
