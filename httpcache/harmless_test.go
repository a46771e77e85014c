package httpcache_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/httpcache"
)

// The tests of this file are of requests that work without the cache, and so must work with it.

func TestOneClientsRefusalIsNotAnothers(t *testing.T) {
	for _, status := range []int{400, 429, 431} {
		for _, expired := range []bool{false, true} {
			t.Run(fmt.Sprint(status, expired), func(t *testing.T) {
				onSites(t, httpcache.Options{}, func(s *site) {
					s.use(func(w http.ResponseWriter, r *http.Request) {
						if r.Header.Get("Who") != "crawler" {
							addFields(w.Header(), []string{forAMinute, `ETag: "1"`})
							return
						}
						if status != 400 {
							addFields(w.Header(), []string{publicForAMinute, "Retry-After: 30"})
						}
						w.WriteHeader(status)
					})
					if expired {
						s.get("/")
						time.Sleep(2 * time.Minute)
					}
					var crawler sync.WaitGroup
					crawler.Go(func() { s.get("/", "Who: crawler").wantStatus(status) })
					defer crawler.Wait()
					time.Sleep(instant)
					for range 3 { // those who waited for its load, and those who come later
						for _, got := range s.burst(6, "/") {
							got.wantStatus(200)
						}
					}
					s.get("/").wantStatus(200).wantWithin(instant)
					// With no earlier response, a 400 may be the URL's own answer, and so all are let through.
					if got, most := len(s.requests()), 2+len(s.caches); got > most && (expired || status != 400) {
						s.Errorf("the origin had %d requests, want at most %d", got, most)
					}
				})
			})
		}
	}
}

func TestARouteWithOnlyOneOfHeadAndGetAnswersEachAsItWould(t *testing.T) {
	for only, other := range map[string]string{"HEAD": "GET", "GET": "HEAD"} {
		for status, refusal := range map[int][]string{404: {forAMinute}, 405: nil, 501: {forAMinute}} {
			onSites(t, httpcache.Options{}, func(s *site) {
				s.use(func(w http.ResponseWriter, r *http.Request) {
					if r.Method == only {
						addFields(w.Header(), []string{forAMinute})
						return
					}
					addFields(w.Header(), refusal)
					w.WriteHeader(status)
				})
				s.do(other, "/").wantStatus(status)
				for _, path := range []string{"/", "/cold"} {
					for range 4 {
						s.do(only, path).wantStatus(200)
						time.Sleep(40 * time.Second)
					}
				}
			})
		}
	}
}

func TestALinkThatWorksOnceIsAskedForOnce(t *testing.T) {
	for _, directives := range []string{"private", "no-store", "no-cache", "max-age=60"} {
		for _, who := range []string{"Accept: */*", "Cookie: a=b", "Authorization: a"} {
			onSites(t, httpcache.Options{}, func(s *site) {
				var used atomic.Bool
				s.use(func(w http.ResponseWriter, r *http.Request) {
					if r.Method == http.MethodGet && used.Swap(true) {
						w.WriteHeader(http.StatusGone)
						return
					}
					addFields(w.Header(), []string{"Cache-Control: " + directives, `ETag: "1"`})
					http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader("0123456789"))
				})
				if directives != "max-age=60" { // which invites the cache to load the whole
					s.do("HEAD", "/scanned", who).wantStatus(200)
					defer s.wantRequests(2)
				}
				s.get("/", who, "Range: bytes=2-4").wantStatus(206).wantBody("234")
			})
		}
	}
}

func TestAColdBurstOfRangesStillSharesOneLoad(t *testing.T) {
	for size, requests := range map[int]int{1000: 2, 5 << 20: 50} { // the second is too large, and is never loaded whole
		onSites(t, httpcache.Options{}, func(s *site) {
			s.use(func(w http.ResponseWriter, r *http.Request) {
				addFields(w.Header(), []string{forAMinute})
				http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader(strings.Repeat("x", size)))
			})
			for _, got := range s.burst(50, "/", "Range: bytes=#-#") {
				got.wantStatus(206).wantBody("x")
			}
			s.wantRequests(requests)
		})
	}
}

