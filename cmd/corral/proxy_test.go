package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
)

// A proxyFleet is real proxy processes in front of one origin.
type proxyFleet struct {
	proxies  []*proxyProcess
	client   *http.Client
	requests atomic.Int64 // that the origin has had
}

type proxyProcess struct {
	*process
	listen, admin string
}

var proxyServing = regexp.MustCompile(`msg=serving listen=(\S+) .* admin=(\S+)`)

func startProxies(t *testing.T, n int, origin http.HandlerFunc, flags ...string) *proxyFleet {
	t.Helper()
	f := &proxyFleet{client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}, Timeout: patience}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.requests.Add(1)
		origin(w, r)
	}))
	t.Cleanup(server.Close)
	t.Cleanup(f.client.CloseIdleConnections)
	args := append([]string{"proxy", "--origin", server.URL, "--listen=127.0.0.1:0", "--admin=127.0.0.1:0"}, flags...)
	for range n {
		f.proxies = append(f.proxies, &proxyProcess{process: startCorral(t, nil, args...)})
	}
	for _, p := range f.proxies {
		p.waitUntil(t, "it was serving", func() bool { return proxyServing.MatchString(p.stderr.String()) })
		addrs := proxyServing.FindStringSubmatch(p.stderr.String())
		p.listen, p.admin = addrs[1], addrs[2]
	}
	return f
}

// onRedis gives the flags for a fleet on one Redis.
func onRedis(redis *testserver.Server) []string { return onStore(redis.URL()) }

// open sends a request to the ith proxy, counted round and round. They all stand for one host.
func (f *proxyFleet) open(i int, path string, fields ...string) (*http.Response, error) {
	r, err := http.NewRequest(http.MethodGet, "http://"+f.proxies[i%len(f.proxies)].listen+path, nil)
	if err != nil {
		return nil, err
	}
	r.Host = "shop.test"
	r.Header.Set("Who", strconv.Itoa(i))
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ": ")
		r.Header.Set(name, value)
	}
	return f.client.Do(r)
}

// get fails the test unless the answer is a whole 200. It may be called from any goroutine.
func (f *proxyFleet) get(t *testing.T, i int, path string, fields ...string) (body, cacheStatus string) {
	response, err := f.open(i, path, fields...)
	if err != nil {
		t.Error(err)
		return "", ""
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Errorf("request %d got %s, %v; header %v", i, response.Status, err, response.Header)
	}
	return string(data), response.Header.Get("Cache-Status")
}

// sendEvery starts n requests, a gap apart, and waits for them all.
func sendEvery(gap time.Duration, n int, request func(i int)) {
	var clients sync.WaitGroup
	for i := range n {
		clients.Go(func() { request(i) })
		time.Sleep(gap)
	}
	clients.Wait()
}

// pagesByQuery is an origin that takes as long as ?time= says, and sends ?cc= as its Cache-Control.
func pagesByQuery(w http.ResponseWriter, r *http.Request) {
	delay, _ := time.ParseDuration(r.FormValue("time"))
	time.Sleep(delay)
	w.Header().Set("Cache-Control", r.FormValue("cc"))
	fmt.Fprint(w, r.Header.Get("Who"))
}

