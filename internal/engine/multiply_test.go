package engine_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

// A sickShop has a page that is built from prices which have been loaded, and are about to give trouble.
type sickShop struct {
	prices, pages *rig.Cache
	db, renders   *rig.Origin
}

type sickness struct {
	prices rig.Options
	begin  func(rig.Rig, sickShop)
}

func failSource(err error) func(rig.Rig, sickShop) {
	return func(r rig.Rig, s sickShop) {
		s.db.Set(0, err)
		rig.Pass(2 * time.Second) // past the TTL of the prices
	}
}

func expireSource(how string, delay time.Duration, err error) func(rig.Rig, sickShop) {
	return func(r rig.Rig, s sickShop) {
		s.db.Set(delay, err)
		r.OK(rig.Expiries[how](r.Context(), s.prices))
	}
}

// sicknesses has each way in which a source can fail or be stale.
var sicknesses = map[string]sickness{
	"error":          {rig.Options{TTL: time.Second}, failSource(rig.ErrOrigin)},
	"RetryAfter":     {rig.Options{TTL: time.Second}, failSource(corral.RetryAfter(rig.ErrOrigin, time.Hour))},
	"brief rest":     {rig.Options{TTL: time.Second}, failSource(corral.RetryAfter(rig.ErrOrigin, ms))},
	"stand-in":       {rig.Options{TTL: time.Second, StaleIfError: time.Hour}, failSource(rig.ErrOrigin)},
	"stale":          {rig.Options{TTL: time.Second, StaleFor: time.Hour}, failSource(rig.ErrOrigin)},
	"Expire":         {rig.Options{StaleIfError: time.Hour}, expireSource("Expire", 0, rig.ErrOrigin)},
	"ExpireTags":     {rig.Options{StaleIfError: time.Hour}, expireSource("ExpireTags", 0, rig.ErrOrigin)},
	"Expire, slow":   {rig.Options{StaleIfError: time.Hour, SoftTimeout: 10 * ms}, expireSource("Expire", time.Hour, nil)},
	"ExpireTags, ok": {rig.Options{StaleFor: time.Hour}, expireSource("ExpireTags", 0, nil)},
}

// newSickShop makes a shop whose page does without a price that fails, or with handOn fails too.
func newSickShop(r rig.Rig, prices, pages rig.Options, handOn bool) sickShop {
	s := sickShop{db: &rig.Origin{}, renders: &rig.Origin{}}
	prices.Group = r.PlainGroup()
	prices.Name = "prices"
	prices.Load = s.db.Load
	prices.Adapt = rig.Tagged("t")
	s.prices = r.Plain(prices)

	pages.Group = prices.Group
	pages.Name = "pages"
	pages.Load = func(ctx context.Context, key string) (string, error) {
		_, err := s.prices.Get(ctx, "k", nil)
		page, _ := s.renders.Load(ctx, key)
		if err != nil && handOn {
			return "", err
		}
		return page, nil
	}
	s.pages = r.Plain(pages)
	return s
}

func forEachSickness(t *testing.T, test func(r rig.Rig, sick sickness, handOn bool)) {
	for name, sick := range sicknesses {
		for _, handOn := range []bool{false, true} {
			t.Run(name+"/handOn="+strconv.FormatBool(handOn), func(t *testing.T) {
				t.Run("alone", func(t *testing.T) {
					rig.OnMemstore(t, 0, func(r rig.Rig) { test(rig.Rig{T: r.T}, sick, handOn) })
				})
				t.Run("store", func(t *testing.T) {
					rig.OnMemstore(t, 0, func(r rig.Rig) { test(r, sick, handOn) })
				})
			})
		}
	}
}

func TestSickSourceCostsABusyPageALoadASecond(t *testing.T) {
	forEachSickness(t, func(r rig.Rig, sick sickness, handOn bool) {
		s := newSickShop(r, sick.prices, rig.Options{}, handOn)
		r.OK(r.Read(s.prices, "k").Err)
		sick.begin(r, s)
		traffic := func() { rig.Repeat(125*ms, 5*time.Second, func() { r.Read(s.pages, "page") }) }
		// A back-off starts with a retry at once, and then 100 ms.
		r.AtMost("loads in the first 5 s", s.renders.Calls(traffic), 12)
		r.AtMost("loads in the next 5 s", s.renders.Calls(traffic), 6)
	})
}

func TestSickSourceDoesNotMakeAPageThatIsSlowToLoadLoadWithoutPause(t *testing.T) {
	forEachSickness(t, func(r rig.Rig, sick sickness, handOn bool) {
		s := newSickShop(r, sick.prices, rig.Options{}, handOn)
		r.OK(r.Read(s.prices, "k").Err)
		sick.begin(r, s)
		s.renders.Set(1500*ms, nil)
		loads := s.renders.Calls(func() { rig.Repeat(250*ms, 10*time.Second, func() { r.Read(s.pages, "page") }) })
		most := 4
		if handOn {
			most = 6 // the back-off begins with pauses of less than a second
		}
		r.AtMost("loads of 1.5 s in 10 s", loads, most)
	})
}

func TestKeepWarmKeepsItsBoundWhileASourceIsSick(t *testing.T) {
	const ttl = time.Minute
	forEachSickness(t, func(r rig.Rig, sick sickness, handOn bool) {
		s := newSickShop(r, sick.prices, rig.Options{TTL: ttl, KeepWarm: time.Hour}, handOn)
		r.OK(r.Read(s.pages, "page").Err)
		loads := s.renders.Calls(func() {
			sick.begin(r, s)
			rig.Pass(3 * ttl)
		})
		r.AtMost("loads of an unread page in 3 TTLs", loads, 4)
	})
}

func TestManyStaleSourcesCostAPageNoMoreThanOne(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		g := r.PlainGroup()
		db := &rig.Origin{}
		prices := r.Plain(rig.Options{Group: g, Name: "prices", Load: db.Load, TTL: time.Second, StaleIfError: time.Hour})
		products := r.Plain(rig.Options{Group: g, Name: "products", Load: rig.BuiltFrom(prices, &rig.Origin{})})
		renders := &rig.Origin{}
		pages := r.Plain(rig.Options{Group: g, Name: "pages", Load: func(ctx context.Context, key string) (string, error) {
			_, err := products.GetMany(ctx, rig.KeysOf(10), nil)
			r.OK(err)
			return renders.Load(ctx, key)
		}})
		r.FetchAll(prices, rig.KeysOf(10))
		db.Set(0, rig.ErrOrigin)
		rig.Pass(time.Second)

		// Other callers read the products in turn, so that each one's second ends at another time.
		loads := renders.Calls(func() {
			for i := range 50 {
				r.OK(r.Read(products, rig.KeysOf(10)[i%10]).Err)
				r.OK(r.Read(pages, "page").Err)
				rig.Pass(101 * ms)
			}
		})
		r.AtMost("loads in 5 s", loads, 5)
	})
}
