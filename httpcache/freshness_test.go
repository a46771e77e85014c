package httpcache_test

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/httpcache"
)

// A bubble's clock starts at this date.
const epoch = "Date: Sat, 01 Jan 2000 00:00:00 GMT"

func TestAResponseIsServedForExactlyItsLifetime(t *testing.T) {
	const cc, cdn = "Cache-Control: ", "CDN-Cache-Control: "
	for _, test := range []struct {
		fields  []string
		status  int
		route   bool // the route has a TTL of 60 s
		seconds int  // 0 for never served from the cache
	}{
		{fields: nil},
		{fields: []string{"Last-Modified: Mon, 01 Jan 1990 00:00:00 GMT", `ETag: "a"`, cc + "public"}},
		{fields: []string{cc + "max-age=10"}, seconds: 10},
		{fields: []string{cc + "MaX-AgE=010, other"}, seconds: 10},
		{fields: []string{cc + `max-age="10"`}, seconds: 10},
		{fields: []string{cc + "max-age=20, max-age=10"}, seconds: 10},
		{fields: []string{cc + `x="max-age=99, private", max-age=10`}, seconds: 10},
		{fields: []string{cc + `max-age=10, x="open, private`}},
		{fields: []string{cc + "max-age=99", cc + "s-maxage=10"}, seconds: 10},
		{fields: []string{cc + "max-age=99999999999999999999999", "Age: 2147483638"}, seconds: 10},
		{fields: []string{cc + "max-age=0"}, route: true},
		{fields: []string{cc + "max-age=-10"}, route: true},
		{fields: []string{cc + "max-age='10'"}, route: true},
		{fields: []string{cc + "max-age=10, No-Store"}},
		{fields: []string{cc + "max-age=10, no-cache"}},
		{fields: []string{cc + `max-age=10, private="A"`}},
		{fields: []string{cc + "max-age=10, no-store, must-understand"}, seconds: 10},
		{fields: []string{cc + "max-age=10, no-store, must-understand"}, status: 599},
		{fields: []string{cc + "max-age=10"}, status: 503, seconds: 10},
		{fields: []string{cc + "max-age=10"}, status: 206},
		{fields: []string{cc + "max-age=10", "Vary: A, *"}},
		{fields: []string{cc + "max-age=10", "Vary: X-Forwarded-For"}},
		{fields: []string{cc + "max-age=10", "Content-Type: text/event-stream; charset=utf-8"}},

		{fields: []string{cc + "max-age=30", "Age: 20, 0"}, seconds: 10},
		{fields: []string{cc + "max-age=10", "Age: 7.5"}, seconds: 10},
		{fields: []string{cc + "max-age=10", "Age: 10"}},
		{fields: []string{cc + "max-age=69", "Date: Fri, 31 Dec 1999 23:59:00 GMT"}, seconds: 10},

		{fields: []string{epoch, "Expires: Sat, 01 Jan 2000 00:00:10 GMT"}, seconds: 10},
		{fields: []string{epoch, "Expires: sat, 01 JAN 2000 00:00:10 gmt"}, seconds: 10},
		{fields: []string{epoch, "Expires: Saturday, 01-Jan-00 00:00:10 GMT"}, seconds: 10},
		{fields: []string{epoch, "Expires: Sat Jan  1 00:00:10 2000"}, seconds: 10},
		{fields: []string{epoch, "Expires: Sat, 01 Jan 2000 0:00:10 GMT"}, route: true},
		{fields: []string{epoch, "Expires: Sat, 01  Jan 2000 0:00:10 GMT"}, route: true},
		{fields: []string{epoch, "Expires: Sat, 01 Jan 2000 00:00:10 UTC"}, route: true},
		{fields: []string{epoch, "Expires: 0"}, route: true},
		{fields: []string{epoch, "Expires: 0", cc + "max-age=10"}, seconds: 10},

		{fields: []string{cdn + "max-age=10", cc + "no-store"}, seconds: 10},
		{fields: []string{cdn + "max-age=10", cc + "max-age=99"}, seconds: 10},
		{fields: []string{cdn + "private", cc + "max-age=10"}},
		{fields: []string{cdn + "Private, &", cc + "max-age=10"}},
		{fields: []string{cdn + "max-age=99, &", cc + "max-age=10"}, seconds: 10},
		{fields: []string{cdn + `max-age="99"`, cc + "max-age=10"}, seconds: 10},
		{fields: []string{cdn + "other", cc + "private"}, route: true},

		{route: true, seconds: 60},
		{route: true, status: 404, seconds: 60},
		{route: true, status: 302},
		{route: true, status: 403},
		{route: true, fields: []string{cc + "max-age=10"}, seconds: 10},
		{route: true, fields: []string{"Pragma: no-cache"}},
		{route: true, fields: []string{"Set-Cookie: a=b"}},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			var opts httpcache.Options
			if test.route {
				opts.TTL = ttlEverywhere
			}
			onSite(t, opts, 1, func(s *site) {
				s.answer(cmp.Or(test.status, http.StatusOK), test.fields...)
				s.get("/")
				if test.seconds > 0 {
					// only-if-cached starts no refresh, which would hide the expiry.
					time.Sleep(time.Duration(test.seconds)*time.Second - time.Millisecond)
					s.get("/", "Cache-Control: only-if-cached").wantSerial(1)
					time.Sleep(2 * time.Millisecond)
				}
				s.get("/").wantSerial(2)
			})
		})
	}
}

