package httpcache_test

import (
	"flag"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/store/memstore"
)

func everywhere(*http.Request) bool { return true }

func (s *site) wantSent(name, want string) {
	s.Helper()
	if got := strings.Join(s.last().Header[name], "|"); got != want {
		s.Fatalf("the origin got %s: %q, want %q", name, got, want)
	}
}

func (r reply) wantReason(want string) reply {
	r.t.Helper()
	if _, got, _ := strings.Cut(r.Header().Get("Cache-Status"), "; reason="); got != want {
		r.t.Fatalf("got Cache-Status: %s, want the reason %q", r.Header().Get("Cache-Status"), want)
	}
	return r
}

func TestADroppedCookieNeverReachesTheOriginOnARead(t *testing.T) {
	for _, opts := range []httpcache.Options{{DropCookies: []string{"_ga*"}}, {KeepCookies: []string{"session"}}} {
		onSites(t, opts, func(s *site) {
			s.answer(200, forAMinute)
			s.get("/", "Cookie: _ga=1; _ga_X=2").wantSerial(1)
			s.wantSent("Cookie", "")
			s.get("/", "Cookie: _ga=2").wantSerial(1)
			for serial := 2; serial <= 3; serial++ { // a load, then a pass
				s.get("/", "Cookie: _ga=1", "Cookie: session=a").wantSerial(serial).wantReason("credentials")
				s.wantSent("Cookie", "session=a")
			}
			s.do("POST", "/", "Cookie: _ga=1; session=a")
			s.wantSent("Cookie", "_ga=1; session=a")
		})
	}
}

func TestACredentialHeaderCountsAsAuthorizationDoes(t *testing.T) {
	onSites(t, httpcache.Options{CredentialHeaders: []string{"x-api-*"}}, func(s *site) {
		s.answer(200, forAMinute)
		s.get("/", "X-Api-Key: a", "Who: a").wantReason("credentials")
		s.get("/", "Who: guest").wantBody("for guest")
		s.get("/", "X_Api_Key: b", "Who: b").wantBody("for b")
		s.answer(200, "Cache-Control: public, max-age=60")
		s.get("/public", "Who: guest")
		s.get("/public", "X-Api-Key: a").wantBody("for guest")
	})
}

func TestEverySpellingOfALanguageSharesOneVariant(t *testing.T) {
	onSites(t, httpcache.Options{Languages: []string{"en", "de"}}, func(s *site) {
		s.answer(200, forAMinute, "Vary: Accept-Language")
		s.get("/", "Accept-Language: de-CH,de;q=0.9,en;q=0.8").wantSerial(1)
		s.wantSent("Accept-Language", "de")
		s.get("/", "Accept-Language: ja, de-AT;q=0.5").wantSerial(1)
		s.get("/").wantSerial(2)
		s.wantSent("Accept-Language", "en")
		s.get("/", "Accept-Language: en-GB").wantSerial(2)
	})
}

func TestAPassRouteIsUntouchedAndCostsNoStoreCall(t *testing.T) {
	shared := &switchedStore{Store: memstore.New()}
	opts := httpcache.Options{
		Store: shared, Pass: everywhere, DropCookies: []string{"_ga"}, DropQuery: []string{"a"}, Languages: []string{"en"},
	}
	onSite(t, opts, 1, func(s *site) {
		s.answer(200, "Cache-Control: public, max-age=60")
		for _, got := range s.burst(10, "/?a=1", "Cookie: _ga=1", "Accept-Language: de") {
			got.wantReason("route").wantWithin(originTime)
		}
		s.wantSent("Cookie", "_ga=1")
		s.wantSent("Accept-Language", "de")
		s.do("POST", "/?a=1")
		s.wantRequests(11)
		if calls := shared.reads.Load() + shared.writes.Load(); calls > 0 || s.last().URL.RawQuery != "a=1" {
			s.Errorf("the store was asked about %d keys, and the origin got %s", calls, s.last().URL)
		}
	})
}

