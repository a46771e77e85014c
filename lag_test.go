package corral_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
)

// lagging are the changes after which a load may read an old row. Set and Refresh bring their own value.
var lagging = []string{"Delete", "DeleteTags", "Expire", "ExpireTags", "Clear"}

func TestDeleteJustBeforeItsCommitLeavesNoOldRow(t *testing.T) {
	for name, behind := range map[string]time.Duration{"commit": 5 * ms, "replica": 200 * ms} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r rig) {
				db := &database{origin: origin{delay: 2 * ms}}
				c := r.plain(options{Load: db.read})
				var old atomic.Int32
				var saves sync.WaitGroup
				for _, key := range keysOf(20) {
					saves.Go(func() {
						r.ok(c.Delete(r.Context(), key))
						time.AfterFunc(behind, func() { db.write(key, "new") })
						r.want(r.read(c, key), "old")
						time.Sleep(time.Second + 2*ms)
						if r.read(c, key).Value != "new" {
							old.Add(1)
						}
					})
				}
				saves.Wait()
				r.atMost("old rows after 20 saves", int(old.Load()), 0)
			})
		})
	}
}

func TestChangeThatLagsCostsOneMoreLoadAndNobodyWaitsForIt(t *testing.T) {
	for _, how := range lagging {
		for _, grouped := range []bool{false, true} {
			t.Run(how+"/grouped="+strconv.FormatBool(grouped), func(t *testing.T) {
				everywhere(t, func(r rig) {
					db := &database{origin: origin{delay: 100 * ms}}
					s := r.service(db, grouped)
					r.want(r.read(s.front, "k"), "old")
					r.ok(everyChange[how](r.Context(), s.prices))
					r.want(r.read(s.front, "k"), "old", corral.Loaded)
					db.write("k", "new")

					pass(800 * ms)
					repeat(20*ms, 220*ms, func() { equal(r, "wait", r.read(s.front, "k").took, 0) })
					repeat(time.Second, 3*time.Second, func() { r.want(r.read(s.front, "k"), "new", corral.Hit) })
					r.wantLoads(&db.origin, 3)
				})
			})
		}
	}
}

func TestChangeHoldsOffOldReadsOnOtherNodesToo(t *testing.T) {
	for _, how := range lagging {
		t.Run(how, func(t *testing.T) {
			onFleets(t, func(r rig) {
				db := &database{}
				writer := r.service(db, true)
				r.ok(everyChange[how](r.Context(), writer.prices))
				r.ok(writer.close())
				pass(500 * ms)
				r.want(r.read(r.service(db, true).front, "k"), "old")
				db.write("k", "new")
				pass(500 * ms)
				r.want(r.read(r.service(db, true).front, "k"), "new")
			})
		})
	}
}

func TestValueThatWasCutShortIsServedForOneLoadsTimeAtMost(t *testing.T) {
	everywhere(t, func(r rig) {
		o := slowOrigin()
		c := r.plain(options{Load: o.load, StaleFor: time.Hour, StaleIfError: time.Hour})
		r.ok(c.Delete(r.Context(), "k"))
		r.want(r.read(c, "k"), "k1")
		o.set(5*time.Second, nil)
		pass(time.Second - loadTime)
		r.want(r.read(c, "k"), "k1", corral.StaleHit)
		pass(loadTime - ms)
		r.want(r.read(c, "k"), "k1", corral.StaleHit)
		pass(ms)
		r.want(r.read(c, "k"), "k2", corral.Shared)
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
		everywhere(t, func(r rig) {
			node := r.plain(options{Load: (&origin{}).load, OriginLag: c.lag})
			r.ok(node.Delete(r.Context(), "k"))
			pass(c.loadAfter)
			r.want(r.read(node, "k"), "k1")
			pass(2 * time.Second)
			r.want(r.read(node, "k"), c.want)
		})
	}
}

// wantKept checks that the key's value is still fresh when OriginLag has long passed.
func (r rig) wantKept(c *cache, key string) {
	r.Helper()
	first := r.read(c, key)
	pass(3 * time.Second)
	r.want(r.read(c, key), first.Value, corral.Hit)
}

func TestOriginLagLeavesOtherKeysAlone(t *testing.T) {
	everywhere(t, func(r rig) {
		g := r.plainGroup()
		prices := r.plain(options{Group: g, Name: "prices", Load: (&origin{}).load})
		pages := r.plain(options{Group: g, Name: "pages", Load: builtFrom(prices, &origin{})})
		r.ok(prices.Delete(r.Context(), numbers(0, 1000)...))
		r.wantKept(pages, "k")
	})
}

func TestOriginLagLeavesOtherMembersAloneAfterAClear(t *testing.T) {
	everywhere(t, func(r rig) {
		g := r.plainGroup()
		prices := r.plain(options{Group: g, Name: "prices"})
		users := r.plain(options{Group: g, Name: "users", Load: (&origin{}).load})
		r.ok(prices.Clear(r.Context()))
		r.wantKept(users, "k")
	})
}

func TestOriginLagLeavesANewTagAloneWhileOthersAreDeleted(t *testing.T) {
	for name, o := range map[string]options{
		"Adapt": {Adapt: tagged("new")},
		"Tags":  {Tags: func(string) []string { return []string{"new"} }},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r rig) {
				o.Load = (&origin{}).load
				c := r.plain(o)
				r.ok(c.DeleteTags(r.Context(), numbers(0, 1000)...)) // which reach every bucket of the head, or nearly
				r.wantKept(c, "k")
			})
		})
	}
}

func TestOriginLagLeavesTheValueOfASetOrARefreshAlone(t *testing.T) {
	for _, how := range []string{"Set", "Refresh"} {
		for _, grouped := range []bool{false, true} {
			t.Run(how+"/grouped="+strconv.FormatBool(grouped), func(t *testing.T) {
				everywhere(t, func(r rig) {
					db := &database{}
					s := r.service(db, grouped)
					r.want(r.read(s.front, "k"), "old")
					r.change(db, s.prices, how)
					r.wantKept(s.front, "k")
				})
			})
		}
	}
}

func TestOriginLagLeavesASetJustAfterADeleteAlone(t *testing.T) {
	everywhere(t, func(r rig) {
		c := r.plain(options{Adapt: tagged("t")})
		r.ok(c.Delete(r.Context(), "k"))
		r.ok(c.DeleteTags(r.Context(), "t"))
		r.ok(c.Set(r.Context(), "k", "set"))
		r.wantKept(c, "k")
	})
}

func TestRowThatWasNotFoundJustBeforeItsInsertIsFoundAfterOriginLag(t *testing.T) {
	everywhere(t, func(r rig) {
		c := r.plain(options{})
		r.ok(c.Delete(r.Context(), "k"))
		_, err := c.Get(r.Context(), "k", func(context.Context, string) (string, error) { return "", corral.ErrNotFound })
		r.wantErr(err, corral.ErrNotFound)
		pass(time.Second)
		r.want(r.get(c, &origin{}), "k1")
	})
}
