package proxy_test

import (
	"flag"
	"fmt"
	"log"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/corral/corral/cmd/corral/internal/proxy"
	"github.com/corral/corral/httpcache"
)

var seeds = flag.Int("seeds", defaultSeeds(), "how many scenarios each differential test runs")

func defaultSeeds() int {
	if os.Getenv("CORRAL_TEST_LONG") != "" {
		return 1000
	}
	return 250
}

// scripted is an origin that acts out the present scenario.
type scripted struct {
	mu       sync.Mutex
	scenario *scenario
	received []received
}

func (o *scripted) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	o.mu.Lock()
	s := o.scenario
	o.mu.Unlock()
	s.respond(w, r, func(got received) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.received = append(o.received, got)
	})
}

func (o *scripted) play(t *testing.T, s *scenario, addr string) (answer, []received) {
	o.mu.Lock()
	o.scenario, o.received = s, nil
	o.mu.Unlock()
	a := s.send(t, addr)
	o.mu.Lock()
	defer o.mu.Unlock()
	return a, o.received
}

func listen(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Config.DisableGeneralOptionsHandler = true
	server.Config.ErrorLog = log.New(t.Output(), "", 0)
	server.Start()
	t.Cleanup(server.Close)
	return server
}

func TestTheMiddlewareChangesOnlyWhatTheDocsList(t *testing.T) {
	cache, err := httpcache.New(httpcache.Options{Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer cache.Close()
	withOuter := func(next http.Handler) string {
		return listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			addFields(w.Header(), []string{"Content-Security-Policy: outer", "Vary: Origin", "X-Outer: 1"})
			next.ServeHTTP(w, r)
		})).Listener.Addr().String()
	}
	origin := new(scripted)
	compareAll(t, origin, withOuter(origin), withOuter(cache.Handler(origin)), false, "HTTP/1.0", "HTTP/1.1", "HTTP/2.0")
}

func TestTheProxyChangesOnlyWhatTheDocsList(t *testing.T) {
	origin := new(scripted)
	server := listen(t, origin)
	p := start(t, nil, func(c *proxy.Config) { c.Origin = server.URL })
	direct, through := server.Listener.Addr().String(), strings.TrimPrefix(p.public, "http://")
	compareAll(t, origin, direct, through, true, "HTTP/1.0", "HTTP/1.1", "HTTP/1.1")
}

func compareAll(t *testing.T, origin *scripted, direct, through string, proxied bool, protos ...string) {
	failures, hits := 0, 0
	for seed := range *seeds {
		s := generate(seed, protos...)
		for round := range 3 { // a load, and then a hit or a pass
			c := comparison{scenario: s, proxied: proxied}
			var asked []received
			c.want, asked = origin.play(t, s, direct)
			c.got, c.received = origin.play(t, s, through)
			if c.asked = asked[0]; len(c.received) == 0 {
				hits++
			}
			if problem := c.problem(); problem != "" {
				t.Errorf("seed %d, round %d: %s\n%+v", seed, round, problem, *s)
				failures++
				break
			}
		}
		if failures == 10 {
			return
		}
	}
	if hits < *seeds/5 {
		t.Errorf("only %d requests were answered from the cache", hits)
	}
}

// A comparison is one request, made without the cache and with it.
type comparison struct {
	*scenario
	proxied   bool
	want, got answer
	asked     received   // without the cache
	received  []received // with it
	forOthers int        // how many of those were made without the client's cookie
}

func (c *comparison) cacheStatusHas(text string) bool {
	return strings.Contains(c.got.Header.Get("Cache-Status"), text)
}

func (c *comparison) dropRequestFields(names ...string) {
	for _, r := range append(c.received, c.asked) {
		for _, name := range names {
			r.Header.Del(name)
		}
	}
}

func (c *comparison) dropResponseFields(names ...string) {
	for _, name := range names {
		c.want.Header.Del(name)
		c.got.Header.Del(name)
	}
}

