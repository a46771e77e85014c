package httpcache

import (
	"bufio"
	"context"
	"maps"
	"net"
	"net/http"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/httpformat"
	"github.com/corral/corral/internal/httprules"
)

var errBrokenBody = originError(http.StatusBadGateway)

// A head is a response without its body.
type head struct {
	status int
	httprules.Edit
	pattern string          // that a router put in the request
	hijack  chan<- hijacked // not nil if the origin wants the connection instead, and waits for it here
}

type hijacked struct {
	conn     net.Conn
	buffered *bufio.ReadWriter
	err      error
}

// A call is one run of the origin. The origin runs on its own goroutine, so that a load can read the start of a
// response, find that it cannot be shared, and end, leaving the rest to a client.
type call struct {
	key     httpformat.Key    // whose load made it
	offered httprules.Codings // by its request
	heads   <-chan head       // closed when the origin has returned
	body    *body

	head
	err         error            // why there is no response
	revalidated bool             // head and body are a stored response's, which the origin has confirmed
	askedAgain  bool             // it follows a 304 that was not about the stored response
	verbatim    bool             // the request had the client's own method and conditions
	overdue     bool             // it has outlasted its load, and the head is yet to be read
	reason      httprules.Reason // why it is for one client alone
	reader      *reader          // for that client
}

// startCall runs the origin, which finds what outer middleware set in its response's header. It runs until it returns,
// or until its body is unpinned and has no reader. The request's context lends only its values.
func (x *exchange) startCall(key httpformat.Key, r *http.Request, refresh bool) *call {
	outer := x.outerHeader()
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	heads, body := make(chan head), newBody(&x.cache.budget, x.cache.opts.MaxBodyBytes, refresh, cancel)
	w := &callWriter{r: r.Clone(ctx), ctx: ctx, heads: heads, body: body, outer: outer, header: make(http.Header)}
	maps.Copy(w.header, outer.Clone())
	w.seeded, w.outerPattern = maps.Clone(w.header), r.Pattern
	go func() {
		var trailer http.Header
		err := originError(http.StatusInternalServerError) // unless it returns
		defer func() {
			if p := recover(); p == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
				err = errBrokenBody
			} else if p != nil {
				x.cache.logger().ErrorContext(ctx, "httpcache: the origin panicked", "panic", p, "stack", string(debug.Stack()))
			}
			body.end(trailer, err)
			close(heads)
		}()
		engine.RunAsLoader(func() { x.origin.ServeHTTP(w, w.r) })
		w.WriteHeader(http.StatusOK)
		trailer, err = w.trailer(), nil
	}()
	return &call{key: key, offered: httprules.AcceptedCodings(r.Header["Accept-Encoding"]), heads: heads, body: body}
}

// readHead reads up to the final head, and passes on those before it.
func (c *call) readHead(ctx context.Context, interim func(head)) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case h, running := <-c.heads:
			if !running {
				_, err := c.body.await(ctx, nil)
				return err
			}
			if !isInterim(h.status) {
				c.head = h
				return nil
			}
			interim(h)
		}
	}
}

// isWhole reports whether a body of this size is what the head announced.
func (h *head) isWhole(size int64) bool {
	stated := h.Header.Get("Content-Length")
	length, err := strconv.ParseInt(stated, 10, 64)
	return stated == "" || !allowsBody(h.status) || (err == nil && length == size)
}

// keepForClient takes a call's body from its load, and keeps the rest of it for one client.
func (c *call) keepForClient(reason httprules.Reason) {
	c.reason = reason
	if c.err != nil {
		c.body.abort(c.err)
	} else {
		c.reader = c.body.open()
	}
	c.body.unpin()
}

// close gives up a response that was kept for one client. c may be nil.
func (c *call) close() {
	if c != nil && c.reader != nil {
		c.reader.close()
	}
}

func isInterim(status int) bool { return status/100 == 1 && status != http.StatusSwitchingProtocols }

func allowsBody(status int) bool {
	return status >= http.StatusOK && status != http.StatusNoContent && status != http.StatusNotModified
}

// A callWriter is the origin's side of a call. It has what handlers expect of the server's own writer.
type callWriter struct {
	r     *http.Request
	ctx   context.Context
	heads chan<- head
	body  *body

	header        http.Header
	outer, seeded http.Header // a deep and a shallow copy of header as it began
	outerPattern  string
	status        int      // the final one, once it is written
	trailerNames  []string // as announced then
}

func (w *callWriter) Header() http.Header { return w.header }

func (w *callWriter) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic("invalid WriteHeader code " + strconv.Itoa(status)) // as net/http does
	}
	if w.status == 0 {
		w.send(head{status: status})
	}
}

func (w *callWriter) send(h head) {
	h.Edit = httprules.EditOf(w.outer, w.seeded, w.header)
	if w.r.Pattern != w.outerPattern {
		h.pattern = w.r.Pattern
	}
	if !isInterim(h.status) {
		w.status, w.trailerNames = h.status, slices.Clone(w.header["Trailer"])
	}
	select {
	case w.heads <- h:
	case <-w.ctx.Done(): // the next Write reports it
	}
}

// trailer returns the fields that are to follow the body.
func (w *callWriter) trailer() http.Header {
	trailer := w.header.Clone()
	maps.DeleteFunc(trailer, func(name string, _ []string) bool {
		return !strings.HasPrefix(name, http.TrailerPrefix) && !httprules.HasMember(w.trailerNames, name)
	})
	return trailer
}

func (w *callWriter) Write(p []byte) (written int, err error) {
	if w.WriteHeader(http.StatusOK); len(p) > 0 && !allowsBody(w.status) {
		return 0, http.ErrBodyNotAllowed
	}
	for part := range slices.Chunk(p, maxChunk) {
		if err := w.body.write(w.ctx, part); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}

func (w *callWriter) Flush() { _ = w.FlushError() }

func (w *callWriter) FlushError() error {
	w.WriteHeader(http.StatusOK)
	w.body.update(func() {
		if w.body.flushes++; w.body.flushes == 1 {
			w.body.firstFlush = w.body.size
		}
	})
	return w.ctx.Err()
}

// SetWriteDeadline takes effect once the body is being sent to a client.
func (w *callWriter) SetWriteDeadline(t time.Time) error {
	w.body.update(func() { w.body.deadline = &t })
	return nil
}

// SetReadDeadline and EnableFullDuplex have nothing to do, since a load's request has no body.
func (w *callWriter) SetReadDeadline(time.Time) error { return nil }
func (w *callWriter) EnableFullDuplex() error         { return nil }

func (w *callWriter) CloseNotify() <-chan bool { return closeNotify(w.ctx) }

// Hijack ends the load, and waits for the connection of the client whose request it made.
func (w *callWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.status != 0 {
		return nil, nil, http.ErrNotSupported
	}
	answer := make(chan hijacked)
	w.send(head{status: http.StatusSwitchingProtocols, hijack: answer})
	select {
	case h := <-answer:
		return h.conn, h.buffered, h.err
	case <-w.ctx.Done():
		return nil, nil, w.ctx.Err()
	}
}

// closeNotify implements http.CloseNotifier, which frameworks such as gin assert without checking.
func closeNotify(ctx context.Context) <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(ctx, func() { closed <- true })
	return closed
}
