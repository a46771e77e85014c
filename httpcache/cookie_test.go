package httpcache_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/httpcache"
)

const publicForAMinute = "Cache-Control: public, max-age=60"

// echoCookie makes the origin give fixed fields, and the request's cookie in the body.
func (s *site) echoCookie(fields ...string) {
	s.use(func(w http.ResponseWriter, r *http.Request) {
		addFields(w.Header(), fields)
		fmt.Fprint(w, "page ", r.Header.Get("Cookie"))
	})
}

func TestTheResponseToARequestWithACookieReachesNobodyElse(t *testing.T) {
	for _, directives := range []string{"max-age=600", "s-maxage=600", "public, max-age=600", "public, no-cache"} {
		for _, also := range []string{"Accept: */*", "Authorization: x"} {
			t.Run(directives+" "+also, func(t *testing.T) {
				onSites(t, httpcache.Options{}, func(s *site) {
					s.echoCookie("Cache-Control: "+directives, `ETag: "same"`)
					for range 2 {
						for i, got := range s.burst(20, "/", "Cookie: unlocked=#;", also) {
							body, own := got.Body.String(), fmt.Sprintf("page unlocked=%d;", i)
							if body != own && (body != "page " || directives != "public, max-age=600") {
								s.Errorf("client %d got %q", i, body)
							}
						}
						s.get("/").wantBody("page ")
						s.get("/", "Authorization: y").wantBody("page ")
					}
				})
			})
		}
	}
}

func TestARequestWithACookieIsServedAGuestsResponseOnlyIfThatIsPublic(t *testing.T) {
	for fields, shared := range map[string]bool{
		"Cache-Control: public, max-age=60":                     true,
		"CDN-Cache-Control: public, max-age=60":                 true,
		"Cache-Control: s-maxage=60":                            false,
		"Cache-Control: public|CDN-Cache-Control: max-age=60":   false,
		"Cache-Control: public, max-age=60|Vary: Accept,cookie": false,
	} {
		onSites(t, httpcache.Options{}, func(s *site) {
			s.echoCookie(strings.Split(fields, "|")...)
			s.get("/")
			for range 3 {
				if shared {
					s.get("/", "Cookie: a=b").wantSerial(1)
					s.get("/", "Cookie: a=b", "Cache-Control: only-if-cached").wantSerial(1)
				} else {
					s.get("/", "Cookie: a=b").wantBody("page a=b").wantReason("credentials")
					s.get("/", "Cookie: a=b", "Cache-Control: only-if-cached").wantStatus(504)
				}
			}
			s.get("/").wantSerial(1)
		})
	}
}

func TestAColdBurstWithCookiesMakesOneRequestWithACookieAndOneWithout(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.echoCookie(publicForAMinute)
		s.burst(200, "/", "Cookie: user=#")
		s.wantRequests(2)
		s.get("/").wantBody("page ").wantWithin(instant)

		must(s, s.caches[0].PurgeAll(s.Context()))
		time.Sleep(time.Hour)
		for _, got := range s.burst(200, "/", "Cookie: user=#") {
			got.wantBody("page ").wantSerial(3).wantWithin(2 * originTime)
		}
		s.wantRequests(3)
	})
}

func TestAURLThatBecomesPublicIsLoadedWithoutTheCookie(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.echoCookie("Cache-Control: private")
		s.get("/")
		s.get("/", "Cookie: a=b")
		s.echoCookie(publicForAMinute)
		for range 90 { // the guest's mark lapses, though only requests with a cookie come
			s.get("/", "Cookie: a=b")
			time.Sleep(time.Second)
		}
		s.get("/", "Cookie: a=b").wantBody("page ").wantWithin(instant)
	})
}

// withUser puts the request's cookie in its context, as authentication outside the cache would.
func withUser(w http.ResponseWriter, r *http.Request, cached http.Handler) {
	cached.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, r.Header.Get("Cookie"))))
}

func TestALoadWithoutTheCookieHasNoneOfItsContextAndStillTakesTags(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.wrap(withUser)
		s.use(func(w http.ResponseWriter, r *http.Request) {
			corral.Tag(r.Context(), "red")
			addFields(w.Header(), []string{publicForAMinute})
			fmt.Fprint(w, "hello ", r.Context().Value(userKey{}))
		})
		s.get("/", "Cookie: alice").wantBody("hello alice")
		for range 200 { // through several refreshes
			s.get("/", "Cookie: bob").wantBody("hello <nil>")
			time.Sleep(time.Second)
		}
		before := len(s.requests())
		must(s, s.caches[0].PurgeTags(s.Context(), "red"))
		s.get("/", "Cookie: bob").wantSerial(before + 1)
	})
}

