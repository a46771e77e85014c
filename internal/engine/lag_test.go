package engine_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

// lagging are the changes after which a load may read an old row. Set and Refresh bring their own value.
var lagging = []string{"Delete", "DeleteTags", "Expire", "ExpireTags", "Clear"}

func TestDeleteJustBeforeItsCommitLeavesNoOldRow(t *testing.T) {
	for name, behind := range map[string]time.Duration{"commit": 5 * ms, "replica": 200 * ms} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				db := &rig.Database{Origin: rig.Origin{Delay: 2 * ms}}
				c := r.Plain(rig.Options{Load: db.Read})
				var old atomic.Int32
				var saves sync.WaitGroup
				for _, key := range rig.KeysOf(20) {
					saves.Go(func() {
						r.OK(c.Delete(r.Context(), key))
						time.AfterFunc(behind, func() { db.Write(key, "new") })
						r.Want(r.Read(c, key), "old")
						time.Sleep(time.Second + 2*ms)
						if r.Read(c, key).Value != "new" {
							old.Add(1)
						}
					})
				}
				saves.Wait()
				r.AtMost("old rows after 20 saves", int(old.Load()), 0)
			})
		})
	}
}

func TestChangeThatLagsCostsOneMoreLoadAndNobodyWaitsForIt(t *testing.T) {
	for _, how := range lagging {
		for _, grouped := range []bool{false, true} {
			t.Run(how+"/grouped="+strconv.FormatBool(grouped), func(t *testing.T) {
				rig.Everywhere(t, func(r rig.Rig) {
					db := &rig.Database{Origin: rig.Origin{Delay: 100 * ms}}
					s := r.Service(db, grouped)
					r.Want(r.Read(s.Front, "k"), "old")
					r.OK(rig.EveryChange[how](r.Context(), s.Prices))
					r.Want(r.Read(s.Front, "k"), "old", corral.Loaded)
					db.Write("k", "new")

					rig.Pass(810 * ms) // so that no read falls on the very instant at which OriginLag, or the grace, ends
					rig.Repeat(20*ms, 220*ms, func() { rig.Equal(r, "wait", r.Read(s.Front, "k").Took, 0) })
					rig.Repeat(time.Second, 3*time.Second, func() { r.Want(r.Read(s.Front, "k"), "new", corral.Hit) })
					r.WantLoads(&db.Origin, 3)
				})
			})
		}
	}
}

func TestChangeHoldsOffOldReadsOnOtherNodesToo(t *testing.T) {
	for _, how := range lagging {
		t.Run(how, func(t *testing.T) {
			rig.OnFleets(t, func(r rig.Rig) {
				db := &rig.Database{}
				writer := r.Service(db, true)
				r.OK(rig.EveryChange[how](r.Context(), writer.Prices))
				r.OK(writer.Close())
				rig.Pass(500 * ms)
				r.Want(r.Read(r.Service(db, true).Front, "k"), "old")
				db.Write("k", "new")
				rig.Pass(500 * ms)
				r.Want(r.Read(r.Service(db, true).Front, "k"), "new")
			})
		})
	}
}

func TestValueThatWasCutShortIsServedForOneLoadsTimeAtMost(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		c := r.Plain(rig.Options{Load: o.Load, StaleFor: time.Hour, StaleIfError: time.Hour})
		r.OK(c.Delete(r.Context(), "k"))
		r.Want(r.Read(c, "k"), "k1")
		o.Set(5*time.Second, nil)
		rig.Pass(time.Second - rig.LoadTime)
		r.Want(r.Read(c, "k"), "k1", corral.StaleHit)
		rig.Pass(rig.LoadTime - ms)
		r.Want(r.Read(c, "k"), "k1", corral.StaleHit)
		rig.Pass(ms)
		r.Want(r.Read(c, "k"), "k2", corral.Shared)
	})
}

