package corral_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
)

func TestFullStoreCostsOneLoadPerNodeAndStillInvalidates(t *testing.T) {
	for _, name := range []string{"Delete", "DeleteTags"} {
		t.Run(name, func(t *testing.T) {
			onFleets(t, func(r rig) {
				full := &faulty{Store: r.store, fault: fault{full: true}}
				r.store = full
				o, nodes := slowOrigin(), r.nodes(3, options{Adapt: tagged("t")})
				for _, got := range r.steady(nodes, 10*ms, 3*time.Second, o) {
					r.ok(got.err)
				}
				r.wantLoads(o, 3)
				equal(r, "outages", nodes[0].Stats().Outages, 0)
				r.ok(deletions[name](r.Context(), nodes[0]))
				r.wantOther(r.get(nodes[1], o), "k1", "k2", "k3")
			})
		})
	}
}

func TestFullServerOfATagCostsOneLoadPerNode(t *testing.T) {
	onFleets(t, func(r rig) {
		r.store = &faulty{Store: r.store, fault: fault{full: true, fullFor: ":t:"}}
		o, nodes := &origin{}, r.nodes(3, options{Adapt: tagged("t")})
		for _, got := range r.steady(nodes, 10*ms, 10*time.Second, o) {
			r.ok(got.err)
		}
		r.wantLoads(o, 3)
		r.ok(nodes[0].Delete(r.Context(), "k"))
		pass(ms)
		r.want(r.get(nodes[1], o), "k4")
	})
}

func TestStoreThatFillsDuringALoadDoesNotMakeEveryReadLoad(t *testing.T) {
	onFleets(t, func(r rig) {
		o := slowOrigin()
		c, way := r.troubled(options{})
		first := r.begin(c, o)
		way.inject(fault{full: true})
		r.want(<-first, "k1")
		pass(time.Second)
		r.want(r.get(c, o), "k1", corral.Hit)
	})
}

// slowCodec takes a second to decode the value "slow".
type slowCodec struct{ corral.Codec[string] }

func (c slowCodec) Unmarshal(data []byte) (string, error) {
	if string(data) == "slow" {
		time.Sleep(time.Second)
	}
	return c.Codec.Unmarshal(data)
}

func TestLoadThatEndsJustAfterAMissIsNotRepeatedOnAFullStore(t *testing.T) {
	onFleets(t, func(r rig) {
		o, opts := slowOrigin(), options{Codec: slowCodec{corral.JSON[string]()}}
		r.ok(r.node(opts).Set(r.Context(), "other", "slow"))
		c, way := r.troubled(opts)
		way.inject(fault{full: true})
		batch := make(chan map[string]string)
		go func() {
			// It misses "k", and is still decoding "other" when the load below ends.
			values, _ := c.GetMany(r.Context(), []string{"k", "other"}, o.loadMany)
			batch <- values
		}()
		pass(ms)
		r.want(r.get(c, o), "k1", corral.Loaded)
		equal(r, "the batch's value", (<-batch)["k"], "k1")
		r.wantLoads(o, 1)
	})
}

func TestValueOverTheSizeLimitStaysOnItsNode(t *testing.T) {
	onFleets(t, func(r rig) {
		log := &logBook{}
		large := strings.Repeat("x", 2000)
		c, way := r.troubled(options{Logger: slog.New(slog.NewTextHandler(log, nil))})
		way.inject(fault{maxBytes: 1000})
		load := func(context.Context, string) (string, error) { return large, nil }
		r.want(fetch(r.Context(), c, "k", load), large, corral.Loaded)
		for range 20 {
			r.want(fetch(r.Context(), c, "k", load), large, corral.Hit)
		}
		pass(0)
		equal(r, "not kept, and logged", [2]int{int(c.Stats().NotKept), log.count("would not keep")}, [2]int{1, 1})

		r.ok(c.Set(r.Context(), "k", "small"))
		r.wantErr(c.Set(r.Context(), "k", large), corral.ErrStore)
		r.wantMiss(c, "k")
	})
}

func TestDamagedEntryIsAMiss(t *testing.T) {
	for _, garbage := range []string{"x", strings.Repeat("\x00", 64), `{"json":"from another cache"}`} {
		onFleets(t, func(r rig) {
			o := slowOrigin()
			r.overwrite("corral:test:k:k", []byte(garbage))
			r.overwrite("corral:test:t:t", []byte(garbage))
			r.overwrite("corral:test:head", []byte(garbage))
			nodes := r.nodes(4, options{Adapt: tagged("t")})
			for _, got := range r.herd(nodes, 20, o) {
				r.want(got, "k1")
			}
			var loads uint64
			for _, c := range nodes {
				loads += c.Stats().LoadsBy[corral.CauseUndecodable]
			}
			equal(r, "loads of an undecodable key", loads, 1)
		})
	}
}

func TestLostTagRecordNeverRevivesAValue(t *testing.T) {
	onFleets(t, func(r rig) {
		o, c := &origin{}, r.node(options{Adapt: tagged("t")})
		r.get(c, o)
		r.ok(c.DeleteTags(r.Context(), "t"))
		r.overwrite("corral:test:t:t", nil)
		r.wantMiss(c, "k")
		fetch(r.Context(), c, "j", o.load) // which makes the record anew
		r.wantMiss(r.node(options{}), "k")
	})
}

func TestOldValueThatOutlivesItsTagRecordIsNotTakenForTheAwaitedOne(t *testing.T) {
	onFleets(t, func(r rig) {
		o := slowOrigin()
		a, b := r.pair(options{TTL: 10 * ms, Adapt: tagged("t")})
		r.get(a, o)
		pass(time.Second)
		o.set(2*time.Second, nil)
		r.begin(a, o)
		r.overwrite("corral:test:t:t", nil)
		waiting := r.begin(b, o)
		fetch(r.Context(), a, "j", (&origin{}).load) // which makes the record anew
		r.want(<-waiting, "k2")
	})
}

func TestLostHeadIsPutBackWithoutEmptyingTheCacheOrUndoingAClear(t *testing.T) {
	onFleets(t, func(r rig) {
		o, c := &origin{}, r.node(options{})
		fetch(r.Context(), c, "cleared", o.load)
		r.ok(c.Clear(r.Context()))
		pass(time.Second) // for OriginLag
		r.get(c, o)
		r.overwrite("corral:test:head", nil)
		pass(time.Second)
		newcomer := r.node(options{})
		r.want(r.get(newcomer, o), "k2", corral.Hit)
		r.wantMiss(newcomer, "cleared")
	})
}
