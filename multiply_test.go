package corral_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral"
)

// A sickShop has a page that is built from prices which have been loaded, and are about to give trouble.
type sickShop struct {
	prices, pages *cache
	db, renders   *origin
}

type sickness struct {
	prices options
	begin  func(rig, sickShop)
}

func failSource(err error) func(rig, sickShop) {
	return func(r rig, s sickShop) {
		s.db.set(0, err)
		pass(2 * time.Second) // past the TTL of the prices
	}
}

func expireSource(how string, delay time.Duration, err error) func(rig, sickShop) {
	return func(r rig, s sickShop) {
		s.db.set(delay, err)
		r.ok(expiries[how](r.Context(), s.prices))
	}
}

// sicknesses has each way in which a source can fail or be stale.
var sicknesses = map[string]sickness{
	"error":          {options{TTL: time.Second}, failSource(errOrigin)},
	"RetryAfter":     {options{TTL: time.Second}, failSource(corral.RetryAfter(errOrigin, time.Hour))},
	"brief rest":     {options{TTL: time.Second}, failSource(corral.RetryAfter(errOrigin, ms))},
	"stand-in":       {options{TTL: time.Second, StaleIfError: time.Hour}, failSource(errOrigin)},
	"stale":          {options{TTL: time.Second, StaleFor: time.Hour}, failSource(errOrigin)},
	"Expire":         {options{StaleIfError: time.Hour}, expireSource("Expire", 0, errOrigin)},
	"ExpireTags":     {options{StaleIfError: time.Hour}, expireSource("ExpireTags", 0, errOrigin)},
	"Expire, slow":   {options{StaleIfError: time.Hour, SoftTimeout: 10 * ms}, expireSource("Expire", time.Hour, nil)},
	"ExpireTags, ok": {options{StaleFor: time.Hour}, expireSource("ExpireTags", 0, nil)},
}

// sickShop makes a shop whose page does without a price that fails, or with handOn fails too.
func (r rig) sickShop(prices, pages options, handOn bool) sickShop {
	s := sickShop{db: &origin{}, renders: &origin{}}
	prices.Group = r.plainGroup()
	prices.Name = "prices"
	prices.Load = s.db.load
	prices.Adapt = tagged("t")
	s.prices = r.plain(prices)

	pages.Group = prices.Group
	pages.Name = "pages"
	pages.Load = func(ctx context.Context, key string) (string, error) {
		_, err := s.prices.Get(ctx, "k", nil)
		page, _ := s.renders.load(ctx, key)
		if err != nil && handOn {
			return "", err
		}
		return page, nil
	}
	s.pages = r.plain(pages)
	return s
}

func forEachSickness(t *testing.T, test func(r rig, sick sickness, handOn bool)) {
	for name, sick := range sicknesses {
		for _, handOn := range []bool{false, true} {
			t.Run(name+"/handOn="+strconv.FormatBool(handOn), func(t *testing.T) {
				t.Run("alone", func(t *testing.T) {
					onMemstore(t, 0, func(r rig) { test(rig{T: r.T}, sick, handOn) })
				})
				t.Run("store", func(t *testing.T) {
					onMemstore(t, 0, func(r rig) { test(r, sick, handOn) })
				})
			})
		}
	}
}

func TestSickSourceCostsABusyPageALoadASecond(t *testing.T) {
	forEachSickness(t, func(r rig, sick sickness, handOn bool) {
		s := r.sickShop(sick.prices, options{}, handOn)
		r.ok(r.read(s.prices, "k").err)
		sick.begin(r, s)
		traffic := func() { repeat(50*ms, 5*time.Second, func() { r.read(s.pages, "page") }) }
		// A back-off starts with a retry at once, and then 100 ms.
		r.atMost("loads in the first 5 s", s.renders.calls(traffic), 12)
		r.atMost("loads in the next 5 s", s.renders.calls(traffic), 6)
	})
}

func TestSickSourceDoesNotMakeAPageThatIsSlowToLoadLoadWithoutPause(t *testing.T) {
	forEachSickness(t, func(r rig, sick sickness, handOn bool) {
		s := r.sickShop(sick.prices, options{}, handOn)
		r.ok(r.read(s.prices, "k").err)
		sick.begin(r, s)
		s.renders.set(1500*ms, nil)
		loads := s.renders.calls(func() { repeat(100*ms, 10*time.Second, func() { r.read(s.pages, "page") }) })
		most := 4
		if handOn {
			most = 6 // the back-off begins with pauses of less than a second
		}
		r.atMost("loads of 1.5 s in 10 s", loads, most)
	})
}

func TestKeepWarmKeepsItsBoundWhileASourceIsSick(t *testing.T) {
	const ttl = time.Minute
	forEachSickness(t, func(r rig, sick sickness, handOn bool) {
		s := r.sickShop(sick.prices, options{TTL: ttl, KeepWarm: time.Hour}, handOn)
		r.ok(r.read(s.pages, "page").err)
		loads := s.renders.calls(func() {
			sick.begin(r, s)
			pass(3 * ttl)
		})
		r.atMost("loads of an unread page in 3 TTLs", loads, 4)
	})
}

func TestManyStaleSourcesCostAPageNoMoreThanOne(t *testing.T) {
	everywhere(t, func(r rig) {
		g := r.plainGroup()
		db := &origin{}
		prices := r.plain(options{Group: g, Name: "prices", Load: db.load, TTL: time.Second, StaleIfError: time.Hour})
		products := r.plain(options{Group: g, Name: "products", Load: builtFrom(prices, &origin{})})
		renders := &origin{}
		pages := r.plain(options{Group: g, Name: "pages", Load: func(ctx context.Context, key string) (string, error) {
			_, err := products.GetMany(ctx, keysOf(10), nil)
			r.ok(err)
			return renders.load(ctx, key)
		}})
		r.fetchAll(prices, keysOf(10))
		db.set(0, errOrigin)
		pass(time.Second)

		// Other callers read the products in turn, so that each one's second ends at another time.
		loads := renders.calls(func() {
			for i := range 50 {
				r.ok(r.read(products, keysOf(10)[i%10]).err)
				r.ok(r.read(pages, "page").err)
				pass(101 * ms)
			}
		})
		r.atMost("loads in 5 s", loads, 5)
	})
}
