package httpcache_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/store/memstore"
)

func TestAWriteThatMayHaveHappenedLeavesNoOldPage(t *testing.T) {
	for name, write := range map[string]func(w http.ResponseWriter, commit, hangUp func()){
		"its head comes first": func(w http.ResponseWriter, commit, _ func()) {
			w.WriteHeader(http.StatusNoContent)
			commit()
		},
		"a 500": func(w http.ResponseWriter, commit, _ func()) {
			commit()
			w.WriteHeader(http.StatusInternalServerError)
		},
		"a panic": func(_ http.ResponseWriter, commit, _ func()) {
			commit()
			panic(http.ErrAbortHandler)
		},
		"its client hangs up": func(w http.ResponseWriter, commit, hangUp func()) {
			hangUp()
			commit()
			w.WriteHeader(499)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSites(t, httpcache.Options{StaleFor: time.Hour}, func(s *site) {
				var version atomic.Int64
				ctx, hangUp := context.WithCancel(s.Context())
				defer hangUp()
				commit := func() {
					s.get("/").wantBody("0") // a read just before it
					version.Store(1)
				}
				s.use(func(w http.ResponseWriter, r *http.Request) {
					if r.Method == http.MethodPost {
						write(w, commit, hangUp)
						return
					}
					addFields(w.Header(), []string{forAMinute})
					fmt.Fprint(w, version.Load())
				})
				s.get("/")
				func() {
					defer func() { _ = recover() }() // as the server does
					s.send(httptest.NewRequestWithContext(ctx, http.MethodPost, "/", nil))
				}()
				for range s.caches {
					s.get("/").wantBody("1")
				}
			})
		})
	}
}

func TestAWriteIsPurgedBeforeItsHeadGoesOut(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.answer(200, forAMinute)
		s.get("/")
		s.use(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				w.(http.Flusher).Flush()
				s.get("/").wantSerial(3)
			}
		})
		s.do(http.MethodPost, "/")
	})
}

func TestAWriteAfterCloseIsLoggedAsNotPurged(t *testing.T) {
	var log bytes.Buffer
	cache := newCache(t, httpcache.Options{
		Name: "api", Store: memstore.New(), Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	must(t, cache.Close())
	cached := cache.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	cached.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPut, "/a?hunter2", nil))
	if got := log.String(); !strings.Contains(got, "not purged") || strings.Contains(got, "hunter2") {
		t.Errorf("got %q", got)
	}
}

func TestA304ForAnotherResponseRenewsNothing(t *testing.T) {
	const monday, tuesday = "Last-Modified: Mon, 27 Dec 1999 00:00:00 GMT", "Last-Modified: Tue, 28 Dec 1999 00:00:00 GMT"
	for _, test := range []struct {
		before, now string
		renewed     bool
	}{
		{`ETag: "1"`, `ETag: "2"`, false},
		{monday, `ETag: "2"`, false},
		{monday, tuesday, false},
		{`ETag: "1"`, `ETag: W/"1"`, true},
		{`ETag: "1"`, "A: no validator", true},
	} {
		onSites(t, httpcache.Options{}, func(s *site) {
			s.answer(200, forAMinute, test.before)
			s.get("/", "Who: old")
			time.Sleep(2 * time.Minute)
			s.use(func(w http.ResponseWriter, r *http.Request) {
				addFields(w.Header(), []string{forAMinute, test.now})
				if r.Header.Get("If-None-Match")+r.Header.Get("If-Modified-Since") != "" {
					w.WriteHeader(http.StatusNotModified)
					return
				}
				fmt.Fprint(w, "new")
			})
			if got := s.get("/").wantStatus(200); test.renewed {
				got.wantBody("for old").wantField("Cache-Status", "corral; fwd=stale; fwd-status=304; ttl=60")
			} else {
				got.wantBody("new").wantField("Cache-Status", "corral; fwd=miss; stored; ttl=60")
			}
		})
	}
}
