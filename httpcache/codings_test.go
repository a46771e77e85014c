package httpcache_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/httpcache"
)

// compressing is an origin that answers in the first of its codings that the request offers.
func compressing(directives string, codings ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		addFields(w.Header(), []string{directives, "Vary: Accept-Encoding, Lang"})
		for _, coding := range codings {
			if strings.Contains(r.Header.Get("Accept-Encoding"), coding) {
				w.Header().Set("Content-Encoding", coding)
				break
			}
		}
	}
}

func TestAResponseServesEveryClientThatItsCodingSuits(t *testing.T) {
	for _, test := range []struct {
		origin        []string
		first, second string
		shared        bool
	}{
		{[]string{"gzip"}, "gzip", "gzip, deflate, br, zstd", true},
		{[]string{"gzip"}, "gzip, deflate, br", "gzip", true},
		{[]string{"gzip"}, "gzip", "br", false},
		{[]string{"gzip"}, "gzip", "identity", false},
		{[]string{"br", "gzip"}, "gzip, br", "br, zstd", true},
		{[]string{"br", "gzip"}, "gzip, br", "gzip, br;q=0", false},
		{nil, "gzip, br", "gzip", true},
		{nil, "gzip", "identity", true},
		{nil, "gzip", "gzip, br", false},
		{nil, "identity", "gzip", false},
	} {
		for _, lang := range []string{"first", "in a slot"} {
			onSite(t, httpcache.Options{}, 1, func(s *site) {
				s.use(compressing(forAMinute, test.origin...))
				s.get("/", "Lang: first", "Accept-Encoding: "+test.first)
				s.get("/", "Lang: "+lang, "Accept-Encoding: "+test.first)
				shared := s.get("/", "Lang: "+lang, "Accept-Encoding: "+test.second).took < instant
				// Only clients that accept gzip are sure to look in the same slots.
				inSameSlots := lang == "first" || strings.HasPrefix(test.second, "gzip")
				if shared != test.shared && (shared || inSameSlots) {
					s.Errorf("%+v, %s: shared: %v", test, lang, shared)
				}
			})
		}
	}
}

func TestFourSpellingsOfAcceptEncodingCostOneLoadForEachPage(t *testing.T) {
	spellings := []string{"gzip, deflate, br, zstd", "gzip, deflate, br", "gzip, deflate", "gzip"}
	onSites(t, httpcache.Options{}, func(s *site) {
		s.use(compressing("Cache-Control: max-age=86400", "gzip"))
		random, pages := rand.New(rand.NewPCG(1, 1)), map[string]bool{}
		for range 1000 {
			page := fmt.Sprint("/", random.IntN(100))
			pages[page] = true
			s.get(page, "Accept-Encoding: "+spellings[random.IntN(4)]).wantField("Content-Encoding", "gzip")
		}
		s.wantRequests(len(pages))
	})
}

func TestARefreshByANarrowerClientKeepsTheResponseForTheOthers(t *testing.T) {
	onSites(t, httpcache.Options{StaleFor: time.Hour}, func(s *site) {
		s.use(compressing(forAMinute))
		s.get("/", "Accept-Encoding: gzip, br")
		time.Sleep(2 * time.Minute)
		s.get("/").wantSerial(1)
		time.Sleep(time.Second)
		s.get("/", "Accept-Encoding: gzip, br").wantSerial(2).wantWithin(instant)
	})
}

func TestARefreshNeverGivesItsOwnClientACodingThatItCannotRead(t *testing.T) {
	for _, directives := range []string{forAMinute, "Cache-Control: private"} {
		onSites(t, httpcache.Options{StaleIfError: time.Hour}, func(s *site) {
			s.use(compressing(forAMinute, "gzip"))
			s.get("/", "Accept-Encoding: gzip, br")
			time.Sleep(2 * time.Minute)
			s.use(compressing(directives, "br", "gzip"))
			s.get("/", "Accept-Encoding: gzip").wantField("Content-Encoding", "gzip")
		})
	}
}