func TestAResponseThatIsNotSharedSaysWhyAndIsCounted(t *testing.T) {
	for _, test := range []struct {
		reason, request string
		response        []string
		forced          bool // ForceTTL has it shared
	}{
		{reason: "private", response: []string{"Cache-Control: private"}},
		{reason: "no-store", response: []string{"Cache-Control: no-store"}},
		{reason: "no-cache", response: []string{"Cache-Control: no-cache"}, forced: true},
		{reason: "no-cache", response: []string{"Cache-Control: no-cache", `ETag: "a"`}, forced: true},
		{reason: "no-lifetime", forced: true},
		{reason: "expired", response: []string{forAMinute, "Age: 61"}, forced: true},
		{reason: "set-cookie", response: []string{forAMinute, "Set-Cookie: a=1"}},
		{reason: "credentials", request: "Cookie: a=1", response: []string{forAMinute}},
		{reason: "vary", response: []string{forAMinute, "Vary: *"}},
		{reason: "too-large", response: []string{forAMinute, "Content-Length: 51"}},
		{reason: "stream", request: "Accept: text/event-stream", response: []string{forAMinute}},
	} {
		request := optional(test.request)
		t.Run(test.reason, func(t *testing.T) {
			onSite(t, httpcache.Options{MaxBodyBytes: 50}, 1, func(s *site) {
				s.answer(200, test.response...)
				for _, got := range append(s.burst(3, "/", request...), s.get("/", request...)) {
					got.wantReason(test.reason)
				}
				if got := s.caches[0].NotShared()[test.reason]; got != 4 {
					s.Errorf("%d were counted, want 4", got)
				}
			})
			onSite(t, httpcache.Options{MaxBodyBytes: 50, ForceTTL: ttlEverywhere}, 1, func(s *site) {
				s.answer(200, test.response...)
				if s.get("/", request...); test.forced {
					s.get("/", request...).wantSerial(1).wantReason("")
				} else {
					s.get("/", request...).wantSerial(2).wantReason(test.reason)
				}
			})
		})
	}
}

func TestNewRulesNeverServeWhatOnlyTheOldOnesWouldHaveStored(t *testing.T) {
	for name, test := range map[string]struct {
		old, now    httpcache.Options
		first, next string // a field of each request
		response    string
	}{
		"a dropped cookie is kept": {
			old: httpcache.Options{DropCookies: []string{"a"}}, first: "Cookie: a=1", response: forAMinute,
		},
		"cookies are no longer stripped": {
			old: httpcache.Options{StripCookies: everywhere}, first: "Cookie: a=1", response: forAMinute,
		},
		"a header is now a credential, and a guest follows": {
			now: httpcache.Options{CredentialHeaders: []string{"Pin"}}, first: "Pin: 1", response: forAMinute,
		},
		"a header is now a credential, and its user follows": {
			now: httpcache.Options{CredentialHeaders: []string{"Pin"}}, next: "Pin: 1", response: forAMinute,
		},
		"a credential is no longer exempt": {
			old: httpcache.Options{CredentialHeaders: []string{"!X-Key"}}, first: "X-Key: 1", response: forAMinute,
		},
		"a partition is gone":   {old: httpcache.Options{Partition: byOrg}, first: "Org: 1", response: forAMinute},
		"a route has no TTL":    {old: httpcache.Options{TTL: ttlEverywhere}},
		"a route is not forced": {old: httpcache.Options{ForceTTL: ttlEverywhere}, response: "Cache-Control: no-cache"},
		"a route passes":        {now: httpcache.Options{Pass: everywhere}, response: forAMinute},
		"a language is offered": {
			old: httpcache.Options{Languages: []string{"en"}, TTL: ttlEverywhere}, first: "Accept-Language: de",
			now: httpcache.Options{Languages: []string{"en", "de"}, TTL: ttlEverywhere}, next: "Accept-Language: de",
			response: "Vary: Accept-Language",
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSites(t, test.old, func(s *site) {
				s.answer(200, optional(test.response)...)
				for range 4 {
					s.get("/", optional(test.first)...).wantSerial(1)
				}
				must(s, s.caches[0].Reload(test.now))
				s.handlers = s.handlers[:1] // the others still have the old rules
				s.get("/", optional(test.next)...).wantSerial(2)
			})
		})
	}
}

func TestAStaleWindowEndsWithItsRule(t *testing.T) {
	for _, old := range []httpcache.Options{{StaleFor: time.Hour}, {StaleIfError: time.Hour}} {
		onSites(t, old, func(s *site) {
			s.answer(200, forAMinute)
			s.get("/")
			s.answer(200, forAMinute+", stale-while-revalidate=3600, stale-if-error=3600")
			s.get("/own")
			for _, cache := range s.caches {
				must(s, cache.Reload(httpcache.Options{}))
			}
			s.get("/").wantSerial(1)
			time.Sleep(30 * time.Minute)
			s.answer(500)
			s.get("/").wantStatus(500)
			s.get("/own").wantSerial(2)
		})
	}
}

