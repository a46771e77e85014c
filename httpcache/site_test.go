package httpcache_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/store/memstore"
)

// originTime is how long a site's origin takes over each request.
const originTime = 300 * time.Millisecond

// A site is an origin behind some instances of a cache, which take requests in turn.
type site struct {
	*testing.T
	caches   []*httpcache.Cache
	handlers []http.Handler
	turn     atomic.Int64

	mu     sync.Mutex
	origin http.HandlerFunc
	seen   []*http.Request
}

// onSites runs a test in a bubble, on one instance without a store and then on three that share one.
func onSites(t *testing.T, opts httpcache.Options, test func(s *site)) {
	t.Helper()
	t.Run("alone", func(t *testing.T) { onSite(t, opts, 1, test) })
	t.Run("fleet", func(t *testing.T) { onSite(t, opts, 3, test) })
}

func onSite(t *testing.T, opts httpcache.Options, instances int, test func(s *site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &site{T: t}
		opts.Name, opts.Logger = "site", slog.New(slog.DiscardHandler)
		if instances > 1 {
			opts.Store = memstore.New()
		}
		for range instances {
			cache := newCache(t, opts)
			s.caches, s.handlers = append(s.caches, cache), append(s.handlers, cache.Handler(http.HandlerFunc(s.serve)))
		}
		test(s)
		time.Sleep(time.Minute) // for refreshes to end
	})
}

func newCache(tb testing.TB, opts httpcache.Options) *httpcache.Cache {
	tb.Helper()
	cache, err := httpcache.New(opts)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { cache.Close() })
	return cache
}

func (s *site) serve(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.seen = append(s.seen, r)
	origin, serial := s.origin, len(s.seen)
	s.mu.Unlock()
	time.Sleep(originTime)
	w.Header().Set("Serial", fmt.Sprint(serial))
	origin(w, r)
}

func (s *site) use(origin http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.origin = origin
}

// answer makes the origin give a fixed status and fields, and a body that names the client in the request's Who.
func (s *site) answer(status int, fields ...string) {
	s.use(func(w http.ResponseWriter, r *http.Request) {
		addFields(w.Header(), fields)
		w.WriteHeader(status)
		fmt.Fprint(w, "for "+r.Header.Get("Who"))
	})
}

func addFields(h http.Header, fields []string) {
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ":")
		h.Add(name, strings.TrimSpace(value))
	}
}

func (s *site) requests() []*http.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

func (s *site) last() *http.Request {
	seen := s.requests()
	return seen[len(seen)-1]
}

func (s *site) wantRequests(want int) {
	s.Helper()
	if got := len(s.requests()); got != want {
		s.Fatalf("the origin has had %d requests, want %d", got, want)
	}
}

// A reply is what a client got, and how long it waited.
type reply struct {
	*httptest.ResponseRecorder
	t    *testing.T
	took time.Duration
}

func (s *site) get(target string, fields ...string) reply {
	return s.do(http.MethodGet, target, fields...)
}

func (s *site) do(method, target string, fields ...string) reply {
	r := httptest.NewRequest(method, target, nil)
	addFields(r.Header, fields)
	return s.send(r)
}

func (s *site) send(r *http.Request) reply {
	w, start := httptest.NewRecorder(), time.Now()
	s.handlers[int(s.turn.Add(1))%len(s.handlers)].ServeHTTP(w, r)
	return reply{w, s.T, time.Since(start)}
}

// burst sends n requests at once. The ith has "Who: i", and fields with any # replaced by i.
func (s *site) burst(n int, target string, fields ...string) []reply {
	replies := make([]reply, n)
	var clients sync.WaitGroup
	for i := range replies {
		own := []string{fmt.Sprint("Who: ", i)}
		for _, field := range fields {
			own = append(own, strings.ReplaceAll(field, "#", fmt.Sprint(i)))
		}
		clients.Go(func() { replies[i] = s.get(target, own...) })
	}
	clients.Wait()
	return replies
}

func (r reply) wantStatus(want int) reply {
	r.t.Helper()
	if r.Code != want {
		r.t.Fatalf("got status %d, want %d; header %v", r.Code, want, r.Header())
	}
	return r
}

func (r reply) wantBody(want string) reply {
	r.t.Helper()
	if got := r.Body.String(); got != want {
		r.t.Fatalf("got body %.100q, want %.100q; header %v", got, want, r.Header())
	}
	return r
}

func (r reply) wantField(name, want string) reply {
	r.t.Helper()
	if got := strings.Join(r.Result().Header.Values(name), ", "); got != want {
		r.t.Fatalf("got %s: %q, want %q; header %v", name, got, want, r.Header())
	}
	return r
}

// wantSerial checks which of the origin's responses this is, counted from 1.
func (r reply) wantSerial(want int) reply {
	r.t.Helper()
	return r.wantField("Serial", fmt.Sprint(want))
}

func (r reply) wantWithin(limit time.Duration) reply {
	r.t.Helper()
	if r.took > limit {
		r.t.Fatalf("waited %v, want at most %v; header %v", r.took, limit, r.Header())
	}
	return r
}

// instant is far less than any wait for the origin.
const instant = originTime / 10

const forAMinute = "Cache-Control: max-age=60"

func byOrg(r *http.Request) string { return r.Header.Get("Org") }

func ttlEverywhere(*http.Request) time.Duration { return time.Minute }
