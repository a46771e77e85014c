package corral_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral/store"
)

// roundTrip is long beside BatchWindow, and short beside the pause between two polls of the head.
const roundTrip = 10 * ms

// distantPrefixes is distant for a store.PrefixGetter.
type distantPrefixes struct{ distant }

func (s distantPrefixes) GetPrefixes(ctx context.Context, keys []string, limits []int) ([][]byte, error) {
	s.travel(ctx)
	return s.Store.(store.PrefixGetter).GetPrefixes(ctx, keys, limits)
}

// A tripShop has every kind of cache whose round trips are counted.
type tripShop struct {
	rig
	lone, tagged, prices, pages *cache
}

func (r rig) tripShop() tripShop {
	load := (&origin{}).load
	s := tripShop{rig: r, lone: r.plain(options{Load: load})}
	g := r.plainGroup()
	s.tagged = r.node(options{Name: "tagged", Load: load, Tags: func(key string) []string { return []string{key[:1]} }})
	s.prices = r.member(g, "prices", options{Load: load})
	s.pages = r.member(g, "pages", options{Load: func(ctx context.Context, key string) (string, error) {
		_, err := s.prices.GetMany(ctx, fiveFor(key), nil)
		return key, err
	}})
	return s
}

// fiveFor returns a page's sources. Pages with the same first letter share them.
func fiveFor(page string) (keys []string) {
	for i := range 5 {
		keys = append(keys, page[:1]+strconv.Itoa(i))
	}
	return keys
}

func (s tripShop) warmSources(page string) {
	_, err := s.prices.GetMany(s.Context(), fiveFor(page), nil)
	s.ok(err)
}

func TestCallsTakeFewRoundTrips(t *testing.T) {
	for _, c := range []struct {
		name string
		most int
		call func(tripShop) error
	}{
		{"hit", 1, func(s tripShop) error { return s.read(s.lone, "a").err }},
		{"miss", 3, func(s tripShop) error { return s.read(s.lone, "b").err }},
		{"miss with a known tag", 4, func(s tripShop) error { return s.read(s.tagged, "a2").err }},
		{"miss with a new tag", 7, func(s tripShop) error { return s.read(s.tagged, "b").err }},
		{"Set", 2, func(s tripShop) error { return s.lone.Set(s.Context(), "a", "v") }},
		{"Set of a new key", 3, func(s tripShop) error { return s.lone.Set(s.Context(), "b", "v") }},
		{"Set with a known tag", 2, func(s tripShop) error { return s.tagged.Set(s.Context(), "a", "v") }},
		{"Set with a new tag", 6, func(s tripShop) error { return s.tagged.Set(s.Context(), "b", "v") }},
		{"Delete", 2, func(s tripShop) error { return s.lone.Delete(s.Context(), "a") }},
		{"Delete in a member", 4, func(s tripShop) error { return s.prices.Delete(s.Context(), "a0") }},
		{"Delete of a new key in a member", 5, func(s tripShop) error { return s.prices.Delete(s.Context(), "c") }},
		{"Set in a member", 4, func(s tripShop) error { return s.prices.Set(s.Context(), "a0", "v") }},
		{"page from warm sources that have records", 6, func(s tripShop) error { return s.read(s.pages, "a2").err }},
		{"page from warm sources", 9, func(s tripShop) error { return s.read(s.pages, "b").err }},
	} {
		for _, prefixes := range []bool{false, true} {
			t.Run(c.name+"/prefixes="+strconv.FormatBool(prefixes), func(t *testing.T) {
				onMemstore(t, 0, func(r rig) {
					far := distant{r.store, roundTrip}
					r.store = far
					if prefixes {
						r.store = distantPrefixes{far}
					}
					s := r.tripShop()
					s.warmSources("b")
					for _, warm := range []*cache{s.lone, s.tagged, s.pages} {
						r.ok(r.read(warm, "a").err)
					}
					pass(time.Second)

					began := time.Now()
					r.ok(c.call(s))
					r.atMost("round trips", int(time.Since(began)/roundTrip), c.most)
				})
			})
		}
	}
}
