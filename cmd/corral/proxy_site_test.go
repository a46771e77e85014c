package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
)

var fleetStores = map[string]func(t *testing.T) (url string){
	"Redis":     func(t *testing.T) string { return testserver.Redis(t).URL() },
	"Cluster":   func(t *testing.T) string { return testserver.RedisCluster(t).URL() },
	"Memcached": func(t *testing.T) string { return testserver.MemcachedPool(t, 2).URL() },
}

// onStore gives the flags for a fleet on a store, patient enough for a busy machine.
func onStore(url string) []string {
	return []string{"--store", url, "--name", "shop", "--store-timeout", "10s"}
}

// onEachStore runs a test with the flags of a fleet on each kind of store.
func onEachStore(t *testing.T, test func(t *testing.T, store ...string)) {
	for name, start := range fleetStores {
		t.Run(name, func(t *testing.T) { test(t, onStore(start(t))...) })
	}
}

// admin calls the ith proxy's admin listener, with a POST if there is a form.
func (f *proxyFleet) admin(t *testing.T, i int, path string, form url.Values) (status int, body string) {
	t.Helper()
	target, call := "http://"+f.proxies[i].admin+path, f.client.Get
	if form != nil {
		call = func(target string) (*http.Response, error) { return f.client.PostForm(target, form) }
	}
	response, err := call(target)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(data)
}

// documentedConfig saves the config that docs/http.md gives under a heading.
func documentedConfig(t *testing.T, heading string) string {
	docs, err := os.ReadFile("../../docs/http.md")
	if err != nil {
		t.Fatal(err)
	}
	block := regexp.MustCompile("(?s)## " + heading + ".*?```yaml\n(.*?)```")
	return writeConfig(t, "", string(block.FindSubmatch(docs)[1]))
}

func TestTheDocumentedConfigServesASite(t *testing.T) {
	browse(t, append(onRedis(testserver.Redis(t)), "--config", documentedConfig(t, "A typical site")))
}

func TestTheWordPressRecipeCachesForGuestsAlone(t *testing.T) {
	t.Parallel()
	f := startProxies(t, 1, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Who"), r.Header.Get("Cookie"))
	}, "--config", documentedConfig(t, "WordPress"), "--store=memory")
	for i, test := range [][2]string{ // a cookie, and the page that it gets
		{"wp-postpass_1=x", "0wp-postpass_1=x"}, {"_ga=1", "1"}, {"wordpress_test_cookie=1", "1"},
		{"_ga=1; wordpress_logged_in_1=x", "3_ga=1; wordpress_logged_in_1=x"}, {"comment_author_1=x", "4comment_author_1=x"},
	} {
		if got, _ := f.get(t, i, "/post/", "Cookie: "+test[0]); got != test[1] {
			t.Errorf("with %s, got %q", test[0], got)
		}
	}
}

func TestBrowsersHitUnderAShortConfigAndUsersStayApart(t *testing.T) {
	config := writeConfig(t, "", `drop-cookie: [_ga*]
drop-query: [utm_*]
language: [en, de, fr]
ttl: {/products/: 10m}
access-log: true`)
	for name, start := range fleetStores {
		t.Run(name, func(t *testing.T) {
			if name != "Memcached" { // TestTheDocumentedConfigServesASite browses on Redis
				testserver.Long(t)
			}
			browse(t, append(onStore(start(t)), "--config", config))
		})
	}
}

