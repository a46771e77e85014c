package proxy

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/httprules"
)

// sentKey is the key, in a write's context, of an *atomic.Bool that says whether the origin may have got it.
type sentKey struct{}

// serveWrite answers an unsafe request. If the client hangs up, the request goes on, for the origin's timeout at
// most. The cache purges when the request ends, and without that:
//
//  1. The client hangs up, which ends the request, and the URL is purged.
//  2. A reader loads the old page.
//  3. The origin, which went on, commits.
func (p *Proxy) serveWrite(w http.ResponseWriter, r *http.Request) {
	p.writes.Add(1)
	defer p.writes.Add(-1)

	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cancel()
	stop := context.AfterFunc(r.Context(), func() {
		select {
		case <-time.After(p.config.Cache.LoadTimeout):
		case <-p.drained:
		case <-ctx.Done():
		}
		cancel()
	})
	defer stop()

	sent := new(atomic.Bool)
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { sent.Store(true) },
	})
	p.cached.ServeHTTP(discardAfterHangUp{w}, r.WithContext(context.WithValue(traced, sentKey{}, sent)))
}

// discardAfterHangUp lets a response be read to its end when its client has gone, unless it need never end.
type discardAfterHangUp struct{ http.ResponseWriter }

func (w discardAfterHangUp) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	if err != nil && !httprules.IsStream(w.Header()) {
		return len(p), nil
	}
	return n, err
}

func (w discardAfterHangUp) Unwrap() http.ResponseWriter { return w.ResponseWriter }