func TestResponsesTellTheirAgeAndWhatTheCacheDid(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.answer(200, forAMinute, "Age: 5", "Cache-Status: inner; hit", "Connection: Hop", "Hop: 1", "Bytes: \xff")
		s.get("/").wantField("Cache-Status", "inner; hit, corral; fwd=miss; stored; ttl=55")
		time.Sleep(10 * time.Second)
		s.get("/").wantField("Cache-Status", "inner; hit, corral; hit; ttl=45").wantField("Age", "15").
			wantField("Date", "Sat, 01 Jan 2000 00:00:00 GMT").wantField("Hop", "").wantField("Bytes", "\xff")
		s.do("POST", "/").wantField("Cache-Status", "inner; hit, corral; fwd=method; reason=method")
	})
}

func TestStaleResponsesAreServedOnlyWhereAllowed(t *testing.T) {
	for _, test := range []struct {
		directives string
		options    bool // StaleFor and StaleIfError are both set
		while      bool // served at once, while it is refreshed
		onError    bool
	}{
		{directives: "max-age=10"},
		{directives: "max-age=10, stale-while-revalidate=30", while: true, onError: true},
		{directives: "max-age=0, stale-while-revalidate=30", while: true, onError: true},
		{directives: "s-maxage=10, stale-while-revalidate=30", while: true, onError: true},
		{directives: "max-age=10, stale-while-revalidate=5"},
		{directives: "max-age=10, stale-if-error=30", onError: true},
		{directives: "max-age=10, stale-if-error=5"},
		{directives: "max-age=10, stale-if-error=30, stale-while-revalidate=30, must-revalidate"},
		{directives: "max-age=10", options: true, while: true, onError: true},
		{directives: "max-age=10, stale-while-revalidate=0", options: true, onError: true},
		{directives: "max-age=10, proxy-revalidate", options: true},
		{directives: "s-maxage=10", options: true},
		{directives: "max-age=0", options: true},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			var opts httpcache.Options
			if test.options {
				opts.StaleFor, opts.StaleIfError = time.Minute, time.Minute
			}
			onSites(t, opts, func(s *site) {
				s.answer(200, "Cache-Control: "+test.directives)
				s.get("/")
				time.Sleep(20 * time.Second)
				s.answer(503)
				got := s.get("/")
				if stale, atOnce := got.Code == 200, got.took < instant; stale != test.onError || atOnce != test.while {
					s.Errorf("got status %d after %v", got.Code, got.took)
				}
			})
		})
	}
}

