package engine_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store"
)

// roundTrip is long beside BatchWindow, and short beside the pause between two polls of the head.
const roundTrip = 10 * ms

// distantPrefixes is rig.Distant for a store.PrefixGetter.
type distantPrefixes struct{ rig.Distant }

func (s distantPrefixes) GetPrefixes(ctx context.Context, keys []string, limits []int) ([][]byte, error) {
	s.Travel(ctx)
	return s.Store.(store.PrefixGetter).GetPrefixes(ctx, keys, limits)
}

// A tripShop has every kind of cache whose round trips are counted.
type tripShop struct {
	rig.Rig
	lone, tagged, prices, pages *rig.Cache
}

func newTripShop(r rig.Rig) tripShop {
	load := (&rig.Origin{}).Load
	s := tripShop{Rig: r, lone: r.Plain(rig.Options{Load: load})}
	g := r.PlainGroup()
	firstLetter := func(key string) []string { return []string{key[:1]} }
	s.tagged = r.Node(rig.Options{Name: "tagged", Load: load, Tags: firstLetter})
	s.prices = r.Member(g, "prices", rig.Options{Load: load})
	s.pages = r.Member(g, "pages", rig.Options{Load: func(ctx context.Context, key string) (string, error) {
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
	s.OK(err)
}

func TestCallsTakeFewRoundTrips(t *testing.T) {
	for _, c := range []struct {
		name string
		most int
		call func(tripShop) error
	}{
		{"hit", 1, func(s tripShop) error { return s.Read(s.lone, "a").Err }},
		{"miss", 3, func(s tripShop) error { return s.Read(s.lone, "b").Err }},
		{"miss in a member", 3, func(s tripShop) error { return s.Read(s.prices, "c").Err }},
		{"miss with a known tag", 4, func(s tripShop) error { return s.Read(s.tagged, "a2").Err }},
		{"miss with a new tag", 7, func(s tripShop) error { return s.Read(s.tagged, "b").Err }},
		{"Set", 2, func(s tripShop) error { return s.lone.Set(s.Context(), "a", "v") }},
		{"Set of a new key", 3, func(s tripShop) error { return s.lone.Set(s.Context(), "b", "v") }},
		{"Set with a known tag", 2, func(s tripShop) error { return s.tagged.Set(s.Context(), "a", "v") }},
		{"Set with a new tag", 6, func(s tripShop) error { return s.tagged.Set(s.Context(), "b", "v") }},
		{"Delete", 2, func(s tripShop) error { return s.lone.Delete(s.Context(), "a") }},
		{"Delete in a member", 4, func(s tripShop) error { return s.prices.Delete(s.Context(), "a0") }},
		{"Delete of a new key in a member", 5, func(s tripShop) error { return s.prices.Delete(s.Context(), "c") }},
		{"Set in a member", 4, func(s tripShop) error { return s.prices.Set(s.Context(), "a0", "v") }},
		{"page from warm sources that have records", 6, func(s tripShop) error { return s.Read(s.pages, "a2").Err }},
		{"page from warm sources", 9, func(s tripShop) error { return s.Read(s.pages, "b").Err }},
	} {
		for _, prefixes := range []bool{false, true} {
			t.Run(c.name+"/prefixes="+strconv.FormatBool(prefixes), func(t *testing.T) {
				rig.OnMemstore(t, 0, func(r rig.Rig) {
					far := rig.Distant{Store: r.Store, RoundTrip: roundTrip}
					r.Store = far
					if prefixes {
						r.Store = distantPrefixes{far}
					}
					s := newTripShop(r)
					s.warmSources("b")
					for _, warm := range []*rig.Cache{s.lone, s.tagged, s.pages} {
						r.OK(r.Read(warm, "a").Err)
					}
					rig.Pass(time.Second)

					began := time.Now()
					r.OK(c.call(s))
					r.AtMost("round trips", int(time.Since(began)/roundTrip), c.most)
				})
			})
		}
	}
}
