package httpcache_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/httpcache"
)

func TestBodiesPastTheBudgetStreamThroughUnkeptAndAreCounted(t *testing.T) {
	const size = 1 << 20
	body := strings.Repeat("x", size)
	onSite(t, httpcache.Options{MaxBufferBytes: 3 * size}, 1, func(s *site) {
		s.use(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Cache-Control", "max-age=600")
			fmt.Fprint(w, body)
			time.Sleep(time.Second)
		})
		var clients []*download
		for i := range 10 {
			clients = append(clients, s.download(fmt.Sprint("/", i), 0))
			time.Sleep(time.Millisecond)
		}
		for _, d := range clients {
			d.want(s, body, soon)
		}
		if got := s.caches[0].NotShared()["buffer-full"]; got != 7 {
			s.Errorf("%d responses found no room, want 7", got)
		}
		s.get("/0").wantSerial(1)
		s.get("/9") // there is room again, which this finds out
		s.get("/9")
		s.get("/9").wantWithin(instant)
	})
}

// sized is an origin whose body is the last digit of its serial, as many times as the query says. After the first 8 KB
// it pauses.
func sized(pause time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.RawQuery)
		serial := w.Header().Get("Serial")
		body := strings.Repeat(serial[len(serial)-1:], size)
		w.Header().Set("Cache-Control", "max-age=600, stale-while-revalidate=600")
		fmt.Fprint(w, body[:8000])
		time.Sleep(pause)
		fmt.Fprint(w, body[8000:])
	}
}

func TestStalledClientsOfEndedLoadsLeaveTheBudgetToOthers(t *testing.T) {
	onSite(t, httpcache.Options{MaxBufferBytes: 2 << 20}, 1, func(s *site) {
		s.use(sized(time.Second))
		var stalled []*download
		for i := range 5 {
			stalled = append(stalled, s.download(fmt.Sprintf("/%d?1000000", i), time.Hour))
			time.Sleep(2 * time.Second)
		}
		for i, d := range stalled {
			s.get(fmt.Sprintf("/%d?1000000", i)).wantSerial(i + 1)
			defer d.want(s, strings.Repeat(fmt.Sprint(i+1), 1e6), soon)
		}
	})
}

func TestAHerdSharesOneBodyWhileOtherLoadsFillTheBudget(t *testing.T) {
	onSite(t, httpcache.Options{MaxBufferBytes: 1 << 20}, 1, func(s *site) {
		s.use(func(w http.ResponseWriter, r *http.Request) { sized(0)(w, r); time.Sleep(time.Minute) })
		defer s.download("/file?1080000", 0).done.Wait()
		time.Sleep(time.Second)
		s.use(sized(time.Second))
		var herd []*download
		for i := range 20 {
			herd = append(herd, s.download("/page?200000", time.Duration(i)*time.Millisecond))
		}
		for _, d := range herd {
			d.want(s, strings.Repeat("2", 200_000), soon)
		}
		s.wantRequests(2)
	})
}

func TestWhileSlowClientsHoldHalfOfMaxBytesNewLargeBodiesAreNotKept(t *testing.T) {
	for _, pause := range []time.Duration{0, time.Second} { // they get a stored body, or a stream
		onSite(t, httpcache.Options{MaxBytes: 16e6}, 1, func(s *site) {
			s.use(sized(pause))
			var slow []*download
			for i := range 12 {
				for range 2 { // who count once, or the limit would be reached sooner
					slow = append(slow, s.download(fmt.Sprintf("/%d?1000000", i), 5*time.Minute))
				}
				time.Sleep(2 * time.Second)
				// A stream is counted only at its end.
				if full := s.caches[0].NotShared()["buffer-full"] > 0; pause == 0 && full != (i >= 8) {
					s.Errorf("with %d bodies being sent, one more found no room: %v", i, full)
				}
			}
			kept := func(target string) bool {
				s.get(target)
				s.get(target)
				return strings.Contains(s.get(target).Header().Get("Cache-Status"), "hit")
			}
			if large, small := kept("/large?300000"), kept("/small?200000"); large || !small {
				s.Errorf("kept a large body: %v; a small one: %v", large, small)
			}
			for _, d := range slow {
				d.done.Wait()
			}
			if !kept("/large?300000") {
				s.Error("the room was not given back")
			}
		})
	}
}

func TestSlowClientsDoNotStopARefresh(t *testing.T) {
	onSite(t, httpcache.Options{MaxBytes: 16e6, OriginLag: -1}, 1, func(s *site) {
		s.use(sized(0))
		for range 8 { // each holds a body that was purged
			must(s, s.caches[0].PurgeURL(s.Context(), "http://example.com/?1000000"))
			defer s.download("/?1000000", time.Hour).done.Wait()
			time.Sleep(time.Second)
		}
		time.Sleep(11 * time.Minute)
		s.get("/?1000000").wantSerial(8)
		time.Sleep(time.Second)
		s.get("/?1000000").wantSerial(9).wantWithin(instant)
	})
}
