package httpcache

import (
	"context"
	"maps"
	"net/http"
	"sync"

	"github.com/corral/corral"
)

// maxInterim bounds the 1xx responses that may queue for one client.
const maxInterim = 8

// An exchange is one client's request on its way through the cache.
//
// The client's goroutine owns it. Its loader runs on another, perhaps after the client has gone, and may use only the
// fields that never change and the methods of this file.
type exchange struct {
	// Set by admit, and never changed.
	cache  *Cache
	origin http.Handler
	w      http.ResponseWriter
	traits
	cookieless bool

	sending sync.Mutex // held while interim responses are written to w; taken before mu

	mu       sync.Mutex
	r        *http.Request // only the client's goroutine writes it, and so may read it without mu
	detached bool          // r is a copy, which stays good when the handler has returned
	awaited  cacheKey      // the key whose load the client is waiting for
	own      *call         // a response from that load, for this client alone
	interim  []head
}

// fetch reads a key, loading it with this client's request if it falls to this client. If that load's response is for
// nobody else, it is returned too, and the caller must relay or cancel it.
func (x *exchange) fetch(key cacheKey) (corral.Result[*entry], *call, error) {
	x.await(key)
	result, err := x.cache.entries.Fetch(x.r.Context(), key, x.load)
	hit := result.Outcome == corral.Hit || result.Outcome == corral.NearHit || result.Outcome == corral.StaleHit
	return result, x.leave(!hit || result.Refreshing), err
}

func (x *exchange) await(key cacheKey) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.awaited = key
}

// leave ends a wait. After it the loader touches neither w nor the client's own request.
func (x *exchange) leave(loaderMayRun bool) *call {
	x.mu.Lock()
	if loaderMayRun && !x.detached {
		x.r, x.detached = x.r.Clone(x.r.Context()), true
	}
	own := x.own
	x.awaited, x.own = "", nil
	x.mu.Unlock()

	x.sendInterim()
	return own
}

// request returns a private copy of the client's request.
func (x *exchange) request(ctx context.Context) *http.Request {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.r.Clone(ctx)
}

// offer hands the client a response that is for it alone, or cancels the response if the client is not waiting for key.
func (x *exchange) offer(key cacheKey, c *call) {
	x.mu.Lock()
	if x.awaited == key {
		c, x.own = x.own, c
	}
	x.mu.Unlock()
	if c != nil {
		c.cancel()
	}
}

// offerInterim sends the client a 1xx response, if it is waiting for key. A client that does not read it holds up
// neither the load nor those who share it.
func (x *exchange) offerInterim(key cacheKey, h head) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.awaited == key && len(x.interim) < maxInterim && x.r.ProtoAtLeast(1, 1) {
		x.interim = append(x.interim, h)
		go x.sendInterim()
	}
}

func (x *exchange) sendInterim() {
	x.sending.Lock()
	defer x.sending.Unlock()

	x.mu.Lock()
	queued := x.interim
	x.interim = nil
	x.mu.Unlock()

	for _, interim := range queued {
		h := x.w.Header()
		final := maps.Clone(h)
		maps.Copy(h, interim.header)
		x.w.WriteHeader(interim.status)
		clear(h)
		maps.Copy(h, final)
	}
}
