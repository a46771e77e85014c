package httpcache_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/httpcache"
)

func TestAColdBurstMakesOneOriginRequest(t *testing.T) {
	for name, fields := range map[string][]string{
		"anonymous":         nil,
		"with credentials":  {"Authorization: #"},
		"reloading":         {"Cache-Control: no-cache", `If-None-Match: "#"`},
		"offering h2c":      {"Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c"},
		"spelt differently": {"Accept-Encoding: GZIP;q=0.5, br;q=0, coding#"},
	} {
		t.Run(name, func(t *testing.T) {
			onSites(t, httpcache.Options{}, func(s *site) {
				s.answer(200, "Cache-Control: public, max-age=60", "Vary: Accept-Encoding")
				for _, got := range s.burst(200, "/", fields...) {
					got.wantStatus(200).wantSerial(1)
				}
				s.wantRequests(1)
			})
		})
	}
}

func TestWritesToOtherURLsDoNotCostAColdBurstASecondLoad(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.answer(200, forAMinute)
		const writes = 1000
		for i := range writes {
			go s.do("POST", fmt.Sprint("/", i))
		}
		time.Sleep(originTime / 2)
		s.burst(50, "/")
		s.get("/").wantSerial(writes + 1)
	})
}

func TestALoadSlowerThanItsLifetimeIsStillShared(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.use(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(6 * time.Second)
			w.Header().Set("Cache-Control", "max-age=1")
		})
		s.burst(100, "/")
		s.wantRequests(1)
	})
}

// steadily makes a request every 10 ms for d, without waiting for the answers.
func steadily(d time.Duration, request func(i int)) {
	var clients sync.WaitGroup
	for i := range int(d / (10 * time.Millisecond)) {
		clients.Go(func() { request(i) })
		time.Sleep(10 * time.Millisecond)
	}
	clients.Wait()
}

func TestUnderSteadyLoadNobodyWaits(t *testing.T) {
	for name, test := range map[string]struct {
		clients  []string
		variants int
	}{
		"one variant":      {[]string{"A: 1"}, 1},
		"four variants":    {[]string{"Lang: a", "Lang: b", "Lang: c", "Lang: d"}, 4},
		"some credentials": {[]string{"A: 1", "Cookie: a=b"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			onSites(t, httpcache.Options{}, func(s *site) {
				s.answer(200, "Cache-Control: public, max-age=8", "Vary: Lang")
				for _, field := range test.clients {
					s.get("/", field)
				}
				steadily(24*time.Second, func(i int) {
					if got := s.get("/", test.clients[i%len(test.clients)]); got.took > instant || got.Code != 200 {
						s.Errorf("request %d got %d after %v", i, got.Code, got.took)
					}
				})
				// A refresh comes no sooner than half the lifetime.
				if got, most := len(s.requests()), test.variants*(1+24/4); got > most {
					s.Errorf("the origin had %d requests, want at most %d", got, most)
				}
			})
		})
	}
}

func TestUncacheableResponsesAreNeverQueued(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.answer(200, "Cache-Control: private")
		for _, got := range s.burst(100, "/") {
			got.wantWithin(2*originTime + instant)
		}
		// This outlasts several markers. No request is made twice, and none is made for nobody.
		for range 300 {
			for _, got := range s.burst(3, "/") {
				got.wantWithin(originTime)
			}
		}
		s.wantRequests(100 + 900)

		s.do("POST", "/")
		for _, got := range s.burst(3, "/") {
			got.wantWithin(originTime)
		}
	})
}

func TestAURLThatBecomesCacheableIsCachedAgain(t *testing.T) {
	for name, fields := range map[string][]string{"whole": nil, "304s alone": {`If-None-Match: "v1"`}} {
		t.Run(name, func(t *testing.T) {
			onSites(t, httpcache.Options{}, func(s *site) {
				s.use(validating("v1", "no-store"))
				s.get("/")
				time.Sleep(10 * time.Second)
				s.use(validating("v1", "max-age=60"))
				s.get("/", fields...)
				s.burst(50, "/", fields...)
				s.wantRequests(3)
			})
		})
	}
}

