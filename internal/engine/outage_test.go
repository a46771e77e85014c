package engine_test

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store"
)

func TestNodeCarriesOnAloneAndThenDistrustsWhatItHeld(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o, log := rig.SlowOrigin(), &rig.LogBook{}
		a, way := r.Troubled(rig.Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
		b := r.Node(rig.Options{})
		r.Get(a, o)

		way.Inject(rig.Fault{Down: true})
		r.OK(b.Set(r.Context(), "k", "set"))
		r.Want(r.Get(a, o), "k1", corral.NearHit)
		r.Want(rig.Fetch(r.Context(), a, "j", o.Load), "j2", corral.Loaded)
		r.Want(rig.Fetch(r.Context(), a, "j", o.Load), "j2", corral.NearHit)
		s := a.Stats()
		rig.Equal(r, "down, outages, loads", [3]any{s.StoreDown, s.Outages, s.LoadsBy[corral.CauseStoreDown]},
			[3]any{true, uint64(1), uint64(1)})

		way.Inject(rig.Fault{})
		rig.Pass(time.Second)
		rig.Equal(r, "down", a.Stats().StoreDown, false)
		r.Want(r.Get(a, o), "set", corral.Hit)
		r.Want(rig.Fetch(r.Context(), a, "j", o.Load), "j3", corral.Loaded)
		rig.Pass(0)
		rig.Equal(r, "log lines", [3]int{log.Count("call failed"), log.Count("unreachable"), log.Count("is back")},
			[3]int{1, 1, 1})
	})
}

func TestOneFailedCallIsNoOutage(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o := &rig.Origin{}
		r.Get(r.Node(rig.Options{}), o)
		c, way := r.Troubled(rig.Options{})
		way.Inject(rig.Fault{FailNext: 1})
		r.Want(r.Get(c, o), "k1", corral.Hit)
		s := c.Stats()
		rig.Equal(r, "errors and outages", [2]uint64{s.StoreErrors, s.Outages}, [2]uint64{1, 0})
	})
}

func TestFrozenStoreHoldsACallerForTwoTimeoutsAtMost(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o, thaw := &rig.Origin{}, make(chan struct{})
		defer close(thaw)
		c, way := r.Troubled(rig.Options{})
		way.Inject(rig.Fault{Frozen: thaw})

		ctx, cancel := context.WithTimeout(r.Context(), 10*ms)
		defer cancel()
		hasty := rig.Fetch(ctx, c, "k", o.Load)
		r.WantErr(hasty.Err, context.DeadlineExceeded)
		rig.Equal(r, "wait of a caller with a deadline", hasty.Took, 10*ms)

		for _, got := range r.Steady([]*rig.Cache{c}, 3*ms, time.Second, o) {
			if r.Want(got, "k1"); got.Took > 500*ms {
				r.Fatalf("held for %v", got.Took)
			}
		}
	})
}

func TestLeaseLeftByAnOutageIsHandedBack(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		a, way := r.Troubled(rig.Options{})
		first := r.Begin(a, rig.SlowOrigin())
		way.Inject(rig.Fault{Down: true})
		r.Want(<-first, "k1", corral.Loaded)
		way.Inject(rig.Fault{})
		rig.Pass(time.Second)
		rig.Equal(r, "wait", r.Get(r.Node(rig.Options{}), &rig.Origin{}).Took, 0)
	})
}

func TestValueIsDatedByItsLoadEvenDuringASlowRenewal(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		c, way := r.Troubled(rig.Options{})
		first, thaw := r.Begin(c, &rig.Origin{Delay: time.Second + 10*ms}), make(chan struct{})
		rig.Pass(990 * ms)
		way.Inject(rig.Fault{Frozen: thaw})
		rig.Pass(210 * ms)
		close(thaw)
		rig.Equal(r, "age", (<-first).Age, 190*ms)
	})
}

