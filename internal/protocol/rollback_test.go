package protocol_test

import (
	"context"
	"log/slog"
	"maps"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/rig"
)

func TestInvalidationThatTheStoreForgotIsSentAgain(t *testing.T) {
	calls := maps.Clone(rig.Deletions)
	maps.Copy(calls, rig.Expiries)
	calls["Clear"] = func(ctx context.Context, c *rig.Cache) error { return c.Clear(ctx) }
	for name, call := range calls {
		for _, after := range []time.Duration{0, time.Second, 5 * time.Minute} {
			t.Run(name+"/"+after.String(), func(t *testing.T) {
				rig.OnFleets(t, func(r rig.Rig) {
					r, s := r.Rewinding()
					opts := rig.Options{TTL: time.Hour, Adapt: rig.Tagged("t")}
					a := r.Node(opts)
					r.Get(a, &rig.Origin{})
					restore := r.Snapshot(s, s.On(""))
					rig.Pass(ms)
					r.OK(call(r.Context(), a))
					rig.Pass(after)
					restore()
					rig.Pass(time.Second)
					r.WantMiss(r.Node(opts), "k")
					r.WantMiss(a, "k")
				})
			})
		}
	}
}

func TestLostLoadsClearNothing(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		r, s := r.Rewinding()
		c := r.Node(rig.Options{})
		r.OK(c.Set(r.Context(), "k", "set"))
		restore := r.Snapshot(s, s.On("")) // before any marker has been raised for the Set
		r.Want(r.Get(r.Node(rig.Options{}), &rig.Origin{}), "set", corral.Hit)
		r.GetMany(c, rig.Numbers(0, 10), &rig.Origin{})
		rig.Pass(time.Second)
		restore()
		rig.Pass(2 * time.Second)
		r.Want(r.Get(r.Node(rig.Options{}), &rig.Origin{}), "set", corral.Hit)
	})
}

func TestMoreForgottenInvalidationsThanANodeKeepsBecomeOneClear(t *testing.T) {
	for _, marked := range []bool{false, true} {
		rig.OnMemstore(t, 0, func(r rig.Rig) {
			r, s := r.Rewinding()
			c := r.Node(rig.Options{})
			if marked {
				r.OK(c.Delete(r.Context(), "earlier"))
			}
			r.GetMany(c, []string{"first", "k"}, &rig.Origin{})
			rig.Pass(time.Second)
			restore := r.Snapshot(s, s.On(""))
			r.OK(c.Delete(r.Context(), "first"))
			r.OK(c.Delete(r.Context(), rig.Numbers(0, 200)...))
			r.OK(c.Delete(r.Context(), "k"))
			r.OK(c.Delete(r.Context(), rig.Numbers(0, 10_000)...))
			rig.Pass(time.Second)
			restore()
			rig.Pass(2 * time.Second)
			r.WantMiss(r.Node(rig.Options{}), "k")
		})
	}
}

func TestHeadThatWentBackLosesNoLaterInvalidation(t *testing.T) {
	for _, remembered := range []bool{true, false} {
		rig.OnFleets(t, func(r rig.Rig) {
			r, s := r.Rewinding()
			o, opts := &rig.Origin{}, rig.Options{Adapt: func(k, _ string, p *corral.Policy) { p.Tags = []string{k} }}
			c := r.Node(opts)
			rig.Fetch(r.Context(), c, "first", o.Load)
			restore := r.Snapshot(s, rig.Containing(":head"))
			for range 5 {
				r.OK(c.DeleteTags(r.Context(), "j"))
			}
			r.Get(c, o)
			if !remembered {
				r.OK(c.Close())
				c = r.Node(opts)
				rig.Pass(ms)
			}
			restore()
			r.OK(c.DeleteTags(r.Context(), "k"))
			r.WantMiss(r.Node(opts), "k")
			rig.Fetch(r.Context(), c, "j", o.Load)
			r.Want(rig.Fetch(r.Context(), r.Node(opts), "j", o.Load), "j3", corral.Hit)
		})
	}
}

