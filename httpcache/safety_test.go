package httpcache_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/httpcache"
)

func TestAWaiterGetsOnlyWhatTheCacheCouldHaveServedIt(t *testing.T) {
	const public = "Cache-Control: public, max-age=60"
	for name, test := range map[string]struct{ request, response []string }{
		"private":            {nil, []string{"Cache-Control: private, max-age=60"}},
		"no-store":           {nil, []string{"Cache-Control: no-store"}},
		"no-cache":           {nil, []string{"Cache-Control: no-cache", `ETag: "a"`}},
		"max-age=0":          {nil, []string{"Cache-Control: max-age=0, stale-if-error=60"}},
		"no lifetime":        {nil, nil},
		"Set-Cookie":         {nil, []string{public, "Set-Cookie: a=b"}},
		"Vary":               {nil, []string{public, "Vary: who"}},
		"Vary: *":            {nil, []string{public, "Vary: *"}},
		"Authorization":      {[]string{"Authorization: #"}, []string{forAMinute}},
		"Cookie":             {[]string{"Cookie: a=#"}, []string{forAMinute}},
		"Vary on the cookie": {[]string{"Cookie: a=#"}, []string{public, "Vary: Cookie"}},
	} {
		t.Run(name, func(t *testing.T) {
			onSites(t, httpcache.Options{}, func(s *site) {
				s.answer(200, test.response...)
				for range 2 {
					for i, got := range s.burst(30, "/", test.request...) {
						got.wantBody(fmt.Sprint("for ", i))
					}
				}
				s.get("/", "Who: stranger").wantBody("for stranger")
			})
		})
	}
}

func TestACookieWrittenStraightIntoTheMapIsSeen(t *testing.T) {
	onSite(t, httpcache.Options{TTL: ttlEverywhere}, 1, func(s *site) {
		s.use(func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["set-cookie"] = []string{"a=b"}
		})
		for serial := 1; serial <= 3; serial++ {
			s.get("/").wantSerial(serial)
		}
	})
}

func TestCredentialsShareEntriesOnlyIfTheyArePublic(t *testing.T) {
	for directives, shared := range map[string]bool{"max-age=60": false, "public, max-age=60": true, "s-maxage=60": true} {
		for _, credential := range []string{"Authorization: x", "X-Api-Key: x"} {
			t.Run(directives+" "+credential, func(t *testing.T) {
				onSites(t, httpcache.Options{TTL: ttlEverywhere}, func(s *site) {
					s.answer(200, "Cache-Control: "+directives)
					s.get("/a")
					s.get("/a", credential)
					s.get("/b", credential)
					time.Sleep(10 * time.Second)
					if got := s.get("/b"); shared {
						got.wantField("Age", "10")
						s.wantRequests(2)
					} else {
						s.wantRequests(4)
					}
				})
			})
		}
	}
}

func TestForceTTLSharesNoUsersPageThatTheOriginWouldNotHaveReused(t *testing.T) {
	for _, directives := range []string{"max-age=60, s-maxage=0", "public, max-age=0", "public, no-cache"} {
		onSites(t, httpcache.Options{ForceTTL: ttlEverywhere}, func(s *site) {
			s.answer(200, "Cache-Control: "+directives)
			s.get("/", "Who: alice", "Authorization: alice").wantReason("credentials")
			s.get("/", "Who: bob", "Authorization: bob").wantBody("for bob")
			s.get("/", "Who: guests").wantBody("for guests")
			s.get("/", "Who: another").wantBody("for guests")
			want := "for bob"
			if strings.Contains(directives, "public") {
				want = "for guests"
			}
			s.get("/", "Who: bob", "Authorization: bob").wantBody(want)
			s.get("/", "Who: bob", "Cookie: session=bob").wantBody(want)
		})
	}
}

func TestForceTTLYieldsToPrivateBesideCDNCacheControl(t *testing.T) {
	onSites(t, httpcache.Options{ForceTTL: ttlEverywhere}, func(s *site) {
		s.answer(200, "Cache-Control: private, no-store", "CDN-Cache-Control: max-age=0")
		s.get("/", "Who: a")
		s.get("/", "Who: b").wantBody("for b")
	})
}

func TestGuestsTakeAPublicResponseThatIsStillANearCopy(t *testing.T) {
	onSite(t, httpcache.Options{NearTTL: time.Minute}, 2, func(s *site) {
		s.handlers = s.handlers[:1]
		s.answer(200, "Cache-Control: public, max-age=60")
		for range 2 {
			s.get("/", "Authorization: x")
		}
		s.get("/").wantSerial(1)
	})
}

func TestAPrivatePageForOneDoesNotSwitchCachingOffForAll(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "max-age=60")
			fmt.Fprint(w, r.Header.Get("Cookie"))
		})
		s.get("/", "Cookie: a=b").wantBody("a=b")
		for _, got := range s.burst(20, "/") {
			got.wantBody("").wantSerial(2)
		}
		s.get("/", "Cookie: c=d").wantBody("c=d")
	})
}