func TestARangeThatIsAnsweredWith200AndAPartIsNotTakenForTheWhole(t *testing.T) {
	for _, field := range []string{"Content-Range: 0-0/*", "Vary: Range"} {
		onSites(t, httpcache.Options{}, func(s *site) {
			s.use(func(w http.ResponseWriter, r *http.Request) {
				addFields(w.Header(), []string{forAMinute, field})
				fmt.Fprint(w, "items ", r.Header.Get("Range"))
			})
			s.get("/", "Range: 0-0").wantBody("items 0-0")
			s.get("/").wantBody("items ")
			s.get("/", "Range: 1-1").wantBody("items 1-1")
		})
	}
}

func TestWhatAHeadIsToldDoesNotKeepGetsFromSharing(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				addFields(w.Header(), []string{forAMinute})
			}
		})
		// The nodes race to remove what the HEAD has left, so there are many URLs.
		for i := range 30 {
			url := fmt.Sprint("/", i)
			go s.do("HEAD", url)
			time.Sleep(instant)
			s.burst(50, url)
			s.wantRequests(2 * (i + 1))
		}

		s.use(validating("v1", "no-cache"))
		s.do("HEAD", "/confirmed")
		s.get("/confirmed")
		s.get("/confirmed").wantField("Cache-Status", "corral; fwd=stale; fwd-status=304; reason=no-cache")
	})
}

func TestA304ThatNeverMatchesDoesNotCostEachRequestTwo(t *testing.T) {
	onSite(t, httpcache.Options{}, 1, func(s *site) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			addFields(w.Header(), []string{"Cache-Control: no-cache", `ETag: "1-gzip"`})
			if r.Header.Get("If-None-Match") != "" {
				w.Header().Set("ETag", `"1"`)
				w.WriteHeader(http.StatusNotModified)
			}
		})
		s.get("/")
		time.Sleep(10 * time.Second)
		for range 50 {
			s.get("/").wantStatus(200)
		}
		s.wantRequests(1 + 50 + 1)
	})
}

func TestAFailureAfterAHeadThatWasAnsweredStillSparesTheOrigin(t *testing.T) {
	onSite(t, httpcache.Options{}, 1, func(s *site) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodHead {
				addFields(w.Header(), []string{forAMinute})
				return
			}
			w.WriteHeader(http.StatusInternalServerError)
		})
		go s.do("HEAD", "/")
		time.Sleep(instant)
		s.burst(50, "/")
		s.wantRequests(3)
	})
}

func TestTroubleWithOneClientsRequestLeavesTheOthersOneLoad(t *testing.T) {
	for name, test := range map[string]struct {
		method, field string
		status        int // for that client's GET
		softPurged    bool
	}{
		"a 429 after its HEAD":     {"HEAD", "A: 1", 429, false},
		"a 500 for its range":      {"GET", "Range: bytes=9-1", 500, false},
		"a 429 after a soft purge": {"GET", "A: 1", 429, true},
	} {
		t.Run(name, func(t *testing.T) {
			onSites(t, httpcache.Options{}, func(s *site) {
				s.use(func(w http.ResponseWriter, r *http.Request) {
					if r.Header.Get("Who") == "crawler" && r.Method == http.MethodGet {
						w.WriteHeader(test.status)
						return
					}
					addFields(w.Header(), []string{forAMinute, `ETag: "1"`})
				})
				if test.softPurged {
					s.get("/")
					must(s, s.caches[0].SoftPurgeAll(s.Context()))
				}
				go s.do(test.method, "/", test.field, "Who: crawler")
				time.Sleep(instant)
				for _, got := range s.burst(100, "/") {
					got.wantStatus(200)
				}
				if got, most := len(s.requests()), 2+len(s.caches); got > most {
					s.Errorf("the origin had %d requests, want at most %d", got, most)
				}
			})
		})
	}
}

func TestAResponseThatFollowedARefusedHeadStaysCached(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.answer(405)
		s.do("HEAD", "/")
		s.answer(200, "Cache-Control: max-age=3600")
		s.get("/")
		time.Sleep(10 * time.Minute)
		s.get("/").wantSerial(2)
	})
}

func TestOnlyIfCachedNeverReachesTheOrigin(t *testing.T) {
	onSite(t, httpcache.Options{}, 1, func(s *site) {
		s.answer(404, forAMinute)
		s.get("/")
		s.do("HEAD", "/", "Cache-Control: only-if-cached").wantStatus(504)
		s.wantRequests(1)
	})
}

