package proxy

import (
	"cmp"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/httprules"
)

const (
	dialTimeout       = 10 * time.Second
	idleOriginConns   = 256
	idleOriginTimeout = 90 * time.Second

	// flushInterval is how long part of a body of known length may lie in a buffer. Others are flushed at once.
	flushInterval = 20 * time.Millisecond
)

// An origin is the handler behind the cache: the service, reached over HTTP.
type origin struct {
	proxy     httputil.ReverseProxy
	url       *url.URL
	host      string
	transport *http.Transport
	metrics   *metrics
	log       *slog.Logger
	loggedAt  atomic.Int64 // the second in which a failure was last logged
}

func newOrigin(config Config, m *metrics) (*origin, error) {
	u, err := url.Parse(config.Origin)
	if err != nil {
		return nil, err
	}
	o := &origin{url: u, host: config.OriginHost, metrics: m, log: config.Cache.Logger}
	connectTimeout := min(dialTimeout, config.Cache.LoadTimeout)
	o.transport = &http.Transport{
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout:    connectTimeout,
		ResponseHeaderTimeout:  config.Cache.LoadTimeout,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: 4 * maxHeaderBytes,
		MaxIdleConnsPerHost:    idleOriginConns,
		IdleConnTimeout:        idleOriginTimeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true, // or it would ask for gzip, and unpack it, behind the cache's back
	}
	o.proxy = httputil.ReverseProxy{
		Rewrite:        o.rewrite,
		Transport:      o.transport,
		FlushInterval:  flushInterval,
		ModifyResponse: o.answered,
		ErrorHandler:   o.failed,
		ErrorLog:       slog.NewLogLogger(o.log.Handler(), slog.LevelWarn),
	}
	return o, nil
}

// rewrite addresses a request to the origin. The forwarding headers that are still on it are a trusted balancer's,
// since all others have been removed.
func (o *origin) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host = o.url.Scheme, o.url.Host
	r.Out.URL.RawQuery = r.In.URL.RawQuery // ReverseProxy drops what it cannot parse, such as "a=1;b=2"
	keepPath(r.Out.URL)
	if u, ok := r.In.Body.(*upload); ok {
		r.Out.Trailer = u.trailer
	}
	r.Out.Host = cmp.Or(o.host, r.In.Host)

	r.Out.Header["X-Forwarded-For"] = r.In.Header["X-Forwarded-For"]
	r.SetXForwarded()
	for _, name := range []string{"X-Forwarded-Proto", "X-Forwarded-Host"} {
		if values := r.In.Header[name]; len(values) > 0 {
			r.Out.Header[name] = values
		}
	}
	addVia(r.Out.Header, r.In.Proto)
}

// addVia names the proxy after those that a message has passed (RFC 9110, section 7.6.3). It makes one line of them,
// since some servers read only the first.
func addVia(h http.Header, proto string) {
	own := strings.TrimPrefix(proto, "HTTP/") + " corral"
	h.Set("Via", strings.Join(slices.Concat(h["Via"], []string{own}), ", "))
}

func (o *origin) answered(response *http.Response) error {
	o.metrics.countOriginRequest(response.Request.Context(), strconv.Itoa(response.StatusCode/100)+"xx")
	addVia(response.Header, response.Proto)
	return nil
}

func (o *origin) failed(w http.ResponseWriter, r *http.Request, err error) {
	status, result := http.StatusBadGateway, "unreachable"
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		status, result = http.StatusGatewayTimeout, "timeout"
	} else if r.Context().Err() != nil {
		result = "cancelled"
	}
	o.metrics.countOriginRequest(r.Context(), result)
	if now := time.Now().Unix(); result != "cancelled" && o.loggedAt.Swap(now) != now {
		o.log.Warn("the origin failed", "method", r.Method, "path", r.URL.Path, "error", err)
	}
	if sent, isWrite := r.Context().Value(sentKey{}).(*atomic.Bool); isWrite && !sent.Load() {
		w.Header().Set("Proxy-Status", httprules.NotSent) // so the cache keeps what it may need during the outage
	}
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, http.StatusText(status), status)
}