func TestARefreshOfThePublicEntryCarriesNoCredentials(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.answer(200, "Cache-Control: public, max-age=100")
		s.get("/")
		time.Sleep(99 * time.Second)
		s.use(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "max-age=100")
			fmt.Fprint(w, r.Header.Get("Cookie"))
		})
		s.get("/", "Cookie: a=b").wantSerial(1)
		time.Sleep(2 * time.Second)
		if got := s.last().Header.Get("Cookie"); got != "" {
			s.Errorf("the refresh had the cookie %q", got)
		}
		s.get("/").wantSerial(3).wantBody("") // the refresh was not public, and so was dropped
		s.get("/", "Cookie: a=b").wantBody("a=b")
	})
}

func TestForwardingAndOverrideHeadersNeverReachTheOrigin(t *testing.T) {
	always := []string{
		"Forwarded", "X-Forwarded-Port", "X-Forwarded-Prefix", "X-Forwarded-Scheme", "X-Host", "X-Original-URL",
		"X-Rewrite-URL", "X-HTTP-Method-Override", "X_Forwarded_Host", "X_Forwarded_Proto", "X_Real_IP",
	}
	unlessTrusted := []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP"}
	for _, trusted := range []bool{false, true} {
		onSite(t, httpcache.Options{TrustForwarded: trusted}, 1, func(s *site) {
			s.answer(200)
			reaches := func(method, name string) bool {
				r := httptest.NewRequest(method, "/", nil)
				r.Header.Set(name, "other")
				if s.send(r); r.Header.Get(name) == "" {
					s.Error("the caller's request was changed")
				}
				return s.last().Header.Get(name) != ""
			}
			for _, name := range always {
				if reaches("GET", name) {
					s.Errorf("%s reached the origin", name)
				}
			}
			for _, name := range unlessTrusted {
				if reaches("GET", name) != trusted {
					s.Errorf("trusted: %v, but not so %s", trusted, name)
				}
			}
			if !reaches("POST", "X-HTTP-Method-Override") {
				s.Error("a POST lost its method")
			}
		})
	}
}

func TestDifferentRequestsNeverShareAKey(t *testing.T) {
	onSites(t, httpcache.Options{TrustForwarded: true}, func(s *site) {
		s.answer(200, forAMinute)
		for range 2 {
			for i, request := range [][]string{
				{"http://a/x"}, {"https://a/x"}, {"http://a:81/x"}, {"http://b/x"}, {"http://a/X"}, {"http://a/x/"},
				{"http://a/x?y"}, {"http://a/x%3Fy"}, {"http://a/x/y"}, {"http://a/x%2Fy"},
				{"http://a/x?p&q"}, {"http://a/x?q&p"},
				{"http://a/x", "X-Forwarded-Proto: https"},
				{"http://a/x", "X-Forwarded-Host: b"},
				{"http://b/x", "X-Forwarded-Host: b"},
				{"http://a/x", "X-Forwarded-Host: b", "X-Forwarded-Host: c"},
				{"http://a/x", "X-Forwarded-Host: b, c"},
			} {
				s.get(request[0], request[1:]...).wantSerial(i + 1)
			}
		}
		s.get("http://A/x").wantSerial(1)
	})
}

func TestPrefixesStrippedOutsideTheCacheStayInTheKey(t *testing.T) {
	onSite(t, httpcache.Options{}, 1, func(s *site) {
		s.answer(200, forAMinute)
		mux := http.NewServeMux()
		mux.Handle("/a/", http.StripPrefix("/a", s.handlers[0]))
		mux.Handle("/b/", http.StripPrefix("/b", s.handlers[0]))
		s.handlers[0] = mux
		s.get("/a/x").wantSerial(1)
		s.get("/b/x").wantSerial(2)
		must(s, s.caches[0].PurgeURL(s.Context(), "http://example.com/b/x"))
		s.get("/a/x").wantSerial(1)
		s.get("/b/x").wantSerial(3)
	})
}

func TestAGetWithABodyIsNotCached(t *testing.T) {
	onSite(t, httpcache.Options{}, 1, func(s *site) {
		s.answer(200, forAMinute)
		s.send(httptest.NewRequest(http.MethodGet, "/", strings.NewReader("lang=other"))).wantSerial(1)
		s.get("/").wantSerial(2)
	})
}

