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

// proxyHits measures the CPU time that each server's processes spend on a cached page.
func proxyHits(tb testing.TB, p plan) []contender {
	var misses atomic.Int64
	counted := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		misses.Add(1)
		servePage(w, r)
	})
	origin, redis, dir := serve(tb, counted), testserver.Redis(tb), tb.TempDir()
	must(tb, os.Chmod(dir, 0o755)) // the workers of root's nginx are another user's

	side := func(name, addr string, server *process.Process) contender {
		if p.shrink == 1 || p.profile != "" {
			wrk(tb, addr, time.Second) // to warm up
		}
		return contender{name: name, round: func() sample {
			missed, before := misses.Load(), cpuTime(tb, server)
			hits := wrk(tb, addr, p.length)
			if misses.Load() != missed {
				tb.Fatalf("%s went to the origin for a cached page", name)
			}
			return sample{cost: (cpuTime(tb, server) - before) * 1e9 / hits}
		}}
	}

	binary, addr := filepath.Join(dir, "corral"), testserver.FreeAddr(tb)
	command(tb, "go", "build", "-C", "..", "-o", binary, "./cmd/corral")
	ours := side("corral proxy", addr, daemon(tb, addr, binary,
		"proxy", "--origin", "http://"+origin, "--listen", addr, "--admin", "", "--store", redis.URL()))

	addr = testserver.FreeAddr(tb)
	varnish := side("Varnish", addr, daemon(tb, addr, "varnishd",
		"-j", "none", "-F", "-n", filepath.Join(dir, "varnish"), "-a", addr, "-b", origin, "-T", "none"))

	addr = testserver.FreeAddr(tb)
	config := filepath.Join(dir, "nginx.conf")
	must(tb, os.WriteFile(config, fmt.Appendf(nil, nginxConfig, addr, "http://"+origin), 0o600))
	nginx := side("nginx", addr, daemon(tb, addr, "nginx", "-p", dir, "-c", config, "-e", "stderr"))

	self := &process.Process{Pid: int32(os.Getpid())}
	if p.profile != "" { // the command has no profiler, so its handler stands in for it
		store := redisstore.New(redis.Client())
		tb.Cleanup(func() { store.Close() })
		cache, err := httpcache.New(httpcache.Options{Name: "profiled", Store: store, NearTTL: time.Second})
		must(tb, err)
		tb.Cleanup(func() { cache.Close() })
		ours.standIn = side("httpcache", serve(tb, cache.Handler(counted)), self).round
	}
	return []contender{ours, varnish, nginx, side("bare net/http", serve(tb, http.HandlerFunc(servePage)), self)}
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
func wrk(tb testing.TB, addr string, length time.Duration) float64 {
	seconds := fmt.Sprintf("%.0fs", math.Ceil(length.Seconds()))
	report := command(tb, "wrk", "-t", "1", "-c", "64", "-d", seconds, "--timeout", "30s", "http://"+addr+"/")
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