// differences are those that are allowed, under their names in docs/http-caching.md. Each removes itself from a
// comparison.
var differences = []struct {
	name  string
	allow func(c *comparison)
}{
	{"Failures", func(c *comparison) {
		failing := c.Status >= 500 || (c.Status != 0 && c.Framing == "broken")
		switch {
		case !failing:
		case c.cacheStatusHas("detail=failed") && c.got.Status == http.StatusBadGateway && c.Framing == "broken",
			c.cacheStatusHas("detail=backoff") && c.got.Status >= 500,
			c.want.Broken && c.got.Broken,
			// Only a chunked body shows that it was broken off.
			c.Framing == "broken" && (c.Proto == "HTTP/1.0" || c.Method == http.MethodHead || c.Status == 204):
			c.got = c.want
		}
	}},
	{"Conditions", func(c *comparison) {
		h := c.header()
		conditional := len(h["Range"])+len(h["If-None-Match"])+len(h["If-Match"])+len(h["If-Modified-Since"]) > 0
		if !conditional || !c.isRead() || c.Upload != "" {
			return
		}
		switch status := c.got.Status; {
		case c.Status == http.StatusOK && slices.Contains([]int{206, 304, 412, 416}, status), // the origin ignores them
			status == http.StatusNotModified && c.want.Status == http.StatusOK && len(h["If-Modified-Since"]) > 0:
			c.got = c.want
		case status == c.want.Status && status >= http.StatusMultipleChoices && c.Status == 0:
			c.dropResponseFields("Content-Type", "Content-Encoding", "Content-Length", "Last-Modified", "Accept-Ranges")
		case status == c.want.Status && (len(h["Range"])+len(h["If-Match"]) > 0):
			c.dropResponseFields("Accept-Ranges")
		}
	}},
	{"Loads", func(c *comparison) {
		if !c.isRead() || c.Upload != "" {
			return
		}
		cookie := "" // only a public response is loaded without it
		if slices.Contains(c.ResponseFields, "Cache-Control: "+public) {
			cookie = "Cookie"
		}
		for i := range c.received {
			r := &c.received[i]
			if r.Header.Get("Cookie") != c.asked.Header.Get("Cookie") {
				c.forOthers++
			}
			r.Method = strings.Replace(r.Method, http.MethodGet, c.Method, 1)
			for _, name := range []string{
				"Range", "If-Range", "If-Match", "If-None-Match", "If-Modified-Since", "Accept-Encoding", cookie,
			} {
				if r.Header[name] = c.asked.Header[name]; r.Header[name] == nil {
					delete(r.Header, name)
				}
			}
		}
	}},
	{"Interim responses", func(c *comparison) {
		// With no request of its own there are none, and a request that is sent again has its own.
		if own := len(c.received) - c.forOthers; own != 1 && len(c.got.Interim) == own*len(c.want.Interim) {
			c.got.Interim = c.want.Interim
		}
	}},
	{"Forwarding fields", func(c *comparison) {
		c.dropRequestFields("X-Forwarded-For")
		if c.proxied {
			c.dropRequestFields("X-Forwarded-Proto", "X-Forwarded-Host", "Via")
			c.dropResponseFields("Via")
		}
	}},
	{"Framing", func(c *comparison) {
		c.dropResponseFields("Connection", "Keep-Alive", "Trailer") // the last stays in a header that no trailer can follow
		stated := c.Framing == "length" && c.Status != 0
		if !stated && (c.want.Header["Content-Length"] == nil || c.got.Header["Content-Length"] == nil) {
			c.dropResponseFields("Content-Length")
		}
		if c.proxied && c.Upload == "" {
			c.dropRequestFields("Content-Length")
		}
	}},
	{"Added fields", func(c *comparison) { c.dropResponseFields("Age", "Cache-Status", "Date") }},
}

func (c *comparison) problem() string {
	for _, d := range differences {
		d.allow(c)
	}
	for _, got := range c.received {
		if got, want := fmt.Sprintf("%q", got), fmt.Sprintf("%q", c.asked); got != want {
			return fmt.Sprintf("the origin got\n%s, not\n%s", got, want)
		}
	}
	if c.got.Body != c.want.Body {
		return fmt.Sprintf("the client got %d with %.40q, not %d with %.40q",
			c.got.Status, c.got.Body, c.want.Status, c.want.Body)
	}
	show := func(a answer) string {
		maps.DeleteFunc(a.Trailer, func(_ string, values []string) bool { return values == nil })
		return fmt.Sprintf("%v %d %q %q broken: %v", a.Interim, a.Status, a.Header, a.Trailer, a.Broken)
	}
	if got, want := show(c.got), show(c.want); got != want {
		return fmt.Sprintf("the client got\n%s, not\n%s", got, want)
	}
	return ""
}

func TestTheDocsListEachDifferenceThatIsAllowed(t *testing.T) {
	docs, err := os.ReadFile("../../../../docs/http-caching.md")
	must(t, err)
	for _, d := range differences {
		if !strings.Contains(string(docs), "\n| "+d.name+" |") {
			t.Errorf("docs/http-caching.md has no row for %q", d.name)
		}
	}
}
