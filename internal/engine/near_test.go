package engine_test

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

func TestBusyNearCopyIsConfirmedInTheBackground(t *testing.T) {
	rig.OnMemstore(t, time.Second, func(r rig.Rig) {
		o := &rig.Origin{}
		c, way := r.Troubled(rig.Options{})
		r.Get(c, o)
		way.Traffic()
		for _, got := range r.Steady([]*rig.Cache{c}, 10*ms, 5*time.Second, o) {
			r.Want(got, "k1", corral.NearHit)
		}
		if gets, _ := way.Traffic(); len(gets) > 10 {
			r.Fatalf("%d reads of the store in 5 NearTTLs", len(gets))
		}
	})
}

func TestNearCopyThatHearsNothingLastsNearTTLAtWorst(t *testing.T) {
	rig.OnMemstore(t, time.Second, func(r rig.Rig) {
		o := &rig.Origin{}
		a, way := r.Troubled(rig.Options{})
		r.Get(a, o)
		way.Inject(rig.Fault{Deaf: true})
		r.OK(r.Node(rig.Options{}).Delete(r.Context(), "k"))
		r.Want(r.Get(a, o), "k1", corral.NearHit)
		rig.Pass(time.Second)
		r.Want(r.Get(a, o), "k2", corral.Loaded)
	})
}

func TestNearCopiesAreDistrustedAfterAGap(t *testing.T) {
	rig.OnMemstore(t, time.Hour, func(r rig.Rig) {
		o := &rig.Origin{}
		a, way := r.Troubled(rig.Options{})
		r.Get(a, o)
		way.Inject(rig.Fault{Deaf: true})
		r.OK(r.Node(rig.Options{}).Set(r.Context(), "k", "set"))
		way.Hear(store.Notice{Kind: store.Listening})
		r.Want(r.Get(a, o), "set", corral.Hit)
	})
}

func TestWaitingCostsStoreTrafficPerNodeNotPerCaller(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		o := &rig.Origin{Delay: time.Second}
		r.Begin(r.Node(rig.Options{}), o)
		c, way := r.Troubled(rig.Options{})
		r.Steady([]*rig.Cache{c}, ms, 900*ms, o)
		if gets, swaps := way.Traffic(); len(gets) > 8 || swaps > 0 {
			r.Fatalf("900 waiters cost %d reads and %d writes", len(gets), swaps)
		}
	})
}

func TestWarmBatchIsOneCallEvenWithTags(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		o, keys := &rig.Origin{}, rig.Numbers(0, 50)
		c, way := r.Troubled(rig.Options{Adapt: rig.Tagged("t")})
		r.GetMany(c, keys, o)
		way.Traffic()
		r.GetMany(c, keys, o)
		gets, swaps := way.Traffic()
		rig.Equal(r, "reads, keys in the first, writes", [3]int{len(gets), len(gets[0]), swaps}, [3]int{1, 51, 0})
	})
}

// shouting is a codec that loses the case of a value, and counts its decoding.
type shouting struct{ decoded *atomic.Int32 }

func (shouting) Marshal(v string) ([]byte, error) { return []byte(strings.ToUpper(v)), nil }

func (c shouting) Unmarshal(data []byte) (string, error) {
	c.decoded.Add(1)
	return string(data), nil
}

func TestEachNodeDecodesAValueOnceAndServesWhatItDecoded(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o, codec := rig.SlowOrigin(), shouting{new(atomic.Int32)}
		r.Want(r.Get(r.Node(rig.Options{Codec: codec}), o), "K1", corral.Loaded)
		for _, got := range r.Herd(r.Nodes(2, rig.Options{Codec: codec}), 100, o) {
			r.Want(got, "K1", corral.Hit)
		}
		rig.Equal(r, "decodings", codec.decoded.Load(), 3)
	})
}

func TestNodeHoldsNoMoreThanItsBounds(t *testing.T) {
	size := func(_, v string) int { return len(v) }
	for name, test := range map[string]struct {
		rig.Options
		most int
	}{
		"MaxEntries":           {rig.Options{MaxEntries: 50}, 50},
		"MaxBytes":             {rig.Options{MaxBytes: 3000, Size: size}, 30},
		"MaxEntries with both": {rig.Options{MaxEntries: 20, MaxBytes: 1 << 40, Size: size}, 20},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				c := r.Node(test.Options)
				for i := range 300 {
					r.OK(c.Set(r.Context(), strconv.Itoa(i), strings.Repeat("x", 100)))
					synctest.Wait()
				}
				if held := c.Stats().Entries; held > test.most || held < test.most/2 {
					r.Fatalf("holds %d entries, want nearly %d", held, test.most)
				}
				rig.Pass(2 * time.Minute)
				rig.Equal(r, "entries once all have expired", c.Stats().Entries, 0)
			})
		})
	}
}

