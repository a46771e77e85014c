package httpcache

import (
	"context"
	"errors"
	"net/http"

	"github.com/corral/corral"
)

// serve answers an admitted request.
func (x *exchange) serve() {
	if !isRead(x.r) {
		x.pass("fwd=method")
		return
	}
	key, keyed := keyOf(x.r)
	if !keyed || x.streaming || x.r.ContentLength != 0 { // a body could shape the response, and is in no key
		x.pass("fwd=bypass")
		return
	}
	if x.directed && x.obey(key) {
		return
	}
	if x.credentialed {
		if x.borrow(key) {
			return
		}
		key = credentialedPrefix + key
	}
	x.read(key)
}

// read answers from a URL's own key or, if that holds another variant, from one of its slots.
func (x *exchange) read(urlKey cacheKey) {
	key, look := urlKey, x.cache.varied.has(urlKey)
	for probe := 0; ; probe++ {
		var other *entry
		if look {
			if held, err := x.cache.entries.Peek(x.r.Context(), key); err == nil && !held.Value.matches(x.r.Header) {
				other = held.Value
			}
		}
		if other == nil {
			if other = x.answerFrom(key); other == nil {
				return
			}
			x.cache.varied.add(urlKey)
		}
		if probe == variantProbes {
			x.pass("fwd=vary-miss")
			return
		}
		key, look = variantOf(x.r.Header, other.Stored.Terms.Vary).slotKey(urlKey, probe), true
	}
}

// answerFrom answers from one key, unless that turns out to hold another variant, which it returns.
func (x *exchange) answerFrom(key cacheKey) (other *entry) {
	result, own, err := x.fetch(key)
	e := result.Value
	usable := err == nil && !e.isMarker() && e.matches(x.r.Header)
	switch {
	case usable:
		if own != nil { // an error, which a stale response stands in for
			own.cancel()
		}
		x.respond(result)
	case own != nil:
		x.relay(own)
	case errors.Is(err, corral.ErrClosed):
		x.pass("fwd=bypass")
	case err != nil:
		x.fail(err)
	case !e.matches(x.r.Header):
		return e
	default:
		x.passMarked(key, result)
	}
	return nil
}

// borrow answers a request with credentials from what requests without them have loaded, if that is public.
func (x *exchange) borrow(urlKey cacheKey) bool {
	key, _, found := x.cache.find(x.r.Context(), urlKey, x.r.Header, true)
	if !found {
		return false
	}
	// Reading, unlike looking, keeps the entry refreshed. Such a load goes without the credentials, and offers nothing.
	result, _, err := x.fetch(key)
	if err != nil || !result.Value.suits(x.r.Header, true) {
		return false
	}
	x.respond(result)
	return true
}

// suits reports whether an entry may be served to a request.
func (e *entry) suits(h http.Header, credentialed bool) bool {
	return !e.isMarker() && (e.Stored.Terms.Public || !credentialed) && e.matches(h)
}

// find looks for a response that suits a request, and loads nothing.
func (c *Cache) find(
	ctx context.Context, urlKey cacheKey, h http.Header, credentialed bool,
) (key cacheKey, result corral.Result[*entry], found bool) {
	key = urlKey
	for probe := 0; ; probe++ {
		result, err := c.entries.Peek(ctx, key)
		switch {
		case err != nil:
			return key, result, false
		case result.Value.matches(h), probe == variantProbes:
			return key, result, result.Value.suits(h, credentialed)
		}
		key = variantOf(h, result.Value.Stored.Terms.Vary).slotKey(urlKey, probe)
	}
}

// obey acts on a request's own directives, and reports whether that has answered it.
func (x *exchange) obey(urlKey cacheKey) bool {
	lines := x.r.Header["Cache-Control"]
	allowed := x.cache.opts.AllowClientNoCache
	d := parseDirectives(lines)
	if len(lines) == 0 {
		d.noCache = hasMember(x.r.Header["Pragma"], "no-cache")
	}
	switch {
	case d.onlyIfCached:
		if result, found := x.held(urlKey); found {
			x.respond(result)
		} else {
			x.refuse(http.StatusGatewayTimeout, "detail=only-if-cached")
		}
		return true
	case !allowed:
		return false
	case !d.noCache && !d.noStore:
		if !d.maxAge.given {
			return false
		}
		result, found := x.held(urlKey)
		if !found || (!result.Stale && result.Value.Stored.Terms.Age+result.Age < d.maxAge.Duration) {
			return false
		}
	}
	x.pass("fwd=request")
	return true
}

// held returns a response that the request could be served without a load.
func (x *exchange) held(urlKey cacheKey) (corral.Result[*entry], bool) {
	_, result, found := x.cache.find(x.r.Context(), urlKey, x.r.Header, x.credentialed)
	if !found {
		_, result, found = x.cache.find(x.r.Context(), credentialedPrefix+urlKey, x.r.Header, true)
	}
	return result, found
}
