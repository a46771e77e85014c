package storeurl_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/corral/corral/cmd/corral/internal/storeurl"
	"github.com/corral/corral/internal/testserver"
)

// wantNoStart checks that Open and OpenEvenIfDown both fail, with cause in one line and no password.
func wantNoStart(t *testing.T, url, cause string) {
	t.Helper()
	var both sync.WaitGroup
	defer both.Wait()
	both.Go(func() {
		_, _, err := storeurl.Open(t.Context(), url)
		wantCause(t, url, err, cause)
	})
	s, _, err := storeurl.OpenEvenIfDown(t.Context(), url)
	t.Log(err)
	if s != nil || errors.Is(err, storeurl.ErrDown) {
		t.Errorf("%s starts, with error %v", url, err)
	}
	wantCause(t, url, err, cause)
}

func wantOutage(t *testing.T, url, cause string) {
	t.Helper()
	s, closeStore, err := storeurl.OpenEvenIfDown(t.Context(), url)
	if s == nil || !errors.Is(err, storeurl.ErrDown) {
		t.Errorf("%s: the error is %v, want a store that is down", url, err)
		return
	}
	defer closeStore()
	wantCause(t, url, err, cause)
}

// together runs check on all the URLs at once, since some wait out a timeout.
func together(t *testing.T, check func(t *testing.T, url, cause string), causes map[string]string) {
	t.Helper()
	var all sync.WaitGroup
	for url, cause := range causes {
		all.Go(func() { check(t, url, cause) })
	}
	all.Wait()
}

// listen serves each connection to a loopback address, and then hangs up.
func listen(t *testing.T, serve func(net.Conn)) (addr string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testserver.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func TestAStoreOfAnotherKindStopsTheStart(t *testing.T) {
	t.Parallel()
	redis := testserver.Redis(t).Addr
	locked := testserver.Redis(t, "--requirepass", "s3cret").Addr
	memcached := testserver.Memcached(t).Addr
	dead := testserver.FreeAddr(t)
	together(t, wantNoStart, map[string]string{
		"memcached://" + redis:                      redis + " answers as Redis does: use redis://",
		"memcached://" + locked:                     "use redis://",
		"memcached://" + dead + "," + redis:         "use redis://",
		"redis://:s3cret@" + memcached:              memcached + " answers as Memcached does: use memcached://",
		"rediss://" + memcached:                     "without TLS: use memcached://",
		"redis+cluster://" + dead + "," + memcached: "use memcached://",
		"redis+sentinel://" + memcached + "/p":      "use memcached://",
	})
}

func TestAServerThatIsNoStoreStopsTheStart(t *testing.T) {
	t.Parallel()
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	secureWeb := httptest.NewUnstartedServer(http.NotFoundHandler())
	secureWeb.Config.ErrorLog = log.New(io.Discard, "", 0)
	secureWeb.StartTLS()
	defer secureWeb.Close()
	echo := listen(t, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })

	causes := map[string]string{"redis://:s3cret@" + echo: "unknown protocol: give the host and port"}
	for _, start := range []string{"redis://:s3cret@", "rediss://", "redis+cluster://", "memcached://"} {
		causes[start+web.Listener.Addr().String()] = "answers in HTTP"
		causes[start+secureWeb.Listener.Addr().String()] = "answers in HTTP"
	}
	together(t, wantNoStart, causes)
}

func TestAServerThatDiffersAboutTLSStopsTheStart(t *testing.T) {
	t.Parallel()
	plain := testserver.Redis(t).Addr
	secure := testserver.RedisTLS(t).Addr
	sentinel := testserver.Monitor(t, plain).Addr
	together(t, wantNoStart, map[string]string{
		"rediss://:s3cret@" + plain:            "without TLS: use redis://",
		"rediss+cluster://" + plain:            "without TLS: use redis+cluster://",
		"rediss+sentinel://" + sentinel + "/p": "without TLS: use redis+sentinel://",
		"redis://:s3cret@" + secure:            "wants TLS: use rediss://",
		"memcached://" + secure:                "wants TLS: use rediss://",
	})
}

func TestACertificateThatIsRefusedOrRequiredStopsTheStart(t *testing.T) {
	t.Parallel()
	file := trusted.issue(t, "localhost")
	port := freePort(t)
	testserver.Redis(t, append(tlsOptions(port, file), "--tls-auth-clients", "yes", "--tls-ca-cert-file", file)...)
	together(t, wantNoStart, map[string]string{
		"rediss://:s3cret@" + testserver.RedisTLS(t).Addr: "unknown authority",
		"rediss://127.0.0.2:" + tlsPrimary(t, file):       "use a host that it names",
		"rediss://localhost:" + port:                      "no client certificate",
	})
}

func TestAnAnnouncedServerOfAnotherKindStopsTheStart(t *testing.T) {
	t.Parallel()
	memcached := testserver.Memcached(t).Addr
	port := tlsSentinel(t, trusted.issue(t, "localhost"), memcached)
	together(t, wantNoStart, map[string]string{
		testserver.Monitor(t, memcached).URL():                              "does not answer as Redis does",
		"rediss+sentinel://localhost:" + port + "/" + testserver.MasterName: "does not answer in TLS",
	})
}