// browse sends two proxies what browsers would, of which one in twenty is signed in.
func browse(t *testing.T, flags []string) {
	const requests, pages = 6000, 20
	languages := [][2]string{
		{"en-US,en;q=0.9", "en"}, {"en-GB,en-US;q=0.9,en;q=0.8", "en"}, {"en", "en"}, {"ja-JP,ja;q=0.9", "en"},
		{"de-DE,de;q=0.9,en-US;q=0.8,en;q=0.7", "de"}, {"de,en-US;q=0.7,en;q=0.3", "de"}, {"de-ch", "de"},
		{"fr-FR,fr;q=0.9", "fr"}, {"fr-CA,fr;q=0.9,en-CA;q=0.8", "fr"}, {"nl-BE,nl;q=0.9,fr;q=0.8,en;q=0.7", "fr"},
	}
	f := startProxies(t, 2, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Vary", "Accept-Language")
		fmt.Fprint(w, r.RequestURI, " ", r.Header.Get("Accept-Language"), " ", r.Header.Get("Cookie"))
	}, flags...)
	random, guests, hits := rand.New(rand.NewPCG(1, 1)), 0, 0
	for i := range requests {
		page, language := fmt.Sprint("/products/", random.IntN(pages)), languages[random.IntN(len(languages))]
		query, session := "", ""
		if random.IntN(3) == 0 {
			query = fmt.Sprintf("?utm_source=mail&utm_campaign=%d", i)
		}
		if random.IntN(20) == 0 {
			session = fmt.Sprint("session=", i)
		}
		body, status := f.get(t, i, page+query,
			"Accept-Language: "+language[0], fmt.Sprintf("Cookie: _ga=GA1.2.%d; %s", i, session))
		if want := page + " " + language[1] + " " + session; body != want {
			t.Fatalf("got %q, want %q; Cache-Status: %s", body, want, status)
		}
		if session == "" {
			guests++
			hits += strings.Count(status, "; hit")
		}
	}
	if t.Logf("%d hits for %d guests", hits, guests); hits*100 < guests*98 {
		t.Error("the hit rate is under 98%")
	}
	log := f.proxies[0].stderr.String()
	if !strings.Contains(log, " reason=credentials") || strings.Contains(log, "mail") {
		t.Errorf("the log lacks a reason, or has a query's value:\n%.2000s", log)
	}
}

func TestAHundredClientsGetASlowBodyFromOneRequestAsItArrives(t *testing.T) {
	onEachStore(t, func(t *testing.T, store ...string) {
		const clients = 100
		begun := make(chan struct{}, clients)
		f := startProxies(t, 1, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "max-age=60")
			w.Header().Set("Surrogate-Key", "new")
			fmt.Fprint(w, "start")
			w.(http.Flusher).Flush()
			sent := time.Now()
			for range clients { // so the body ends only once every client has its start
				select {
				case <-begun:
				case <-r.Context().Done():
					return
				}
			}
			t.Logf("the last client had its first byte %v after the origin sent it", time.Since(sent))
			fmt.Fprint(w, "end")
		}, store...)
		sendEvery(0, clients, func(i int) {
			response, err := f.open(i, "/")
			if err != nil {
				t.Error(err)
				return
			}
			defer response.Body.Close()
			_, err = io.ReadFull(response.Body, make([]byte, len("start")))
			begun <- struct{}{}
			if rest, _ := io.ReadAll(response.Body); err != nil || string(rest) != "end" {
				t.Errorf("got %s, %q, %v", response.Status, rest, err)
			}
		})
		if got := f.requests.Load(); got != 1 {
			t.Errorf("the origin had %d requests", got)
		}
	})
}

func TestAPurgeByPrefixHoldsAcrossTheFleetAndBeatsARunningLoad(t *testing.T) {
	onEachStore(t, func(t *testing.T, store ...string) {
		var version atomic.Int64
		loading, purged := make(chan struct{}), make(chan struct{})
		f := startProxies(t, 2, func(w http.ResponseWriter, r *http.Request) {
			read := version.Load()
			if r.URL.Path == "/a/slow" && read == 0 {
				close(loading)
				<-purged
			}
			w.Header().Set("Cache-Control", "max-age=600")
			fmt.Fprint(w, read)
		}, append(store, "--near-ttl=0")...)
		for _, path := range []string{"/a", "/a/b", "/ab"} {
			f.get(t, 1, path)
		}
		var slow sync.WaitGroup
		slow.Go(func() { f.get(t, 1, "/a/slow") })
		<-loading
		version.Add(1)
		if status, body := f.admin(t, 0, "/purge", url.Values{"prefix": {"http://shop.test/a"}}); status != http.StatusOK {
			t.Error(status, body)
		}
		close(purged)
		slow.Wait()
		for path, want := range map[string]string{"/a": "1", "/a/b": "1", "/a/slow": "1", "/ab": "0"} {
			if got, _ := f.get(t, 1, path); got != want {
				t.Errorf("%s has version %s, want %s", path, got, want)
			}
		}
	})
}

func TestThreeColdProxiesKeepTheOriginUnderTheCap(t *testing.T) {
	onEachStore(t, func(t *testing.T, store ...string) {
		var mu sync.Mutex
		var running, most int
		count := func(change int) {
			mu.Lock()
			defer mu.Unlock()
			running += change
			most = max(most, running)
		}
		f := startProxies(t, 3, func(w http.ResponseWriter, _ *http.Request) {
			count(1)
			time.Sleep(30 * time.Millisecond)
			count(-1)
			w.Header().Set("Cache-Control", "max-age=60")
		}, append(store, "--fleet-loads=4")...)
		sendEvery(0, 300, func(i int) { f.get(t, i, fmt.Sprint("/", i)) })
		if count(0); most > 4 || most < 2 {
			t.Errorf("the origin had up to %d requests at once, want 2 to 4", most)
		}
	})
}

