package engine_test

import (
	"errors"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

func TestKeyIsKeptWarmUntilNobodyHasReadItForKeepWarm(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		nodes := r.Nodes(4, rig.Options{Load: o.Load, KeepWarm: 10 * time.Minute})
		for _, c := range nodes {
			r.Want(rig.Fetch(r.Context(), c, "k", nil), "k1")
		}
		for range 10 * 60 {
			rig.Pass(time.Second)
			if got, err := nodes[1].Peek(r.Context(), "k"); err != nil || got.Stale {
				r.Fatalf("got %+v, %v", got, err)
			}
		}
		rig.Pass(10 * time.Minute)
		r.WantLoads(o, 11)
		r.WantMiss(nodes[0], "k")
	})
}

func TestKeepWarmLeavesAloneWhatIsGoneUntilItsNextRead(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		a, b := r.Pair(rig.Options{Load: o.Load, KeepWarm: time.Hour, Adapt: func(key, _ string, p *corral.Policy) {
			if p.Tags = []string{key}; key == "unkept" {
				p.TTL = 0
			}
		}})
		r.FetchAll(a, []string{"deleted", "tagged", "unkept", "vanishes"})
		r.OK(b.Delete(r.Context(), "deleted"))
		r.OK(b.DeleteTags(r.Context(), "tagged"))
		r.OK(b.Set(r.Context(), "never read", "v"))
		o.Set(rig.LoadTime, corral.ErrNotFound)
		rig.Pass(10 * time.Minute)
		r.WantLoads(o, 5)

		o.Set(rig.LoadTime, nil)
		r.Want(rig.Fetch(r.Context(), a, "deleted", nil), "deleted6")
		r.OK(a.Set(r.Context(), "deleted", "set"))
		rig.Pass(time.Minute + time.Second)
		r.Want(rig.Fetch(r.Context(), a, "deleted", nil), "deleted7", corral.Hit)
	})
}

func TestKeepWarmRespectsTheBackoffAndRecovers(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{Delay: ms}
		c := r.Node(rig.Options{Load: o.Load, KeepWarm: time.Hour, StaleIfError: time.Hour})
		r.Want(rig.Fetch(r.Context(), c, "k", nil), "k1")
		o.Set(ms, corral.RetryAfter(rig.ErrOrigin, 30*time.Second))
		rig.Pass(2 * time.Minute)
		r.WantLoads(o, 4)
		o.Set(ms, nil)
		rig.Pass(30 * time.Second)
		r.Want(rig.Fetch(r.Context(), c, "k", nil), "k5", corral.Hit)
	})
}

func TestKeepWarmYieldsToCallers(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{Delay: ms}
		c := r.Node(rig.Options{Load: o.Load, KeepWarm: time.Hour, Limiter: corral.NewLimiter(1)})
		r.FetchAll(c, rig.KeysOf(200))
		o.Set(rig.LoadTime, nil)
		rig.Pass(58 * time.Second)
		got := r.Read(c, "k")
		if got.Err != nil || got.Took <= rig.LoadTime || got.Took > 2*rig.LoadTime {
			r.Fatalf("behind 200 refreshes: %+v", got)
		}
	})
}

func TestKeepWarmIsBoundedByMaxEntriesAndHasOneTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := &rig.Origin{}
		c := rig.Open(t, rig.Options{LoadMany: o.LoadMany, KeepWarm: time.Hour, MaxEntries: 100})
		before := runtime.NumGoroutine()
		for batch := range slices.Chunk(rig.KeysOf(5000), 100) {
			_, _ = c.GetMany(t.Context(), batch, nil)
		}
		rig.Pass(time.Second)
		if grew := runtime.NumGoroutine() - before; grew > 2 {
			t.Errorf("%d more goroutines", grew)
		}
		cold := c.Stats().Loads
		rig.Pass(time.Minute)
		if warmed := c.Stats().Loads - cold; warmed == 0 || warmed > 100 {
			t.Errorf("%d keys were refreshed", warmed)
		}
	})
}

func TestKeyStaysWarmAfterARefreshOrASetOnAnyNode(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{}
		a, b := r.Pair(rig.Options{Load: o.Load, TTL: 10 * time.Minute, KeepWarm: time.Hour})
		keys := []string{"refreshed here", "refreshed there", "set there"}
		r.FetchAll(a, keys)
		_, here := a.Refresh(r.Context(), keys[0], nil)
		_, there := b.Refresh(r.Context(), keys[1], nil)
		r.OK(errors.Join(here, there, b.Set(r.Context(), keys[2], "v")))
		rig.Pass(30 * time.Minute)
		for _, key := range keys {
			_, err := a.Peek(r.Context(), key)
			rig.Equal(r, key, err, nil)
		}
	})
}
