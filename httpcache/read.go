package httpcache

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/httpformat"
	"github.com/corral/corral/internal/httprules"
)

func (l *load) responseOf(status int, h http.Header) httprules.Response {
	return httprules.Response{Status: status, Header: h, Received: time.Now(), Credentialed: l.credentialed}
}

// read judges a call's head, reads its body if that may be stored, and returns the entry that it makes.
func (l *load) read(ctx context.Context, c *call) *entry {
	failed := newMarker(httprules.NotShared(httprules.Error))
	if c.err != nil {
		return failed
	}
	stripped := l.x.cookieless && (httprules.RemoveSetCookie(c.Header) || len(l.x.sentCookies) > 0)
	t := httprules.Judge(l.responseOf(c.status, c.Header), l.policy)
	switch {
	case t.Verdict == httprules.Unshareable, t.Verdict == httprules.Oversized:
		return newMarker(t)
	case l.x.cookied && !httprules.SuitsCookies(c.Header):
		return newMarker(httprules.NotShared(httprules.Credentials))
	case !httprules.SuitsVariant(l.r.Header, c.Header):
		return newMarker(httprules.NotShared(httprules.Vary))
	case l.previous != nil && l.previous.Stored.Status < http.StatusInternalServerError && isOutage(c.status):
		return failed // an error that says it may be cached still does not replace a good response
	case t.Verdict == httprules.Unconfirmed && c.askedAgain:
		return newMarker(httprules.NotShared(t.Reason)) // or each use of it might cost two requests
	case t.Verdict == httprules.Unconfirmed && (isSlow(ctx, c.body) || ctx.Err() != nil):
		return newMarker(httprules.NotShared(t.Reason)) // it is for one client, who should not wait for it to be kept
	}

	s := l.describe(c, t, stripped)
	p, err := l.awaitBody(ctx, c, s)
	switch {
	case p.overflow != "":
		return newMarker(httprules.Terms{Verdict: httprules.Oversized, Reason: p.overflow})
	case errors.Is(err, context.DeadlineExceeded) && l.mayStream && time.Since(p.wroteAt) < l.x.cache.opts.LoadTimeout/2:
		// It is a stream, rather than an origin that has hung.
		return newMarker(httprules.Terms{Verdict: httprules.Oversized, Reason: httprules.Stream})
	case err != nil:
		c.err = err
		return failed
	case !c.isWhole(p.size):
		c.err = errBrokenBody
		return failed
	case len(p.trailer) > 0:
		return newMarker(httprules.NotShared(httprules.Trailers))
	}
	e := newEntry(l.withInputs(ctx, l.withBody(s, c, p), c))
	l.x.countLoaded(l.key, e)
	c.body.readFrom(e)
	return e
}

// describe makes the stored form of a response, but for its body.
func (l *load) describe(c *call, t httprules.Terms, strippedCookies bool) httpformat.Response {
	h := c.Header.Clone()
	httprules.RemoveHopByHop(h)
	delete(h, "Age")
	if len(h["Date"]) == 0 {
		h.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	offered := httprules.AcceptedCodings(l.r.Header["Accept-Encoding"])
	s := httpformat.Response{
		Terms: t, Variant: httprules.VariantOf(l.r.Header, t.Vary, offered), Offered: offered,
		Tags:   httpformat.ResponseTags(l.key, c.Header),
		Status: c.status, Header: h, Added: c.Added, Removed: c.Removed, Pattern: c.pattern,
	}
	s.Reliance = httpformat.Reliance{
		KnownCredentials:  true,
		CredentialHeaders: l.x.rules.credentials.Added, Exempted: l.x.exempted, StrippedCookies: strippedCookies,
	}
	if !l.x.cookieless && !l.x.cookied {
		s.Reliance.DroppedCookies = l.x.rules.cookies.Dropped(l.x.sentCookies)
	}
	return s
}

// withBody completes the stored form of a response whose body has ended.
func (l *load) withBody(s httpformat.Response, c *call, p progress) httpformat.Response {
	s.Header = maps.Clone(s.Header) // waiters may be reading it
	s.Loaded = time.Now()
	if c.revalidated {
		s.Body = l.previous.Stored.Body
		s.LengthAdded = l.previous.Stored.LengthAdded
		return s
	}
	s.Body = c.body.bytes()
	s.LengthAdded = len(s.Header["Content-Length"]) == 0
	if allowsBody(s.Status) {
		s.Header.Set("Content-Length", strconv.Itoa(len(s.Body)))
	}
	if _, typed := l.x.outerHeader()["Content-Type"]; !typed && p.flushes > 0 {
		guessContentType(s.Header, s.Body[:p.firstFlush])
	}
	return s
}

// withInputs adds what a handler that has returned did with its context.
func (l *load) withInputs(ctx context.Context, s httpformat.Response, c *call) httpformat.Response {
	s.HandlerTags, s.HasSources = engine.Inputs(ctx)
	if c.revalidated {
		s.HandlerTags = append(s.HandlerTags, l.previous.Stored.HandlerTags...)
	}
	s.HandlerTags = httpformat.Distinct(s.HandlerTags)
	s.Tags = httpformat.Distinct(slices.Concat(s.Tags, s.HandlerTags))
	return s
}
