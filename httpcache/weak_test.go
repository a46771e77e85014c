package httpcache_test

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/httpcache"
)

func TestASlowClientWhoseBodyHasLeftMemoryGetsTheSameBytesOrABrokenConnection(t *testing.T) {
	const size = 1e6
	for _, test := range []struct {
		name, field, now string
		loadedAgain      bool
		whole            bool
		requests         int
	}{
		{"the cache has it again", "A: 1", "a", true, true, 3},
		{"the cache has it again, for a range", "Range: bytes=0-", "a", true, true, 3},
		{"only the origin has it", "A: 1", "a", false, true, 3},
		{"only the origin has it, for a range", "Range: bytes=0-", "a", false, false, 2},
		{"it has changed", "A: 1", "b", true, false, 4},
	} {
		t.Run(test.name, func(t *testing.T) {
			onSite(t, httpcache.Options{MaxBytes: 8 * size, OriginLag: -1}, 1, func(s *site) {
				serve := func(letter string) {
					s.use(func(w http.ResponseWriter, _ *http.Request) {
						if w.Header().Get("Age") != "" {
							s.Error("the handler was shown a stored header as outer middleware's")
						}
						w.Header().Set("Cache-Control", "max-age=86400")
						fmt.Fprint(w, strings.Repeat(letter, size))
					})
				}
				serve("a")
				s.get("/held")
				s.get("/")
				defer s.download("/held", time.Hour).done.Wait() // which takes all the room that hits have
				time.Sleep(time.Second)
				slow := s.download("/", time.Minute, test.field)
				time.Sleep(time.Second)

				must(s, s.caches[0].PurgeURL(s.Context(), "http://example.com/"))
				serve(test.now)
				if test.loadedAgain {
					s.get("/")
				} else {
					must(s, s.caches[0].Close()) // which empties its memory at once
				}
				time.Sleep(time.Second)
				runtime.GC()

				slow.done.Wait()
				got := slow.Body.String()
				if strings.Trim(got, "a") != "" || (len(got) == size) != test.whole || slow.broken == test.whole {
					s.Errorf("got %d bytes, ending in %q; broken: %v", len(got), got[len(got)-1], slow.broken)
				}
				s.wantRequests(test.requests)
			})
		})
	}
}