// slowHead is a store whose head record is on a shard that takes a long time to answer.
type slowHead struct{ store.Store }

func (slowHead) Shard(key string) string { return strconv.FormatBool(strings.HasSuffix(key, ":head")) }

func (s slowHead) Get(ctx context.Context, keys []string) ([][]byte, error) {
	if s.Shard(keys[0]) == "true" {
		select {
		case <-time.After(5 * time.Second):
		case <-ctx.Done():
		}
	}
	return s.Store.Get(ctx, keys)
}

func TestLeaseIsRenewedWhileAnotherShardIsSlow(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		r.Store = slowHead{r.Store}
		o := rig.SlowOrigin()
		r.Herd(r.Nodes(3, rig.Options{StoreTimeout: time.Minute, Adapt: rig.Tagged("t")}), 3, o)
		r.WantLoads(o, 1)
	})
}

func TestSilentHolderIsTakenOverAndFencedOut(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		a, way := r.Troubled(rig.Options{})
		b := r.Node(rig.Options{})
		slow := r.Begin(a, &rig.Origin{Delay: 10 * time.Second})
		way.Inject(rig.Fault{Down: true})
		got := r.Get(b, &rig.Origin{Loads: 1})
		if r.Want(got, "k2", corral.Loaded); got.Took < 3*time.Second || got.Took > 3*time.Second+250*ms {
			r.Fatalf("took over after %v, want LeaseTTL", got.Took)
		}
		way.Inject(rig.Fault{})
		r.Want(<-slow, "k1")
		r.Want(r.Get(a, &rig.Origin{}), "k2", corral.Hit)
	})
}

func TestRequireStoreFailsRatherThanCarryOn(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o := &rig.Origin{}
		c, way := r.Troubled(rig.Options{RequireStore: true})
		way.Inject(rig.Fault{Down: true})
		err := r.Get(c, o).Err
		r.WantErr(err, corral.ErrStore)
		r.WantErr(err, rig.ErrUnreachable)
		r.WantLoads(o, 0)
	})
}

func TestVersionsThatFitOnlyAloneAreBothCached(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		r.Store = &rig.Faulty{Store: r.Store, Fault: rig.Fault{MaxBytes: 1000}}
		loads := 0
		large := func(context.Context, string) (string, error) {
			loads++
			return strings.Repeat(strconv.Itoa(loads), 600), nil
		}
		old, next := r.Node(rig.Options{Version: "1"}), r.Node(rig.Options{Version: "2"})
		for range 10 {
			r.Want(rig.Fetch(r.Context(), old, "k", large), strings.Repeat("1", 600))
			r.Want(rig.Fetch(r.Context(), next, "k", large), strings.Repeat("2", 600))
		}
		r.Want(rig.Fetch(r.Context(), r.Node(rig.Options{Version: "2"}), "k", large), strings.Repeat("2", 600), corral.Hit)
		r.OK(next.Expire(r.Context(), "k"))
		r.Want(rig.Fetch(r.Context(), old, "k", large), strings.Repeat("3", 600), corral.Loaded)
	})
}

type blockedWriter chan struct{}

func (w blockedWriter) Write(p []byte) (int, error) {
	<-w
	return len(p), nil
}

func TestLogHandlerThatBlocksHoldsNobody(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		blocked := make(blockedWriter)
		defer close(blocked)
		r.Overwrite("corral:test:k:k", []byte("garbage"))
		c, way := r.Troubled(rig.Options{Logger: slog.New(slog.NewTextHandler(blocked, nil))})
		failing := &rig.Origin{Delay: rig.LoadTime, Err: rig.ErrOrigin}
		rig.Equal(r, "wait for a load that fails", r.Get(c, failing).Took, rig.LoadTime)
		way.Inject(rig.Fault{Down: true})
		rig.Equal(r, "wait in an outage", r.Get(c, rig.SlowOrigin()).Took, rig.LoadTime)
		r.OK(c.Close())
	})
}
