package httpcache

import (
	"bufio"
	"cmp"
	"context"
	"maps"
	"net"
	"net/http"
	"time"

	"github.com/corral/corral/internal/httprules"
)

// pass gives the request to the origin as it is, on the client's own goroutine.
func (x *exchange) pass(parameters string, reason httprules.Reason) {
	x.passThrough(&passWriter{parameters: parameters, reason: reason})
}

// passJudged passes a request that has met a marker, and returns the writer, which has judged the response.
func (x *exchange) passJudged(reason httprules.Reason) *passWriter {
	w := &passWriter{parameters: markedParameters, reason: reason, policy: new(x.rules.policyFor(x.r))}
	x.passThrough(w)
	return w
}

// judgeOwn returns the terms that a load would have given the response to the client's own request.
func (x *exchange) judgeOwn(status int, h http.Header, p httprules.Policy) httprules.Terms {
	t := httprules.Judge(httprules.Response{
		Status: statusOfWhole(status), Header: h, Received: time.Now(), Credentialed: x.credentialed || x.cookied,
	}, p)
	if x.cookied && t.Verdict == httprules.Shareable {
		return httprules.NotShared(httprules.Credentials)
	}
	return t
}

func (x *exchange) passThrough(w *passWriter) {
	r := x.r
	if x.detached { // a load may be about to copy it
		r = r.Clone(r.Context())
	}
	w.ResponseWriter, w.x, w.ctx = x.w, x, r.Context()
	if h := x.w.Header(); len(h) > 0 {
		w.outer, w.seeded = h.Clone(), maps.Clone(h)
	}
	defer x.copyBack(r)
	x.origin.ServeHTTP(w, r)
	w.beforeHead = nil
	w.finishHead(http.StatusOK)
}

// A passWriter lets a response through untouched, but for Cache-Status and cookies that are to be stripped.
type passWriter struct {
	http.ResponseWriter
	x             *exchange
	ctx           context.Context
	outer, seeded http.Header // a deep and a shallow copy of what outer middleware had set

	parameters string // of Cache-Status
	reason     httprules.Reason
	policy     *httprules.Policy // if not nil, the response is judged, and its own reason comes first
	beforeHead func()            // if not nil, it is called when the handler, still running, has settled on a head

	status    int
	ownHeader http.Header     // of a response that is judged: what the handler set
	terms     httprules.Terms // and how a load would have judged the whole of it
	written   int64
	failed    bool
}

// finishHead is called before the final head goes out, be that by WriteHeader, a Write, or the handler's return.
func (w *passWriter) finishHead(status int) {
	if w.status != 0 {
		return
	}
	w.status = status
	x, h := w.x, w.Header()
	if x.cookieless {
		httprules.RemoveSetCookie(h)
		if cookies := w.outer["Set-Cookie"]; len(cookies) > 0 {
			h["Set-Cookie"] = w.seeded["Set-Cookie"]
		}
	}
	if w.policy != nil {
		w.ownHeader = httprules.EditOf(w.outer, w.seeded, h).Header
		w.terms = x.judgeOwn(status, w.ownHeader, *w.policy)
		w.reason = cmp.Or(w.terms.Reason, w.reason)
	}
	if w.beforeHead != nil {
		w.beforeHead()
	}
	x.sayNotShared(w.parameters, w.reason)
}

func (w *passWriter) WriteHeader(status int) {
	if !isInterim(status) {
		w.finishHead(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *passWriter) Write(p []byte) (int, error) {
	w.finishHead(http.StatusOK)
	n, err := w.ResponseWriter.Write(p)
	w.written += int64(n)
	w.failed = w.failed || err != nil
	return n, err
}

func (w *passWriter) Flush() { _ = w.FlushError() }

func (w *passWriter) FlushError() error {
	w.finishHead(http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Hijack and CloseNotify are here for those who assert an interface rather than use Unwrap.
func (w *passWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil && w.status == 0 {
		w.status = http.StatusSwitchingProtocols
		w.x.sayNotShared(w.parameters, w.reason)
	}
	return conn, buffered, err
}

func (w *passWriter) CloseNotify() <-chan bool { return closeNotify(w.ctx) }

func (w *passWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