func TestOriginLagIsASecondByDefaultAndNoneIfNegative(t *testing.T) {
	for _, c := range []struct {
		lag, loadAfter time.Duration
		want           string
	}{
		{0, 999 * ms, "k2"},
		{0, 1001 * ms, "k1"},
		{-1, 0, "k1"},
		{3 * time.Second, 2 * time.Second, "k2"},
	} {
		rig.Everywhere(t, func(r rig.Rig) {
			node := r.Plain(rig.Options{Load: (&rig.Origin{}).Load, OriginLag: c.lag})
			r.OK(node.Delete(r.Context(), "k"))
			rig.Pass(c.loadAfter)
			r.Want(r.Read(node, "k"), "k1")
			rig.Pass(2 * time.Second)
			r.Want(r.Read(node, "k"), c.want)
		})
	}
}

// wantKept checks that the key's value is still fresh when OriginLag has long passed.
func wantKept(r rig.Rig, c *rig.Cache, key string) {
	r.Helper()
	first := r.Read(c, key)
	rig.Pass(3 * time.Second)
	r.Want(r.Read(c, key), first.Value, corral.Hit)
}

func TestOriginLagLeavesOtherKeysAlone(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g := r.PlainGroup()
		prices := r.Plain(rig.Options{Group: g, Name: "prices", Load: (&rig.Origin{}).Load})
		pages := r.Plain(rig.Options{Group: g, Name: "pages", Load: rig.BuiltFrom(prices, &rig.Origin{})})
		r.OK(prices.Delete(r.Context(), rig.Numbers(0, 1000)...))
		wantKept(r, pages, "k")
	})
}

func TestOriginLagLeavesOtherMembersAloneAfterAClear(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g := r.PlainGroup()
		prices := r.Plain(rig.Options{Group: g, Name: "prices"})
		users := r.Plain(rig.Options{Group: g, Name: "users", Load: (&rig.Origin{}).Load})
		r.OK(prices.Clear(r.Context()))
		wantKept(r, users, "k")
	})
}

func TestOriginLagLeavesANewTagAloneWhileOthersAreDeleted(t *testing.T) {
	for name, o := range map[string]rig.Options{
		"Adapt": {Adapt: rig.Tagged("new")},
		"Tags":  {Tags: func(string) []string { return []string{"new"} }},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				o.Load = (&rig.Origin{}).Load
				c := r.Plain(o)
				r.OK(c.DeleteTags(r.Context(), rig.Numbers(0, 1000)...)) // which reach every bucket of the head, or nearly
				wantKept(r, c, "k")
			})
		})
	}
}

func TestOriginLagLeavesTheValueOfASetOrARefreshAlone(t *testing.T) {
	for _, how := range []string{"Set", "Refresh"} {
		for _, grouped := range []bool{false, true} {
			t.Run(how+"/grouped="+strconv.FormatBool(grouped), func(t *testing.T) {
				rig.Everywhere(t, func(r rig.Rig) {
					db := &rig.Database{}
					s := r.Service(db, grouped)
					r.Want(r.Read(s.Front, "k"), "old")
					r.Change(db, s.Prices, how)
					wantKept(r, s.Front, "k")
				})
			})
		}
	}
}

func TestOriginLagLeavesASetJustAfterADeleteAlone(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := r.Plain(rig.Options{Adapt: rig.Tagged("t")})
		r.OK(c.Delete(r.Context(), "k"))
		r.OK(c.DeleteTags(r.Context(), "t"))
		r.OK(c.Set(r.Context(), "k", "set"))
		wantKept(r, c, "k")
	})
}

func TestRowThatWasNotFoundJustBeforeItsInsertIsFoundAfterOriginLag(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := r.Plain(rig.Options{})
		r.OK(c.Delete(r.Context(), "k"))
		_, err := c.Get(r.Context(), "k", func(context.Context, string) (string, error) { return "", corral.ErrNotFound })
		r.WantErr(err, corral.ErrNotFound)
		rig.Pass(time.Second)
		r.Want(r.Get(c, &rig.Origin{}), "k1")
	})
}
