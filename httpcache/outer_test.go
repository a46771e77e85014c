package httpcache_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/corral/corral/httpcache"
)

// setOuter is middleware that sets the fields that the request lists in Outer, with their names spelled as given.
func setOuter(w http.ResponseWriter, r *http.Request, cached http.Handler) {
	for _, field := range r.Header["Outer"] {
		name, value, _ := strings.Cut(field, ": ")
		w.Header()[name] = append(w.Header()[name], value)
	}
	cached.ServeHTTP(w, r)
}

func TestARequestThatOuterMiddlewareRestrictsNeitherUsesNorFillsTheCache(t *testing.T) {
	for field, reason := range map[string]string{
		"Cache-Control: private":      "private",
		"cache-control: no-store":     "no-store",
		"CDN-Cache-Control: no-store": "no-store",
		"Set-Cookie: session=new":     "set-cookie",
		"Vary: *":                     "vary",
	} {
		onSites(t, httpcache.Options{}, func(s *site) {
			s.wrap(setOuter)
			s.use(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Cache-Control", "public, max-age=60") })
			s.get("/", "Outer: "+field).wantSerial(1).wantReason(reason)
			s.get("/").wantSerial(2)
			s.get("/", "Outer: "+field).wantSerial(3).wantReason(reason)
			s.get("/").wantSerial(2)
		})
	}
}

func TestOuterMiddlewareCannotMakeAResponseShareable(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.wrap(setOuter)
		s.answer(200)
		s.get("/", "Outer: "+publicForAMinute)
		s.get("/", "Outer: "+publicForAMinute).wantSerial(2)
	})
}

func TestOuterMiddlewaresVaryKeepsAnyNumberOfVariantsApart(t *testing.T) {
	// The second is stripped, and the third is rewritten, before the origin sees them.
	for _, name := range []string{"Org", "X-Forwarded-Host", "Accept-Language"} {
		onSites(t, httpcache.Options{Languages: []string{"en"}}, func(s *site) {
			s.wrap(setOuter)
			s.answer(200, forAMinute)
			s.get("/", "Who: nobody")
			for range 2 {
				for i, got := range s.burst(100, "/", "Outer: Vary: "+name, name+": v#") {
					got.wantBody(fmt.Sprint("for ", i)).wantField("Vary", name)
				}
			}
			s.wantRequests(101)
			must(s, s.caches[0].PurgeURL(s.Context(), "http://example.com/"))
			s.get("/", "Outer: Vary: "+name, name+": v7").wantSerial(102)
		})
	}
}

func TestOuterMiddlewaresVaryByCookieKeepsCookiesFromAPublicResponse(t *testing.T) {
	onSites(t, httpcache.Options{DropCookies: []string{"_ga"}}, func(s *site) {
		s.wrap(setOuter)
		s.echoCookie(publicForAMinute)
		const vary = "Outer: Vary: Cookie"
		s.get("/", vary)
		s.get("/", vary, "Cookie: _ga=1").wantSerial(1)
		for range 3 {
			s.get("/", vary, "Cookie: a=b").wantBody("page a=b")
		}
	})
}

func TestOuterMiddlewareThatCompressesSplitsOnlyByTheCodingThatItHasSet(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.wrap(setOuter)
		s.answer(200, forAMinute)
		const vary = "Outer: Vary: Accept-Encoding"
		for _, accepted := range []string{"identity", "gzip", "gzip, br"} {
			s.get("/", vary, "Accept-Encoding: "+accepted).wantSerial(1)
		}
		for _, accepted := range []string{"gzip", "gzip, br"} {
			s.get("/", vary, "Outer: Content-Encoding: gzip", "Accept-Encoding: "+accepted).wantSerial(2)
		}
	})
}

func TestAnOuterVariantIsNeverLoadedWithoutWhatChoseIt(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.wrap(func(w http.ResponseWriter, r *http.Request, cached http.Handler) {
			w.Header().Set("Vary", "Org")
			cached.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, byOrg(r))))
		})
		s.use(func(w http.ResponseWriter, r *http.Request) {
			addFields(w.Header(), []string{publicForAMinute})
			fmt.Fprint(w, r.Context().Value(userKey{}), " ", byOrg(r))
		})
		s.get("/", "Org: a", "Connection: Org").wantReason("request")
		for range 3 {
			s.get("/", "Org: a", "Cookie: a=b").wantBody("a a")
		}
		s.get("/", "Org: a").wantBody("a a").wantSerial(5)
		s.get("/", "Org: a", "Cookie: a=b").wantSerial(5)
	})
}
