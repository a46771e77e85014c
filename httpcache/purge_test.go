package httpcache_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/httpcache"
)

type purge struct {
	hard, soft func(*httpcache.Cache, context.Context) error
	everything bool
}

func byURL(url string) purge {
	return purge{
		hard: func(c *httpcache.Cache, ctx context.Context) error { return c.PurgeURL(ctx, url) },
		soft: func(c *httpcache.Cache, ctx context.Context) error { return c.SoftPurgeURL(ctx, url) },
	}
}

func byPrefix(url string) purge {
	return purge{
		hard: func(c *httpcache.Cache, ctx context.Context) error { return c.PurgePrefix(ctx, url) },
		soft: func(c *httpcache.Cache, ctx context.Context) error { return c.SoftPurgePrefix(ctx, url) },
	}
}

func byTag(tag string) purge {
	return purge{
		hard: func(c *httpcache.Cache, ctx context.Context) error { return c.PurgeTags(ctx, tag) },
		soft: func(c *httpcache.Cache, ctx context.Context) error { return c.SoftPurgeTags(ctx, tag) },
	}
}

var purges = map[string]purge{
	"URL":           byURL("https://SHOP:443/a?b"),
	"prefix":        byPrefix("https://shop/a"),
	"Surrogate-Key": byTag("second"),
	"Cache-Tag":     byTag("two words"),
	"all":           {(*httpcache.Cache).PurgeAll, (*httpcache.Cache).SoftPurgeAll, true},
}

func tagged(w http.ResponseWriter, r *http.Request) {
	addFields(w.Header(), []string{"Cache-Control: public, max-age=600, stale-while-revalidate=600", "Vary: Lang"})
	if r.URL.Path == "/a" {
		addFields(w.Header(), []string{"Surrogate-Key: first  second", "Cache-Tag: one, two words"})
	}
}

func TestAPurgeReachesEveryFormOfAURLOnEveryInstance(t *testing.T) {
	forms := [][]string{
		{"http://shop/a?b", "Lang: de", "Authorization: a"},
		{"http://shop/a?b", "Org: 1", "Cookie: a=b"},
		{"http://shop/a?b"},
		{"http://shop/a?b", "Lang: fr"},
		{"https://shop/a?b"},
		{"http://inner/a?b", "X-Forwarded-Host: shop", "X-Forwarded-Proto: https"},
	}
	for name, purge := range purges {
		for _, soft := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				onSites(t, httpcache.Options{TrustForwarded: true, Partition: byOrg, OriginLag: -1}, func(s *site) {
					s.use(tagged)
					for _, form := range forms {
						s.get(form[0], form[1:]...)
					}
					s.get("http://shop/other")
					loaded := len(forms) + 1
					s.wantRequests(loaded)

					if soft {
						must(s, purge.soft(s.caches[0], s.Context()))
					} else {
						must(s, purge.hard(s.caches[0], s.Context()))
					}
					for i, form := range forms {
						if got := s.get(form[0], form[1:]...); soft {
							got.wantSerial(i + 1).wantWithin(instant)
							time.Sleep(time.Second)
						}
						s.get(form[0], form[1:]...).wantSerial(loaded + i + 1)
					}
					status := s.get("http://shop/other").Header().Get("Cache-Status")
					if spared := strings.Contains(status, "hit; ttl"); spared == purge.everything {
						s.Errorf("another URL got %s", status)
					}
				})
			})
		}
	}
}

func TestAPurgeBeatsARunningLoad(t *testing.T) {
	for name, purge := range purges {
		t.Run(name, func(t *testing.T) {
			onSites(t, httpcache.Options{}, func(s *site) {
				s.use(tagged)
				go s.get("http://shop/a?b")
				time.Sleep(instant)
				must(s, purge.hard(s.caches[0], s.Context()))
				s.get("http://shop/a?b").wantSerial(2)
			})
		})
	}
}

func TestAnUnsafeRequestInvalidatesWhatItChanged(t *testing.T) {
	for _, test := range []struct {
		method, target string
		status         int
		field          string
		invalidates    bool
	}{
		{"POST", "/a/b", 200, "A: 1", true},
		{"DELETE", "/a/b", 204, "A: 1", true},
		{"UNKNOWN", "/a/b", 200, "A: 1", true},
		{"POST", "/a/new", 303, "Location: b", true},
		{"PUT", "/c", 200, "Content-Location: https://example.com/a/b", true},
		{"POST", "/a/b", 500, "A: 1", true},
		{"POST", "/a/b", 504, "A: 1", true},
		{"POST", "/a/b", 403, "A: 1", false},
		{"POST", "/a/b", 501, "A: 1", false},
		{"OPTIONS", "/a/b", 200, "A: 1", false},
		{"POST", "http://other/c", 201, "Location: http://example.com/a/b", false},
		{"POST", "/c", 201, "Location: http://other/a/b", false},
	} {
		t.Run(test.method+test.field, func(t *testing.T) {
			onSites(t, httpcache.Options{}, func(s *site) {
				s.answer(200, forAMinute)
				s.get("/a/b")
				s.answer(test.status, test.field)
				s.do(test.method, test.target)
				if invalidated := s.get("/a/b").took > instant; invalidated != test.invalidates {
					s.Errorf("invalidated: %v", invalidated)
				}
			})
		})
	}
}

func TestBadInputIsRefusedByName(t *testing.T) {
	for name, opts := range map[string]httpcache.Options{
		"StaleFor":     {StaleFor: -1},
		"MaxBodyBytes": {MaxBytes: 10, MaxBodyBytes: 11},
		"DropQuery":    {DropQuery: []string{""}},
		"NearTTL":      {NearTTL: time.Second},
		"OriginLag":    {OriginLag: 31 * time.Second},
		"LoadTimeout":  {LoadTimeout: -1},
	} {
		if _, err := httpcache.New(opts); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("got %v, want an error about %s", err, name)
		}
	}
	err := newCache(t, httpcache.Options{}).PurgeURL(t.Context(), "/a")
	if err == nil || !strings.Contains(err.Error(), "absolute") {
		t.Errorf("got %v, want an error about a relative URL", err)
	}
}