func TestOneClientsBadRangeDoesNotSendTheOthersToTheOrigin(t *testing.T) {
	onSite(t, httpcache.Options{}, 1, func(s *site) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			addFields(w.Header(), []string{forAMinute})
			http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader("0123456789"))
		})
		go s.get("/", "Range: bytes=50-")
		time.Sleep(instant)
		s.burst(50, "/")
		s.wantRequests(2)
	})
}

// takingLong makes the origin answer after a time, unless its request is cancelled.
func (s *site) takingLong(d time.Duration, fields ...string) {
	s.use(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(d):
			addFields(w.Header(), fields)
			fmt.Fprint(w, "for "+r.Header.Get("Who"))
		case <-r.Context().Done():
		}
	})
}

func TestAnUncacheableGetMayTakeLongerThanLoadTimeout(t *testing.T) {
	for _, directives := range []string{"no-store", "no-cache"} {
		for _, who := range []string{"Accept: */*", "Cookie: a=#", "Authorization: #", "Range: bytes=0-"} {
			for _, takes := range []time.Duration{35 * time.Second, 100 * time.Second} {
				t.Run(fmt.Sprint(directives, " ", who, " ", takes), func(t *testing.T) {
					onSites(t, httpcache.Options{}, func(s *site) {
						s.takingLong(takes, "Cache-Control: "+directives)
						for i, got := range s.burst(20, "/", who) {
							got.wantStatus(200).wantBody(fmt.Sprint("for ", i)).wantWithin(2*takes + 31*time.Second)
						}
						s.wantRequests(20)
					})
				})
			}
		}
	}
}

func TestAResponseThatMustBeConfirmedMayTakeLongerThanLoadTimeout(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.answer(200, "Cache-Control: no-cache", `ETag: "1"`)
		s.get("/")
		s.takingLong(time.Minute, "Cache-Control: no-cache", `ETag: "2"`)
		s.get("/", "Who: me").wantStatus(200).wantBody("for me")
	})
}

func TestAnOriginThatHangsOnAnUnknownURLGetsNoStampede(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.takingLong(time.Hour, forAMinute)
		ctx, leave := context.WithTimeout(s.Context(), 100*time.Second)
		defer leave()
		var clients sync.WaitGroup
		for range 100 {
			clients.Go(func() { s.send(httptest.NewRequestWithContext(ctx, "GET", "/", nil)) })
		}
		clients.Wait()
		if got, most := len(s.requests()), 4*len(s.caches); got > most {
			s.Errorf("the origin had %d requests, want at most %d", got, most)
		}
	})
}

func TestAnOriginThatHangsOnAURLThatWasCachedFailsThoseWhoWait(t *testing.T) {
	onSites(t, httpcache.Options{LoadTimeout: 2 * time.Second}, func(s *site) {
		s.answer(200, forAMinute)
		s.burst(6, "/")
		time.Sleep(time.Hour)
		s.takingLong(time.Hour, forAMinute)
		failed := 0
		for _, got := range s.burst(20, "/") {
			if got.Code == 504 {
				got.wantWithin(5 * time.Second) // one retry is immediate
				failed++
			}
		}
		if failed < 18 { // those whose requests are at the origin may wait for it
			s.Errorf("%d got 504", failed)
		}
	})
}

func TestACacheableResponseThatIsTooSlowFailsThoseWhoWaitAndGetsNoStampede(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.takingLong(35*time.Second, forAMinute)
		answered := 0
		for _, got := range s.burst(100, "/") {
			if got.wantWithin(3*time.Minute).Code == 200 {
				got.wantReason("too-slow")
				answered++
			} else {
				got.wantStatus(504)
			}
		}
		s.wantRequests(answered)
		if answered > 3*len(s.caches) {
			s.Errorf("the origin had %d requests", answered)
		}
	})
}

func TestXForwardedProtoReachesTheHandlerAndIsInTheKey(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			addFields(w.Header(), []string{forAMinute})
			if r.Header.Get("X-Forwarded-Proto") != "https" {
				http.Redirect(w, r, "https://example.com/", http.StatusMovedPermanently)
			}
		})
		for _, method := range []string{"GET", "GET", "POST"} {
			s.do(method, "/", "X-Forwarded-Proto: http").wantStatus(301)
			s.do(method, "/", "X-Forwarded-Proto: https").wantStatus(200)
		}
		s.wantRequests(4)
	})
}
