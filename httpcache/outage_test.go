package httpcache_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

// A failingStore fails every call once it is down.
type failingStore struct {
	store.Store
	down atomic.Bool
}

var errStoreDown = errors.New("connection refused")

func (s *failingStore) Get(ctx context.Context, keys []string) ([][]byte, error) {
	if s.down.Load() {
		return nil, errStoreDown
	}
	return s.Store.Get(ctx, keys)
}

func (s *failingStore) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	if s.down.Load() {
		return nil, errStoreDown
	}
	return s.Store.Swap(ctx, swaps)
}

// inOutage runs a test on an instance that has loaded what fill asks for, and lost its store 5 s ago.
func inOutage(t *testing.T, fill, test func(s *site)) {
	synctest.Test(t, func(t *testing.T) {
		failing := &failingStore{Store: memstore.New()}
		cache := newCache(t, httpcache.Options{Name: "site", Store: failing, Logger: slog.New(slog.DiscardHandler)})
		s := &site{T: t}
		s.handlers = append(s.handlers, cache.Handler(http.HandlerFunc(s.serve)))
		fill(s)
		failing.down.Store(true)
		time.Sleep(5 * time.Second)
		test(s)
		time.Sleep(time.Minute) // for loads to end
	})
}

func fillWith(directives string) func(s *site) {
	return func(s *site) {
		s.use(validating("v1", directives))
		s.get("/")
	}
}

func TestWithoutItsStoreAnInstanceSoonAsksTheOriginAgain(t *testing.T) {
	inOutage(t, fillWith("max-age=60"), func(s *site) {
		s.get("/").wantBody("v1").wantField("Cache-Status", "corral; fwd=stale; fwd-status=304; ttl=60")
		s.get("/").wantField("Cache-Status", "corral; hit; ttl=60")
		s.use(validating("v2", "max-age=60"))
		time.Sleep(5 * time.Second)
		s.get("/").wantBody("v2")
	})
}

func TestWithoutItsStoreAnInstanceFailsNoRequestInsideALifetime(t *testing.T) {
	for name, trouble := range map[string]func(s *site){
		"503":           func(s *site) { s.answer(503, "Retry-After: 20") },
		"cacheable 500": func(s *site) { s.answer(500, forAMinute) },
		"429":           func(s *site) { s.answer(429) },
		"panic":         func(s *site) { s.use(func(http.ResponseWriter, *http.Request) { panic("no database") }) },
		"hang":          func(s *site) { s.use(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }) },
	} {
		for _, directives := range []string{"public, max-age=60", "public, max-age=60, must-revalidate"} {
			for _, client := range []string{"Accept: */*", "Cookie: a=#", "Authorization: #"} {
				t.Run(name, func(t *testing.T) {
					inOutage(t, fillWith(directives), func(s *site) {
						loaded := time.Now().Add(-5 * time.Second)
						trouble(s)
						for range 4 {
							for _, got := range s.burst(3, "/", client) {
								got.wantBody("v1").wantField("Cache-Status", "corral; hit; detail=store-down; ttl=0")
							}
							got := s.get("/")
							got.wantField("Age", fmt.Sprint(int(time.Since(loaded).Seconds())))
							time.Sleep(5 * time.Second)
						}
					})
				})
			}
		}
	}
}

func TestAnOutageOfTheStoreLengthensNoLifetime(t *testing.T) {
	for directives, status := range map[string]int{
		"no-cache":                       503,
		"max-age=2, must-revalidate":     503,
		"max-age=2, stale-if-error=3600": 200,
	} {
		inOutage(t, fillWith(directives), func(s *site) {
			s.answer(503)
			got := s.get("/").wantStatus(status)
			if status == 200 {
				got.wantField("Cache-Status", "corral; fwd=stale; detail=stale-if-error; ttl=-3")
			}
		})
	}
}

func TestAResponseThatThereIsNoRoomToLoadAgainIsAHit(t *testing.T) {
	fill := func(s *site) {
		s.answer(200, forAMinute)
		for _, target := range []string{"/a", "/b", "/c"} {
			s.get(target)
		}
	}
	inOutage(t, fill, func(s *site) {
		go s.get("/a")
		go s.get("/b")
		time.Sleep(instant)
		s.get("/c").wantSerial(3).wantWithin(instant).wantField("Cache-Status", "corral; hit; detail=store-down; ttl=0")
		s.wantRequests(5)
	})
}