func optional(field string) []string {
	if field == "" {
		return nil
	}
	return []string{field}
}

func TestAReloadKeepsWhatItsRulesWouldHaveStoredAndABadOneChangesNothing(t *testing.T) {
	onSite(t, httpcache.Options{DropCookies: []string{"_ga"}}, 1, func(s *site) {
		s.answer(200, forAMinute)
		s.get("/", "Cookie: _ga=1")
		must(s, s.caches[0].Reload(httpcache.Options{DropCookies: []string{"_g*"}, StaleFor: time.Minute}))
		err := s.caches[0].Reload(httpcache.Options{Languages: []string{"not a tag"}})
		if err == nil || !strings.Contains(err.Error(), "Languages") {
			s.Errorf("got %v", err)
		}
		s.get("/", "Cookie: _gid=1").wantSerial(1)
	})
}

func TestAPurgeByPrefixTakesAPathAndAllBelowIt(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.answer(200, "Cache-Control: max-age=600")
		purged := map[string]bool{
			"/a": true, "/a/": true, "/a?x=1": true, "/a/b": true, "/%61/b": true, "/a" + strings.Repeat("/b", 20): true,
			"/ab": false, "/": false, "/b/a": false, "http://other.example/a": false,
		}
		for target := range purged {
			s.get(target)
		}
		must(s, s.caches[0].PurgePrefix(s.Context(), "https://example.com/a"))
		for target, want := range purged {
			if got := s.get(target).took > 0; got != want {
				s.Errorf("%s was purged: %v", target, got)
			}
		}
	})
}

var manyEntries = flag.Int("entries", 2000, "how many responses the larger purge by prefix covers")

func TestAPurgeByPrefixCostsTheSameHoweverManyItCovers(t *testing.T) {
	var costs []string
	for _, entries := range []int{10, *manyEntries} {
		shared := &switchedStore{Store: memstore.New()}
		onSite(t, httpcache.Options{Store: shared}, 1, func(s *site) {
			s.handlers[0] = s.caches[0].Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				addFields(w.Header(), []string{forAMinute, "Who: " + r.Header.Get("Who")})
			}))
			for i := range entries {
				s.get(fmt.Sprint("/a/", i), "Who: before")
			}
			reads, writes := shared.reads.Load(), shared.writes.Load()
			must(s, s.caches[0].PurgePrefix(s.Context(), "https://example.com/a"))
			costs = append(costs, fmt.Sprint(shared.reads.Load()-reads, " reads, ", shared.writes.Load()-writes, " writes"))
			s.get(fmt.Sprint("/a/", entries-1), "Who: after").wantField("Who", "after")
		})
	}
	if t.Log(costs); costs[0] != costs[1] {
		t.Errorf("the costs were %q", costs)
	}
}

func TestRetryAfterIsRespectedWithinItsBound(t *testing.T) {
	for asked, rest := range map[string]time.Duration{"10": 10 * time.Second, "86400": 30 * time.Second} {
		onSites(t, httpcache.Options{}, func(s *site) {
			s.answer(503, "Retry-After: "+asked)
			s.get("/").wantStatus(503)
			s.answer(200, forAMinute)
			time.Sleep(rest - time.Second)
			for _, got := range s.burst(6, "/") {
				got.wantStatus(503).wantField("Retry-After", "1")
			}
			time.Sleep(time.Second + instant)
			s.get("/").wantSerial(2)
		})
	}
}

func TestAClientThatIsShedGetsTheStaleResponseOr503(t *testing.T) {
	opts := httpcache.Options{Limiter: corral.NewLimiter(1), StaleIfError: time.Hour, LoadTimeout: time.Second}
	onSite(t, opts, 1, func(s *site) {
		s.answer(200, forAMinute)
		s.get("/known")
		time.Sleep(2 * time.Minute)
		var queued []*download
		for i := range 300 {
			queued = append(queued, s.download(fmt.Sprint("/", i), 0))
		}
		time.Sleep(instant)
		s.get("/known").wantSerial(1)
		shed := 0
		for _, d := range queued {
			if d.done.Wait(); d.Code == http.StatusServiceUnavailable && d.Header().Get("Retry-After") != "" {
				shed++
			} else if d.Code != http.StatusOK {
				s.Errorf("got %d with %v", d.Code, d.Header())
			}
		}
		if shed == 0 {
			s.Error("nobody was shed")
		}
	})
}
