package proxy_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/corral/corral"
	"github.com/corral/corral/cmd/corral/internal/proxy"
	"github.com/corral/corral/corralotel"
	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/memstore"
)

type running struct {
	*testing.T
	public, admin string // URLs
	origin        *httptest.Server
}

func configFor(t *testing.T, origin string) proxy.Config {
	return proxy.Config{
		Origin: origin, Listen: testserver.FreeAddr(t), Admin: testserver.FreeAddr(t),
		Cache:       httpcache.Options{Name: "shop", LoadTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)},
		ReadTimeout: time.Minute, StallTimeout: time.Minute,
	}
}

func start(t *testing.T, origin http.HandlerFunc, adjust ...func(*proxy.Config)) running {
	t.Helper()
	server := httptest.NewServer(origin)
	t.Cleanup(server.Close)
	config := configFor(t, server.URL)
	for _, f := range adjust {
		f(&config)
	}
	p, err := proxy.Listen(config)
	must(t, err)
	served := make(chan error)
	go func() { served <- p.Serve(t.Context()) }()
	t.Cleanup(func() { must(t, <-served) })
	return running{t, "http://" + config.Listen, "http://" + config.Admin, server}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// call makes a request with fields given as name, value, and returns the body if the status is as wanted.
func (p running) call(want int, method, target string, fields ...string) string {
	p.Helper()
	r, err := http.NewRequestWithContext(p.Context(), method, target, nil)
	must(p, err)
	for i := 0; i < len(fields); i += 2 {
		r.Header.Add(fields[i], fields[i+1])
	}
	response, err := (&http.Transport{DisableCompression: true, DisableKeepAlives: true}).RoundTrip(r)
	must(p, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(p, err)
	if response.StatusCode != want {
		p.Fatalf("%s %s: got %s %q, want %d", method, target, response.Status, body, want)
	}
	return string(body)
}

// dial sends raw bytes to the proxy.
func (p running) dial(request string) net.Conn {
	p.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(p.public, "http://"))
	must(p, err)
	p.Cleanup(func() { conn.Close() })
	must(p, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, request)
	must(p, err)
	return conn
}

// counting is an origin whose cacheable responses are numbered.
func counting() http.HandlerFunc {
	var serial atomic.Int64
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=600, stale-while-revalidate=600")
		w.Header().Set("Surrogate-Key", "red")
		fmt.Fprint(w, serial.Add(1))
	}
}

func TestTheOriginHearsOfTheClientOnlyFromThoseItTrusts(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Host, " ", r.RequestURI, " ", r.Header["X-Forwarded-For"], r.Header["X-Forwarded-Proto"],
			r.Header["X-Forwarded-Host"], r.Header["Accept-Encoding"])
	}
	for want, adjust := range map[string]func(*proxy.Config){
		"HOST /a%2Fb?c;d [127.0.0.1] [http] [HOST] []":            func(*proxy.Config) {},
		"inner /a%2Fb?c;d [127.0.0.1] [http] [HOST] []":           func(c *proxy.Config) { c.OriginHost = "inner" },
		"HOST /a%2Fb?c;d [192.0.2.1, 127.0.0.1] [https] [out] []": func(c *proxy.Config) { c.Cache.TrustForwarded = true },
	} {
		p := start(t, echo, adjust)
		want = strings.ReplaceAll(want, "HOST", strings.TrimPrefix(p.public, "http://"))
		for _, method := range []string{"GET", "POST"} {
			got := p.call(200, method, p.public+"/a%2Fb?c;d",
				"X-Forwarded-For", "192.0.2.1", "X-Forwarded-Proto", "https", "X-Forwarded-Host", "out")
			if got != want {
				t.Errorf("%s: the origin got %s, want %s", method, got, want)
			}
		}
	}
}

func TestAClientCannotTakeTheLanguageOffALoadByNamingItInConnection(t *testing.T) {
	p := start(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=600")
		w.Header().Set("Vary", "Accept-Language")
		fmt.Fprint(w, r.Header.Get("Accept-Language"))
	}, func(c *proxy.Config) { c.Cache.Languages = []string{"de", "en"} })
	p.call(200, "GET", p.public, "Connection", "Accept-Language")
	if got := p.call(200, "GET", p.public, "Accept-Language", "de-DE"); got != "de" {
		t.Errorf("a German reader got the page for %q", got)
	}
}

func TestADeadOriginIs502AndASlowOne504(t *testing.T) {
	dead := start(t, counting())
	dead.origin.Close()
	slow := start(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		func(c *proxy.Config) { c.Cache.LoadTimeout = 50 * time.Millisecond })
	for _, method := range []string{"GET", "GET", "GET", "GET", "POST"} { // enough to back off
		dead.call(502, method, dead.public)
		slow.call(504, method, slow.public)
	}
}

