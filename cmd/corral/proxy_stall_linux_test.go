package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"testing"

	"github.com/corral/corral/internal/testserver"
)

// stall sends a request, and returns once the head of its response has come. The kernel takes little of the body.
func (p *proxyProcess) stall(t *testing.T, path string) (*http.Response, error) {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) {
			err = errors.Join(
				syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 32<<10),
				syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1400))
		}), err)
	}}
	conn, err := dialer.Dial("tcp", p.listen)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { conn.Close() })
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: shop.test\r\n\r\n", path)
	return http.ReadResponse(bufio.NewReader(conn), nil)
}

func TestNinetyStalledReadersOfLargeResponsesTakeUnder200MB(t *testing.T) {
	testserver.Long(t)
	useBuiltCommand(t)
	t.Run("hits from Redis", func(t *testing.T) { stallReaders(t, testserver.Redis(t).URL()) })
	t.Run("hits from Memcached", func(t *testing.T) {
		stallReaders(t, testserver.Memcached(t, "-I", "4m", "-m", "1000").URL())
	})
	t.Run("loads, with no store", func(t *testing.T) { stallReaders(t, "memory") })
}

// stallReaders has one proxy fill the store, and another take all the readers at once.
func stallReaders(t *testing.T, store string) {
	const readers, size = 90, 3_000_000
	// The bodies overlap, since making and copying each is slow under the race detector.
	random := make([]byte, size+readers)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random) // it never fails
	bodyOf := func(i int) []byte { return random[i : i+size] }
	f := startProxies(t, 2, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=600")
		i, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Content-Length", strconv.Itoa(size))
		_, _ = w.Write(bodyOf(i)) // the client notices what is missing
	}, "--store", store, "--name=shop", "--store-timeout=10s", "--stall-timeout", patience.String())
	got := make([]byte, size)
	wantBody := func(i int, response *http.Response) {
		defer response.Body.Close()
		if n, err := io.ReadFull(response.Body, got); err != nil || !bytes.Equal(got, bodyOf(i)) {
			t.Fatalf("reader %d got %d bytes, %v; header %v", i, n, err, response.Header)
		}
	}
	shared := store != "memory"
	for i := 0; shared && i < readers; i++ {
		response, err := f.open(0, fmt.Sprint("/", i))
		testserver.Must(t, err)
		wantBody(i, response)
	}

	p, responses := f.proxies[1], make([]*http.Response, readers)
	sendEvery(0, readers, func(i int) {
		var err error
		if responses[i], err = p.stall(t, fmt.Sprint("/", i)); err != nil {
			t.Error(err)
		}
	})
	if t.Failed() {
		return
	}
	for i, response := range responses {
		wantBody(i, response)
	}
	p.wantPeakUnder(t, 200_000_000)
	if requests := f.requests.Load(); shared && requests != readers {
		t.Errorf("the origin had %d requests, want %d", requests, readers)
	}
}
