package httpcache_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/internal/httpformat"
	"github.com/corral/corral/internal/httprules"
	"github.com/corral/corral/store/memstore"
)

type responseCodec struct{}

func (responseCodec) Marshal(r httpformat.Response) ([]byte, error) { return r.Marshal() }

func (responseCodec) Unmarshal(data []byte) (httpformat.Response, error) {
	return httpformat.Unmarshal(data)
}

// afterUpgrade runs a test on a store in which an earlier release has left one public response, with only the fields
// that it knew. The response varies by Accept-Encoding, was loaded for gzip, and came with that age.
func afterUpgrade(t *testing.T, key httpformat.Key, age time.Duration, test func(s *site)) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		earlier, err := corral.New(corral.Options[httpformat.Key, httpformat.Response]{
			Name: "site", Store: store, TTL: time.Minute, Jitter: -1, Tags: httpformat.Key.Tags,
			Codec: responseCodec{}, Version: httpformat.Version,
			Adapt: func(_ httpformat.Key, _ httpformat.Response, p *corral.Policy) { p.KeepFor = time.Hour },
		})
		must(t, err)
		vary := []string{"Accept-Encoding"}
		_, err = earlier.Get(t.Context(), key, func(context.Context, httpformat.Key) (httpformat.Response, error) {
			return httpformat.Response{
				Terms:   httprules.Terms{Verdict: httprules.Shareable, Lifetime: time.Minute, Age: age, Public: true, Vary: vary},
				Variant: httprules.VariantOf(nil, vary, httprules.Gzip), Tags: key.Tags(), Loaded: time.Now(),
				Status: http.StatusOK, Body: []byte("old"),
				Header: http.Header{"Cache-Control": {"public, max-age=60"}, "Etag": {`"1"`}, "Content-Encoding": {"gzip"}},
			}, nil
		})
		must(t, err)
		must(t, earlier.Close())

		s, cache := &site{T: t}, newCache(t, httpcache.Options{Name: "site", Store: store})
		s.handlers = append(s.handlers, cache.Handler(http.HandlerFunc(s.serve)))
		s.use(func(w http.ResponseWriter, r *http.Request) {
			addFields(w.Header(), []string{publicForAMinute, `ETag: "1"`})
			if r.Header.Get("If-None-Match") != "" {
				w.WriteHeader(http.StatusNotModified)
				return
			}
			fmt.Fprint(w, "new")
		})
		test(s)
	})
}

const acceptsGzip = "Accept-Encoding: gzip"

func TestAnEarlierReleasesResponseIsServedForItsLifetimeAndNotRenewed(t *testing.T) {
	afterUpgrade(t, "http://example.com/", 5*time.Second, func(s *site) {
		s.get("/", acceptsGzip).wantBody("old")
		s.get("/", acceptsGzip, "Cookie: a=b").wantBody("old")
		s.get("/").wantBody("new")
		time.Sleep(2 * time.Minute)
		s.get("/", acceptsGzip).wantBody("new")
	})
}

func TestWhatAnEarlierReleaseMayHaveLoadedWithACookieIsNotServed(t *testing.T) {
	for key, age := range map[httpformat.Key]time.Duration{
		"credentialed http://example.com/": 0,
		"http://example.com/":              1234 * time.Millisecond, // its copy of the above
	} {
		afterUpgrade(t, key, age, func(s *site) {
			for _, field := range []string{"Authorization: a", "Cookie: a=b", "Accept: */*"} {
				s.get("/", acceptsGzip, field).wantBody("new")
			}
		})
	}
}