func TestABodyThatTheOriginCutsShortIsNotStored(t *testing.T) {
	var whole atomic.Bool
	p := start(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
		fmt.Fprint(w, "half")
		w.(http.Flusher).Flush()
		if !whole.Swap(true) {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, " and half")
	})
	p.call(502, "GET", p.public)
	if got := p.call(200, "GET", p.public); got != "half and half" {
		t.Errorf("got %q", got)
	}
}

func TestAnHTTP10ClientCanTellABrokenBodyFromAWholeOne(t *testing.T) {
	p := start(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", r.URL.RawQuery)
		fmt.Fprint(w, strings.Repeat("x", 8192))
		w.(http.Flusher).Flush()
		if time.Sleep(200 * time.Millisecond); r.URL.Path == "/broken" {
			panic(http.ErrAbortHandler)
		}
	})
	for _, target := range []string{"/broken?max-age=60", "/broken?private", "/whole?max-age=60", "/whole?private"} {
		for range 2 { // a private response is loaded, and then passes
			response, err := http.ReadResponse(bufio.NewReader(p.dial("GET "+target+" HTTP/1.0\r\nHost: a\r\n\r\n")), nil)
			if err == nil {
				_, err = io.ReadAll(response.Body)
			}
			whole := err == nil && response.StatusCode == http.StatusOK
			if whole != strings.HasPrefix(target, "/whole") {
				t.Errorf("%s looks whole: %v; %v", target, whole, err)
			}
		}
	}
}

func TestAnUpgradeIsTunnelled(t *testing.T) {
	p := start(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		line, _ := buffered.ReadString('\n')
		fmt.Fprint(conn, line)
	}, func(c *proxy.Config) { c.AccessLog = true })
	conn := p.dial("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
	in := bufio.NewReader(conn)
	_, err := http.ReadResponse(in, nil)
	must(t, err)
	fmt.Fprintln(conn, "ping")
	if echo, err := in.ReadString('\n'); echo != "ping\n" {
		t.Errorf("got %q, %v", echo, err)
	}
}

func TestClientsThatTakeTooMuchAreDropped(t *testing.T) {
	t.Run("a large header", func(t *testing.T) {
		p := start(t, counting())
		p.call(431, "GET", p.public, "Large", strings.Repeat("x", 80<<10))
	})
	t.Run("an unfinished header", func(t *testing.T) {
		p := start(t, counting(), func(c *proxy.Config) { c.ReadTimeout = 50 * time.Millisecond })
		_, err := io.ReadAll(p.dial("GET / HTTP/1.1\r\n"))
		must(t, err)
	})
	t.Run("an unread response", func(t *testing.T) {
		ctx, dropped := context.WithTimeout(t.Context(), time.Minute)
		defer dropped()
		p := start(t, func(w http.ResponseWriter, _ *http.Request) {
			defer dropped()
			for chunk := make([]byte, 64<<10); ctx.Err() == nil; {
				if _, err := w.Write(chunk); err != nil {
					return
				}
			}
		}, func(c *proxy.Config) { c.StallTimeout = 50 * time.Millisecond })
		p.dial("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
		if <-ctx.Done(); ctx.Err() != context.Canceled {
			t.Error("the origin is still sending")
		}
	})
}

func TestTheAdminListenerPurgesByURLPrefixTagAndAllHardAndSoft(t *testing.T) {
	p := start(t, counting(), func(c *proxy.Config) { c.Cache.OriginLag = -1 })
	page := p.public + "/a?b=1&c=2"
	for _, what := range []string{
		"url=" + url.QueryEscape(page), "prefix=" + p.public + "/a", "tag=blue&tag=red", "all=true",
	} {
		before := p.call(200, "GET", page)
		p.call(200, "POST", p.admin+"/purge?"+what)
		after := p.call(200, "GET", page)
		if after == before {
			t.Errorf("%s purged nothing", what)
		}
		p.call(200, "POST", p.admin+"/purge?soft=true&"+what)
		if p.call(200, "GET", page) != after {
			t.Errorf("%s, soft, left nothing stale to serve", what)
		}
		for deadline := time.Now().Add(time.Minute); p.call(200, "GET", page) == after; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%s, soft, caused no refresh", what)
			}
		}
	}
}

