package httpcache_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/httpcache"
)

func TestABrokenBodyIsNeitherStoredNorShared(t *testing.T) {
	for name, origin := range map[string]http.HandlerFunc{
		"aborted": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "half")
			panic(http.ErrAbortHandler)
		},
		"short": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "8")
			fmt.Fprint(w, "half")
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSites(t, httpcache.Options{TTL: ttlEverywhere}, func(s *site) {
				s.use(origin)
				for _, got := range s.burst(10, "/") {
					got.wantStatus(502).wantBody("Bad Gateway\n")
				}
				time.Sleep(10 * time.Second)
				s.answer(200)
				s.get("/", "Who: all").wantBody("for all")
			})
		})
	}
}

func TestOnlyBodiesWithinTheCapAreCached(t *testing.T) {
	const limit = 100_000
	for _, stated := range []bool{false, true} {
		onSites(t, httpcache.Options{TTL: ttlEverywhere, MaxBodyBytes: limit}, func(s *site) {
			give := func(size int) string {
				body := strings.Repeat("0123456789", size/10+1)[:size]
				s.use(func(w http.ResponseWriter, _ *http.Request) {
					if stated {
						w.Header().Set("Content-Length", fmt.Sprint(size))
					}
					fmt.Fprint(w, body)
				})
				return body
			}
			body := give(limit + 1)
			for _, within := range []time.Duration{2*originTime + instant, originTime, originTime} {
				for _, got := range s.burst(5, "/") {
					got.wantBody(body).wantWithin(within)
				}
			}
			s.wantRequests(15)
			body = give(limit)
			s.get("/")
			s.get("/")
			s.get("/").wantBody(body).wantWithin(instant)
		})
	}
}

func TestAPassingBodyOutlivesLoadTimeout(t *testing.T) {
	for _, directives := range []string{"private", "max-age=60"} {
		onSites(t, httpcache.Options{LoadTimeout: time.Second}, func(s *site) {
			s.use(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Cache-Control", directives)
				for i := 0; i < 10 && r.Context().Err() == nil; i++ {
					fmt.Fprint(w, i)
					time.Sleep(400 * time.Millisecond)
				}
			})
			s.get("/").wantBody("0123456789")
			s.wantRequests(1)
		})
	}
}

func TestAResponseThatNobodyWantsIsCancelled(t *testing.T) {
	for _, stay := range []time.Duration{instant, time.Second} { // the client leaves before the head, or after
		onSite(t, httpcache.Options{}, 1, func(s *site) {
			var cancelled atomic.Bool
			s.use(func(w http.ResponseWriter, r *http.Request) {
				w.WriteHeader(http.StatusOK)
				<-r.Context().Done()
				cancelled.Store(true)
			})
			ctx, leave := context.WithTimeout(s.Context(), stay)
			defer leave()
			go func() {
				defer func() { _ = recover() }() // as a server would
				s.send(httptest.NewRequestWithContext(ctx, "GET", "/", nil))
			}()
			time.Sleep(2 * time.Second)
			if !cancelled.Load() {
				s.Error("the origin is still running")
			}
		})
	}
}

// A stuckWriter is a client that reads nothing, not even interim responses, until it is released.
type stuckWriter struct {
	*httptest.ResponseRecorder
	released <-chan struct{}
}

func (w stuckWriter) WriteHeader(int) { <-w.released }

func TestASlowClientPacesNobodyElse(t *testing.T) {
	for _, directives := range []string{"max-age=60", "private"} {
		cache, started := newCache(t, httpcache.Options{}), make(chan struct{}, 2)
		handler := cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			started <- struct{}{}
			if r.Header.Get("Who") == "slow" {
				w.WriteHeader(http.StatusEarlyHints)
			}
			w.Header().Set("Cache-Control", directives)
			fmt.Fprint(w, strings.Repeat("x", 1<<20))
		}))
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("Who", "slow")
		go handler.ServeHTTP(stuckWriter{httptest.NewRecorder(), t.Context().Done()}, r)
		<-started

		w := httptest.NewRecorder()
		if handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil)); w.Body.Len() != 1<<20 {
			t.Errorf("got %d with %d bytes", w.Code, w.Body.Len())
		}
	}
}