func TestAnOriginThatKeepsAskingForARestGetsOneFromTheWholeFleet(t *testing.T) {
	onEachStore(t, func(t *testing.T, store ...string) {
		f := startProxies(t, 2, func(w http.ResponseWriter, r *http.Request) {
			if w.Header().Set("Cache-Control", "max-age=600"); strings.HasPrefix(r.URL.Path, "/busy") {
				w.Header().Set("Cache-Control", "no-store")
				w.Header().Set("Retry-After", "3600")
				w.WriteHeader(http.StatusServiceUnavailable)
			} else if strings.HasPrefix(r.URL.Path, "/limited") {
				w.Header().Set("Cache-Control", "no-store")
				w.Header().Set("Retry-After", "3600")
				w.WriteHeader(http.StatusTooManyRequests)
			}
		}, append(store, "--fleet-loads=auto")...)
		asked := 0
		ask := func(i int, prefix string) *http.Response {
			asked++
			response, err := f.open(i, fmt.Sprint(prefix, asked))
			if err != nil {
				t.Fatal(err)
			}
			response.Body.Close()
			return response
		}
		for range 10 { // one client over its limit stops nobody else
			if got := ask(0, "/limited").StatusCode; got != http.StatusTooManyRequests {
				t.Fatalf("got status %d", got)
			}
		}
		for i := range 4 { // refusals with a success between are about their own URLs
			ask(0, "/busy")
			f.get(t, 0, fmt.Sprint("/fine", i))
		}
		ask(0, "/busy")
		ask(0, "/busy")
		var refused *http.Response
		ask(0, "/busy")
		testserver.Await(t, "the other proxy to pause", func() bool {
			time.Sleep(50 * time.Millisecond)
			refused = ask(1, "/new")
			return refused.StatusCode == http.StatusServiceUnavailable
		})
		if wait, err := time.ParseDuration(refused.Header.Get("Retry-After") + "s"); err != nil || wait > 30*time.Second {
			t.Errorf("got Retry-After: %v, %v", wait, err)
		}
		f.get(t, 1, "/fine0")
	})
}

func TestARollingRestartFailsNoRequest(t *testing.T) {
	onEachStore(t, func(t *testing.T, store ...string) {
		// The first two serve, and then each hands over to one of the others, as a balancer's health checks decide.
		f := startProxies(t, 4, pagesByQuery, append(store, "--drain-delay=2s")...)
		serving := [2]atomic.Int64{}
		serving[1].Store(1)
		underLoad(t, func(i int) {
			f.get(t, int(serving[i%2].Load()), fmt.Sprintf("/%d?time=20ms&cc=%s", i%7, []string{"private", "max-age=1"}[i%3%2]))
		}, func() {
			for i, p := range f.proxies[:2] {
				p.signal(t, syscall.SIGTERM)
				p.waitUntil(t, "it failed its health check", func() bool {
					status, _ := f.admin(t, i, "/healthz", nil)
					return status == http.StatusServiceUnavailable
				})
				time.Sleep(300 * time.Millisecond) // for the balancer to notice
				serving[i].Store(int64(i + 2))
				if got := p.wait(); got.code != 0 {
					t.Errorf("got %+v", got)
				}
			}
		})
	})
}

func TestAProxyStartsWithoutItsStoreAndUsesItOnceItIsBack(t *testing.T) {
	t.Parallel()
	for _, server := range []*testserver.Server{testserver.Redis(t), testserver.Memcached(t)} {
		server.Kill()
		f := startProxies(t, 1, pagesByQuery, "--store", server.URL(), "--name=shop", "--start-without-store",
			"--fleet-loads=2")
		f.get(t, 0, "/?cc=max-age=600")
		if _, status := f.get(t, 0, "/?cc=max-age=600"); !strings.Contains(status, "hit") {
			t.Errorf("got Cache-Status: %s", status)
		}
		server.Restart()
		pages := 0
		testserver.Await(t, "a page in the store", func() bool {
			pages++
			f.get(t, 0, fmt.Sprintf("/%d?cc=max-age=600", pages))
			time.Sleep(50 * time.Millisecond)
			return strings.Contains(fmt.Sprint(server.Keys()), "shop.test")
		})
	}
	locked := testserver.Redis(t)
	wrong := strings.Replace(locked.AddUser("ann", "right", "~* +@all"), "right", "wrong", 1)
	runCorral(t, "proxy", "--origin=http://"+testserver.FreeAddr(t), "--listen=127.0.0.1:0", "--admin=",
		"--store", wrong, "--name=shop", "--start-without-store").wantFailure(t, "password")
}