func TestOnlyAWellFormedPurgeFromAnOperatorPurges(t *testing.T) {
	p := start(t, counting(), func(c *proxy.Config) { c.AdminToken = "secret" })
	p.call(200, "GET", p.public)
	all, token := p.admin+"/purge?all=true", []string{"Authorization", "Bearer secret"}

	p.call(401, "POST", all)
	p.call(401, "POST", all, "Authorization", "Bearer secre")
	p.call(401, "GET", p.admin+"/metrics")
	p.call(401, "GET", p.admin+"/top")
	p.call(200, "GET", p.admin+"/healthz")
	p.call(405, "GET", all, token...)
	p.call(403, "POST", all, append(token, "Origin", p.admin)...)
	p.call(403, "POST", all, append(token, "Sec-Fetch-Site", "same-origin")...)
	for query, cause := range map[string]string{
		"": "say what", "all=false": "say what", "tag=": "empty", "tag=red&url=/a": "absolute",
		"prefix=/a": "absolute", "prefix=http://a/*": "wildcard", "all=true&soft=maybe": "soft", "all=true&sfot=true": "sfot",
	} {
		if got := p.call(400, "POST", p.admin+"/purge?"+query, token...); !strings.Contains(got, cause) {
			t.Errorf("%q got %q, want a word about %q", query, got, cause)
		}
	}
	// On the public listener these are the origin's paths.
	for i, path := range []string{"/purge?all=true", "/metrics", "/healthz"} {
		if got := p.call(200, "POST", p.public+path, token...); got != fmt.Sprint(i+2) {
			t.Errorf("%s got %q", path, got)
		}
	}
	if got := p.call(200, "GET", p.public); got != "1" {
		t.Error("something was purged")
	}
}

func TestMetricsCarryTheName(t *testing.T) {
	p := start(t, counting())
	for _, method := range []string{"GET", "GET", "GET", "POST"} {
		p.call(200, method, p.public)
	}
	p.call(405, "PURGE", p.public)
	got := p.call(200, "GET", p.admin+"/metrics")
	for _, want := range []string{
		`corral_reads_total{cache="shop",outcome="hit"} 2`,
		`corral_proxy_origin_requests_total{cache="shop",result="2xx"} 2`,
		`corral_proxy_not_shared_total{cache="shop",reason="method"} 1`,
		`corral_proxy_responses_total{cache="shop",status="200"} 4`,
		`corral_proxy_responses_total{cache="shop",status="405"} 1`,
		`corral_proxy_reloads_total{cache="shop",result="failed"} 0`,
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %s in:\n%s", want, got)
		}
	}
}

func TestEveryMetricInTheDocsAndTheAlertsIsExported(t *testing.T) {
	p := start(t, counting(), func(c *proxy.Config) {
		c.Cache.Store = memstore.New()
		c.Cache.Limiter = corral.NewLimiter(8)
	})
	p.call(200, "GET", p.public)
	exported := p.call(200, "GET", p.admin+"/metrics")
	for _, file := range []string{"production.md", "http-operations.md", "alerts.yml"} {
		names := metricsIn(t, file)
		names = slices.DeleteFunc(names, isFeedMetric) // the proxy has no feed
		wantExported(t, exported, file, names)
	}
}

func TestEveryFeedMetricInTheDocsAndTheAlertsIsExported(t *testing.T) {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	must(t, err)
	observer, err := corralotel.New(corralotel.Options{MeterProvider: sdk.NewMeterProvider(sdk.WithReader(reader))})
	must(t, err)
	closed := observer.OpenFeed("shop", func() corral.FeedStats {
		return corral.FeedStats{RetainedWAL: 1, MaxRetainedWAL: 2} // neither is reported while 0
	})
	defer closed()
	response := httptest.NewRecorder()
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))

	for _, file := range []string{"production.md", "alerts.yml"} {
		names := metricsIn(t, file)
		names = slices.DeleteFunc(names, func(name string) bool { return !isFeedMetric(name) })
		wantExported(t, response.Body.String(), file, names)
	}
}

func isFeedMetric(name string) bool { return strings.HasPrefix(name, "corral_feed_") }

// metricsIn returns the names of the metrics in a file of the docs.
func metricsIn(t *testing.T, file string) []string {
	t.Helper()
	text, err := os.ReadFile("../../../../docs/" + file)
	must(t, err)
	return regexp.MustCompile(`\bcorral_[a-z_]+`).FindAllString(string(text), -1)
}

func wantExported(t *testing.T, exported, file string, names []string) {
	t.Helper()
	if len(names) == 0 {
		t.Errorf("%s names no metric", file)
	}
	for _, name := range names {
		if !regexp.MustCompile(`(?m)^` + name + `(_bucket)?\{`).MatchString(exported) {
			t.Errorf("%s has %s, which is not exported", file, name)
		}
	}
}

func TestTopListsTheBusiestKeysToLoopbackOnly(t *testing.T) {
	p := start(t, counting())
	for _, path := range []string{"/a", "/b", "/b", "/b"} {
		p.call(200, "GET", p.public+path)
	}
	var top httpcache.TopKeys
	must(t, json.Unmarshal([]byte(p.call(200, "GET", p.admin+"/top?n=1")), &top))
	if len(top.ByReads) != 1 || top.ByReads[0].Key != p.public+"/b" || top.ByReads[0].Loads != 1 {
		t.Errorf("got %+v", top)
	}
	p.call(400, "GET", p.admin+"/top?n=0")

	p.public = p.admin
	response, err := http.ReadResponse(bufio.NewReader(p.dial("GET /top HTTP/1.1\r\nHost: site.test\r\n\r\n")), nil)
	if err != nil || response.StatusCode != http.StatusForbidden {
		t.Errorf("under another name, got %v, %v", response, err)
	}
}
