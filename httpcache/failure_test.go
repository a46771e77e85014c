package httpcache_test

import (
	"context"
	"database/sql"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

// onStore runs a test on two instances, with the store that they share and the key of the record of "/".
func onStore(t *testing.T, test func(s *site, shared store.Store, key string)) {
	synctest.Test(t, func(t *testing.T) {
		s, shared := &site{T: t}, memstore.New()
		for range 2 {
			cache := newCache(t, httpcache.Options{Name: "site", Store: shared, Logger: slog.New(slog.DiscardHandler)})
			s.handlers = append(s.handlers, cache.Handler(http.HandlerFunc(s.serve)))
		}
		test(s, shared, record.NamesOf("site").EntryKey("http://example.com/"))
	})
}

func storedFailure(s *site, shared store.Store, key string) string {
	s.Helper()
	results, err := shared.Get(context.Background(), []string{key})
	must(s.T, err)
	e, err := record.ParseEntry(results[0])
	must(s.T, err)
	return e.Failure.Text
}

func TestStoreHasAFailuresStatusInTheWordsOfEarlierReleasesAndNoMore(t *testing.T) {
	for phrase, origin := range map[string]http.HandlerFunc{
		"origin failed with status 502": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "hunter2", http.StatusBadGateway)
		},
		"origin failed with status 500": func(http.ResponseWriter, *http.Request) {
			panic("hunter2: origin failed with status 504")
		},
	} {
		onStore(t, func(s *site, shared store.Store, key string) {
			s.use(origin)
			status := s.get("/").Code
			s.get("/")
			for range 2 {
				s.get("/").wantStatus(status).wantBody(http.StatusText(status) + "\n")
			}
			s.wantRequests(2)
			if text := storedFailure(s, shared, key); !strings.HasSuffix(text, phrase) || strings.Contains(text, "hunter2") {
				t.Errorf("the store has %q, want it to end in %q", text, phrase)
			}
		})
	}
}

func TestFailureThatAnEarlierReleaseStoredKeepsItsStatus(t *testing.T) {
	onStore(t, func(s *site, shared store.Store, key string) {
		failure := record.Failure{Count: 2, At: clock.Wall(), Wait: time.Minute, Text: "origin failed with status 504"}
		e := record.Entry{Era: 1, Failure: failure}
		_, err := shared.Swap(t.Context(), []store.Swap{{Key: key, Force: true, Value: e.Marshal(), TTL: time.Hour}})
		must(t, err)
		s.get("/").wantStatus(http.StatusGatewayTimeout)
		s.wantRequests(0)
	})
}

func TestHandlerThatPanicsWithNotFoundHasFailed(t *testing.T) {
	for _, err := range []error{sql.ErrNoRows, corral.ErrNotFound} {
		onSites(t, httpcache.Options{}, func(s *site) {
			s.use(func(http.ResponseWriter, *http.Request) { panic(err) })
			s.get("/").wantStatus(http.StatusInternalServerError)
			s.answer(http.StatusOK)
			s.get("/").wantStatus(http.StatusOK)
		})
	}
}