// A barrier holds goroutines until a number of them wait, or until it is opened.
type barrier struct {
	missing atomic.Int64
	opened  chan struct{}
	open    func()
}

func newBarrier(n int64) *barrier {
	b := &barrier{opened: make(chan struct{})}
	b.missing.Store(n)
	b.open = sync.OnceFunc(func() { close(b.opened) })
	return b
}

func (b *barrier) wait() {
	if b.missing.Add(-1) == 0 {
		b.open()
	}
	<-b.opened
}

func TestAThousandSlowLargeResponsesTakeUnder400MB(t *testing.T) {
	testserver.Long(t)
	if runtime.GOOS != "linux" {
		t.Skip("resident memory is read from /proc")
	}
	useBuiltCommand(t)
	const clients, size, parts = 1000, 4 << 20, 16
	part := bytes.Repeat([]byte("x"), size/parts)
	// No body begins until every request has arrived. Copying the bodies keeps this process so busy that a client could
	// connect, and then miss the proxy's time limit for a request's header.
	arrived, nearlyWhole := newBarrier(clients), newBarrier(clients)
	f := startProxies(t, 1, func(w http.ResponseWriter, r *http.Request) {
		slow := r.URL.RawQuery == ""
		if slow {
			arrived.wait()
		}
		w.Header().Set("Cache-Control", "max-age=60")
		for i := range parts {
			if slow && i == parts-1 {
				nearlyWhole.wait()
			}
			_, _ = w.Write(part) // the client notices what is missing
		}
	}, "--origin-timeout", patience.String())
	for i := range 20 { // to fill the cache
		f.get(t, 0, fmt.Sprint("/?", i))
	}
	sendEvery(0, clients, func(i int) {
		// Only a client that failed can end before the barriers open, and the others must not wait for it.
		defer arrived.open()
		defer nearlyWhole.open()
		response, err := f.open(0, fmt.Sprint("/", i))
		if err != nil {
			t.Error(err)
			return
		}
		defer response.Body.Close()
		if got, err := io.Copy(io.Discard, response.Body); got != size || err != nil {
			t.Errorf("request %d got %s, %d bytes, %v; header %v", i, response.Status, got, err, response.Header)
		}
	})
	if t.Failed() {
		t.Fatalf("the origin had %d requests, and the proxy logged:\n%s", f.requests.Load(), f.proxies[0].stderr.String())
	}
	f.proxies[0].wantPeakUnder(t, 400_000_000)
	_, metrics := f.admin(t, 0, "/metrics", nil)
	// A few bodies may be kept, or none: those that were given up hold their room until their clients have read them.
	if !regexp.MustCompile(`reason="buffer-full"} (9\d\d|1000)\n`).MatchString(metrics) {
		t.Errorf("the bodies that found no room were not counted: %s",
			regexp.MustCompile(`.*buffer-full.*`).FindString(metrics))
	}
}

func TestTheAccessLogTellsQueriesApartWithoutTheirValues(t *testing.T) {
	t.Parallel()
	f := startProxies(t, 2, pagesByQuery, "--access-log", "--access-log-key=k")
	digests := map[string]bool{}
	for i, p := range f.proxies {
		for _, query := range []string{"a=secret1&b=secret2", "a=secret2&b=secret1", "secret1", "secret3=="} {
			f.get(t, i, "/?"+query)
		}
		p.waitUntil(t, "it had logged", func() bool { return strings.Count(p.stderr.String(), " query=") == 4 })
		log := p.stderr.String()
		for _, query := range regexp.MustCompile(` query=.*`).FindAllString(log, -1) {
			digests[query] = true
		}
		if strings.Contains(log, "secret") || !regexp.MustCompile(`query="a=\w{12}&b=\w{12}"`).MatchString(log) {
			t.Errorf("got:\n%s", log)
		}
	}
	if len(digests) != 4 {
		t.Errorf("4 queries were logged as %v", digests)
	}
}
