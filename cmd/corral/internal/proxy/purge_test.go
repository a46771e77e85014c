package proxy_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/cmd/corral/internal/proxy"
	"github.com/corral/corral/internal/testserver"
)

// purgeByMethod sends the admin listener a PURGE for the public listener's host.
func (p running) purgeByMethod(target string, fields ...string) (status int) {
	p.Helper()
	r, err := http.NewRequestWithContext(p.Context(), "PURGE", p.admin+target, nil)
	must(p, err)
	r.Host = strings.TrimPrefix(p.public, "http://")
	addFields(r.Header, fields)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(r)
	must(p, err)
	response.Body.Close()
	return response.StatusCode
}

func TestTheAdminListenerTakesPURGEForAURLOrAPrefix(t *testing.T) {
	pages := []string{"/", "/blog/", "/blog/post", "/blog/post?a=1", "/blog/post/feed", "/blog//odd", "/metrics"}
	blog := "/blog/ /blog/post /blog/post?a=1 /blog/post/feed /blog//odd"
	for target, want := range map[string]string{
		"/blog/post":     "/blog/post",
		"/blog/post?a=1": "/blog/post?a=1",
		"/blog//odd":     "/blog//odd",
		"/metrics":       "/metrics",
		"/blog/post/*":   "/blog/post/feed",
		"/blog/post?.*":  "/blog/post /blog/post?a=1 /blog/post/feed",
		"/blog/.*":       blog,
		"/blog/po*":      blog,
		"/.*":            strings.Join(pages, " "),
		"/blog/%2A":      "",
	} {
		p, before := start(t, counting()), map[string]string{}
		for _, page := range pages {
			before[page] = p.call(200, "GET", p.public+page)
		}
		if got := p.purgeByMethod(target); got != http.StatusOK {
			t.Errorf("%s: got status %d", target, got)
		}
		var purged []string
		for _, page := range pages {
			if p.call(200, "GET", p.public+page) != before[page] {
				purged = append(purged, page)
			}
		}
		if got := strings.Join(purged, " "); got != want {
			t.Errorf("%s purged %q, want %q", target, got, want)
		}
	}
}

func TestAPURGEThatIsRefusedPurgesNothingAndSaysSo(t *testing.T) {
	p := start(t, counting(), func(c *proxy.Config) {
		c.AdminToken = "secret"
		c.Cache.Pass = func(r *http.Request) bool { return r.URL.Path == "/own" }
	})
	const token = "Authorization: Bearer secret"
	p.call(200, "GET", p.public+"/a/b")
	for _, test := range []struct {
		want   int
		target string
		fields []string
	}{
		{401, "/a/b", nil},
		{403, "/a/b", []string{token, "Origin: http://other.test"}},
		{400, "/a/(.*)", []string{token}},
		{400, "/.*/b.*", []string{token}},
	} {
		if got := p.purgeByMethod(test.target, test.fields...); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
	for _, method := range []string{"PURGE", "BAN"} {
		if got := p.call(405, method, p.public+"/a/b"); !strings.Contains(got, "admin listener") {
			t.Errorf("%s got %q", method, got)
		}
	}
	if got := p.call(200, "GET", p.public+"/a/b"); got != "1" {
		t.Errorf("got response %s, want the first", got)
	}
	if got := p.call(200, "PURGE", p.public+"/own"); got != "2" {
		t.Errorf("on a route that passes, got %q", got)
	}
}

func TestAWriteWhoseClientHangsUpIsPurgedOnceTheOriginHasEnded(t *testing.T) {
	for _, headFirst := range []bool{false, true} {
		var version atomic.Int64
		arrived, commit := make(chan struct{}), make(chan struct{})
		p := start(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				w.Header().Set("Cache-Control", "max-age=600")
				fmt.Fprint(w, version.Load())
				return
			}
			close(arrived)
			for running := true; running; {
				if headFirst { // and progress, which a client that has gone cannot take
					fmt.Fprint(w, strings.Repeat(".", 10_000))
					w.(http.Flusher).Flush()
				}
				select {
				case <-commit:
					running = false
				case <-time.After(time.Millisecond):
				}
			}
			version.Store(1)
		})
		conn := p.dial("POST / HTTP/1.1\r\nHost: " + strings.TrimPrefix(p.public, "http://") + "\r\n\r\n")
		<-arrived
		if headFirst {
			_, err := bufio.NewReader(conn).ReadString('\n')
			must(t, err)
		}
		conn.Close()
		for range 50 { // time for the proxy to notice
			p.call(200, "GET", p.public)
		}
		close(commit)
		testserver.Await(t, "the new page is served", func() bool { return p.call(200, "GET", p.public) == "1" })
	}
}

func TestAnEventStreamEndsWhenTheClientOfItsWriteHangsUp(t *testing.T) {
	ended := make(chan struct{})
	p := start(t, func(w http.ResponseWriter, r *http.Request) {
		defer close(ended)
		w.Header().Set("Content-Type", "text/event-stream")
		for r.Context().Err() == nil {
			fmt.Fprint(w, "data: more\n\n")
			w.(http.Flusher).Flush()
		}
	}, func(c *proxy.Config) { c.Cache.LoadTimeout = time.Hour })
	conn := p.dial("POST / HTTP/1.1\r\nHost: shop.test\r\n\r\n")
	_, err := io.ReadFull(conn, make([]byte, 1000))
	must(t, err)
	conn.Close()
	select {
	case <-ended:
	case <-time.After(time.Minute):
		t.Fatal("the origin is still sending")
	}
}

func TestAWriteThatNeverReachedTheOriginLeavesTheResponse(t *testing.T) {
	p := start(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=600")
		w.Header().Set("Connection", "close") // a write that finds an old connection may have been sent
	})
	p.call(200, "GET", p.public)
	p.origin.Close()
	p.call(502, "POST", p.public)
	p.call(200, "GET", p.public)
}

func TestAWriteOnWhichTheOriginHangsUpIsPurged(t *testing.T) {
	pages := counting()
	p := start(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			panic(http.ErrAbortHandler)
		}
		pages(w, r)
	})
	p.call(200, "GET", p.public)
	p.call(502, "POST", p.public)
	if got := p.call(200, "GET", p.public); got != "2" {
		t.Errorf("got response %s, want the second", got)
	}
}
