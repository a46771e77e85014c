package httpcache

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/corral/corral/internal/httpformat"
	"github.com/corral/corral/internal/httprules"
)

// generalize turns a private copy of a client's request into the one that a load makes on behalf of every client with
// the same key and variant.
func generalize(r *http.Request) {
	r.Method = http.MethodGet
	r.Body = http.NoBody
	r.ContentLength = 0
	r.Host = strings.ToLower(r.Host)
	r.RequestURI = httprules.JoinQuery(httprules.SentPath(r), r.URL.RawQuery)
	if r.URL.ForceQuery {
		r.RequestURI += "?"
	}
	r.URL = &url.URL{Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: r.URL.RawQuery, ForceQuery: r.URL.ForceQuery}
	for _, name := range httprules.ConditionFields {
		delete(r.Header, name)
	}
	httprules.AcceptedCodings(r.Header["Accept-Encoding"]).Offer(r.Header)
}

// start calls the origin, and reads the head of its response.
func (l *load) start(ctx context.Context, r *http.Request) *call {
	c := l.x.startCall(l.key, r, l.previous != nil)
	c.err = c.readHead(ctx, func(h head) {
		if !l.forOthers {
			l.x.queueInterim(l.key, h)
		}
	})
	return c
}

// mayRevalidate reports whether a 304 may renew the previous response. One with sources is always made again, since a
// handler that answers 304 may not have read them all. So is one that may have been made for a credential.
func (l *load) mayRevalidate() bool {
	if l.previous == nil || l.suspect {
		return false
	}
	s := &l.previous.Stored
	return s.Status == http.StatusOK && !s.HasSources && s.Reliance.KnownCredentials && l.x.matches(l.previous, l.r)
}

// askForWhole sends the generalized request, as a conditional one if the previous response has validators.
func (l *load) askForWhole(ctx context.Context) *call {
	var conditions http.Header
	if l.mayRevalidate() {
		conditions = httprules.Conditions(l.previous.Stored.Header)
	}
	r := l.r.Clone(l.r.Context())
	maps.Copy(r.Header, conditions)
	c := l.start(ctx, r)
	if c.err != nil || c.status != http.StatusNotModified || len(conditions) == 0 {
		return c
	}
	old := &l.previous.Stored
	if !httprules.Confirms(c.Header, old.Header) {
		c.body.unpin()
		c = l.start(ctx, l.r)
		c.askedAgain = true
		return c
	}
	if _, c.err = c.body.await(ctx, nil); c.err != nil {
		return c
	}
	c.body.unpin()
	c.body = storedBody(&l.x.cache.budget, l.previous)
	c.status = http.StatusOK
	c.revalidated = true
	c.Header = httprules.Updated(old.Header, c.Header)
	c.Added = httpformat.Distinct(slices.Concat(old.Added, c.Added))
	c.Removed = old.Removed
	return c
}

// startsWithOwnRequest reports whether the origin is first asked for what the client asked for. While a URL is not
// known to be cacheable, the cache cannot count on a second request, or on answering from a whole response: a link may
// work only once, a route may have only HEAD, and a signature may cover the conditions.
func (l *load) startsWithOwnRequest() bool {
	return !l.forOthers && l.previous == nil && l.x.wantsPart()
}

// askForOwn sends the load's request with the client's own method and conditions.
func (l *load) askForOwn(ctx context.Context) *call {
	if l.x.Authorized {
		c, _ := l.x.askAsSent(ctx, l.key)
		return c
	}
	sent, r := l.x.request(ctx), l.r.Clone(l.r.Context())
	r.Method = sent.Method
	for _, name := range httprules.ConditionFields {
		if values, has := sent.Header[name]; has {
			r.Header[name] = values
		}
	}
	c := l.start(ctx, r)
	c.verbatim = true
	return c
}

// askAsSent sends the client's request unchanged, from the loader of key. It also returns the rules for its route.
func (x *exchange) askAsSent(ctx context.Context, key httpformat.Key) (*call, httprules.Policy) {
	r := x.request(ctx)
	r.Body = http.NoBody
	policy := x.rules.policyFor(r)
	c := x.startCall(key, r, false)
	c.verbatim = true
	c.err = c.readHead(ctx, func(h head) { x.queueInterim(key, h) })
	return c, policy
}

// isWholeResponse reports whether the origin has answered askForOwn as it would have the generalized request.
func (l *load) isWholeResponse(own *call) bool {
	return l.x.method == http.MethodGet && !l.x.Authorized &&
		own.status == http.StatusOK && httprules.IgnoresConditions(own.Header)
}

// markerFor returns the marker that the answer to askForOwn makes, or nil if the whole response looks worth loading.
func (l *load) markerFor(own *call) *entry {
	switch t := httprules.Judge(l.responseOf(statusOfWhole(own.status), own.Header), l.policy); {
	case own.status == http.StatusPreconditionFailed, own.status == http.StatusRequestedRangeNotSatisfiable:
		return newVoid(t.Reason)
	case t.Verdict == httprules.Oversized:
		return newMarker(t)
	case t.Verdict != httprules.Shareable, l.x.method == http.MethodHead && mayBeForMethod(own.status):
		return newMarkerForParts(t.Reason)
	case own.status == http.StatusOK && !httprules.IgnoresConditions(own.Header) && l.x.Selective:
		return newMarkerForParts(httprules.Vary)
	}
	return nil
}

// mayBeForMethod reports whether routers give a status to a GET for a route that has only HEAD, or the reverse.
func mayBeForMethod(status int) bool {
	return status == http.StatusNotFound || status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented
}

// statusOfWhole is the status that a request would have got without its conditions and range.
func statusOfWhole(status int) int {
	if status == http.StatusPartialContent || status == http.StatusNotModified {
		return http.StatusOK
	}
	return status
}