func TestFourProxiesOnOneRedis(t *testing.T) {
	// With a lag, the loads after a purge would depend on the machine's speed.
	f := startProxies(t, 4, pagesByQuery, append(onRedis(testserver.Redis(t)), "--origin-lag=0")...)
	run := func(name string, least, most int64, test func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			f.requests.Store(0)
			test(t)
			if got := f.requests.Load(); got < least || got > most {
				t.Errorf("the origin had %d requests, want %d to %d", got, least, most)
			}
		})
	}

	for _, delay := range []string{"300ms", "6s"} {
		run("a cold burst of 2,000 makes one request that takes "+delay, 1, 1, func(t *testing.T) {
			sendEvery(0, 2000, func(i int) { f.get(t, i, "/cold?cc=max-age=600&time="+delay) })
		})
	}

	// That nobody waits is timing, which httpcache's TestUnderSteadyLoadNobodyWaits checks in simulated time.
	t.Run("under steady load a page is refreshed at most twice in its lifetime", func(t *testing.T) {
		const path, halfLifetime = "/steady?cc=max-age=5&time=500ms", 2500 * time.Millisecond
		f.requests.Store(0)
		start := time.Now()
		f.get(t, 0, path)
		sendEvery(5*time.Millisecond, 1100, func(i int) { f.get(t, i, path) })
		if got, most := f.requests.Load(), 1+int64(time.Since(start)/halfLifetime); got < 2 || got > most {
			t.Errorf("the origin had %d requests, want 2 to %d", got, most)
		}
	})

	run("a purge on one reaches all", 2, 2, func(t *testing.T) {
		const path = "/purged?cc=max-age=600"
		for i := range f.proxies {
			f.get(t, i, path)
		}
		response, err := f.client.PostForm("http://"+f.proxies[0].admin+"/purge",
			map[string][]string{"url": {"https://shop.test" + path}})
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatal(response, err)
		}
		response.Body.Close()
		for i, p := range f.proxies {
			p.waitUntil(t, "it had the new page", func() bool {
				body, _ := f.get(t, len(f.proxies)+i, path)
				return body == strconv.Itoa(len(f.proxies))
			})
		}
	})
}

func TestFourProxiesQueueNoPrivateResponseBehindAnother(t *testing.T) {
	const clients = 100
	var arrived atomic.Int64
	allArrived := make(chan struct{})
	f := startProxies(t, 4, func(w http.ResponseWriter, r *http.Request) {
		// The first response shows that the page is private. No other is sent until every client has reached the origin.
		n := arrived.Add(1)
		if n == clients {
			close(allArrived)
		}
		if n > 1 {
			select {
			case <-allArrived:
			case <-r.Context().Done():
			}
		}
		pagesByQuery(w, r)
	}, onRedis(testserver.Redis(t))...)
	sendEvery(0, clients, func(i int) {
		if body, _ := f.get(t, i, "/?cc=private&time=500ms"); body != strconv.Itoa(i) {
			t.Errorf("client %d got the answer for %s", i, body)
		}
	})
	if got := f.requests.Load(); got != clients {
		t.Errorf("the origin had %d requests, want %d", got, clients)
	}
}

func TestProxiesGiveNo5xxWhenRedisIsKilledUnderLoad(t *testing.T) {
	t.Parallel()
	redis := testserver.Redis(t)
	f := startProxies(t, 4, pagesByQuery, "--store", redis.URL(), "--name", "shop")
	var clients sync.WaitGroup
	clients.Go(func() {
		sendEvery(5*time.Millisecond, 800, func(i int) {
			f.get(t, i, fmt.Sprintf("/%d?cc=max-age=1&time=50ms", i%5))
		})
	})
	f.proxies[0].waitUntil(t, "the pages were loaded twice", func() bool { return f.requests.Load() >= 10 })
	redis.Kill()
	killedAt := f.requests.Load()
	clients.Wait()
	if got := f.requests.Load(); got == killedAt || got > 400 {
		t.Errorf("the origin had %d of 800 requests, %d of them before the kill", got, killedAt)
	}
}

func TestProxyPassesA300MBBodyWithUnder150MBResident(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("resident memory is read from /proc")
	}
	const chunk, size = 1_000_000, 300_000_000
	f := startProxies(t, 4, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60") // and no length, so that the proxy must find out
		data := bytes.Repeat([]byte("x"), chunk)
		for range size / chunk {
			if _, err := w.Write(data); err != nil {
				return
			}
		}
	}, onRedis(testserver.Redis(t))...)
	response, err := f.open(0, "/")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if got, err := io.Copy(io.Discard, response.Body); got != size || err != nil {
		t.Fatalf("got %d bytes, %v", got, err)
	}

	f.proxies[0].wantPeakUnder(t, 150_000_000)
}

func (p *proxyProcess) wantPeakUnder(t *testing.T, limit int) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	if err != nil {
		t.Fatal(err)
	}
	var peakKB int
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	if _, err := fmt.Sscan(rest, &peakKB); err != nil || peakKB*1024 >= limit {
		t.Errorf("the peak was %d kB, %v", peakKB, err)
	}
	t.Logf("peak resident memory: %d kB", peakKB)
}

