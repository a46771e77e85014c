package httpcache

import (
	"context"
	"errors"
	"net/http"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/httpformat"
	"github.com/corral/corral/internal/httprules"
)

// variantProbes is how many slots a variant tries before it passes through.
const variantProbes = 6

// serve answers a prepared request, or leaves the rest of its answer in x.rest.
func (x *exchange) serve() {
	switch {
	case x.passReason != "":
		x.pass("fwd=bypass", x.passReason)
		return
	case httprules.IsWrite(x.r.Method):
		x.passWrite()
		return
	case !httprules.IsRead(x.r.Method):
		x.pass("fwd=method", reasonMethod)
		return
	case x.Streaming:
		x.pass("fwd=bypass", httprules.Stream)
		return
	}
	key, keyed := httpformat.KeyOf(x.r)
	if !keyed || x.hasBody() { // a body could shape the response, and is in no key
		x.pass("fwd=bypass", reasonRequest)
		return
	}
	if x.partition != "" {
		key = key.InPartition(x.partition)
	}
	x.topKey = key
	x.cache.top.Read(key)

	key, reason := x.restrict(key)
	switch {
	case reason != "":
		x.pass("fwd=bypass", reason)
	case x.Directed && x.serveDirected(key):
	case !x.cookied && !x.credentialed:
		x.serveURL(key)
	case x.cookied && x.needsContext:
		x.serveWithoutLoad(key)
	case x.serveHeld(key):
	case x.cookied:
		x.serveWithCookie(x.ownKey(key))
	default:
		x.serveURL(x.ownKey(key))
	}
}

// ownKey returns the key that this client's loads fill, given the guests' key for its URL.
func (x *exchange) ownKey(urlKey httpformat.Key) httpformat.Key {
	if x.credentialed {
		return httpformat.AuthorizedPrefix + urlKey
	}
	return urlKey
}

// serveURL answers from a URL's own key or, if that holds another variant, from one of its slots.
func (x *exchange) serveURL(urlKey httpformat.Key) {
	key, peek := urlKey, x.cache.varied.has(urlKey)
	for probe := 0; ; probe++ {
		var other *entry
		if peek {
			if held, err := x.cache.entries.Peek(x.r.Context(), key); err == nil && !x.matches(held.Value, x.r) {
				other = held.Value
			}
		}
		if other == nil {
			other = x.serveKey(urlKey, key)
			if other == nil {
				return
			}
			x.cache.varied.add(urlKey)
		}
		if probe == variantProbes {
			x.pass("fwd=vary-miss", httprules.Vary)
			return
		}
		key = urlKey.SlotFor(x.r.Header, other.Stored.Terms.Vary, probe)
		peek = true
	}
}

// serveKey answers from one of a URL's keys, unless that turns out to hold another variant, which it returns.
func (x *exchange) serveKey(urlKey, key httpformat.Key) (other *entry) {
	f := x.fetchResponse(key)
	e := f.Value
	if x.cookied && f.Outcome == corral.Loaded && e.Stored.Void {
		x.stopLoadingWithoutCookie(urlKey)
	}
	switch {
	case f.streamed:
	case f.err == nil && x.suits(e, x.r):
		f.own.close() // an error, which a stale response stands in for
		x.respondFrom(urlKey, key, f)
	case f.own != nil:
		x.relay(f.own)
	case f.err != nil:
		x.afterFailure(f.err)
	case !x.matches(e, x.r):
		return e
	case x.cookied:
		x.cache.public.remove(urlKey)
		x.pass("fwd=bypass", httprules.Credentials)
	default:
		x.passMarked(key, f.Result)
	}
	return nil
}

// fetchResponse reads a key, and reads it once more if what another client's load came to does not hold for this one.
// After a load that is overdue it goes on, so that those who waited go to the origin one at a time, until one of them
// has had an answer.
func (x *exchange) fetchResponse(key httpformat.Key) fetched {
	for retried := false; ; retried = true {
		f := x.fetch(key, x.load)
		switch e := f.Value; {
		case f.streamed, f.own != nil, f.Outcome == corral.Loaded:
			return f
		case e != nil && e.Stored.Overdue:
		case retried:
			return f
		case f.err != nil:
			if !x.isAboutAnother(f.err) {
				return f
			}
		case e.Stored.ForParts && !x.wantsPart():
			x.replaceMarker(key, e, nil)
		case !e.Stored.Void || x.cookied:
			return f
		}
	}
}