func TestMemoryIsBoundedInBytes(t *testing.T) {
	onSite(t, httpcache.Options{TTL: ttlEverywhere, MaxBytes: 1 << 20}, 1, func(s *site) {
		s.use(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("x", 100<<10)) })
		for i := range 100 {
			s.get(fmt.Sprint("/", i))
		}
		time.Sleep(time.Second)
		if got := s.caches[0].Stats().Entries; got > 10 || got == 0 {
			s.Errorf("1 MiB holds %d bodies of 100 KiB", got)
		}
	})
}

// serve puts an origin behind a cache on a real server, for what a recorder cannot show.
func serve(t *testing.T, origin http.HandlerFunc) (get func(context.Context, ...string) *http.Response) {
	t.Helper()
	cache := newCache(t, httpcache.Options{Logger: slog.New(slog.DiscardHandler)})
	server := httptest.NewServer(cache.Handler(origin))
	t.Cleanup(server.Close)
	return func(ctx context.Context, fields ...string) *http.Response {
		t.Helper()
		r, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
		must(t, err)
		addFields(r.Header, fields)
		response, err := server.Client().Do(r)
		must(t, err)
		t.Cleanup(func() { response.Body.Close() })
		return response
	}
}

func TestEventsArriveAsTheyAreWritten(t *testing.T) {
	get := serve(t, func(w http.ResponseWriter, r *http.Request) {
		addFields(w.Header(), []string{"Content-Type: text/event-stream", forAMinute})
		if err := http.NewResponseController(w).SetWriteDeadline(time.Time{}); err != nil {
			t.Error(err)
		}
		fmt.Fprintln(w, "data: "+r.Header.Get("Who"))
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	for _, who := range []string{"the first, which loads", "the second, which passes"} {
		line, err := bufio.NewReader(get(t.Context(), "Who: "+who).Body).ReadString('\n')
		if line != "data: "+who+"\n" {
			t.Errorf("%s got %q, %v", who, line, err)
		}
	}
}

func TestAPassingBodyThatBreaksIsBrokenForItsClient(t *testing.T) {
	get := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "half")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	for range 2 {
		if body, err := io.ReadAll(get(t.Context()).Body); err == nil {
			t.Errorf("%q passed for a whole body", body)
		}
	}
}

func TestTrailersPassThrough(t *testing.T) {
	get := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		addFields(w.Header(), []string{"Trailer: Sum", forAMinute})
		fmt.Fprint(w, "body")
		w.Header().Set("Sum", "42")
	})
	for range 2 {
		response := get(t.Context())
		if _, err := io.ReadAll(response.Body); err != nil || response.Trailer.Get("Sum") != "42" {
			t.Errorf("got trailer %v, %v", response.Trailer, err)
		}
	}
}

func TestInterimResponsesReachTheirOwnClientAndAreNotStored(t *testing.T) {
	get := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", "</a.css>")
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Del("Link")
		w.Header().Set("Cache-Control", "max-age=60")
	})
	var hints []string
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(status int, h textproto.MIMEHeader) error {
			hints = append(hints, fmt.Sprint(status, h["Link"]))
			return nil
		},
	})
	for range 2 {
		if response := get(ctx); response.StatusCode != http.StatusOK || response.Header.Get("Link") != "" {
			t.Errorf("got %s, %v", response.Status, response.Header)
		}
	}
	if !slices.Equal(hints, []string{"103 [</a.css>]"}) {
		t.Errorf("got interim responses %q, want one", hints)
	}
}

func TestAnUpgradeTakesOverTheConnection(t *testing.T) {
	get := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := w.(http.Hijacker).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		line, _ := buffered.ReadString('\n')
		fmt.Fprint(conn, line)
	})
	tunnel := get(t.Context(), "Connection: Upgrade", "Upgrade: echo").Body.(io.ReadWriter)
	fmt.Fprintln(tunnel, "ping")
	if echo, err := io.ReadAll(tunnel); string(echo) != "ping\n" {
		t.Errorf("got %q, %v", echo, err)
	}
}
