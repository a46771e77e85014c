package corral_test

import (
	"context"
	"log/slog"
	"maps"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
)

func TestInvalidationThatTheStoreForgotIsSentAgain(t *testing.T) {
	calls := maps.Clone(deletions)
	maps.Copy(calls, expiries)
	calls["Clear"] = func(ctx context.Context, c *cache) error { return c.Clear(ctx) }
	for name, call := range calls {
		for _, after := range []time.Duration{0, time.Second, 5 * time.Minute} {
			t.Run(name+"/"+after.String(), func(t *testing.T) {
				onFleets(t, func(r rig) {
					r, s := r.rewinding()
					opts := options{TTL: time.Hour, Adapt: tagged("t")}
					a := r.node(opts)
					r.get(a, &origin{})
					restore := r.snapshot(s, s.on(""))
					pass(ms)
					r.ok(call(r.Context(), a))
					pass(after)
					restore()
					pass(time.Second)
					r.wantMiss(r.node(opts), "k")
					r.wantMiss(a, "k")
				})
			})
		}
	}
}

func TestLostLoadsClearNothing(t *testing.T) {
	onFleets(t, func(r rig) {
		r, s := r.rewinding()
		c := r.node(options{})
		r.ok(c.Set(r.Context(), "k", "set"))
		restore := r.snapshot(s, s.on("")) // before any marker has been raised for the Set
		r.want(r.get(r.node(options{}), &origin{}), "set", corral.Hit)
		r.getMany(c, numbers(0, 10), &origin{})
		pass(time.Second)
		restore()
		pass(2 * time.Second)
		r.want(r.get(r.node(options{}), &origin{}), "set", corral.Hit)
	})
}

func TestMoreForgottenInvalidationsThanANodeKeepsBecomeOneClear(t *testing.T) {
	for _, marked := range []bool{false, true} {
		onMemstore(t, 0, func(r rig) {
			r, s := r.rewinding()
			c := r.node(options{})
			if marked {
				r.ok(c.Delete(r.Context(), "earlier"))
			}
			r.getMany(c, []string{"first", "k"}, &origin{})
			pass(time.Second)
			restore := r.snapshot(s, s.on(""))
			r.ok(c.Delete(r.Context(), "first"))
			r.ok(c.Delete(r.Context(), numbers(0, 200)...))
			r.ok(c.Delete(r.Context(), "k"))
			r.ok(c.Delete(r.Context(), numbers(0, 10_000)...))
			pass(time.Second)
			restore()
			pass(2 * time.Second)
			r.wantMiss(r.node(options{}), "k")
		})
	}
}

func TestHeadThatWentBackLosesNoLaterInvalidation(t *testing.T) {
	for _, remembered := range []bool{true, false} {
		onFleets(t, func(r rig) {
			r, s := r.rewinding()
			o, opts := &origin{}, options{Adapt: func(k, _ string, p *corral.Policy) { p.Tags = []string{k} }}
			c := r.node(opts)
			fetch(r.Context(), c, "first", o.load)
			restore := r.snapshot(s, containing(":head"))
			for range 5 {
				r.ok(c.DeleteTags(r.Context(), "j"))
			}
			r.get(c, o)
			if !remembered {
				r.ok(c.Close())
				c = r.node(opts)
				pass(ms)
			}
			restore()
			r.ok(c.DeleteTags(r.Context(), "k"))
			r.wantMiss(r.node(opts), "k")
			fetch(r.Context(), c, "j", o.load)
			r.want(fetch(r.Context(), r.node(opts), "j", o.load), "j3", corral.Hit)
		})
	}
}

func TestTagThatIsAheadOfTheHeadIsCachedAgain(t *testing.T) {
	onFleets(t, func(r rig) {
		r, s := r.rewinding()
		o, opts := &origin{}, options{Adapt: tagged("t")}
		gone := r.node(opts)
		r.get(gone, o)
		restore := r.snapshot(s, containing(":head"))
		r.ok(gone.DeleteTags(r.Context(), "t"))
		r.ok(gone.Close())
		restore()
		c := r.node(opts)
		r.steady([]*cache{c}, ms, 20*ms, o)
		r.want(r.get(c, o), "k3", corral.Hit)
	})
}

// dateAhead moves the time of k's last invalidation forward, as if a node whose clock is ahead had made it.
func (r rig) dateAhead(by time.Duration) {
	r.Helper()
	e := r.entry()
	e.InvalidatedAt = e.InvalidatedAt.Add(by)
	r.overwrite("corral:test:k:k", e.Marshal())
}

func (r rig) entry() record.Entry {
	r.Helper()
	raw, err := r.store.Get(r.Context(), []string{"corral:test:k:k"})
	r.ok(err)
	e, err := record.ParseEntry(raw[0])
	r.ok(err)
	return e
}

var keyInvalidations = map[string]func(context.Context, *cache) error{
	"Delete": deletions["Delete"], "Set": deletions["Set"], "Expire": expiries["Expire"],
}

func TestLossIsFoundOfAnInvalidationFromAClockThatIsBehind(t *testing.T) {
	for name, call := range keyInvalidations {
		t.Run(name, func(t *testing.T) {
			onMemstore(t, 0, func(r rig) {
				c := r.node(options{})
				r.ok(c.Delete(r.Context(), "k"))
				r.get(c, &origin{})
				pass(time.Second)
				r.dateAhead(5 * time.Second)
				before := r.entry()

				r.ok(call(r.Context(), c))
				r.overwrite("corral:test:k:k", before.Marshal())
				pass(time.Second)
				r.wantMiss(r.node(options{}), "k")
			})
		})
	}
}

func TestInvalidationFromAClockThatIsBehindIsNotTakenForALoss(t *testing.T) {
	for name, call := range keyInvalidations {
		t.Run(name, func(t *testing.T) {
			onMemstore(t, 0, func(r rig) {
				ahead, behind := r.pair(options{})
				r.ok(behind.Delete(r.Context(), "k"))
				r.dateAhead(5 * time.Second)
				r.ok(ahead.Expire(r.Context(), "k")) // which leaves the record at that time or later

				r.ok(call(r.Context(), behind))
				o := &origin{}
				first := r.get(behind, o)
				pass(time.Second)
				r.want(r.get(behind, o), first.Value, corral.Hit)
			})
		})
	}
}

func TestDeleteDropsTheTimeFromAClockThatIsFarAhead(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		c := r.node(options{})
		r.ok(c.Delete(r.Context(), "k"))
		r.dateAhead(24 * time.Hour)
		r.ok(c.Delete(r.Context(), "k"))
		equal(r, "time of the invalidation", r.entry().InvalidatedAt, clock.Wall())
	})
}

func TestOnlyASureLossIsLogged(t *testing.T) {
	for after, lines := range map[time.Duration]int{0: 0, time.Second: 1} {
		onMemstore(t, 0, func(r rig) {
			r, s := r.rewinding()
			book := &logBook{}
			c := r.node(options{Logger: slog.New(slog.NewTextHandler(book, nil))})
			r.get(c, &origin{})
			restore := r.snapshot(s, s.on(""))
			r.ok(c.Delete(r.Context(), "k"))
			pass(after) // until the marker is raised, an earlier time can also be from another node's Delete
			restore()
			pass(time.Second)
			r.wantMiss(r.node(options{}), "k")
			equal(r, "warnings", book.count("has lost invalidations"), lines)
		})
	}
}
