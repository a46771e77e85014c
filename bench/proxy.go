package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/redisstore"
)

var page = bytes.Repeat([]byte("p"), 1024)

func servePage(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "max-age=3600")
	_, _ = w.Write(page)
}

const nginxConfig = `daemon off; pid nginx.pid; worker_processes auto;
events {}
http {
	access_log off;
	keepalive_requests 1000000;
	client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
	proxy_cache_path cache keys_zone=pages:1m;
	open_file_cache max=100;
	server {
		listen %s;
		location / { proxy_pass %s; proxy_cache pages; proxy_cache_lock on; }
	}
}`

// A testbed is an origin and a store, for the servers that are compared.
type testbed struct {
	tb     testing.TB
	plan   plan
	visit  visit
	misses atomic.Int64

	page        http.Handler // which counts misses
	origin, dir string
	redis       *testserver.Server
}

// A visit is the request that is made over and over.
type visit struct {
	target string
	fields []string
}

func newTestbed(tb testing.TB, p plan, v visit, page http.HandlerFunc) *testbed {
	b := &testbed{tb: tb, plan: p, visit: v, redis: testserver.Redis(tb), dir: tb.TempDir()}
	b.page = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.misses.Add(1)
		page(w, r)
	})
	b.origin = serve(tb, b.page)
	must(tb, os.Chmod(b.dir, 0o755)) // the workers of root's nginx are another user's
	return b
}

// side measures the CPU time that a server's processes spend on a cached page.
func (b *testbed) side(name, addr string, server *process.Process) contender {
	tb := b.tb
	wrk(tb, addr, b.visit, time.Second) // to cache the page, and to warm up
	return contender{name: name, round: func() sample {
		missed, before := b.misses.Load(), cpuTime(tb, server)
		hits := wrk(tb, addr, b.visit, b.plan.length)
		if b.misses.Load() != missed {
			tb.Fatalf("%s went to the origin for a cached page", name)
		}
		return sample{cost: (cpuTime(tb, server) - before) * 1e9 / hits}
	}}
}

func (b *testbed) corral(flags ...string) contender {
	binary, addr := filepath.Join(b.dir, "corral"), testserver.FreeAddr(b.tb)
	command(b.tb, "go", "build", "-C", "..", "-o", binary, "./cmd/corral")
	return b.side("corral proxy", addr, daemon(b.tb, addr, binary, append([]string{
		"proxy", "--origin", "http://" + b.origin, "--listen", addr, "--admin", "", "--store", b.redis.URL(),
		"--name", "bench",
	}, flags...)...))
}

// varnish runs the built-in VCL, after any subroutines given.
func (b *testbed) varnish(subroutines string) contender {
	addr, vcl := testserver.FreeAddr(b.tb), filepath.Join(b.dir, "site.vcl")
	must(b.tb, os.WriteFile(vcl,
		fmt.Appendf(nil, "vcl 4.1;\nbackend origin { .host = %q; }\n%s", b.origin, subroutines), 0o600))
	return b.side("Varnish", addr, daemon(b.tb, addr, "varnishd",
		"-j", "none", "-F", "-n", filepath.Join(b.dir, "varnish"), "-a", addr, "-f", vcl, "-T", "none"))
}

// proxyHits compares servers that have no rules.
func proxyHits(tb testing.TB, p plan) []contender {
	b := newTestbed(tb, p, visit{target: "/"}, servePage)
	ours, varnish := b.corral(), b.varnish("")

	addr := testserver.FreeAddr(tb)
	config := filepath.Join(b.dir, "nginx.conf")
	must(tb, os.WriteFile(config, fmt.Appendf(nil, nginxConfig, addr, "http://"+b.origin), 0o600))
	nginx := b.side("nginx", addr, daemon(tb, addr, "nginx", "-p", b.dir, "-c", config, "-e", "stderr"))

	self := &process.Process{Pid: int32(os.Getpid())}
	if p.profile != "" { // the command has no profiler, so its handler stands in for it
		store := redisstore.New(b.redis.Client())
		tb.Cleanup(func() { store.Close() })
		cache, err := httpcache.New(httpcache.Options{Name: "profiled", Store: store, NearTTL: time.Second})
		must(tb, err)
		tb.Cleanup(func() { cache.Close() })
		ours.standIn = b.side("httpcache", serve(tb, cache.Handler(b.page)), self).round
	}
	bare := b.side("bare net/http", serve(tb, http.HandlerFunc(servePage)), self)
	return []contender{ours, varnish, nginx, bare}
}

var siteFlags = []string{
	"--drop-cookie=_ga*,_gid,_fbp", "--drop-query=utm_*,gclid", "--language=en,de,fr", "--credential-header=X-Api-Key",
	"--pass=/admin,/checkout", "--force-ttl=/static/=1h", "--ttl=/products/=60s", "--fleet-loads=32",
}

