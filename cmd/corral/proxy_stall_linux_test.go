package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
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
	bodyOf := func(path string) []byte { return bytes.Repeat(fmt.Appendf(nil, "%10s", path), size/10) }
	f := startProxies(t, 2, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=600")
		_, _ = w.Write(bodyOf(r.URL.Path)) // the client notices what is missing
	}, "--store", store, "--name=shop", "--store-timeout=10s", "--stall-timeout", patience.String())
	shared := store != "memory"
	for i := 0; shared && i < readers; i++ {
		f.get(t, 0, fmt.Sprint("/", i))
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
		got, err := io.ReadAll(response.Body)
		if err != nil || !bytes.Equal(got, bodyOf(fmt.Sprint("/", i))) {
			t.Fatalf("reader %d got %d bytes, %v; header %v", i, len(got), err, response.Header)
		}
	}
	p.wantPeakUnder(t, 200_000_000)
	if got := f.requests.Load(); shared && got != readers {
		t.Errorf("the origin had %d requests, want %d", got, readers)
	}
}
