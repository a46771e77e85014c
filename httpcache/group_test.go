package httpcache_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/store/memstore"
)

// A shop is a site whose instances are each in a group, with a cache of prices.
type shop struct {
	*site
	groups []*corral.Group
	prices []*corral.Cache[string, int64]
	price  atomic.Int64 // in the database
}

type pricesKey struct{}

func onShops(t *testing.T, test func(s *shop)) {
	t.Helper()
	for name, instances := range map[string]int{"alone": 1, "fleet": 3} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &shop{site: &site{T: t}}
				opts := corral.GroupOptions{Name: "shop", Logger: slog.New(slog.DiscardHandler)}
				if instances > 1 {
					opts.Store = memstore.New()
				}
				for range instances {
					s.addInstance(opts)
				}
				test(s)
				time.Sleep(time.Minute) // for refreshes to end
			})
		})
	}
}

func (s *shop) addInstance(opts corral.GroupOptions) {
	group, err := corral.NewGroup(opts)
	must(s, err)
	s.Cleanup(func() { group.Close() })
	prices, err := corral.New(corral.Options[string, int64]{
		Group: group, Name: "prices", TTL: time.Hour, Tags: func(string) []string { return []string{"seller"} },
		Load: func(context.Context, string) (int64, error) { return s.price.Load(), nil },
	})
	must(s, err)
	cache := newCache(s, httpcache.Options{Group: group, Name: "pages"})
	s.groups, s.prices, s.caches = append(s.groups, group), append(s.prices, prices), append(s.caches, cache)
	s.handlers = append(s.handlers, cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.serve(w, r.WithContext(context.WithValue(r.Context(), pricesKey{}, prices)))
	})))
}

// showPrice is an origin that reads a price only once it knows that it must send a body.
func (s *shop) showPrice(w http.ResponseWriter, r *http.Request) {
	addFields(w.Header(), []string{"Cache-Control: public, max-age=60", `ETag: "template-1"`})
	if r.Header.Get("If-None-Match") != "" {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	price, err := r.Context().Value(pricesKey{}).(*corral.Cache[string, int64]).Get(r.Context(), "boots", nil)
	if err != nil {
		s.Error(err)
	}
	fmt.Fprint(w, price)
}

func (s *shop) changePrice() {
	s.price.Add(1)
	must(s, s.prices[0].Delete(s.Context(), "boots"))
}

func TestAResponseGoesWhenAValueThatItsHandlerReadDoes(t *testing.T) {
	for name, invalidate := range map[string]func(s *shop) error{
		"Delete":     func(s *shop) error { return s.prices[0].Delete(s.Context(), "boots") },
		"Expire":     func(s *shop) error { return s.prices[0].Expire(s.Context(), "boots") },
		"Set":        func(s *shop) error { return s.prices[0].Set(s.Context(), "boots", 1) },
		"DeleteTags": func(s *shop) error { return s.groups[0].DeleteTags(s.Context(), "seller") },
		"Clear":      func(s *shop) error { defer time.Sleep(time.Second); return s.prices[0].Clear(s.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			onShops(t, func(s *shop) {
				s.use(s.showPrice)
				s.burst(6, "/")
				must(s, s.prices[0].Delete(s.Context(), "sandals"))
				s.get("/").wantBody("0").wantSerial(1)

				s.price.Add(1)
				must(s, invalidate(s))
				for _, got := range s.burst(6, "/") {
					got.wantBody("1").wantSerial(2)
				}
			})
		})
	}
}

func TestAResponseKeepsItsSourcesHoweverItIsRenewed(t *testing.T) {
	for name, renew := range map[string]func(s *shop){
		"after it expired":             func(s *shop) { s.get("/"); time.Sleep(2 * time.Minute) },
		"from a signed-in user's load": func(s *shop) { s.get("/", "Authorization: a") },
	} {
		t.Run(name, func(t *testing.T) {
			onShops(t, func(s *shop) {
				s.use(s.showPrice)
				renew(s)
				s.get("/").wantBody("0")
				s.changePrice()
				s.get("/").wantBody("1")
			})
		})
	}
}

func TestASourceThatIsDeletedWhileItsPageStreamsReachesNoLaterClient(t *testing.T) {
	onShops(t, func(s *shop) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			s.showPrice(w, r)
			w.(http.Flusher).Flush()
			time.Sleep(4 * time.Second)
		})
		go s.burst(3, "/")
		time.Sleep(time.Second)
		s.changePrice()
		for _, got := range s.burst(3, "/") {
			got.wantBody("1")
		}
	})
}

func TestAHandlersTagsLastThroughARevalidation(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("If-None-Match") == "" {
				corral.Tag(r.Context(), "red")
			}
			validating("v1", "max-age=60")(w, r)
		})
		s.get("/")
		time.Sleep(2 * time.Minute)
		s.get("/").wantSerial(2)
		if s.last().Header.Get("If-None-Match") == "" {
			s.Fatal("it was not revalidated")
		}
		must(s, s.caches[0].PurgeTags(s.Context(), "red"))
		s.get("/").wantSerial(3)
	})
}

func TestTheSourcesOfA304CountUntilTheResponseIsMadeAgain(t *testing.T) {
	onShops(t, func(s *shop) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("If-None-Match") != "" {
				_, _ = r.Context().Value(pricesKey{}).(*corral.Cache[string, int64]).Get(r.Context(), "boots", nil)
			}
			validating("v1", "max-age=60")(w, r)
		})
		revalidate := func() {
			time.Sleep(2 * time.Minute)
			s.get("/").wantField("Cache-Status", "corral; fwd=stale; fwd-status=304; ttl=60")
		}
		s.get("/")
		revalidate()
		s.changePrice()
		time.Sleep(time.Second)
		s.get("/").wantSerial(3)

		revalidate()
		time.Sleep(2 * time.Minute)
		s.get("/").wantSerial(5) // which is made whole, and reads no price
		s.changePrice()
		s.get("/").wantSerial(5)

		revalidate()
		must(s, s.caches[0].PurgeTags(s.Context(), "page")) // a Surrogate-Key that the 304 did not repeat
		s.get("/").wantSerial(7)
	})
}

func TestAResponseWhoseSourceHasExpiredStillStandsInForAFailure(t *testing.T) {
	for _, status := range []int{http.StatusInternalServerError, http.StatusTooManyRequests} {
		for _, client := range []string{"Accept: */*", "Authorization: a"} {
			onShops(t, func(s *shop) {
				s.use(func(w http.ResponseWriter, r *http.Request) {
					w.Header().Set("Cache-Control", "stale-if-error=600")
					s.showPrice(w, r)
				})
				s.get("/", client)
				must(s, s.prices[0].Expire(s.Context(), "boots"))
				s.answer(status, forAMinute)
				s.get("/", client).wantStatus(200).wantSerial(1)
			})
		}
	}
}