func TestProxyDrainsOnSIGTERMAndExitsZero(t *testing.T) {
	t.Parallel()
	held, release := context.WithCancel(t.Context())
	defer release()
	f := startProxies(t, 1, func(w http.ResponseWriter, _ *http.Request) {
		<-held.Done()
		w.Header().Set("Cache-Control", "max-age=60")
		fmt.Fprint(w, "finished")
	}, "--access-log")
	p, answered := f.proxies[0], make(chan string, 1)
	go func() {
		body, _ := f.get(t, 0, "/slow?token=secret")
		answered <- body
	}()
	p.waitUntil(t, "the origin was asked", func() bool { return f.requests.Load() == 1 })

	if err := p.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	p.waitUntil(t, "it stopped listening", func() bool {
		conn, err := net.Dial("tcp", p.listen)
		return err != nil || conn.Close() != nil
	})
	health, err := f.client.Get("http://" + p.admin + "/healthz")
	if err != nil || health.StatusCode != http.StatusServiceUnavailable {
		t.Fatalf("while draining, /healthz gave %v, %v", health, err)
	}
	health.Body.Close()
	release()

	if body := <-answered; body != "finished" {
		t.Errorf("got %q", body)
	}
	got := p.wait()
	if got.code != 0 || got.stdout != "" || !strings.Contains(got.stderr, "path=/slow status=200 bytes=8") ||
		strings.Contains(got.stderr, "secret") {
		t.Errorf("got %+v", got)
	}
}

func TestAProxyThatExitsWithPurgesUnsentSaysSoAndFails(t *testing.T) {
	t.Parallel()
	redis := testserver.Redis(t)
	f := startProxies(t, 1, pagesByQuery, onRedis(redis)...)
	p := f.proxies[0]
	redis.Kill()
	response, err := f.client.Post("http://"+p.listen+"/page", "", nil)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatal(response, err)
	}
	response.Body.Close()
	p.signal(t, syscall.SIGTERM)
	if got := p.wait(); got.code != 1 || !strings.Contains(got.stderr, "some purges did not reach the store") {
		t.Errorf("got %+v", got)
	}
}

func TestAWriteThatAShutdownCutsOffIsPurgedForTheOtherProxies(t *testing.T) {
	t.Parallel()
	f := startProxies(t, 2, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			<-r.Context().Done()
		}
		w.Header().Set("Cache-Control", "max-age=600")
	}, append(onRedis(testserver.Redis(t)), "--drain-timeout=0", "--near-ttl=0")...)
	f.get(t, 1, "/")
	p := f.proxies[0]
	conn, err := net.Dial("tcp", p.listen)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: shop.test\r\n\r\n")
	p.waitUntil(t, "the origin had the write", func() bool { return f.requests.Load() == 2 })
	p.signal(t, syscall.SIGTERM)
	if got := p.wait(); got.code != 0 || !strings.Contains(got.stderr, "cutting off writes") {
		t.Errorf("got %+v", got)
	}
	if _, status := f.get(t, 1, "/"); !strings.Contains(status, "stored") {
		t.Errorf("got Cache-Status: %s", status)
	}
}

func TestTheLogSaysWhatWasPurgedAndWhatWasRefused(t *testing.T) {
	t.Parallel()
	f := startProxies(t, 1, pagesByQuery, "--admin-token=hunter2")
	p := f.proxies[0]
	for _, test := range []struct{ addr, token, want string }{
		{p.admin, "hunter2", "msg=purged urls=[shop.test/a]"},
		{p.admin, "hunter23", "lacked the right token"},
		{p.listen, "hunter2", "came to the public listener"},
	} {
		r, err := http.NewRequest("PURGE", "http://"+test.addr+"/a?key=hunter2", nil)
		testserver.Must(t, err)
		r.Host = "shop.test"
		r.Header.Set("Authorization", "Bearer "+test.token)
		response, err := f.client.Do(r)
		testserver.Must(t, err)
		response.Body.Close()
		p.waitUntil(t, "it logged "+test.want, func() bool { return strings.Contains(p.stderr.String(), test.want) })
	}
	if log := p.stderr.String(); strings.Contains(log, "hunter2") {
		t.Errorf("a secret was logged:\n%s", log)
	}
}

