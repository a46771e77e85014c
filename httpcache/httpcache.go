// Package httpcache is a shared HTTP cache, as middleware, that sends the origin one request per fleet.
//
// The origin is the wrapped handler. Its responses are cached as RFC 9111 says, with stale-while-revalidate and
// stale-if-error (RFC 5861), Cache-Status (RFC 9211) and CDN-Cache-Control (RFC 9213). Requests for one URL share one
// load, across every instance with the same Name on the same store, and a hot URL is refreshed before it expires.
//
// A response with Set-Cookie is never stored or shared. A request with Authorization or Cookie neither fills the cache
// nor is served from it, unless the response says public or s-maxage. The cache sees no other kind of credential, so a
// response that depends on one must say private, or name it in Vary.
package httpcache

import (
	"fmt"
	"net/http"
	"time"

	"github.com/corral/corral"
)

const (
	// markerTTL is how long a URL is remembered as not shareable after its last request.
	markerTTL = time.Minute

	// keepFor is how long an expired response is held for the load that replaces it.
	keepFor = 10 * time.Minute

	// loadGrace lets a load time out by its own clock, and say what became of the response, before the engine ends it.
	loadGrace = time.Second
)

// A Cache is one instance of a shared HTTP cache. Its methods are safe for concurrent use.
type Cache struct {
	opts    Options
	entries *corral.Cache[cacheKey, *entry]
	varied  variedSet
}

// New returns a cache, or an error that names the option at fault. It does no I/O.
func New(opts Options) (*Cache, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("httpcache: %w", err)
	}
	entries, err := corral.New(corral.Options[cacheKey, *entry]{
		Name:         opts.Name,
		Store:        opts.Store,
		TTL:          markerTTL,
		Adapt:        adapt,
		Tags:         opts.urlTags,
		Jitter:       -1, // the origin has said how long
		NearTTL:      opts.NearTTL,
		MaxBytes:     opts.MaxBytes,
		Size:         sizeOf,
		Limiter:      opts.Limiter,
		LoadTimeout:  opts.LoadTimeout + loadGrace,
		StoreTimeout: opts.StoreTimeout,
		Codec:        codec{},
		Version:      formatVersion,
		Logger:       opts.Logger,
		Observer:     opts.Observer,
	})
	if err != nil {
		return nil, fmt.Errorf("httpcache: %w", err)
	}
	return &Cache{opts: opts, entries: entries}, nil
}

// Handler returns a handler that answers from the cache, and calls origin when it must.
//
// A load calls origin on a goroutine of its own, with a copy of one client's request, possibly after that client has
// been answered. The copy's context has the request's values. So wrap a whole router rather than its routes, if it
// recycles such values, and put whatever must run for every request, such as authentication, outside the cache.
//
// Entries are keyed by URL, so the handlers of one Cache must agree on what each URL holds.
func (c *Cache) Handler(origin http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		x := &exchange{cache: c, origin: origin, w: w}
		x.admit(r)
		x.serve()
	})
}

// Stats returns this instance's counts. A request that finds its URL marked as not shareable counts as a hit on that
// mark, and one that bypasses the cache is not counted.
func (c *Cache) Stats() corral.Stats { return c.entries.Stats() }

// Close cancels the loads that are running and leaves the store open. Requests then pass straight to the origin.
func (c *Cache) Close() error { return c.entries.Close() }
