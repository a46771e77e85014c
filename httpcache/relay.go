package httpcache

import (
	"net/http"
	"strings"
)

// relay sends the client the response to its own load, from where the load stopped reading and at the client's pace.
// That request was generalized, so the client's method and conditions are applied here.
func (x *exchange) relay(c *call) {
	defer c.cancel()
	if c.err != nil {
		x.fail(c.err)
		return
	}
	if x.selective && c.status == http.StatusOK {
		c.cancel()
		x.pass("fwd=miss") // only the origin can cut a range without sending all that comes before it
		return
	}

	h := x.w.Header()
	for name, values := range c.header {
		put(h, name, values)
	}
	if c.revalidated {
		addCacheStatus(h, "fwd=stale; fwd-status=304")
	} else {
		addCacheStatus(h, "fwd=miss")
	}
	if x.conditional && c.status == http.StatusOK && validatorsOf(c.header).unchanged(x.r.Header) {
		writeNotModified(x.w)
		return
	}
	x.w.WriteHeader(c.status)
	if x.r.Method == http.MethodHead {
		return
	}
	if err := x.stream(c); err != nil {
		panic(http.ErrAbortHandler) // or the client would take what it has for the whole
	}
	for name, values := range c.trailer {
		if strings.HasPrefix(name, http.TrailerPrefix) || hasMember(c.header["Trailer"], name) {
			h[name] = values
		}
	}
}

// stream writes the rest of a call's body. It returns an error if the origin did not end it cleanly.
func (x *exchange) stream(c *call) error {
	controller := http.NewResponseController(x.w)
	e := event{chunk: c.body, flush: c.flushed && !c.ended(), deadline: c.deadline}
	c.body = nil
	for {
		// A writer that can do neither has no use for them, and a client that has gone shows in its context.
		if e.deadline != nil {
			_ = controller.SetWriteDeadline(*e.deadline)
		}
		if len(e.chunk) > 0 {
			if _, err := x.w.Write(e.chunk); err != nil {
				return nil // the server knows already, and ends the response as it sees fit
			}
		}
		if e.flush {
			_ = controller.Flush()
		}
		if c.ended() {
			return nil
		}
		var err error
		if e, err = c.next(x.r.Context()); err != nil {
			return err
		}
	}
}
