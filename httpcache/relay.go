package httpcache

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/corral/corral/internal/httprules"
)

var errClientGone = errors.New("the client takes no more")

// relay sends the client the response to its own load, at the client's pace. If that request was generalized, the
// client's method and conditions are applied here.
func (x *exchange) relay(c *call) {
	defer c.close()
	if c.overdue {
		x.awaitOverdue(c)
	}
	x.setPattern(c.pattern)
	switch {
	case c.err != nil:
		x.fail(c.err)
		return
	case c.hijack != nil:
		x.relayConnection(c)
		return
	case x.mustAskAgain(c):
		c.close()
		x.pass("fwd=miss", c.reason)
		return
	}

	h := x.w.Header()
	if x.cookieless {
		httprules.RemoveSetCookie(c.Header)
	}
	c.Apply(h)
	if c.revalidated {
		x.sayNotShared(revalidatedParameters, c.reason)
	} else {
		x.sayNotShared("fwd=miss", c.reason)
	}
	switch {
	case x.Conditional && !c.verbatim && c.status == http.StatusOK &&
		httprules.ValidatorsOf(c.Header).Unchanged(x.r.Header):
		writeNotModified(x.w)
	case x.r.Method == http.MethodHead:
		if _, typed := h["Content-Type"]; !typed {
			first, _ := c.reader.next(x.r.Context()) // after an error there is nothing to guess from
			guessContentType(h, first.data)
		}
		x.w.WriteHeader(c.status)
	default:
		x.w.WriteHeader(c.status)
		_, err := x.copyBody(x.r.Context(), x.w, c.reader, false)
		abortIfBroken(err)
	}
}

// mustAskAgain reports whether the response to a generalized request will not do for the client's own.
func (x *exchange) mustAskAgain(c *call) bool {
	if c.verbatim {
		return false
	}
	accepted := httprules.AcceptedCodings(x.r.Header["Accept-Encoding"])
	if !accepted.Include(c.offered) && !httprules.EncodingOf(c.Header).ReadableBy(accepted) {
		return true // a refresh offers what the load before it did
	}
	switch c.status {
	case http.StatusOK:
		return x.Selective // only the origin can cut a range without sending all that comes before it
	case http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden:
		// A signature, perhaps in the query, may cover what was changed.
		return x.method == http.MethodHead || x.Conditional || x.Selective
	}
	return x.method == http.MethodHead && mayBeForMethod(c.status)
}

// relayConnection gives the client's connection to an origin that has asked for it, and waits until that has returned.
func (x *exchange) relayConnection(c *call) {
	var h hijacked
	h.conn, h.buffered, h.err = http.NewResponseController(x.w).Hijack()
	c.hijack <- h
	if h.err != nil {
		x.fail(originError(http.StatusInternalServerError))
		return
	}
	<-c.heads
}

// copyBody writes a body to out, which leads to the client, and then sets its trailer. It flushes where the origin did
// and, if eager, whenever it has to wait. It returns how far the origin had got, and an error unless the end was clean.
func (x *exchange) copyBody(ctx context.Context, out io.Writer, from *reader, eager bool) (progress, error) {
	controller := http.NewResponseController(x.w)
	var deadline *time.Time
	for {
		p, err := from.next(ctx)
		if err != nil {
			return p.progress, err
		}
		// A writer that can do neither has no use for them, and a client that has gone shows in its context.
		if p.deadline != nil && p.deadline != deadline {
			deadline = p.deadline
			_ = controller.SetWriteDeadline(*p.deadline)
		}
		if len(p.data) > 0 {
			if _, err := out.Write(p.data); err != nil {
				return p.progress, errors.Join(errClientGone, err)
			}
		}
		if p.flush || (eager && p.last) {
			_ = controller.Flush()
		}
		if p.last && p.ended {
			maps.Copy(x.w.Header(), p.trailer.Clone())
			return p.progress, p.err
		}
	}
}

// abortIfBroken keeps a client from taking part of a body for the whole. When it is a write that failed, the server
// knows already, and ends the response as it sees fit.
func abortIfBroken(err error) {
	if err != nil && !errors.Is(err, errClientGone) {
		panic(http.ErrAbortHandler)
	}
}
