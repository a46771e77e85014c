package httpcache

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"runtime/debug"
	"slices"
	"strconv"
	"time"
)

// maxChunk bounds what is copied of one Write at a time.
const maxChunk = 32 << 10

var (
	errTooLarge   = errors.New("body is over MaxBodyBytes")
	errBrokenBody = originError(http.StatusBadGateway)
)

// A head is a response without its body.
type head struct {
	status int
	header http.Header
}

// A call is one run of the origin, whose response is read as it is written. The origin runs on its own goroutine, so
// that a load can read the start of a response, find that it cannot be shared, and end, leaving the rest to a client.
//
// A call has one owner at a time, and the last must cancel it.
type call struct {
	events <-chan event
	cancel context.CancelFunc

	// What has been read so far.
	head
	body        []byte
	heardAt     time.Time // of the last chunk
	flushed     bool
	deadline    *time.Time  // the last write deadline that the origin set
	trailer     http.Header // the header as the origin left it; nil until it has returned
	revalidated bool        // head and body are a stored response's, which the origin has confirmed
	err         error       // why there is no response
}

// An event is one thing that the origin did. One group of fields is set.
type event struct {
	head     head
	chunk    []byte
	flush    bool
	deadline *time.Time

	trailer http.Header // it returned
	err     error       // it panicked
}

// startCall runs origin until it returns or the call is cancelled. The request's context lends only its values.
func startCall(origin http.Handler, r *http.Request, logger *slog.Logger) *call {
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	events := make(chan event)
	w := &callWriter{ctx: ctx, events: events, header: make(http.Header)}
	go func() {
		last := event{err: originError(http.StatusInternalServerError)} // unless it returns
		defer func() {
			if p := recover(); p == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
				last.err = errBrokenBody
			} else if p != nil {
				logger.ErrorContext(ctx, "httpcache: the origin panicked", "panic", p, "stack", string(debug.Stack()))
			}
			_ = w.send(last) // an error means that nobody is left to tell
		}()
		origin.ServeHTTP(w, r.WithContext(ctx))
		w.WriteHeader(http.StatusOK)
		last = event{trailer: canonical(w.header)}
	}()
	return &call{events: events, cancel: cancel}
}

// next waits for the origin to do something, and notes whatever is neither a head nor a chunk.
func (c *call) next(ctx context.Context) (event, error) {
	select {
	case <-ctx.Done():
		return event{}, ctx.Err()
	case e := <-c.events:
		c.flushed = c.flushed || e.flush
		c.trailer = e.trailer
		if e.deadline != nil {
			c.deadline = e.deadline
		}
		return e, e.err
	}
}

func (c *call) ended() bool { return c.trailer != nil }

// readHead reads up to the final head, and passes on those before it.
func (c *call) readHead(ctx context.Context, interim func(head)) error {
	for {
		switch e, err := c.next(ctx); {
		case err != nil:
			c.cancel()
			return err
		case isInterim(e.head.status):
			interim(e.head)
		case e.head.status != 0:
			c.head = e.head
			return nil
		}
	}
}

// readBody reads to a clean end, or to just past limit.
func (c *call) readBody(ctx context.Context, limit int64) error {
	for !c.ended() {
		e, err := c.next(ctx)
		if err != nil {
			return err
		}
		if len(e.chunk) > 0 {
			c.heardAt = time.Now()
		}
		if c.body = append(c.body, e.chunk...); int64(len(c.body)) > limit {
			return errTooLarge
		}
	}
	stated := c.header.Get("Content-Length")
	if stated == "" || c.status == http.StatusNoContent || c.status == http.StatusNotModified {
		return nil
	}
	if length, err := strconv.Atoi(stated); err != nil || length != len(c.body) {
		return errBrokenBody
	}
	return nil
}

func isInterim(status int) bool { return status/100 == 1 && status != http.StatusSwitchingProtocols }

// A callWriter is the origin's side of a call.
type callWriter struct {
	ctx       context.Context
	events    chan<- event
	header    http.Header
	wroteHead bool
}

func (w *callWriter) send(e event) error {
	select {
	case w.events <- e:
		return nil
	case <-w.ctx.Done():
		return w.ctx.Err()
	}
}

func (w *callWriter) Header() http.Header { return w.header }

func (w *callWriter) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic("invalid WriteHeader code " + strconv.Itoa(status)) // as net/http does
	}
	if !w.wroteHead {
		w.wroteHead = !isInterim(status)
		_ = w.send(event{head: head{status, canonical(w.header)}}) // the next Write reports it
	}
}

func (w *callWriter) Write(p []byte) (written int, err error) {
	w.WriteHeader(http.StatusOK)
	for chunk := range slices.Chunk(p, maxChunk) {
		if err := w.send(event{chunk: bytes.Clone(chunk)}); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

func (w *callWriter) Flush() { _ = w.FlushError() }

// FlushError and SetWriteDeadline are for http.ResponseController. They take effect once the response is relayed.
func (w *callWriter) FlushError() error {
	w.WriteHeader(http.StatusOK)
	return w.send(event{flush: true})
}

func (w *callWriter) SetWriteDeadline(t time.Time) error { return w.send(event{deadline: &t}) }