func TestAFailingOriginIsSparedAndItsErrorPageIsNotShared(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.answer(502)
		steadily(3*time.Second, func(i int) {
			got := s.get("/", fmt.Sprint("Who: ", i))
			if body := got.Body.String(); got.Code != 502 || (body != fmt.Sprint("for ", i) && body != "Bad Gateway\n") {
				s.Errorf("request %d got %d %q", i, got.Code, body)
			}
		})
		if got := len(s.requests()); got > 12 {
			s.Errorf("the origin had %d requests, want at most 12", got)
		}
		s.answer(200, forAMinute)
		time.Sleep(10 * time.Second)
		s.get("/").wantStatus(200)
	})
}

func TestAFailedRefreshLeavesTheGoodResponse(t *testing.T) {
	for name, origin := range map[string]func(s *site){
		"an error":           func(s *site) { s.answer(500) },
		"a cacheable error":  func(s *site) { s.answer(503, forAMinute) },
		"a client's refusal": func(s *site) { s.answer(429) },
		"a panic":            func(s *site) { s.use(func(http.ResponseWriter, *http.Request) { panic("oops") }) },
	} {
		t.Run(name, func(t *testing.T) {
			onSites(t, httpcache.Options{}, func(s *site) {
				s.answer(200, "Cache-Control: max-age=100")
				s.get("/")
				origin(s)
				time.Sleep(96 * time.Second)
				s.get("/").wantSerial(1)
				time.Sleep(time.Second)
				s.wantRequests(2)
				s.get("/").wantSerial(1).wantWithin(instant)
			})
		})
	}
}

func TestOneUsersErrorIsNotAnothers(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Cookie") == "user=unlucky" {
				w.WriteHeader(http.StatusInternalServerError)
			}
		})
		for range 3 {
			go s.get("/me", "Cookie: user=unlucky")
			time.Sleep(instant)
			s.get("/me", "Cookie: user=other").wantStatus(200)
		}
	})
}

func TestASlowOriginIsA504(t *testing.T) {
	onSites(t, httpcache.Options{LoadTimeout: 2 * time.Second, TTL: ttlEverywhere}, func(s *site) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/in-the-body" {
				fmt.Fprint(w, "half")
			}
			<-r.Context().Done()
		})
		for _, got := range append(s.burst(10, "/"), s.burst(10, "/in-the-body")...) {
			got.wantStatus(504).wantWithin(5 * time.Second)
		}
	})
}

func TestTheFirstClientLeavingFailsNobody(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			if r.Context().Err() == nil {
				w.Header().Set("Cache-Control", "max-age=60")
			}
		})
		ctx, leave := context.WithTimeout(s.Context(), instant)
		defer leave()
		s.send(httptest.NewRequestWithContext(ctx, "GET", "/", nil)).wantWithin(instant)
		s.get("/").wantSerial(1)
	})
}

func TestARefreshDoesNotUseARequestThatHasBeenAnswered(t *testing.T) {
	onSite(t, httpcache.Options{Limiter: corral.NewLimiter(1)}, 1, func(s *site) {
		s.answer(200, "Cache-Control: max-age=10, stale-while-revalidate=60")
		s.get("/")
		time.Sleep(20 * time.Second)
		go s.get("/other") // the refresh must queue behind this
		time.Sleep(instant)

		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("Who", "first")
		s.send(r).wantSerial(1)
		r.Header.Set("Who", "recycled")
		time.Sleep(time.Second)
		s.get("/").wantBody("for first")
	})
}

func TestAClosedCachePassesRequestsThrough(t *testing.T) {
	onSite(t, httpcache.Options{}, 1, func(s *site) {
		s.answer(200, forAMinute)
		must(s, s.caches[0].Close())
		s.get("/").wantSerial(1)
		s.get("/").wantSerial(2)
	})
}
