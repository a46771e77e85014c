package httpcache

import (
	"bufio"
	"context"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/corral/corral"
)

// markerGrace is how long a marker stands against weak evidence. It bounds how often a URL whose responses mislead
// can make requests wait for a load, or cause a write to the store.
const markerGrace = 5 * time.Second

// pass gives the request to the origin as it is, on the client's own goroutine.
func (x *exchange) pass(parameters string) {
	x.passThrough(&passWriter{parameters: parameters})
}

func (x *exchange) passThrough(w *passWriter) {
	w.ResponseWriter, w.x = x.w, x
	if outer := x.w.Header(); len(outer) > 0 {
		w.outer = outer.Clone()
	}
	r := x.r
	if x.detached { // a load may be about to copy it
		r = r.Clone(r.Context())
	}
	x.origin.ServeHTTP(w, r)
	w.WriteHeader(http.StatusOK)
}

// passMarked passes a request that has met a marker, and removes the marker if the response proves it wrong. The
// response itself is not stored: outside a load, nothing would keep it from undoing a purge.
func (x *exchange) passMarked(key cacheKey, result corral.Result[*entry]) {
	marker, opts := result.Value, &x.cache.opts
	if marker.Stored.Terms.Verdict == unconfirmed && !x.selective && x.r.Method == http.MethodGet {
		x.confirm(key, result)
		return
	}
	asked := x.r.Clone(x.r.Context()) // the origin may change the original
	w := &passWriter{parameters: "fwd=bypass; detail=uncacheable", watch: true}
	start := time.Now()
	x.passThrough(w)

	status := w.status
	if status == http.StatusPartialContent || status == http.StatusNotModified || asked.Method == http.MethodHead {
		// These say nothing of the body's size, and may leave out what made the whole unshareable.
		if marker.Stored.Terms.Verdict == oversized || result.Age < markerGrace {
			return
		}
		if asked.Method != http.MethodHead {
			status = http.StatusOK
		}
	}
	if w.written <= opts.MaxBodyBytes && !w.failed && time.Since(start) < opts.LoadTimeout &&
		opts.judge(asked, status, w.watched, w.headAt).Verdict == shareable {
		x.challenge(key, marker, nil)
	}
}

// confirm asks the origin whether the response in a marker will do for this client, and relays it or its successor.
func (x *exchange) confirm(key cacheKey, result corral.Result[*entry]) {
	marker := result.Value
	r := x.request(x.r.Context())
	generalize(r)
	x.await(key)
	e, own := x.ask(r.Context(), r, marker, key)
	x.leave(false)

	if own == nil {
		x.challenge(key, marker, nil)
		x.respond(corral.Result[*entry]{Value: e, Outcome: corral.Loaded})
		return
	}
	superseded := !own.revalidated || e.Stored.Terms.Verdict != unconfirmed
	if own.err == nil && own.status == http.StatusOK && superseded && result.Age >= markerGrace {
		x.challenge(key, marker, e) // a marker cannot undo a purge, since the origin confirms each use
	}
	x.relay(own)
}

// challenge replaces a marker with another, or removes it so that the next request loads.
func (x *exchange) challenge(key cacheKey, marker, successor *entry) {
	if marker.challenged.Swap(true) {
		return
	}
	ctx, entries := context.WithoutCancel(x.r.Context()), x.cache.entries
	if held, err := entries.Peek(ctx, key); err != nil || !held.Value.isMarker() {
		return // another node was first
	}
	// After an error the engine logs it, and removes the key when it can.
	if successor != nil {
		_ = entries.Set(ctx, key, successor)
	} else {
		_ = entries.Delete(ctx, key)
	}
}

// A passWriter lets a response through untouched, but for Cache-Status and cookies that are to be stripped.
type passWriter struct {
	http.ResponseWriter
	x          *exchange
	parameters string      // of Cache-Status
	outer      http.Header // what middleware outside the cache had set
	watch      bool        // fill in watched

	status  int
	watched http.Header // the origin's fields, as a load would have seen them
	headAt  time.Time
	written int64
	failed  bool
}

func (w *passWriter) WriteHeader(status int) {
	if w.status != 0 {
		return
	}
	if !isInterim(status) {
		w.status = status
		w.finishHead(w.Header())
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *passWriter) finishHead(h http.Header) {
	if w.x.cookieless {
		removeCookies(h)
		if cookies := w.outer["Set-Cookie"]; len(cookies) > 0 {
			h["Set-Cookie"] = cookies
		}
	}
	if w.watch {
		w.watched, w.headAt = canonical(h), time.Now()
		maps.DeleteFunc(w.watched, func(name string, values []string) bool { return slices.Equal(values, w.outer[name]) })
	}
	w.x.invalidate(w.status, h)
	addCacheStatus(h, w.parameters)
}

func (w *passWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	n, err := w.ResponseWriter.Write(p)
	w.written += int64(n)
	w.failed = w.failed || err != nil
	return n, err
}

func (w *passWriter) Flush() { _ = w.FlushError() }

func (w *passWriter) FlushError() error {
	w.WriteHeader(http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Hijack is here for those who assert http.Hijacker rather than use Unwrap.
func (w *passWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.status = http.StatusSwitchingProtocols
	}
	return conn, buffered, err
}

func (w *passWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
