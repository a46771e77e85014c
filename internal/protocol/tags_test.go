package protocol_test

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

func TestLostTagRecordNeverRevivesAValue(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o, c := &rig.Origin{}, r.Node(rig.Options{Adapt: rig.Tagged("t")})
		r.Get(c, o)
		r.OK(c.DeleteTags(r.Context(), "t"))
		r.Overwrite("corral:test:t:t", nil)
		r.WantMiss(c, "k")
		rig.Fetch(r.Context(), c, "j", o.Load) // which makes the record anew
		r.WantMiss(r.Node(rig.Options{}), "k")
	})
}

func TestOldValueThatOutlivesItsTagRecordIsNotTakenForTheAwaitedOne(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{TTL: 10 * ms, Adapt: rig.Tagged("t")})
		r.Get(a, o)
		rig.Pass(time.Second)
		o.Set(2*time.Second, nil)
		r.Begin(a, o)
		r.Overwrite("corral:test:t:t", nil)
		waiting := r.Begin(b, o)
		rig.Fetch(r.Context(), a, "j", (&rig.Origin{}).Load) // which makes the record anew
		r.Want(<-waiting, "k2")
	})
}

// The tag's record is written late: before the page's load has waited for it, or only after the page is stored.
func TestValueWithTooManySourcesMissesNoDeleteOfAnInheritedTagThatHadBegun(t *testing.T) {
	for _, late := range []time.Duration{200 * ms, time.Second} {
		t.Run(late.String(), func(t *testing.T) {
			rig.OnMemstore(t, 0, func(r rig.Rig) {
				r.Store = rig.Pushless{Store: r.Store}
				lists, pages := r.OverloadedPage(r.Group(corral.GroupOptions{}))
				r.Want(r.Read(lists, "k"), "k1")

				r, way := r.Interruptible()
				page := make(chan rig.Reply, 1)
				way.BeforeWrite(":t:", func() { // the head's count has been raised
					go func() { page <- r.Read(pages, "k") }()
					time.Sleep(late)
				})
				r.OK(r.Group(corral.GroupOptions{StoreTimeout: time.Minute}).DeleteTags(r.Context(), "7#"))
				r.Want(<-page, "k1")
				r.WantMiss(pages, "k")
			})
		})
	}
}

func TestTagsOutliveTheirValues(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o := &rig.Origin{}
		c := r.Node(rig.Options{Adapt: func(k, _ string, p *corral.Policy) {
			if p.Tags = []string{"t"}; k == "k" {
				p.TTL = 31 * 24 * time.Hour
			}
		}})
		rig.Fetch(r.Context(), c, "short", o.Load)
		r.Get(c, o)
		r.OK(c.Close())
		rig.Pass(20 * 24 * time.Hour)
		r.Want(r.Get(r.Node(rig.Options{}), o), "k2", corral.Hit)
	})
}

func TestConcurrentInvalidationsAllSucceed(t *testing.T) {
	calls := map[string]func(context.Context, *rig.Cache) error{
		"Clear": func(ctx context.Context, c *rig.Cache) error { return c.Clear(ctx) },
	}
	calls["distinct tags"] = func(ctx context.Context, c *rig.Cache) error { return c.DeleteTags(ctx, rand.Text()) }
	maps.Copy(calls, rig.Deletions)
	maps.Copy(calls, rig.Expiries)
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				far := rig.NewFaulty()
				far.Delay = ms // so that every call is in the same race
				r := rig.Rig{T: t, Store: far}
				nodes, errs := r.Nodes(4, rig.Options{Adapt: rig.Tagged("t")}), make([]error, 100)
				var wg sync.WaitGroup
				for i := range errs {
					wg.Go(func() { errs[i] = call(r.Context(), nodes[i%len(nodes)]) })
				}
				wg.Wait()
				r.OK(errors.Join(errs...))
			})
		})
	}
}

// forget removes from the store each record that has been written under a key with that part.
func forget(r rig.Rig, written map[string][]byte, part string) {
	for key := range written {
		if strings.Contains(key, part) {
			_, err := r.Store.(rig.Keeping).Store.Swap(r.Context(), []store.Swap{{Key: key, Force: true}})
			r.OK(err)
		}
	}
}

func TestEvictedRecordNeverRevivesAValue(t *testing.T) {
	for _, evicted := range []string{":s:", ":t:", ":head", ":k:prices:"} {
		for how, remove := range rig.PriceDeletions {
			synctest.Test(t, func(t *testing.T) {
				written := map[string][]byte{}
				r, db := rig.Rig{T: t, Store: rig.Keeping{Store: memstore.New(), Mu: &sync.Mutex{}, Values: written}}, &rig.Origin{}
				a, b := r.Shops(db, rig.Options{})
				r.Want(r.Page(a, "k"), "k1")
				r.OK(remove(r.Context(), b))
				rig.Pass(time.Second)
				forget(r, written, evicted)
				// Another value makes the records anew.
				other := r.Member(b.Group, "other", rig.Options{Load: rig.BuiltFrom(b.Prices, &rig.Origin{})})
				r.OK(rig.Fetch(r.Context(), other, "k", nil).Err)
				if got := r.Page(r.Shop(db, rig.Options{}), "k"); got.Value == "k1" || got.Err != nil {
					t.Errorf("after %s, without %s: %+v", how, evicted, got)
				}
			})
		}
	}
}

func TestWhatAGroupLeavesInTheStoreExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		written := map[string][]byte{}
		r := rig.Rig{T: t, Store: rig.Keeping{Store: memstore.New(), Mu: &sync.Mutex{}, Values: written}}
		s := r.Shop(&rig.Origin{}, rig.Options{})
		r.Want(r.Page(s, "k"), "k1")
		r.OK(s.Prices.Delete(r.Context(), "never read"))
		r.OK(s.Close())
		rig.Pass(5 * time.Hour)
		for key := range written {
			values, err := r.Store.Get(r.Context(), []string{key})
			r.OK(err)
			rig.Equal(t, "bytes under "+key, len(values[0]), 0)
		}
	})
}

func TestHeadThatComesAndGoesOnAFullStoreLosesNoInvalidationOfATag(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		o := &rig.Origin{}
		holder, way := r.Troubled(rig.Options{Adapt: rig.Tagged("t")})
		way.Inject(rig.Fault{Full: true, Deaf: true})
		r.Want(r.Get(holder, o), "k1")

		writer := r.Node(rig.Options{})
		r.OK(writer.DeleteTags(r.Context(), "t"))
		r.OK(writer.Close())
		rig.Pass(time.Second)
		r.Overwrite("corral:test:t:t", nil)
		r.Overwrite("corral:test:head", nil)

		r.Want(r.Get(holder, o), "k2")
		r.Want(r.Get(holder, o), "k2", corral.Hit)
	})
}