func TestVariantsMatchAsTheOriginSeesThem(t *testing.T) {
	for _, test := range []struct {
		vary          string
		first, second []string
		same          bool
	}{
		{"Vary: A", []string{"A: 1", "B: 1"}, []string{"A: 1", "B: 2"}, true},
		{"Vary: A", []string{"A: 1, 2"}, []string{"A: 1", "A: 2"}, true},
		{"Vary: A", []string{"A:"}, nil, false},
		{"Vary: A, B", []string{"A: 1"}, []string{"B: 1"}, false},
		{"Vary: A", []string{"A: 1", "Connection: a"}, []string{"A: 1"}, false},
		{"Vary: A-B", []string{"A_B: 1"}, nil, false},
		{"Vary: Range", nil, []string{"Range: bytes=0-1"}, true},
		{"Vary: Accept-Language", []string{"Accept-Language: en, de"}, []string{"Accept-Language: EN,de"}, true},
		{"Vary: Accept-Encoding", []string{"Accept-Encoding: gzip, br"}, []string{"Accept-Encoding: br,x,gzip"}, true},
		{"Content-Encoding: gzip", []string{"Accept-Encoding: gzip"}, []string{"Accept-Encoding: gzip;q=0.0"}, false},
		{"Vary: Accept-Encoding", []string{"Accept-Encoding: deflate"}, nil, true},
		{"Content-Encoding: gzip", []string{"Accept-Encoding: gzip"}, nil, false},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			onSite(t, httpcache.Options{}, 1, func(s *site) {
				s.answer(200, forAMinute, test.vary)
				s.get("/", test.first...)
				if strings.Contains(s.last().Header.Get("Accept-Encoding"), "deflate") {
					s.Error("the origin was offered a coding that is not part of the variant")
				}
				if same := s.get("/", test.second...).took < instant; same != test.same {
					s.Errorf("taken for the same variant: %v", same)
				}
			})
		})
	}
}

func TestVariantsPerURLAreBounded(t *testing.T) {
	onSite(t, httpcache.Options{}, 1, func(s *site) {
		s.answer(200, "Cache-Control: max-age=9999", "Vary: Who")
		for i, got := range s.burst(500, "/") {
			got.wantBody(fmt.Sprint("for ", i))
		}
		if got := s.caches[0].Stats().Entries; got > 65 || got < 50 {
			s.Errorf("the cache holds %d entries, want close to 65 and no more", got)
		}
	})
}

func TestStrippedCookiesGoNeitherWay(t *testing.T) {
	static := func(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/static/") }
	onSites(t, httpcache.Options{StripCookies: static}, func(s *site) {
		s.answer(200, forAMinute, "Set-Cookie: session=new")
		for _, got := range s.burst(10, "/static/a", "Cookie: session=#") {
			got.wantSerial(1).wantField("Set-Cookie", "")
		}
		if got := s.last().Header.Get("Cookie"); got != "" {
			s.Errorf("the origin got the cookie %q", got)
		}
		s.do("POST", "/static/a", "Cookie: a=b").wantField("Set-Cookie", "session=new")
		s.get("/account", "Cookie: a=b").wantField("Set-Cookie", "session=new")

		// A session begun for a request that lost its cookie would replace the client's real one.
		s.answer(200, "Set-Cookie: session=new")
		for range 2 {
			s.get("/static/uncacheable", "Cookie: a=b").wantField("Set-Cookie", "")
		}
	})
}

func TestDroppedParametersReachNeitherTheKeyNorTheOrigin(t *testing.T) {
	onSites(t, httpcache.Options{DropQuery: []string{"utm_*", "ref"}}, func(s *site) {
		s.answer(200, forAMinute)
		s.get("/?ref=1;page=9&b=%41&utm%5Fsource=x&refer=2")
		if got := s.last(); got.URL.RawQuery != "b=%41&refer=2" || got.RequestURI != "/?b=%41&refer=2" {
			s.Errorf("the origin got %s, sent as %s", got.URL, got.RequestURI)
		}
		s.get("/?b=%41&refer=2&utm_medium").wantSerial(1)
		must(s, s.caches[0].PurgeURL(s.Context(), "http://example.com/?b=%41&refer=2&ref=3"))
		s.get("/?b=%41&refer=2").wantSerial(2)
	})
}

func TestWhatOuterMiddlewareSetsStaysWithItsOwnClient(t *testing.T) {
	onSite(t, httpcache.Options{}, 1, func(s *site) {
		cached := s.handlers[0]
		s.handlers[0] = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			addFields(w.Header(), []string{"Link: id=" + r.Header.Get("Who"), "Vary: Origin"})
			cached.ServeHTTP(w, r)
			if list := w.Header()["List"]; len(list) > 0 {
				list[0] = r.Header.Get("Who")
			}
		})
		s.answer(200, "Cache-Control: private")
		s.get("/")
		s.answer(200, forAMinute, "Vary: A", "List: 1", "List: 2", "List: 3")
		s.get("/")
		for i, got := range s.burst(10, "/") {
			got.wantSerial(3).wantField("Link", fmt.Sprint("id=", i)).wantField("Vary", "Origin, A").
				wantField("List", "1, 2, 3")
		}
	})
}
