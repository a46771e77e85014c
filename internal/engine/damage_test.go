package engine_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

func TestFullStoreCostsOneLoadPerNodeAndStillInvalidates(t *testing.T) {
	for _, name := range []string{"Delete", "DeleteTags"} {
		t.Run(name, func(t *testing.T) {
			rig.OnFleets(t, func(r rig.Rig) {
				full := &rig.Faulty{Store: r.Store, Fault: rig.Fault{Full: true}}
				r.Store = full
				o, nodes := rig.SlowOrigin(), r.Nodes(3, rig.Options{Adapt: rig.Tagged("t")})
				for _, got := range r.Steady(nodes, 10*ms, 3*time.Second, o) {
					r.OK(got.Err)
				}
				r.WantLoads(o, 3)
				rig.Equal(r, "outages", nodes[0].Stats().Outages, 0)
				r.OK(rig.Deletions[name](r.Context(), nodes[0]))
				r.WantOther(r.Get(nodes[1], o), "k1", "k2", "k3")
			})
		})
	}
}

func TestFullServerOfATagCostsOneLoadPerNode(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		r.Store = &rig.Faulty{Store: r.Store, Fault: rig.Fault{Full: true, FullFor: ":t:"}}
		o, nodes := &rig.Origin{}, r.Nodes(3, rig.Options{Adapt: rig.Tagged("t")})
		for _, got := range r.Steady(nodes, 10*ms, 10*time.Second, o) {
			r.OK(got.Err)
		}
		r.WantLoads(o, 3)
		r.OK(nodes[0].Delete(r.Context(), "k"))
		rig.Pass(ms)
		r.Want(r.Get(nodes[1], o), "k4")
	})
}

func TestStoreThatFillsDuringALoadDoesNotMakeEveryReadLoad(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		c, way := r.Troubled(rig.Options{})
		first := r.Begin(c, o)
		way.Inject(rig.Fault{Full: true})
		r.Want(<-first, "k1")
		rig.Pass(time.Second)
		r.Want(r.Get(c, o), "k1", corral.Hit)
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
	rig.OnFleets(t, func(r rig.Rig) {
		o, opts := rig.SlowOrigin(), rig.Options{Codec: slowCodec{corral.JSON[string]()}}
		r.OK(r.Node(opts).Set(r.Context(), "other", "slow"))
		c, way := r.Troubled(opts)
		way.Inject(rig.Fault{Full: true})
		batch := make(chan map[string]string)
		go func() {
			// It misses "k", and is still decoding "other" when the load below ends.
			values, _ := c.GetMany(r.Context(), []string{"k", "other"}, o.LoadMany)
			batch <- values
		}()
		rig.Pass(ms)
		r.Want(r.Get(c, o), "k1", corral.Loaded)
		rig.Equal(r, "the batch's value", (<-batch)["k"], "k1")
		r.WantLoads(o, 1)
	})
}

func TestValueOverTheSizeLimitStaysOnItsNode(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		log := &rig.LogBook{}
		large := strings.Repeat("x", 2000)
		c, way := r.Troubled(rig.Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
		way.Inject(rig.Fault{MaxBytes: 1000})
		load := func(context.Context, string) (string, error) { return large, nil }
		r.Want(rig.Fetch(r.Context(), c, "k", load), large, corral.Loaded)
		for range 20 {
			r.Want(rig.Fetch(r.Context(), c, "k", load), large, corral.Hit)
		}
		rig.Pass(0)
		rig.Equal(r, "not kept, and logged", [2]int{int(c.Stats().NotKept), log.Count("would not keep")}, [2]int{1, 1})

		r.OK(c.Set(r.Context(), "k", "small"))
		r.WantErr(c.Set(r.Context(), "k", large), corral.ErrStore)
		r.WantMiss(c, "k")
	})
}

func TestDamagedEntryIsAMiss(t *testing.T) {
	for _, garbage := range []string{"x", strings.Repeat("\x00", 64), `{"json":"from another cache"}`} {
		rig.OnFleets(t, func(r rig.Rig) {
			o := rig.SlowOrigin()
			r.Overwrite("corral:test:k:k", []byte(garbage))
			r.Overwrite("corral:test:t:t", []byte(garbage))
			r.Overwrite("corral:test:head", []byte(garbage))
			nodes := r.Nodes(4, rig.Options{Adapt: rig.Tagged("t")})
			for _, got := range r.Herd(nodes, 20, o) {
				r.Want(got, "k1")
			}
			var loads uint64
			for _, c := range nodes {
				loads += c.Stats().LoadsBy[corral.CauseUndecodable]
			}
			rig.Equal(r, "loads of an undecodable key", loads, 1)
		})
	}
}