func TestTagThatIsAheadOfTheHeadIsCachedAgain(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		r, s := r.Rewinding()
		o, opts := &rig.Origin{}, rig.Options{Adapt: rig.Tagged("t")}
		gone := r.Node(opts)
		r.Get(gone, o)
		restore := r.Snapshot(s, rig.Containing(":head"))
		r.OK(gone.DeleteTags(r.Context(), "t"))
		r.OK(gone.Close())
		restore()
		c := r.Node(opts)
		r.Steady([]*rig.Cache{c}, ms, 20*ms, o)
		r.Want(r.Get(c, o), "k3", corral.Hit)
	})
}

// dateAhead moves the time of k's last invalidation forward, as if a node whose clock is ahead had made it.
func dateAhead(r rig.Rig, by time.Duration) {
	r.Helper()
	e := storedEntry(r)
	e.InvalidatedAt = e.InvalidatedAt.Add(by)
	r.Overwrite("corral:test:k:k", e.Marshal())
}

func storedEntry(r rig.Rig) record.Entry {
	r.Helper()
	raw, err := r.Store.Get(r.Context(), []string{"corral:test:k:k"})
	r.OK(err)
	e, err := record.ParseEntry(raw[0])
	r.OK(err)
	return e
}

var keyInvalidations = map[string]func(context.Context, *rig.Cache) error{
	"Delete": rig.Deletions["Delete"], "Set": rig.Deletions["Set"], "Expire": rig.Expiries["Expire"],
}

func TestLossIsFoundOfAnInvalidationFromAClockThatIsBehind(t *testing.T) {
	for name, call := range keyInvalidations {
		t.Run(name, func(t *testing.T) {
			rig.OnMemstore(t, 0, func(r rig.Rig) {
				c := r.Node(rig.Options{})
				r.OK(c.Delete(r.Context(), "k"))
				r.Get(c, &rig.Origin{})
				rig.Pass(time.Second)
				dateAhead(r, 5*time.Second)
				before := storedEntry(r)

				r.OK(call(r.Context(), c))
				r.Overwrite("corral:test:k:k", before.Marshal())
				rig.Pass(time.Second)
				r.WantMiss(r.Node(rig.Options{}), "k")
			})
		})
	}
}

func TestInvalidationFromAClockThatIsBehindIsNotTakenForALoss(t *testing.T) {
	for name, call := range keyInvalidations {
		t.Run(name, func(t *testing.T) {
			rig.OnMemstore(t, 0, func(r rig.Rig) {
				ahead, behind := r.Pair(rig.Options{})
				r.OK(behind.Delete(r.Context(), "k"))
				dateAhead(r, 5*time.Second)
				r.OK(ahead.Expire(r.Context(), "k")) // which leaves the record at that time or later

				r.OK(call(r.Context(), behind))
				o := &rig.Origin{}
				first := r.Get(behind, o)
				rig.Pass(time.Second)
				r.Want(r.Get(behind, o), first.Value, corral.Hit)
			})
		})
	}
}

func TestDeleteDropsTheTimeFromAClockThatIsFarAhead(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		c := r.Node(rig.Options{})
		r.OK(c.Delete(r.Context(), "k"))
		dateAhead(r, 24*time.Hour)
		r.OK(c.Delete(r.Context(), "k"))
		rig.Equal(r, "time of the invalidation", storedEntry(r).InvalidatedAt, clock.Wall())
	})
}

func TestOnlyASureLossIsLogged(t *testing.T) {
	for after, lines := range map[time.Duration]int{0: 0, time.Second: 1} {
		rig.OnMemstore(t, 0, func(r rig.Rig) {
			r, s := r.Rewinding()
			book := &rig.LogBook{}
			c := r.Node(rig.Options{Logger: slog.New(slog.NewTextHandler(book, nil))})
			r.Get(c, &rig.Origin{})
			restore := r.Snapshot(s, s.On(""))
			r.OK(c.Delete(r.Context(), "k"))
			rig.Pass(after) // until the marker is raised, an earlier time can also be from another node's Delete
			restore()
			rig.Pass(time.Second)
			r.WantMiss(r.Node(rig.Options{}), "k")
			rig.Equal(r, "warnings", book.Count("has lost invalidations"), lines)
		})
	}
}