// validating is an origin that has one version of a page, and confirms it with extra fields.
func validating(version, directives string, confirmation ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		addFields(w.Header(), []string{`ETag: "` + version + `"`, "Cache-Control: " + directives})
		if r.Header.Get("If-None-Match") == `"`+version+`"` {
			addFields(w.Header(), confirmation)
			w.WriteHeader(http.StatusNotModified)
			return
		}
		addFields(w.Header(), []string{"Kept: yes", "Surrogate-Key: page"})
		fmt.Fprint(w, version)
	}
}

func TestAnExpiredResponseIsRevalidatedAndUpdated(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.use(validating("v1", "max-age=10", "Content-Length: 99"))
		s.get("/")
		time.Sleep(time.Minute)
		for _, got := range s.burst(20, "/") {
			got.wantStatus(200).wantBody("v1").wantSerial(2).wantField("Kept", "yes").wantField("Content-Length", "2").
				wantField("Age", "0")
		}
		if got := s.last().Header.Get("If-None-Match"); got != `"v1"` {
			s.Errorf("the origin got If-None-Match: %s", got)
		}
		must(s, s.caches[0].PurgeTags(s.Context(), "page"))
		s.get("/").wantSerial(3)
	})
}

func TestACookieOnA304ReachesOnlyItsOwnClient(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.use(validating("v1", "max-age=10", "Set-Cookie: session=1"))
		s.get("/")
		time.Sleep(time.Minute)
		cookies := 0
		for _, got := range s.burst(20, "/") {
			cookies += len(got.wantStatus(200).wantBody("v1").Header()["Set-Cookie"])
		}
		if cookies != 1 {
			s.Errorf("%d clients got the cookie, want 1", cookies)
		}
	})
}

func TestNoCacheIsConfirmedForEveryRequestAndNoneWaitsForAnother(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		wantConfirmed := func(version string) {
			s.Helper()
			before := len(s.requests())
			for _, got := range s.burst(10, "/") {
				got.wantBody(version).wantWithin(originTime).
					wantField("Cache-Status", "corral; fwd=stale; fwd-status=304; reason=no-cache")
			}
			s.wantRequests(before + 10)
		}
		s.use(validating("v1", "no-cache"))
		s.get("/").wantBody("v1")
		wantConfirmed("v1")
		s.get("/", `If-None-Match: "v1"`).wantStatus(304)

		time.Sleep(10 * time.Second)
		s.use(validating("v2", "no-cache"))
		s.get("/").wantBody("v2")
		wantConfirmed("v2")

		s.use(validating("v2", "max-age=60"))
		s.get("/").wantBody("v2")
		s.get("/")
		s.get("/").wantBody("v2").wantWithin(instant)
	})
}

