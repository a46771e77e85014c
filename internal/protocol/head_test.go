package protocol_test

import (
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/rig"
)

func TestHeadsServerThatRefusesWritesFromTheStartStopsNoCaching(t *testing.T) {
	for name, f := range map[string]rig.Fault{
		"read only": {ReadOnly: true, ReadOnlyFor: ":head"},
		"full":      {Full: true, FullFor: ":head"},
	} {
		t.Run(name, func(t *testing.T) {
			rig.OnMemstore(t, 0, func(r rig.Rig) {
				r, _ = r.OnServers(rig.Layout{Several: true})
				r, way := r.TroubledRig()
				way.Inject(f)
				o := &rig.Origin{}
				nodes := []*rig.Cache{r.Plain(rig.Options{Load: o.Load}), r.Plain(rig.Options{Load: o.Load})}
				loads := o.Calls(func() {
					rig.Repeat(500*ms, 10*time.Second, func() {
						for _, c := range nodes {
							r.OK(r.Read(c, "k").Err)
							rig.Pass(ms)
						}
					})
				})
				r.AtMost("loads for 40 reads on 2 nodes", loads, 2)
				r.Want(r.Read(nodes[0], "k"), r.Read(nodes[1], "k").Value, corral.Hit)
			})
		})
	}
}

// neighbour returns another price whose source record is in the same bucket of the head as that of "k".
func neighbour() string {
	names := record.GroupNames("shop").OfMember("prices")
	var head record.Head
	bucket := func(key string) *uint64 { return head.Bucket(names.SourceKey(names.SourceOf(names.EntryKey(key)))) }
	n := 0
	for bucket(strconv.Itoa(n)) != bucket("k") {
		n++
	}
	return strconv.Itoa(n)
}

func TestCountOfAnotherCallDoesNotServeAChangeThatReadTheHeadEarlier(t *testing.T) {
	for _, how := range []string{"Delete", "Set", "Expire"} {
		t.Run(how, func(t *testing.T) {
			rig.OnMemstore(t, 0, func(r rig.Rig) {
				r.Store = rig.Pushless{Store: r.Store}
				db := &rig.Database{}
				other := r.Service(db, true)
				r.Want(r.Read(other.Front, "k"), "old") // which makes the price's source record
				r.OK(other.Front.Delete(r.Context(), "k"))
				rig.Pass(2 * time.Second)

				r, way := r.Interruptible()
				way.BeforeWrite(":k:prices:k", func() {
					r.OK(other.Prices.Delete(r.Context(), neighbour()))
					r.Want(r.Read(other.Front, "k"), "old", corral.Loaded)
				})
				r.Change(db, r.Service(db, true).Prices, how)
				rig.Equal(r, "the race was forced", way.Happened(), true)
				r.WantMiss(other.Front, "k")
			})
		})
	}
}

func TestLostHeadIsPutBackWithoutEmptyingTheCacheOrUndoingAClear(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o, c := &rig.Origin{}, r.Node(rig.Options{})
		rig.Fetch(r.Context(), c, "cleared", o.Load)
		r.OK(c.Clear(r.Context()))
		rig.Pass(time.Second) // for OriginLag
		r.Get(c, o)
		r.Overwrite("corral:test:head", nil)
		rig.Pass(time.Second)
		newcomer := r.Node(rig.Options{})
		r.Want(r.Get(newcomer, o), "k2", corral.Hit)
		r.WantMiss(newcomer, "cleared")
	})
}

func TestLostHeadIsCountedLoggedAndPutBack(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		var log rig.LogBook
		o, opts := &rig.Origin{}, rig.Options{Adapt: rig.Tagged("t"), Logger: slog.New(slog.NewTextHandler(&log, nil))}
		c := r.Node(opts)
		r.Want(r.Get(c, o), "k1")
		rig.Pass(time.Second)
		rig.Equal(t, "losses at first", c.Stats().HeadLosses, 0)

		r.Overwrite("corral:test:head", nil)
		rig.Pass(2 * time.Second)
		r.Want(r.Get(r.Node(opts), o), "k1", corral.Hit)
		rig.Equal(t, "losses", c.Stats().HeadLosses, 1)
		rig.Equal(t, "log lines", log.Count("lost the head record"), 1)

		rig.Pass(time.Hour)
		r.Want(r.Get(c, o), "k2")
		rig.Equal(t, "losses after it has merely expired", c.Stats().HeadLosses, 1)

		rig.Pass(10 * time.Second)
		r.Overwrite("corral:test:head", nil)
		newcomer := r.Node(opts)
		r.Want(r.Get(newcomer, o), "k3", corral.Loaded)
		rig.Equal(t, "losses that a new node found", newcomer.Stats().HeadLosses, 1)
	})
}
