package corral_test

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral"
)

// A revalidated page is built from the price of "k" and tagged "first". Later loads give what again makes of Previous.
type revalidated struct {
	prices, pages *cache
	db            *database
}

func keepForAnHour(_, _ string, p *corral.Policy) { p.KeepFor = time.Hour }

func (r rig) revalidated(again func(ctx context.Context, prices *cache, previous string) string) revalidated {
	r.Helper()
	g := r.plainGroup()
	db := &database{}
	prices := r.plain(options{Group: g, Name: "prices", Load: db.read, Adapt: tagged("t")})
	pages := r.plain(options{
		Group: g, Name: "pages", TTL: 5 * time.Second, Adapt: keepForAnHour,
		Load: func(ctx context.Context, _ string) (string, error) {
			if previous, ok := corral.Previous[string](ctx); ok {
				return again(ctx, prices, previous), nil
			}
			corral.Tag(ctx, "first")
			return prices.Get(ctx, "k", nil)
		},
	})
	r.want(r.read(pages, "page"), "old")
	pass(5 * time.Second)
	return revalidated{prices, pages, db}
}

func returnPrevious(_ context.Context, _ *cache, previous string) string { return previous }

func TestValueFromPreviousKeepsItsSources(t *testing.T) {
	for how := range everyChange {
		t.Run(how, func(t *testing.T) {
			everywhere(t, func(r rig) {
				p := r.revalidated(returnPrevious)
				r.want(r.read(p.pages, "page"), "old", corral.Loaded)
				r.want(r.read(p.pages, "page"), "old", corral.Hit)
				r.change(p.db, p.prices, how)
				r.want(r.read(p.pages, "page"), "new") // after an Expire, Previous must report false
			})
		})
	}
}

func TestValueFromPreviousKeepsItsTagsAndGainsWhatItNames(t *testing.T) {
	for name, remove := range map[string]func(context.Context, *cache) error{
		"old tag":    func(ctx context.Context, c *cache) error { return c.DeleteTags(ctx, "first") },
		"new tag":    func(ctx context.Context, c *cache) error { return c.DeleteTags(ctx, "second") },
		"new source": func(ctx context.Context, c *cache) error { return c.Delete(ctx, "other") },
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r rig) {
				p := r.revalidated(func(ctx context.Context, prices *cache, previous string) string {
					corral.Tag(ctx, "second")
					_, _ = prices.Get(ctx, "other", nil)
					return previous
				})
				r.want(r.read(p.pages, "page"), "old", corral.Loaded)
				r.want(r.read(p.pages, "page"), "old", corral.Hit)
				r.ok(remove(r.Context(), p.prices))
				r.wantMiss(p.pages, "page")
			})
		})
	}
}

func TestValueOtherThanPreviousHasOnlyWhatItNames(t *testing.T) {
	everywhere(t, func(r rig) {
		p := r.revalidated(func(context.Context, *cache, string) string { return "another" })
		r.want(r.read(p.pages, "page"), "another", corral.Loaded)
		r.ok(p.prices.Delete(r.Context(), "k"))
		r.ok(p.prices.DeleteTags(r.Context(), "first", "t"))
		r.want(r.read(p.pages, "page"), "another", corral.Hit)
	})
}

func TestPreviousReportsFalseOnceASourceHasBeenExpired(t *testing.T) {
	for how := range expiries {
		t.Run(how, func(t *testing.T) {
			everywhere(t, func(r rig) {
				p := r.revalidated(returnPrevious)
				r.change(p.db, p.prices, how) // while the page is past its own TTL
				r.want(r.read(p.pages, "page"), "new", corral.Loaded)
			})
		})
	}
}

// New tags' records start from their buckets, and the value keeps the stamp of its first load.
func TestNewTagOfAValueFromPreviousCostsOneLoadAtMostAfterOtherTagsWereDeleted(t *testing.T) {
	everywhere(t, func(r rig) {
		p := r.revalidated(func(ctx context.Context, prices *cache, previous string) string {
			corral.Tag(ctx, "second")
			_, _ = prices.Get(ctx, "other", nil)
			return previous
		})
		r.ok(p.prices.DeleteTags(r.Context(), numbers(0, 1000)...))
		pass(2 * time.Second)
		r.want(r.read(p.pages, "page"), "old", corral.Loaded)
		r.want(r.read(p.pages, "page"), "old")
		r.want(r.read(p.pages, "page"), "old", corral.Hit)
	})
}

func TestPreviousDoesNotCarryAValuePastADeleteOfItsTagBeforeTheStamp(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		r.store = pushless{r.store}
		other := r.plain(options{})
		r, way := r.interruptible()
		gave := false
		c := r.plain(options{Load: func(ctx context.Context, _ string) (string, error) {
			previous, ok := corral.Previous[string](ctx)
			gave = ok
			if ok {
				return previous, nil
			}
			corral.Tag(ctx, "t")
			return "old", nil
		}})
		r.want(r.read(c, "k"), "old")
		r.want(r.read(c, "k"), "old", corral.Hit)

		// The load's look finds that the value stands. The next read of the head is for its stamp.
		way.beforeRead(":head", func() { r.ok(other.DeleteTags(r.Context(), "t")) })
		_, err := c.Refresh(r.Context(), "k", nil)
		r.ok(err)
		equal(r, "the race was forced", way.happened() && gave, true)
		r.wantMiss(other, "k")
	})
}
