package engine_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

// A revalidated page is built from the price of "k" and tagged "first". Later loads give what again makes of Previous.
type revalidated struct {
	prices, pages *rig.Cache
	db            *rig.Database
}

func keepForAnHour(_, _ string, p *corral.Policy) { p.KeepFor = time.Hour }

func newRevalidated(r rig.Rig, again func(ctx context.Context, prices *rig.Cache, previous string) string) revalidated {
	r.Helper()
	g := r.PlainGroup()
	db := &rig.Database{}
	prices := r.Plain(rig.Options{Group: g, Name: "prices", Load: db.Read, Adapt: rig.Tagged("t")})
	pages := r.Plain(rig.Options{
		Group: g, Name: "pages", TTL: 5 * time.Second, Adapt: keepForAnHour,
		Load: func(ctx context.Context, _ string) (string, error) {
			if previous, ok := corral.Previous[string](ctx); ok {
				return again(ctx, prices, previous), nil
			}
			corral.Tag(ctx, "first")
			return prices.Get(ctx, "k", nil)
		},
	})
	r.Want(r.Read(pages, "page"), "old")
	rig.Pass(5 * time.Second)
	return revalidated{prices, pages, db}
}

func returnPrevious(_ context.Context, _ *rig.Cache, previous string) string { return previous }

func TestValueFromPreviousKeepsItsSources(t *testing.T) {
	for how := range rig.EveryChange {
		t.Run(how, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				p := newRevalidated(r, returnPrevious)
				r.Want(r.Read(p.pages, "page"), "old", corral.Loaded)
				r.Want(r.Read(p.pages, "page"), "old", corral.Hit)
				r.Change(p.db, p.prices, how)
				r.Want(r.Read(p.pages, "page"), "new") // after an Expire, Previous must report false
			})
		})
	}
}

func TestValueFromPreviousKeepsItsTagsAndGainsWhatItNames(t *testing.T) {
	for name, remove := range map[string]func(context.Context, *rig.Cache) error{
		"old tag":    func(ctx context.Context, c *rig.Cache) error { return c.DeleteTags(ctx, "first") },
		"new tag":    func(ctx context.Context, c *rig.Cache) error { return c.DeleteTags(ctx, "second") },
		"new source": func(ctx context.Context, c *rig.Cache) error { return c.Delete(ctx, "other") },
	} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				p := newRevalidated(r, func(ctx context.Context, prices *rig.Cache, previous string) string {
					corral.Tag(ctx, "second")
					_, _ = prices.Get(ctx, "other", nil)
					return previous
				})
				r.Want(r.Read(p.pages, "page"), "old", corral.Loaded)
				r.Want(r.Read(p.pages, "page"), "old", corral.Hit)
				r.OK(remove(r.Context(), p.prices))
				r.WantMiss(p.pages, "page")
			})
		})
	}
}

func TestValueOtherThanPreviousHasOnlyWhatItNames(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		p := newRevalidated(r, func(context.Context, *rig.Cache, string) string { return "another" })
		r.Want(r.Read(p.pages, "page"), "another", corral.Loaded)
		r.OK(p.prices.Delete(r.Context(), "k"))
		r.OK(p.prices.DeleteTags(r.Context(), "first", "t"))
		r.Want(r.Read(p.pages, "page"), "another", corral.Hit)
	})
}

func TestPreviousReportsFalseOnceASourceHasBeenExpired(t *testing.T) {
	for how := range rig.Expiries {
		t.Run(how, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				p := newRevalidated(r, returnPrevious)
				r.Change(p.db, p.prices, how) // while the page is past its own TTL
				r.Want(r.Read(p.pages, "page"), "new", corral.Loaded)
			})
		})
	}
}

// New tags' records start from their buckets, and the value keeps the stamp of its first load.
func TestNewTagOfAValueFromPreviousCostsOneLoadAtMostAfterOtherTagsWereDeleted(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		p := newRevalidated(r, func(ctx context.Context, prices *rig.Cache, previous string) string {
			corral.Tag(ctx, "second")
			_, _ = prices.Get(ctx, "other", nil)
			return previous
		})
		r.OK(p.prices.DeleteTags(r.Context(), rig.Numbers(0, 1000)...))
		rig.Pass(2 * time.Second)
		r.Want(r.Read(p.pages, "page"), "old", corral.Loaded)
		r.Want(r.Read(p.pages, "page"), "old")
		r.Want(r.Read(p.pages, "page"), "old", corral.Hit)
	})
}

func TestPreviousDoesNotCarryAValuePastADeleteOfItsTagBeforeTheStamp(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		r.Store = rig.Pushless{Store: r.Store}
		other := r.Plain(rig.Options{})
		r, way := r.Interruptible()
		gave := false
		c := r.Plain(rig.Options{Load: func(ctx context.Context, _ string) (string, error) {
			previous, ok := corral.Previous[string](ctx)
			gave = ok
			if ok {
				return previous, nil
			}
			corral.Tag(ctx, "t")
			return "old", nil
		}})
		r.Want(r.Read(c, "k"), "old")
		r.Want(r.Read(c, "k"), "old", corral.Hit)

		// The load's look finds that the value stands. The next read of the head is for its stamp.
		way.BeforeRead(":head", func() { r.OK(other.DeleteTags(r.Context(), "t")) })
		_, err := c.Refresh(r.Context(), "k", nil)
		r.OK(err)
		rig.Equal(r, "the race was forced", way.Happened() && gave, true)
		r.WantMiss(other, "k")
	})
}

func TestValueFromPreviousKeepsItsSourcesBesideThoseReadPerKey(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g := r.Group(corral.GroupOptions{})
		etags := r.Member(g, "etags", rig.Options{Load: (&rig.Origin{}).Load})
		prices := r.Member(g, "prices", rig.Options{Load: (&rig.Origin{}).Load})
		pages := r.Member(g, "pages", rig.Options{Load: func(ctx context.Context, key string) (string, error) {
			r.OK(rig.Fetch(corral.PerKey(ctx), etags, key, nil).Err)
			if page, ok := corral.Previous[string](ctx); ok {
				return page, nil
			}
			return prices.Get(ctx, "p", nil)
		}})
		r.Want(r.Read(pages, "k"), "p1")
		_, err := pages.Refresh(r.Context(), "k", nil)
		r.OK(err)
		r.OK(prices.Delete(r.Context(), "p"))
		r.Want(r.Read(pages, "k"), "p2")
	})
}

// The race detector is what fails this test.
func TestPreviousIsComparedWithoutReadingASharedValue(t *testing.T) {
	type counted struct{ reads atomic.Int64 }
	synctest.Test(t, func(t *testing.T) {
		c := rig.Open(t, corral.Options[string, *counted]{Name: "counted", TTL: time.Second, StaleFor: time.Hour})
		load := func(ctx context.Context, _ string) (*counted, error) {
			corral.Previous[*counted](ctx)
			return &counted{}, nil
		}
		for range 2 {
			v, err := c.Get(t.Context(), "k", load) // the second starts a refresh
			rig.Equal(t, "error", err, nil)
			v.reads.Add(1)
			time.Sleep(time.Minute)
		}
	})
}
