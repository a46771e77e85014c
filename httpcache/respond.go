package httpcache

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/httpformat"
	"github.com/corral/corral/internal/httprules"
)

// respondFrom answers from what a fetch of one of a URL's keys has returned, which suits the client.
func (x *exchange) respondFrom(urlKey, key httpformat.Key, f fetched) {
	if f.Value.suitsCookies {
		x.cache.public.add(urlKey)
	}
	if f.Outcome == corral.Loaded || f.Outcome == corral.Shared {
		x.cache.cacheable.add(key)
	}
	parameters := x.cache.statusParameters(f.Result)
	if f.Outcome == corral.Loaded && f.loadedAs != "" {
		parameters = f.loadedAs
	}
	x.respond(key, f.Result, parameters)
}

// needsOwnAnswer reports whether the response to a plain GET does not tell what the client's own request would get.
func (x *exchange) needsOwnAnswer(e *entry) bool {
	return (x.method == http.MethodHead && mayBeForMethod(e.Stored.Status)) ||
		(x.Selective && hasOtherRange(x.r.Header) && !httprules.IgnoresConditions(e.Stored.Header))
}

// respond answers from a shareable entry.
func (x *exchange) respond(key httpformat.Key, result corral.Result[*entry], parameters string) {
	e, h := result.Value, x.w.Header()
	status := e.Stored.Status
	if x.needsOwnAnswer(e) {
		x.pass("fwd=request", reasonRequest)
		return
	}
	if len(e.Stored.Body) > smallBody {
		x.outerHeader() // while it is still only that, in case the body has to be asked for again
	}
	e.putHeader(h, rendering{seconds: e.secondsOld(result.Age), stale: result.Stale, parameters: parameters})
	x.setPattern(e.Stored.Pattern)

	ok := status == http.StatusOK
	inPart := ok && x.Selective
	switch {
	case ok && x.Conditional && !httprules.HasPreconditions(x.r.Header) && e.validators.Unchanged(x.r.Header):
		writeNotModified(x.w)
		return
	case inPart:
		delete(h, "Content-Length")
		guessContentType(h, e.Stored.Body)
	case x.method == http.MethodHead:
		guessContentType(h, e.Stored.Body)
		x.w.WriteHeader(status)
		return
	default:
		x.w.WriteHeader(status)
	}

	if !x.cache.budget.tryToSend(e, result.Outcome) {
		x.rest = x.sendWeakly(key, e, inPart)
		return
	}
	defer x.cache.budget.stopSending(e)
	if inPart {
		x.respondInPart(httprules.ValidatorsOf(e.Stored.Header).Modified, bytes.NewReader(e.Stored.Body))
	} else {
		_, _ = x.w.Write(e.Stored.Body) // nothing can be done for a client that has gone
	}
}

// respondInPart answers a request with Range, If-Match or If-Unmodified-Since.
func (x *exchange) respondInPart(modified time.Time, body io.ReadSeeker) {
	r := *x.r
	if hasOtherRange(r.Header) { // an unknown unit is ignored (RFC 9110, section 14.2)
		r.Header = maps.Clone(r.Header)
		delete(r.Header, "Range")
	}
	http.ServeContent(x.w, &r, "", modified, body)
}

// hasOtherRange reports whether a request has a Range that is not of bytes.
func hasOtherRange(h http.Header) bool {
	return len(h["Range"]) > 0 && !strings.HasPrefix(h.Get("Range"), "bytes=")
}

func writeNotModified(w http.ResponseWriter) {
	for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Type", "Trailer"} {
		delete(w.Header(), name)
	}
	w.WriteHeader(http.StatusNotModified)
}

// guessContentType settles Content-Type as the server would have, had it been sent the start of a body.
func guessContentType(h http.Header, start []byte) {
	if _, settled := h["Content-Type"]; settled {
		return
	}
	if h["Content-Type"] = nil; len(start) > 0 && h.Get("Content-Encoding") == "" {
		h.Set("Content-Type", http.DetectContentType(start))
	}
}
