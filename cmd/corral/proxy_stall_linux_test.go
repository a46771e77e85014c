package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/corral/corral/internal/testserver"
)

// stall sends a request, and returns once the head of its response has come. The kernel takes little of the body.
func (p *proxyProcess) stall(path string) (*net.TCPConn, *http.Response, error) {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) {
			err = errors.Join(
				syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 32<<10),
				syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1400))
		}), err)
	}}
	conn, err := dialer.Dial("tcp", p.listen)
	if err != nil {
		return nil, nil, err
	}
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: shop.test\r\n\r\n", path)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	return conn.(*net.TCPConn), response, err
}

func TestNinetyStalledReadersOfLargeHitsTakeUnder200MB(t *testing.T) {
	useBuiltCommand(t)
	const readers, size = 90, 3_000_000
	bodyOf := func(path string) []byte { return bytes.Repeat(fmt.Appendf(nil, "%10s", path), size/10) }
	redis := testserver.Redis(t)
	f := startProxies(t, 3, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=600")
		_, _ = w.Write(bodyOf(r.URL.Path)) // the client notices what is missing
	}, append(onRedis(redis), "--stall-timeout", patience.String())...)
	for i := range readers {
		f.get(t, 0, fmt.Sprint("/", i))
	}

	for name, p := range map[string]*proxyProcess{"one by one": f.proxies[1], "all at once": f.proxies[2]} {
		t.Run(name, func(t *testing.T) {
			responses := make([]*http.Response, readers)
			open := func(i int) {
				conn, response, err := p.stall(fmt.Sprint("/", i))
				if err != nil {
					t.Error(err)
					return
				}
				t.Cleanup(func() { conn.Close() })
				responses[i] = response
			}
			if name == "all at once" {
				sendEvery(0, readers, open)
			} else {
				for i := range readers {
					open(i)
				}
			}
			if t.Failed() {
				return
			}

			for i, response := range responses {
				got, err := io.ReadAll(response.Body)
				status := response.Header.Get("Cache-Status")
				if err != nil || !bytes.Equal(got, bodyOf(fmt.Sprint("/", i))) || !strings.Contains(status, "hit") {
					t.Fatalf("reader %d got %d bytes, %v; Cache-Status: %s", i, len(got), err, status)
				}
			}
			p.wantPeakUnder(t, 200_000_000)
			if got := f.requests.Load(); got != readers {
				t.Errorf("the origin had %d requests, want %d", got, readers)
			}
		})
	}
}