// serveHeld answers a request with a cookie or credentials from what guests have loaded, if that is for it too.
func (x *exchange) serveHeld(urlKey httpformat.Key) (served bool) {
	key, result, found := x.find(x.r.Context(), urlKey, x.r)
	if !found || !x.suits(result.Value, x.r) {
		return false
	}
	f := x.fetch(key, x.load) // which, unlike a Peek, keeps the entry refreshed
	switch {
	case f.streamed:
	case f.err == nil && x.suits(f.Value, x.r):
		f.own.close()
		x.respondFrom(urlKey, key, f)
	case f.own != nil:
		x.relay(f.own)
	default:
		return false
	}
	return true
}

// suits reports whether an entry may be served to r, which is this client's request or a copy.
func (x *exchange) suits(e *entry, r *http.Request) bool {
	switch {
	case e.isMarker():
		return false
	case x.credentialed && !e.Stored.Terms.Public:
		return false
	case x.cookied && !e.suitsCookies:
		return false
	}
	return x.matches(e, r)
}

// find looks for the entry of r's variant, and loads nothing.
func (x *exchange) find(
	ctx context.Context, urlKey httpformat.Key, r *http.Request,
) (key httpformat.Key, result corral.Result[*entry], found bool) {
	key = urlKey
	for probe := 0; ; probe++ {
		result, err := x.cache.entries.Peek(ctx, key)
		switch {
		case err != nil:
			return key, result, false
		case x.matches(result.Value, r):
			return key, result, true
		case probe == variantProbes:
			return key, result, false
		}
		key = urlKey.SlotFor(r.Header, result.Value.Stored.Terms.Vary, probe)
	}
}

// serveDirected acts on a request's own directives, and reports whether that has answered it.
func (x *exchange) serveDirected(urlKey httpformat.Key) (served bool) {
	switch directives := httprules.RequestDirectivesOf(x.r.Header); {
	case directives.OnlyIfCached:
		if key, result, found := x.held(urlKey); found && !x.needsOwnAnswer(result.Value) {
			x.respond(key, result, x.cache.statusParameters(result))
		} else {
			x.refuse(http.StatusGatewayTimeout, "detail=only-if-cached", reasonRequest)
		}
		return true
	case !x.rules.allowClientNoCache, !directives.Reload && !directives.LimitsAge():
		return false
	case !directives.Reload:
		_, result, found := x.held(urlKey)
		if !found || directives.Accepts(result.Value.Stored.Terms.Age+result.Age, result.Stale) {
			return false
		}
	}
	x.pass("fwd=request", reasonRequest)
	return true
}

// serveWithoutLoad answers from what others have loaded, or else passes.
func (x *exchange) serveWithoutLoad(urlKey httpformat.Key) {
	if key, result, found := x.held(urlKey); found {
		x.respond(key, result, x.cache.statusParameters(result))
	} else {
		x.pass("fwd=bypass", httprules.Credentials)
	}
}

// held returns a response that the request could be served without a load.
func (x *exchange) held(urlKey httpformat.Key) (httpformat.Key, corral.Result[*entry], bool) {
	key, result, found := x.find(x.r.Context(), urlKey, x.r)
	if !found || !x.suits(result.Value, x.r) {
		key, result, found = x.find(x.r.Context(), httpformat.AuthorizedPrefix+urlKey, x.r)
	}
	return key, result, found && x.suits(result.Value, x.r)
}

// afterFailure answers a request whose read of the cache has failed.
func (x *exchange) afterFailure(err error) {
	switch {
	case errors.Is(err, corral.ErrClosed):
		x.pass("fwd=bypass", reasonClosed)
	case x.isAboutAnother(err):
		x.pass("fwd=bypass", httprules.Error)
	default:
		x.fail(err)
	}
}