func TestALoadWithoutTheCookieThatIsInVainHarmsNobodyAndIsSeldomRepeated(t *testing.T) {
	for name, withoutUser := range map[string]func(http.ResponseWriter){
		"a panic":  func(http.ResponseWriter) { panic("no user in the context") },
		"a 400":    func(w http.ResponseWriter) { w.WriteHeader(http.StatusBadRequest) },
		"a 401":    func(w http.ResponseWriter) { w.WriteHeader(http.StatusUnauthorized) },
		"a cookie": func(w http.ResponseWriter) { addFields(w.Header(), []string{publicForAMinute, "Set-Cookie: id=1"}) },
		"a page that is not public": func(w http.ResponseWriter) {
			addFields(w.Header(), []string{forAMinute})
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSites(t, httpcache.Options{}, func(s *site) {
				s.wrap(withUser)
				s.use(func(w http.ResponseWriter, r *http.Request) {
					if user := r.Context().Value(userKey{}); user != nil {
						addFields(w.Header(), []string{publicForAMinute})
						fmt.Fprint(w, "hello ", user)
					} else {
						withoutUser(w)
					}
				})
				const rounds, clients = 20, 6
				for range rounds {
					for i, got := range s.burst(clients, "/", "Cookie: #") {
						got.wantStatus(200).wantBody(fmt.Sprint("hello ", i)).wantField("Set-Cookie", "")
					}
				}
				if extra := len(s.requests()) - rounds*clients; extra > len(s.caches) {
					s.Errorf("%d loads were in vain", extra)
				}

				// Nor does a guest suffer when a request with a cookie sets off the refresh of its page.
				s.get("/").wantBody("hello ")
				for range 3 * 60 {
					s.get("/", "Cookie: a").wantStatus(200)
					s.get("/").wantStatus(200).wantBody("hello ")
					time.Sleep(time.Second)
				}
			})
		})
	}
}

func TestRequestsWithCookiesSpareAFailingOriginOfAPublicPage(t *testing.T) {
	onSites(t, httpcache.Options{StaleIfError: time.Hour}, func(s *site) {
		s.echoCookie(publicForAMinute)
		s.burst(9, "/", "Cookie: a=#")
		time.Sleep(2 * time.Minute)
		s.answer(500)
		for _, got := range s.burst(100, "/", "Cookie: a=#") {
			got.wantStatus(200).wantSerial(2)
		}
		if got := len(s.requests()) - 2; got > 2 { // one retry is immediate
			s.Errorf("the failing origin had %d requests", got)
		}
	})
}

func TestAReadWithAPassCookieIsUntouchedAndItsWritesStillPurge(t *testing.T) {
	opts := httpcache.Options{PassCookies: []string{"login_*"}, KeepCookies: []string{"other"}, StripCookies: everywhere}
	onSites(t, opts, func(s *site) {
		s.echoCookie(publicForAMinute, "Set-Cookie: renewed=1")
		const cookie = "Cookie: _ga=1; login_7=me"
		s.get("/", cookie).wantBody("page _ga=1; login_7=me").wantField("Set-Cookie", "renewed=1")
		s.get("/", "Cookie: _ga=1").wantSerial(2).wantBody("page ")
		s.get("/", cookie).wantSerial(3).wantReason("pass-cookie")
		s.get("/").wantSerial(2)
		s.do("POST", "/", cookie)
		s.get("/").wantSerial(5)
	})
}

func TestAPrivateVariantOfAPublicURLDoesNotCostEachRequestTwo(t *testing.T) {
	onSite(t, httpcache.Options{}, 1, func(s *site) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			addFields(w.Header(), []string{"Vary: Accept", publicForAMinute})
			if r.Header.Get("Accept") == "json" {
				w.Header().Set("Cache-Control", "private")
			}
		})
		for range 20 {
			s.get("/").wantSerial(1)
			s.get("/", "Accept: json", "Cookie: a=b")
		}
		s.wantRequests(1 + 20 + 1)
	})
}

func TestALoadWithoutTheCookieThatFailsLeavesGuestsTheirStaleResponse(t *testing.T) {
	onSites(t, httpcache.Options{StaleIfError: time.Hour}, func(s *site) {
		s.echoCookie(publicForAMinute)
		s.burst(6, "/")
		time.Sleep(2 * time.Minute)
		s.use(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Cookie") == "" {
				w.WriteHeader(http.StatusInternalServerError)
			}
		})
		s.get("/", "Cookie: a=b").wantStatus(200)
		s.get("/").wantSerial(1)
	})
}

func TestTheRestThatOneCookieIsAskedForIsNotEveryones(t *testing.T) {
	onSite(t, httpcache.Options{}, 1, func(s *site) {
		s.echoCookie(publicForAMinute)
		s.get("/")
		time.Sleep(time.Hour)
		s.use(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Cookie") == "" {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
			w.Header().Set("Retry-After", "30")
			w.WriteHeader(http.StatusServiceUnavailable)
		})
		s.get("/", "Cookie: a=b").wantStatus(503)
		s.echoCookie(publicForAMinute)
		s.get("/").wantStatus(200)
	})
}
