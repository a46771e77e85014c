package proxy

import (
	"net/http"
	"time"

	"github.com/corral/corral/internal/httprules"
)

// serveClient is the handler of the public listener.
func (p *Proxy) serveClient(w http.ResponseWriter, r *http.Request) {
	if httprules.AsksForUpgrade(r.Header) {
		p.tunnels.Add(1)
		defer p.tunnels.Add(-1)
		p.serveCounted(w, r)
		return
	}
	if p.draining.Load() {
		// A client that is told so sends no request into a connection that is being closed.
		w.Header().Set("Connection", "close")
	}
	if r.ProtoAtLeast(1, 1) {
		p.serveCounted(w, r)
		return
	}
	conn := r.Context().Value(connKey{}).(*stallConn)
	conn.unfinished.Store(true)
	p.serveCounted(w, r) // which panics if the body breaks off
	conn.unfinished.Store(false)
}

// serveCounted answers a request, and counts and logs its response, even one that is aborted.
func (p *Proxy) serveCounted(w http.ResponseWriter, r *http.Request) {
	config, tally := p.current.Load(), &tallyWriter{ResponseWriter: w}
	if config.AccessLog {
		start := time.Now()
		defer func() { p.accessLog.write(tally, r, time.Since(start)) }()
	}
	defer func() { p.metrics.responses[tally.finalStatus()].Add(1) }()

	if !config.Cache.TrustForwarded {
		delete(r.Header, "X-Forwarded-Proto") // the cache removes the other forwarding headers
	}
	switch {
	case !httprules.IsWrite(r.Method), config.Cache.Pass != nil && config.Cache.Pass(r):
		p.cached.ServeHTTP(tally, r)
	case r.Method == methodPurge, r.Method == "BAN":
		p.refusePurge(tally, r)
	default:
		p.serveWrite(tally, r)
	}
}

// refusePurge answers a purge that was sent where anyone could send one. The origin's own answer, often a 200, would
// hide that nothing was purged.
func (p *Proxy) refusePurge(w http.ResponseWriter, r *http.Request) {
	p.troubles.Trouble("a purge came to the public listener, and was refused",
		"client", r.RemoteAddr, "admin", p.config.Admin)
	w.Header().Set("Allow", "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS")
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, "nothing was purged: send PURGE, or POST /purge, to the admin listener (--admin)",
		http.StatusMethodNotAllowed)
}