func TestTheFlagsOnIdentityReachTheCache(t *testing.T) {
	t.Parallel()
	f := startProxies(t, 1, pagesByQuery,
		"--partition-header=authorization", "--pass-cookie=login_*", "--keep-cookie=a", "--credential-header=!X-Csrf-Token")
	for i, test := range []struct {
		field string
		from  int // the request whose response it gets
	}{
		{"Authorization: a", 0}, {"Authorization: b", 1}, {"Authorization: a", 0},
		{"X-Csrf-Token: a", 3}, {"Cookie: other=1", 3}, {"Cookie: login_1=1", 5}, {"X-Token: a", 6},
	} {
		if got, _ := f.get(t, i, "/?cc=max-age=600", test.field); got != strconv.Itoa(test.from) {
			t.Errorf("request %d, with %s, got the response to request %s", i, test.field, got)
		}
	}
}

func TestProxyFlagsReachTheCache(t *testing.T) {
	t.Parallel()
	f := startProxies(t, 1, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "a=b")
		fmt.Fprint(w, r.URL.Path)
	}, "--ttl=/a/=60s", "--ttl=/b=1m", "--strip-cookies=/", "--drop-query=utm_*", "--max-body-bytes=5B", "--max-loads=1")
	for path, cached := range map[string]bool{"/a/1": true, "/b": true, "/c": false, "/a/too-long": false} {
		f.get(t, 0, path)
		if _, status := f.get(t, 0, path+"?utm_x=1"); strings.Contains(status, "hit") != cached {
			t.Errorf("%s got Cache-Status: %s", path, status)
		}
	}
}

func TestProxyLogsAFailedLoadWithoutItsQuery(t *testing.T) {
	t.Parallel()
	f := startProxies(t, 1, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	response, err := f.open(0, "/page?token=secret")
	if err != nil || response.StatusCode != http.StatusBadGateway {
		t.Fatal(response, err)
	}
	response.Body.Close()
	p := f.proxies[0]
	p.waitUntil(t, "it logged the key", func() bool { return strings.Contains(p.stderr.String(), "shop.test/page") })
	if log := p.stderr.String(); strings.Contains(log, "secret") {
		t.Errorf("the query was logged:\n%s", log)
	}
}

func TestProxyRefusesBadFlagsInOneLine(t *testing.T) {
	t.Parallel()
	own := testserver.FreeAddr(t)
	for _, test := range [][]string{ // the cause, then flags
		{"--origin", "--origin=localhost:3000"},
		{"no user, path or query", "--origin=http://" + own + "/api"},
		{"own address", "--listen=" + own},
		{"--admin-token", "--admin=:0"},
		{"ROUTE=DURATION", "--ttl=/a"},
		{"wildcard", "--ttl=/a/*=1s"},
		{"--max-bytes", "--max-bytes=lots"},
		{"--origin-timeout", "--origin-timeout=0"},
		{"--store", "--store=redis://" + own, "--name=shop"},
		{"--name is required", "--store=redis://" + own},
		{"--name is required", "--store=memcached://" + own, "--name=", "--check"},
		{"write wp_* for a prefix", "--pass-cookie=wp_.*", "--check"},
		{"write utm_* for a prefix", "--drop-query=utm_.*", "--check"},
		{"regular expression", "--keep-cookie=a|b", "--check"},
		{"--trust-forwarded", "--partition-header=X-Tenant", "--check"},
		{"one header", "--partition-header=X-*", "--trust-forwarded"},
		{"cannot be exempted", "--credential-header=!authorization"},
		{"both added and exempted", "--credential-header=X-Pin,!x-pin"},
	} {
		args := []string{"proxy", "--origin=http://" + own, "--listen=127.0.0.1:0", "--admin="}
		runCorral(t, append(args, test[1:]...)...).wantFailure(t, test[0])
	}
}