func TestHitAllocatesNothing(t *testing.T) {
	load := func(context.Context, string) (string, error) { return "v", nil }
	for name, o := range map[string]rig.Options{
		"alone":  {},
		"near":   {Store: memstore.New(), NearTTL: time.Hour},
		"tagged": {Adapt: rig.Tagged("t")},
	} {
		o.TTL = time.Hour
		c, ctx := rig.Open(t, o), t.Context()
		rig.Equal(t, name, testing.AllocsPerRun(100, func() {
			_, _ = c.Get(ctx, "k", load)
			_, _ = c.Fetch(ctx, "k", load)
		}), 0)
	}
}

// lateNotices is a store whose notices, the first Listening too, take 10 ms to arrive.
type lateNotices struct{ store.Store }

func (s lateNotices) Watch(topic string, hear func(store.Notice)) func() {
	return s.Store.Watch(topic, func(n store.Notice) { time.AfterFunc(10*ms, func() { hear(n) }) })
}

func TestCopyThatNobodyInvalidatedDoesNotWaitForAStalledStore(t *testing.T) {
	rig.OnMemstore(t, time.Minute, func(r rig.Rig) {
		r.Store = lateNotices{r.Store}
		o, other, thaw := &rig.Origin{}, r.Node(rig.Options{}), make(chan struct{})
		defer close(thaw)
		c, way := r.Troubled(rig.Options{})
		keys := append(rig.Numbers(0, 200), "k")
		r.GetMany(other, keys, o)
		r.GetMany(c, keys, o)
		way.Inject(rig.Fault{Frozen: thaw})
		r.GetMany(other, rig.Numbers(200, 2000), o)
		r.OK(other.Delete(r.Context(), rig.Numbers(200, 2000)...))
		rig.Pass(20 * ms)
		began := time.Now()
		r.GetMany(c, keys, o)
		rig.Equal(r, "wait", time.Since(began), 0)

		way.Hear(store.Notice{Kind: store.Deaf})
		rig.Equal(r, "wait of the first reader after a gap", r.Get(c, o).Took, 5*ms)
		got := r.Get(c, o)
		r.Want(got, "k1", corral.NearHit)
		rig.Equal(r, "wait of the next", got.Took, 0)
	})
}

func TestCopyFromBeforeTheSubscriptionIsConfirmedInTheBackground(t *testing.T) {
	rig.OnMemstore(t, time.Minute, func(r rig.Rig) {
		o, other := &rig.Origin{}, r.Node(rig.Options{})
		r.Store = rig.Pushless{Store: r.Store}
		c, way := r.Troubled(rig.Options{})
		r.Get(c, o)
		r.OK(other.Delete(r.Context(), "k"))
		way.Hear(store.Notice{Kind: store.Listening})
		synctest.Wait()
		r.WantMiss(c, "k")
	})
}

// sharedTopics is one database of a server whose notices reach the watchers of all.
type sharedTopics struct {
	store.Store
	topics store.Store
}

func (s sharedTopics) Watch(topic string, hear func(store.Notice)) func() {
	return s.topics.Watch(topic, hear)
}

func TestClearInAnotherDatabaseEmptiesNothing(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		staging := r.Node(rig.Options{})
		r.Store = sharedTopics{memstore.New(), r.Store}
		o, production := &rig.Origin{}, r.Node(rig.Options{})
		r.Get(production, o)
		rig.Pass(ms)
		r.OK(staging.Clear(r.Context()))
		rig.Pass(time.Second)
		r.Want(r.Get(production, o), "k1", corral.Hit)
	})
}

func TestClearReachesANodeThatBeganInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, o := rig.Rig{T: t, Store: memstore.New(), Near: time.Minute}, &rig.Origin{}
		other, way := r.Node(rig.Options{}), &rig.Faulty{Store: r.Store, Delay: 10 * ms, Fault: rig.Fault{Down: true}}
		r.Store = way
		c := r.Node(rig.Options{})
		r.Want(r.Get(c, o), "k1")
		r.OK(other.Clear(r.Context()))
		way.Inject(rig.Fault{Deaf: true})
		rig.Pass(2 * time.Second)
		r.Want(r.Get(c, o), "k2")
		r.OK(c.Close())
		rig.Pass(time.Second) // for the store's slow calls
	})
}
