package operate_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/cmd/corral/internal/operate"
	"github.com/corral/corral/internal/protocol"
)

// A shop is a group in which the page "p" is built from the product "1", and that from the price "1".
type shop struct {
	*corral.Group
	prices, products, pages *cache
}

const pricesName = "net prices" // which is escaped in the store

func (r *rig) shop() shop {
	g, err := corral.NewGroup(corral.GroupOptions{Name: "shop", Store: r.store, Logger: slog.New(slog.DiscardHandler)})
	r.must(err)
	r.Cleanup(func() { r.must(g.Close()) })
	member := func(name, tag string, ttl time.Duration, source *cache) *cache {
		c, err := corral.New(options{
			Group: g, Name: name, TTL: ttl, StaleFor: ttl, StaleIfError: 2 * ttl, Jitter: -1, NearTTL: ttl,
			Load: func(ctx context.Context, _ string) (string, error) {
				if corral.Tag(ctx, tag); source == nil {
					return "9.99", nil
				}
				return source.Get(ctx, "1", nil)
			},
		})
		r.must(err)
		return c
	}
	s := shop{Group: g, prices: member(pricesName, "euro", ttl, nil)}
	s.products = member("products", "acme", time.Hour, s.prices)
	s.pages = member("pages", "html", time.Hour, s.products)
	_, err = s.pages.Get(r.Context(), "p", nil)
	r.must(err)
	return s
}

func (r *rig) member(name string) *operate.Fleet {
	return r.open(operate.Target{Group: "shop", Name: name})
}

func (r *rig) inspectPage(key string) (operate.Value, string) {
	r.Helper()
	report, err := r.member("pages").Inspect(r.Context(), []string{key})
	r.must(err)
	return report.Keys[0].Values[0], r.text(report)
}

// stateOn returns what a node does with a key, once it has had time to hear of a Clear.
func (r *rig) stateOn(c *cache, key string) operate.State {
	time.Sleep(time.Second)
	switch result, err := c.Peek(r.Context(), key); {
	case errors.Is(err, corral.ErrMiss):
		return operate.Deleted
	case err != nil:
		r.Fatal(err)
	case result.Stale:
		return operate.Stale
	}
	return operate.Fresh
}

func TestInspectNamesTheSourceThatMadeAValueInvalid(t *testing.T) {
	for _, test := range []struct {
		state        operate.State
		reason, line string
		after        func(context.Context, *rig, shop) error
	}{
		{operate.Fresh, "", "net prices 1\n",
			func(ctx context.Context, _ *rig, s shop) error { return s.prices.Delete(ctx, "2") }},
		{operate.Deleted, "by source net prices 1", "net prices 1 (deleted)",
			func(ctx context.Context, _ *rig, s shop) error { return s.prices.Delete(ctx, "1") }},
		{operate.Deleted, "by source products 1", "products 1 (deleted)",
			func(ctx context.Context, _ *rig, s shop) error { return s.products.Set(ctx, "1", "new") }},
		{operate.Stale, "expired by source net prices 1", "net prices 1 (expired)",
			func(ctx context.Context, _ *rig, s shop) error { return s.prices.Expire(ctx, "1") }},
		{operate.Deleted, "by source tag euro", "tag euro (deleted)",
			func(ctx context.Context, _ *rig, s shop) error { return s.DeleteTags(ctx, "euro") }},
		{operate.Stale, "expired by source tag acme", "tag acme (expired)",
			func(ctx context.Context, _ *rig, s shop) error { return s.ExpireTags(ctx, "acme") }},
		{operate.Deleted, "by tag html", "products 1\n",
			func(ctx context.Context, _ *rig, s shop) error { return s.DeleteTags(ctx, "html") }},
		{operate.Deleted, "by source net prices 1, whose cache was cleared", "net prices 1 (cleared)",
			func(ctx context.Context, _ *rig, s shop) error { return s.prices.Clear(ctx) }},
		{operate.Deleted, "the cache was cleared", "products 1\n",
			func(ctx context.Context, _ *rig, s shop) error { return s.pages.Clear(ctx) }},
		{operate.Deleted, "the group was cleared", "products 1\n",
			func(ctx context.Context, _ *rig, s shop) error { return s.Clear(ctx) }},
		{operate.Deleted, "the store lost the record of source products 1", "products 1 (lost)",
			func(_ context.Context, r *rig, _ shop) error {
				r.overwrite("corral:@group:shop:s:products:1", "")
				return nil
			}},
	} {
		t.Run(test.reason, func(t *testing.T) {
			bubble(t, func(r *rig) {
				s := r.shop()
				r.must(test.after(r.Context(), r, s))
				value, text := r.inspectPage("p")
				if value.State != test.state || value.Reason != test.reason || len(value.Sources) != 4 ||
					!strings.Contains(text, "source    "+test.line) || !strings.Contains(text, "tag       html") {
					r.Errorf("want %s, %q, and 4 sources with %q; got\n%s", test.state, test.reason, test.line, text)
				}
				if got := r.stateOn(r.newPages(), "p"); got != test.state {
					r.Errorf("to a node it is %s", got)
				}
			})
		})
	}
}

