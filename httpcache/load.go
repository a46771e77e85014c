package httpcache

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/corral/corral"
)

// load is the loader of every key.
func (x *exchange) load(ctx context.Context, key cacheKey) (*entry, error) {
	previous, _ := corral.Previous[*entry](ctx)
	if previous != nil && previous.isMarker() {
		// Asking the origin would repeat a request that is passing through, and drop its response. Those who pass
		// remove the marker once they see that it is wrong.
		return newEntry(previous.Stored), nil
	}

	r := x.request(ctx)
	generalize(r)
	credentialed, recipient := isCredentialed(key), key
	if x.credentialed && !credentialed {
		r = without(r, credentialFields...)
		recipient = nobody
	}
	if previous == nil && !credentialed {
		if e := x.cache.adopt(ctx, r); e != nil {
			return e, nil
		}
	}

	e, own := x.ask(ctx, r, previous, recipient)
	failure := failureOf(own, previous)
	if own != nil {
		x.offer(recipient, own)
	}
	switch {
	case failure == nil:
		return e, nil
	case credentialed && previous == nil:
		// Nothing says that these requests are for the same thing, so one user's error is not made everyone's.
		return newMarker(unshareable), nil
	}
	return nil, failure
}

// nobody is a key that no client waits for.
const nobody = "nobody"

// adopt copies the public response that a request with credentials has loaded for the same URL, if there is one.
func (c *Cache) adopt(ctx context.Context, r *http.Request) *entry {
	urlKey, _ := keyOf(r)
	_, result, found := c.find(ctx, credentialedPrefix+urlKey, r.Header, true)
	// A near copy may have missed a purge from before this load, which the new entry would then outlive.
	if !found || result.Outcome != corral.Hit {
		return nil
	}
	s := result.Value.Stored
	s.Terms.Age += result.Age
	return newEntry(s)
}

// ask puts a generalized request to the origin, as a conditional one if previous has validators. It returns the entry
// that the answer makes. Unless that is shareable, it also returns the answer, which may still be arriving or be an
// error, for the client that waits for key.
func (x *exchange) ask(ctx context.Context, r *http.Request, previous *entry, key cacheKey) (e *entry, own *call) {
	opts := &x.cache.opts
	outgoing := r.Clone(ctx) // the origin may change it
	revalidating := previous != nil && previous.Stored.Status == http.StatusOK && previous.matches(r.Header) &&
		setConditions(outgoing.Header, previous.Stored.Header)
	c := startCall(x.origin, outgoing, opts.Logger)
	defer func() {
		if own == nil {
			c.cancel()
		}
	}()

	ctx, stop := context.WithTimeout(ctx, opts.LoadTimeout)
	defer stop()
	if c.err = c.readHead(ctx, func(h head) { x.offerInterim(key, h) }); c.err != nil {
		return newMarker(unshareable), c
	}
	if x.cookieless {
		removeCookies(c.header)
	}
	if revalidating && c.status == http.StatusNotModified {
		if c.err = c.readBody(ctx, opts.MaxBodyBytes); c.err != nil {
			return newMarker(unshareable), c
		}
		c.status, c.header, c.body = http.StatusOK, updated(previous.Stored.Header, c.header), previous.Stored.Body
		c.revalidated = true
	}

	now := time.Now()
	t := opts.judge(r, c.status, c.header, now)
	if t.Verdict != shareable && t.Verdict != unconfirmed {
		return newMarker(t.Verdict), c
	}
	switch err := c.readBody(ctx, opts.MaxBodyBytes); {
	case errors.Is(err, errTooLarge):
		return newMarker(oversized), c
	case errors.Is(err, context.DeadlineExceeded) && previous == nil && time.Since(c.heardAt) < opts.LoadTimeout/2:
		return newMarker(oversized), c // a stream, rather than an origin that has hung
	case err != nil:
		c.err = err
		return newMarker(unshareable), c
	}

	e = newEntry(opts.toStore(r, c, t, now))
	if t.Verdict == unconfirmed {
		return e, c
	}
	if previous != nil && previous.Stored.Status < http.StatusInternalServerError && isOutage(c.status) {
		return newMarker(unshareable), c // an error that says it may be cached still does not replace a good response
	}
	return e, nil
}

// toStore makes the stored form of a complete response.
func (o *Options) toStore(r *http.Request, c *call, t terms, now time.Time) stored {
	h := c.header.Clone()
	removeHopByHop(h)
	delete(h, "Age")
	if len(h["Date"]) == 0 {
		h.Set("Date", now.UTC().Format(http.TimeFormat))
	}
	body := c.body
	if c.status == http.StatusNoContent {
		body = nil
	} else {
		h.Set("Content-Length", strconv.Itoa(len(body)))
	}
	if !c.revalidated {
		body = bytes.Clone(body) // without the room that it had to grow
	}
	return stored{
		Terms: t, Variant: variantOf(r.Header, t.Vary), Tags: o.tagsOf(r, c.header),
		Status: c.status, Header: h, Body: body,
	}
}

// setConditions makes a request conditional on a stored response, if that has validators.
func setConditions(request, response http.Header) bool {
	etag, modified := response.Get("Etag"), response.Get("Last-Modified")
	if etag != "" {
		request.Set("If-None-Match", etag)
	}
	if modified != "" {
		request.Set("If-Modified-Since", modified)
	}
	return etag != "" || modified != ""
}

// updated returns a stored header with the fields of a 304, other than those that describe the stored bytes
// (RFC 9111, section 3.2).
func updated(old, news http.Header) http.Header {
	h := maps.Clone(old)
	delete(h, "Date")
	for name, values := range news {
		switch name {
		case "Content-Length", "Content-Encoding", "Content-Range", "Etag":
		default:
			h[name] = values
		}
	}
	return h
}

func removeCookies(h http.Header) {
	delete(h, "Set-Cookie")
	delete(h, "Set-Cookie2")
}
