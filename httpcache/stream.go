package httpcache

import (
	"context"
	"errors"
	"hash/maphash"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/httpformat"
)

// A shareable body that is slow goes to this node's waiters as it arrives. Once bytes have gone out, neither a stale
// response nor an error can take their place. So a load streams only if there is nothing to fall back on, and only when
// its body has taken streamAfter and a server would by then have sent some of it.
const (
	streamAfter  = 100 * time.Millisecond
	serverBuffer = 4 << 10
)

// A stream is a shareable response whose body is still being loaded.
type stream struct {
	key     httpformat.Key
	leader  *exchange       // whose request the load made
	loadCtx context.Context // by which the engine knows the load
	entry   *entry          // without its body
	head    head
	body    *body
}

// isSlow waits until a body is due to be streamed, or until there is nothing more to wait for.
func isSlow(ctx context.Context, b *body) bool {
	quick, cancel := context.WithTimeout(ctx, streamAfter)
	defer cancel()
	_, _ = b.await(quick, nil) // later waits report what there is to report
	p, err := b.await(ctx, func(p progress) bool { return p.size >= serverBuffer || (p.size > 0 && p.flushes > 0) })
	return err == nil && !p.ended && p.overflow == ""
}

// awaitBody waits until a call's body has ended or overflowed, and meanwhile streams it if it is slow.
func (l *load) awaitBody(ctx context.Context, c *call, s httpformat.Response) (progress, error) {
	if e := newEntry(s); l.mayStream && !e.isMarker() && isSlow(ctx, c.body) {
		live := &stream{key: l.key, leader: l.x, loadCtx: ctx, entry: e, head: c.head, body: c.body}
		l.x.cache.waiting.publish(live)
		defer l.x.cache.waiting.withdraw(live)
	}
	return c.body.await(ctx, nil)
}

// A waitContext is a client's context as the engine gets it. The engine asks for Done before it blocks, which puts the
// client on its key's wait list. So a hit pays nothing for streaming.
type waitContext struct {
	context.Context
	x *exchange
}

func (c *waitContext) Done() <-chan struct{} {
	x := c.x
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.awaited != "" && !x.listed {
		x.listed = true
		x.cache.waiting.add(x.awaited, x)
	}
	return c.Context.Done()
}

// waitLists bring this node's waiting clients and its streams together. They hold only keys that have either.
type waitLists struct {
	mu      sync.Mutex // taken after an exchange's
	clients map[httpformat.Key]map[*exchange]struct{}
	streams map[httpformat.Key]*stream
}

func (w *waitLists) add(key httpformat.Key, x *exchange) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.clients[key] == nil {
		w.clients[key] = make(map[*exchange]struct{})
	}
	w.clients[key][x] = struct{}{}
	if s := w.streams[key]; s != nil {
		go x.join(s)
	}
}

func (w *waitLists) remove(key httpformat.Key, x *exchange) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if delete(w.clients[key], x); len(w.clients[key]) == 0 {
		delete(w.clients, key)
	}
}

func (w *waitLists) publish(s *stream) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.streams[s.key] = s
	for x := range w.clients[s.key] {
		go x.join(s)
	}
}

func (w *waitLists) withdraw(s *stream) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.streams[s.key] == s {
		delete(w.streams, s.key)
	}
}

// A delivery is a stream on its way to one client.
type delivery struct {
	pattern  string
	done     chan struct{}
	panicked any // to be raised on the client's own goroutine
}

// join sends a stream to a waiting client, if the cache could have served it that response. Any other client goes on
// waiting for the load to end, as do those that want less than the whole.
func (x *exchange) join(s *stream) {
	r := x.requestIfWaiting(s.key)
	if r == nil {
		return
	}
	e := s.entry
	if r.Method != http.MethodGet || x.Selective || (x.Conditional && e.validators.Unchanged(r.Header)) ||
		!x.suits(e, r) {
		return
	}
	if !r.ProtoAtLeast(1, 1) && len(e.Stored.Header["Content-Length"]) == 0 {
		return // with neither chunks nor a length, a body that broke off would look whole
	}
	// A client may have come after a purge that the load began before.
	if x != s.leader && !engine.Unchanged(r.Context(), s.loadCtx, e.Stored.Tags) {
		return
	}
	d, from := x.beginDelivery(s)
	if d == nil {
		return
	}
	defer close(d.done)
	defer func() { d.panicked = recover() }()
	defer from.close()
	x.sendInterim()
	abortIfBroken(x.deliver(r, s, from))
}

func (x *exchange) requestIfWaiting(key httpformat.Key) *http.Request {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.awaited != key || x.delivery != nil {
		return nil
	}
	return x.r.Clone(x.r.Context())
}

// beginDelivery takes over the client's writer, unless it is too late for that.
func (x *exchange) beginDelivery(s *stream) (*delivery, *reader) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.awaited != s.key || x.delivery != nil {
		return nil, nil
	}
	from := s.body.open()
	if from == nil {
		return nil, nil
	}
	x.copyOuter()
	x.delivery = &delivery{pattern: s.entry.Stored.Pattern, done: make(chan struct{})}
	return x.delivery, from
}

// finish waits, on the client's goroutine, for a delivery to end.
func (x *exchange) finish(d *delivery) {
	<-d.done
	x.setPattern(d.pattern)
	if d.panicked != nil {
		panic(d.panicked)
	}
}

func (x *exchange) deliver(r *http.Request, s *stream, from *reader) error {
	parameters := "fwd=miss; collapsed; detail=streamed"
	if x == s.leader {
		parameters = "fwd=miss; detail=streamed"
	}
	s.entry.putHeader(x.w.Header(), rendering{seconds: s.entry.secondsOld(0), parameters: parameters})
	x.w.WriteHeader(s.head.status)

	var sent maphash.Hash
	out := io.MultiWriter(x.w, &sent)
	if x != s.leader {
		out = whileShared{out, engine.CallOf(s.loadCtx)}
	}
	p, err := x.copyBody(r.Context(), out, from, true)
	if p.overflow != "" {
		x.cache.notShared.add(p.overflow) // too late for Cache-Status
	}
	switch {
	case errors.Is(err, errLeaderOnly):
		return errBrokenBody
	case errors.Is(err, errFellBehind):
		from.close()
		return x.resume(r.Context(), originalOf(s.key, s.entry), from.offset, &sent)
	case err == nil && !s.head.isWhole(p.size):
		return errBrokenBody
	}
	return err
}

var errLeaderOnly = errors.New("the rest of the response is for another client")

// whileShared passes a stream on to a client other than its leader, until the handler reads inside a
// transaction of the leader's.
type whileShared struct {
	io.Writer
	load *engine.Call
}

func (w whileShared) Write(p []byte) (int, error) {
	if w.load.CallerOnly() {
		return 0, errLeaderOnly
	}
	return w.Writer.Write(p)
}