// newPages returns a node that has no near copies.
func (r *rig) newPages() *cache {
	g, err := corral.NewGroup(corral.GroupOptions{Name: "shop", Store: r.store})
	r.must(err)
	r.Cleanup(func() { r.must(g.Close()) })
	c, err := corral.New(options{Group: g, Name: "pages", TTL: time.Hour})
	r.must(err)
	return c
}

func TestInspectSaysThatAStaleSourceCutAValueShort(t *testing.T) {
	bubble(t, func(r *rig) {
		s := r.shop()
		time.Sleep(ttl + time.Second)
		_, err := s.pages.Get(r.Context(), "q", func(ctx context.Context, _ string) (string, error) {
			return s.prices.Get(ctx, "1", func(context.Context, string) (string, error) { return "", errors.New("down") })
		})
		r.must(err)
		if value, text := r.inspectPage("q"); !strings.Contains(value.Reason, "a source failed, was stale") {
			r.Error(text)
		}
	})
}

func TestLongListOfSourcesIsCutButShowsTheOneThatChanged(t *testing.T) {
	bubble(t, func(r *rig) {
		s, keys := r.shop(), []string{"\x1b[2J"}
		for i := range 998 {
			keys = append(keys, strconv.Itoa(i))
		}
		_, err := s.pages.Get(r.Context(), "list", func(ctx context.Context, _ string) (string, error) {
			prices, err := s.prices.GetMany(ctx, keys, nil)
			return fmt.Sprint(len(prices)), err
		})
		r.must(err)
		r.must(s.prices.Delete(r.Context(), "997"))
		value, text := r.inspectPage("list")
		for _, want := range []string{"net prices 997 (deleted)", `net prices "\x1b[2J"`, "and 950 more"} {
			if !strings.Contains(text, want) {
				r.Errorf("want %q in\n%s", want, text)
			}
		}
		changed := operate.Source{Cache: pricesName, Key: "997", Change: operate.WasDeleted}
		if len(value.Sources) != 1000 || !slices.Contains(value.Sources, changed) {
			r.Errorf("the report has %d sources, want 1,000 with %+v", len(value.Sources), changed)
		}
	})
}

func TestInvalidationsReachWhatWasBuiltFromTheirTarget(t *testing.T) {
	type states [3]operate.State // of the price, the product and the page
	const fresh, stale, gone = operate.Fresh, operate.Stale, operate.Deleted
	for _, test := range []struct {
		member string
		op     protocol.Op
		what   string
		want   states
	}{
		{pricesName, protocol.Delete, "1", states{gone, gone, gone}},
		{"products", protocol.Expire, "1", states{fresh, stale, stale}},
		{"", protocol.DeleteTags, "acme", states{fresh, gone, gone}},
		{"pages", protocol.ExpireTags, "euro", states{stale, stale, stale}},
		{"products", protocol.Clear, "", states{fresh, gone, gone}},
		{"", protocol.Clear, "", states{gone, gone, gone}},
	} {
		t.Run(fmt.Sprintf("%s %c %s", test.member, test.op, test.what), func(t *testing.T) {
			bubble(t, func(r *rig) {
				s, fleet := r.shop(), r.member(test.member)
				var err error
				switch test.op {
				case protocol.Clear:
					err = fleet.Clear(r.Context())
				case protocol.Delete, protocol.Expire:
					_, err = fleet.Keys(r.Context(), test.op, []string{test.what})
				default:
					_, err = fleet.Tags(r.Context(), test.op, []string{test.what})
				}
				r.must(err)
				got := states{r.stateOn(s.prices, "1"), r.stateOn(s.products, "1"), r.stateOn(s.pages, "p")}
				if got != test.want {
					r.Errorf("got %v, want %v", got, test.want)
				}
			})
		})
	}
}

func TestKeyThatIsLeftOnlyAsASourceIsFound(t *testing.T) {
	bubble(t, func(r *rig) {
		s := r.shop()
		time.Sleep(10 * ttl)
		_, err := r.member(pricesName).Inspect(r.Context(), []string{"1"})
		r.wantNotFound(err, "key 1")
		_, err = r.member(pricesName).Keys(r.Context(), protocol.Delete, []string{"1"})
		if got := r.stateOn(s.pages, "p"); err != nil || got != operate.Deleted {
			r.Errorf("got error %v, and the page is %s", err, got)
		}
	})
}

func TestATypoInAGroupIsNotFoundHoweverOftenItIsTried(t *testing.T) {
	bubble(t, func(r *rig) {
		s, one := r.shop(), []string{"1"}
		for range 2 {
			_, err := r.member("prodcts").Keys(r.Context(), protocol.Delete, one)
			r.wantNotFound(err, `key 1 not found in cache "prodcts" of group "shop"`)
			_, err = r.member("pages").Tags(r.Context(), protocol.DeleteTags, []string{"acne"})
			r.wantNotFound(err, `tag acne not found in group "shop"`)
			_, err = r.open(operate.Target{Group: "shp", Name: "products"}).Keys(r.Context(), protocol.Delete, one)
			r.wantNotFound(err, `group "shp" not found`)
			_, err = r.fleet("products").Keys(r.Context(), protocol.Delete, one)
			r.wantNotFound(err, "needs --group")
		}
		if got := r.stateOn(s.pages, "p"); got != operate.Fresh {
			r.Errorf("the page is %s", got)
		}
	})
}