func TestAMissingOrWrongPasswordStopsTheStart(t *testing.T) {
	t.Parallel()
	locked := testserver.Redis(t, "--requirepass", "s3cret").Addr
	sentinel := testserver.Monitor(t, locked, "--requirepass", "s3cret").Addr
	users := filepath.Join(t.TempDir(), "users")
	testserver.Must(t, os.WriteFile(users, []byte("app:s3cret\n"), 0o600))
	// A client that waits for this one never reports what the other said.
	frozen := testserver.Redis(t)
	frozen.Freeze()
	sentinels := "redis+sentinel://" + frozen.Addr + "," + sentinel + "/" + testserver.MasterName
	together(t, wantNoStart, map[string]string{
		"redis://" + locked:                                      "needs a password (NOAUTH): put it in the URL",
		"redis+cluster://" + frozen.Addr + "," + locked:          "needs a password",
		"redis+cluster://:s3cret2@" + frozen.Addr + "," + locked: "wrong user name or password",
		sentinels:                                "needs a password",
		sentinels + "?sentinel_password=s3cret2": "wrong user name or password",
		testserver.Memcached(t, "--auth-file", users).URL(): "wants a login",
	})
}

func TestAStoreThatSaysNothingStartsAsAnOutage(t *testing.T) {
	t.Parallel()
	dead := testserver.FreeAddr(t)
	frozen := testserver.Redis(t)
	frozen.Freeze()
	balancer := listen(t, func(net.Conn) {})
	const unresolvable = "no..name" // malformed, so that no name server is asked

	causes := map[string]string{}
	for _, format := range []string{
		"redis://:s3cret@%s", "rediss://%s", "redis+cluster://%s", "rediss+cluster://%s", "redis+sentinel://%s/p",
		"rediss+sentinel://%s/p", "memcached://%s",
	} {
		causes[fmt.Sprintf(format, dead)] = "connection refused"
		causes[fmt.Sprintf(format, frozen.Addr)] = "no answer in time"
		causes[fmt.Sprintf(format, balancer)] = ""
		causes[fmt.Sprintf(format, unresolvable)] = "no such host"
	}
	together(t, wantOutage, causes)
}

func TestATLSBalancerThatCannotServeStartsAsAnOutage(t *testing.T) {
	t.Parallel()
	file := trusted.issue(t, "127.0.0.1")
	working := &tls.Config{Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(file, file))}}
	failing := &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return nil, errors.New("not loaded") },
	}
	for _, config := range []*tls.Config{working, failing} {
		balancer := listen(t, func(conn net.Conn) { _ = tls.Server(conn, config).Handshake() })
		wantOutage(t, "rediss://"+balancer, "")
	}
}

func TestADeadPrimaryBehindAWorkingSentinelStartsAsAnOutage(t *testing.T) {
	t.Parallel()
	port := freePort(t)
	options := append(tlsOptions(port, untrusted.issue(t, "localhost")), "--requirepass", "s3cret")
	testserver.Monitor(t, testserver.FreeAddr(t), options...)
	url := "rediss+sentinel://app:s3cret2@localhost:" + port + "/" + testserver.MasterName
	wantOutage(t, url+"?sentinel_password=s3cret&skip_verify=true", "connection refused")
}

func TestARedisThatIsLoadingStartsAsAnOutage(t *testing.T) {
	t.Parallel()
	// The load takes 100 s, and Redis answers every few keys.
	server := testserver.Redis(t, "--enable-debug-command", "yes", "--key-load-delay", "1000",
		"--loading-process-events-interval-bytes", "1024")
	server.Do("DEBUG", "POPULATE", 100_000)
	client := server.Client()
	go client.Do(context.Background(), "DEBUG", "RELOAD")
	testserver.Await(t, "the load to begin", func() bool { return server.Info("loading") == 1 })
	wantOutage(t, server.URL(), "LOADING")
}

func TestARedisOutOfConnectionsStartsAsAnOutage(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	server.Do("CONFIG", "SET", "maxclients", 1) // which this command's connection takes
	wantOutage(t, server.URL(), "")
}

func TestAMemcachedOutOfConnectionsStartsAsAnOutage(t *testing.T) {
	t.Parallel()
	const limit = 40
	server := testserver.Memcached(t, "-c", fmt.Sprint(limit))
	reply := ""
	for range limit {
		conn, err := net.Dial("tcp", server.Addr)
		testserver.Must(t, err)
		defer conn.Close()
		fmt.Fprint(conn, "version\r\n")
		reply, _ = bufio.NewReader(conn).ReadString('\n')
	}
	if strings.HasPrefix(reply, "VERSION") {
		t.Fatal("the server still takes connections")
	}
	wantOutage(t, server.URL(), "")
}

func TestAMemcachedOutOfMemoryStarts(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t, "-M", "-m", "2")
	conn, err := net.Dial("tcp", server.Addr)
	testserver.Must(t, err)
	defer conn.Close()
	replies := bufio.NewReader(conn)
	value := strings.Repeat("v", 100<<10)
	reply := ""
	for i := range 50 {
		fmt.Fprintf(conn, "set k%d 0 0 %d\r\n%s\r\n", i, len(value), value)
		reply, _ = replies.ReadString('\n')
	}
	if !strings.Contains(reply, "out of memory") {
		t.Fatalf("the server is not full: %q", reply)
	}
	_, closeStore, err := storeurl.OpenEvenIfDown(t.Context(), server.URL())
	testserver.Must(t, err)
	defer closeStore()
}

func TestTwemproxyWithoutItsMemcachedStartsAsAnOutage(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	proxy := testserver.Twemproxy(t, server)
	server.Kill()
	wantOutage(t, proxy.URL(), "SERVER_ERROR")
}