// siteVCL does what siteFlags do, but takes a client's first language and ignores the others.
const siteVCL = `import cookie;
sub vcl_recv {
	if (req.url ~ "^/(admin|checkout)([/?]|$)" || req.http.X-Api-Key) { return (pass); }
	if (req.method == "GET" || req.method == "HEAD") {
		if (req.http.Cookie) {
			cookie.parse(req.http.Cookie);
			cookie.filter_re("^(_ga|_gid$|_fbp$)");
			set req.http.Cookie = cookie.get_string();
			if (req.http.Cookie == "") { unset req.http.Cookie; }
		}
		if (req.url ~ "[?&](utm_|gclid=)") {
			set req.url = regsuball(req.url, "(?<=[?&])(utm_[^=&]*|gclid)=[^&]*&?", "");
			set req.url = regsub(req.url, "[?&]$", "");
		}
		if (req.http.Accept-Language ~ "^de") { set req.http.Accept-Language = "de"; }
		elsif (req.http.Accept-Language ~ "^fr") { set req.http.Accept-Language = "fr"; }
		else { set req.http.Accept-Language = "en"; }
	}
}
sub vcl_backend_response {
	if (bereq.url ~ "^/static/") { set beresp.ttl = 1h; }
}
`

// proxyHitsWithRules compares servers that have a site's rules, on a request that needs them.
func proxyHitsWithRules(tb testing.TB, p plan) []contender {
	b := newTestbed(tb, p, visit{"/products/42?currency=eur&utm_source=mail", []string{
		"Cookie: _ga=GA1.2.1234567890.1700000000; _gid=GA1.2.987654321.1700000000",
		"Accept-Language: de-DE,de;q=0.9,en-US;q=0.8,en;q=0.7",
		"Accept-Encoding: gzip, deflate, br, zstd",
		"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
		"User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
	}}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Vary", "Accept-Language")
		servePage(w, r)
	})
	return []contender{b.corral(siteFlags...), b.varnish(siteVCL)}
}

func serve(tb testing.TB, handler http.Handler) (addr string) {
	server := httptest.NewServer(handler)
	tb.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// daemon starts a server, and returns its process once it has served the page.
func daemon(tb testing.TB, addr, program string, args ...string) *process.Process {
	var log bytes.Buffer
	cmd := exec.Command(testserver.Program(tb, program), args...)
	cmd.Stdout, cmd.Stderr = &log, &log
	testserver.DieWithTest(cmd)
	must(tb, cmd.Start())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // it ends by a signal
	}()
	tb.Cleanup(func() {
		_ = cmd.Process.Signal(os.Interrupt) // a kill would leave its workers behind
		<-exited
	})
	client := http.Client{Timeout: 10 * time.Second}
	testserver.Await(tb, program+" to serve the page", func() bool {
		select {
		case <-exited:
			tb.Fatalf("%s exited:\n%s", program, &log)
		default:
		}
		response, err := client.Get("http://" + addr + "/")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return bytes.Equal(body, page)
	})
	return &process.Process{Pid: int32(cmd.Process.Pid)}
}

// cpuTime returns the seconds that a process has spent, in user code and in the kernel, with those of its workers.
func cpuTime(tb testing.TB, server *process.Process) float64 {
	workers, err := server.Children()
	must(tb, err)
	if int(server.Pid) == os.Getpid() {
		workers = nil // they are the other servers
	}
	var seconds float64
	for _, p := range append(workers, server) {
		if times, err := p.Times(); err == nil { // nginx's cache loader comes and goes
			seconds += times.User + times.System
		}
	}
	return seconds
}

var (
	wrkRequests = regexp.MustCompile(`(\d+) requests in`)
	wrkErrors   = regexp.MustCompile(`Non-2xx|Socket errors`)
)

// wrk asks for the page on 64 connections, for whole seconds, and returns how many answers it got.
func wrk(tb testing.TB, addr string, v visit, length time.Duration) float64 {
	seconds := fmt.Sprintf("%.0fs", math.Ceil(length.Seconds()))
	args := []string{"-t", "1", "-c", "64", "-d", seconds, "--timeout", "30s"}
	for _, field := range v.fields {
		args = append(args, "-H", field)
	}
	report := command(tb, "wrk", append(args, "http://"+addr+v.target)...)
	match := wrkRequests.FindSubmatch(report)
	if match == nil || wrkErrors.Match(report) {
		tb.Fatalf("wrk met errors:\n%s", report)
	}
	requests, err := strconv.ParseFloat(string(match[1]), 64)
	must(tb, err)
	return requests
}

func command(tb testing.TB, program string, args ...string) []byte {
	output, err := exec.Command(testserver.Program(tb, program), args...).CombinedOutput()
	if err != nil {
		tb.Fatalf("%s: %v\n%s", program, err, output)
	}
	return output
}
