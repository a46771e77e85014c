package proxy_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cmd/corral/internal/proxy"
	"github.com/corral/corral/internal/testserver"
)

func TestAnOriginMayAnswerBeforeTheUploadEnds(t *testing.T) {
	p := start(t, func(w http.ResponseWriter, r *http.Request) {
		controller := http.NewResponseController(w)
		if err := controller.EnableFullDuplex(); err != nil {
			t.Error(err)
		}
		for lines := bufio.NewScanner(r.Body); lines.Scan(); {
			fmt.Fprintln(w, "got", lines.Text())
			_ = controller.Flush() // the client notices what is missing
		}
	})
	conn := p.dial("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n4\r\none\n\r\n")
	must(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	fmt.Fprint(conn, "4\r\ntwo\n\r\n0\r\n\r\n")
	if body, err := io.ReadAll(response.Body); string(body) != "got one\ngot two\n" || err != nil {
		t.Errorf("got %q, %v", body, err)
	}
}

func TestARefusalReachesAClientThatIsStillUploading(t *testing.T) {
	p := start(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "too large", http.StatusRequestEntityTooLarge)
	})
	conn := p.dial("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 10000000\r\n\r\n" + string(make([]byte, 10_000)))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	if body, err := io.ReadAll(response.Body); string(body) != "too large\n" || err != nil || !response.Close {
		t.Errorf("got %s %q, %v; closing: %v", response.Status, body, err, response.Close)
	}
}

func TestAPathReachesTheOriginAsItWasSpelled(t *testing.T) {
	p := start(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) })
	for sent, want := range map[string]string{"/a%2Fb^c": "/a%2Fb^c", "//a%2Fb^c": "//a%2Fb%5Ec"} {
		for _, method := range []string{"GET", "POST"} {
			response, err := http.ReadResponse(bufio.NewReader(p.dial(method+" "+sent+" HTTP/1.1\r\nHost: a\r\n\r\n")), nil)
			must(t, err)
			if got, err := io.ReadAll(response.Body); string(got) != want {
				t.Errorf("%s %s reached the origin as %s, %v", method, sent, got, err)
			}
		}
	}
}

func TestAResponseWithNoContentTypeGetsNone(t *testing.T) {
	p := start(t, func(w http.ResponseWriter, _ *http.Request) {
		addFields(w.Header(), []string{"Content-Type", "X-Content-Type-Options: nosniff", "Cache-Control: max-age=60"})
		fmt.Fprint(w, "<html>")
	})
	for _, request := range []string{"GET", "GET", "HEAD", "POST"} {
		response, err := http.ReadResponse(bufio.NewReader(p.dial(request+" / HTTP/1.1\r\nHost: a\r\n\r\n")), nil)
		must(t, err)
		if got := response.Header["Content-Type"]; got != nil {
			t.Errorf("a %s got Content-Type: %s", request, got)
		}
	}
}

func TestPartOfABodyOfKnownLengthIsNotHeldBack(t *testing.T) {
	p := start(t, func(w http.ResponseWriter, r *http.Request) {
		addFields(w.Header(), []string{"Content-Length: 100", "Cache-Control: " + r.FormValue("cc")})
		fmt.Fprint(w, "start")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	for _, request := range []string{"GET /?cc=private", "GET /?cc=max-age=60", "POST /"} {
		conn := p.dial(request + " HTTP/1.1\r\nHost: a\r\n\r\n")
		must(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(t, err)
		_, err = io.ReadFull(response.Body, make([]byte, len("start")))
		must(t, err)
	}
}

func TestATunnelStaysOpenUntilTheDrainEnds(t *testing.T) {
	origin := listen(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if conn, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, buffered) // it ends when either side hangs up
		}
	}))
	for _, clientLeaves := range []bool{true, false} {
		config := configFor(t, origin.URL)
		if config.DrainTimeout = 3 * time.Second; clientLeaves {
			config.DrainTimeout = time.Hour
		}
		p, err := proxy.Listen(config)
		must(t, err)
		ctx, terminate := context.WithCancel(t.Context())
		served := make(chan error, 1)
		go func() { served <- p.Serve(ctx) }()

		conn := running{T: t, public: config.Listen}.
			dial("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		in := bufio.NewReader(conn)
		_, err = http.ReadResponse(in, nil)
		must(t, err)
		terminate()
		testserver.Await(t, "the listener to close", func() bool {
			probe, err := net.Dial("tcp", config.Listen)
			return err != nil || probe.Close() != nil
		})
		time.Sleep(100 * time.Millisecond)
		fmt.Fprintln(conn, "ping")
		if echo, err := in.ReadString('\n'); echo != "ping\n" || len(served) > 0 {
			t.Fatalf("during the drain, got %q, %v; the proxy has stopped: %v", echo, err, len(served) > 0)
		}
		if clientLeaves {
			conn.Close()
		} else if _, err := in.ReadByte(); err != io.EOF {
			t.Errorf("after the drain, got %v", err)
		}
		must(t, <-served)
	}
}

func TestAnOfferOfH2CIsToldToCloseDuringTheDrain(t *testing.T) {
	config := configFor(t, listen(t, counting()).URL)
	config.DrainDelay = 2 * time.Second
	p, err := proxy.Listen(config)
	must(t, err)
	ctx, terminate := context.WithCancel(t.Context())
	terminate()
	served := make(chan error, 1)
	go func() { served <- p.Serve(ctx) }()

	testserver.Await(t, "the drain to begin", func() bool {
		health, err := http.ReadResponse(bufio.NewReader(
			running{T: t, public: config.Admin}.dial("GET /healthz HTTP/1.0\r\n\r\n")), nil)
		return err == nil && health.StatusCode == http.StatusServiceUnavailable
	})
	conn := running{T: t, public: config.Listen}.
		dial("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if must(t, err); !response.Close {
		t.Errorf("got %v", response.Header)
	}
	must(t, <-served)
}

func TestTheProxyNamesItselfInViaBothWays(t *testing.T) {
	p := start(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=600")
		w.Header().Set("Via", "1.1 inner")
		fmt.Fprint(w, r.Header["Via"])
	})
	for range 2 { // a load, and a hit
		conn := p.dial("GET / HTTP/1.0\r\nHost: shop.test\r\nVia: 2.0 balancer\r\n\r\n")
		got, err := io.ReadAll(conn)
		must(t, err)
		if text := string(got); !strings.Contains(text, "\r\nVia: 1.1 inner, 1.1 corral\r\n") ||
			!strings.HasSuffix(text, "[2.0 balancer, 1.0 corral]") {
			t.Errorf("got %q", text)
		}
	}
}

func TestABodyThatBreaksOffInALoadWithoutTheCookieIsNotStored(t *testing.T) {
	p := start(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=600")
		fmt.Fprint(w, "half")
		if r.Header.Get("Cookie") == "" {
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, " and half")
	})
	for range 3 {
		if got := p.call(200, "GET", p.public, "Cookie", "a=b"); got != "half and half" {
			t.Errorf("got %q", got)
		}
	}
}