func TestConditionsAndRangesAreJudgedForEachClient(t *testing.T) {
	const modified = "Fri, 31 Dec 1999 12:00:00 GMT"
	for _, test := range []struct {
		method string
		fields []string
		status int
		body   string
	}{
		{"HEAD", nil, 200, ""},
		{"GET", []string{`If-None-Match: "x", W/"a,b"`}, 304, ""},
		{"GET", []string{"If-None-Match: *"}, 304, ""},
		{"GET", []string{`If-None-Match: "x"`, "If-Modified-Since: " + modified}, 200, "0123456789"},
		{"GET", []string{"If-Modified-Since: " + modified}, 304, ""},
		{"GET", []string{"If-Modified-Since: Fri, 31 Dec 1999 11:59:59 GMT"}, 200, "0123456789"},
		{"GET", []string{"Range: bytes=2-4"}, 206, "234"},
		{"GET", []string{"Range: bytes=-2", `If-Range: "a,b"`}, 206, "89"},
		{"GET", []string{"Range: bytes=-2", `If-Range: "x"`}, 200, "0123456789"},
		{"GET", []string{"Range: pages=1-2"}, 200, "0123456789"},
		{"GET", []string{"Range: bytes=50-"}, 416, "invalid range: failed to overlap\n"},
		{"GET", []string{`If-Match: "x"`}, 412, ""},
	} {
		t.Run(fmt.Sprint(test.method, test.fields), func(t *testing.T) {
			// A client gets the same from the cache, from its own load, and from a response that is for it alone.
			for _, directives := range []string{"max-age=60", "private"} {
				onSite(t, httpcache.Options{}, 1, func(s *site) {
					s.use(func(w http.ResponseWriter, r *http.Request) {
						addFields(w.Header(), []string{"Cache-Control: " + directives, `ETag: "a,b"`})
						if !strings.HasPrefix(r.Header.Get("Range"), "bytes") {
							r.Header.Del("Range")
						}
						at, _ := http.ParseTime(modified)
						http.ServeContent(w, r, "a.txt", at, strings.NewReader("0123456789"))
					})
					s.do(test.method, "/", test.fields...).wantStatus(test.status).wantBody(test.body)
					s.get("/").wantStatus(200).wantBody("0123456789")
					s.do(test.method, "/", test.fields...).wantStatus(test.status).wantBody(test.body)
					switch inPart := test.method == "HEAD" || (test.status != 200 && test.status != 304); {
					case directives == "private":
						s.wantRequests(3)
					case inPart: // the client's own request, and then the whole
						s.wantRequests(2)
					default:
						s.wantRequests(1)
					}
				})
			}
		})
	}
}

func TestAClientsNoCacheCountsOnlyWhenAllowed(t *testing.T) {
	reloads := []string{
		"Cache-Control: no-cache", "Cache-Control: no-store", "Cache-Control: max-age=0", "Pragma: no-cache",
	}
	for _, allowed := range []bool{false, true} {
		onSite(t, httpcache.Options{AllowClientNoCache: allowed}, 1, func(s *site) {
			s.answer(200, forAMinute)
			s.get("/", "Cache-Control: only-if-cached").wantStatus(504)
			s.get("/")
			s.get("/", "Cache-Control: max-age=30").wantSerial(1)
			for _, field := range reloads {
				if passed := s.get("/", field).took > instant; passed != allowed {
					s.Errorf("allowed: %v, but %q passed: %v", allowed, field, passed)
				}
			}
		})
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func TestIfMatchIsJudgedBeforeIfNoneMatch(t *testing.T) {
	onSite(t, httpcache.Options{}, 1, func(s *site) {
		s.answer(200, forAMinute, `ETag: "1"`, "Last-Modified: Fri, 31 Dec 1999 12:00:00 GMT")
		s.get("/")
		s.get("/", `If-None-Match: "1"`, `If-Match: "2"`).wantStatus(412)
		s.get("/", `If-None-Match: "1"`, "If-Unmodified-Since: Fri, 31 Dec 1999 11:00:00 GMT").wantStatus(412)
		s.get("/", `If-None-Match: "1"`, `If-Match: "1"`).wantStatus(304)
		s.wantRequests(1)
	})
}

func TestCacheStatusSaysOnlyWhatHappened(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.answer(200, "Cache-Control: public, max-age=600, stale-while-revalidate=600")
		s.get("/", "Authorization: a").wantField("Cache-Status", "corral; fwd=miss; stored; ttl=600")
		s.get("/").wantSerial(1).wantField("Cache-Status", "corral; hit; ttl=600")

		must(s, s.caches[0].SoftPurgeAll(s.Context()))
		s.get("/").wantField("Cache-Status", "corral; hit; detail=stale; ttl=0")

		s.answer(502, "Cache-Control: no-store")
		s.get("/down").wantReason("error")
	})
}
