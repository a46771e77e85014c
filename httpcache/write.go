package httpcache

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/httpformat"
	"github.com/corral/corral/internal/httprules"
)

// passWrite passes an unsafe request, and purges what it may have changed. That is done twice:
//
//  1. Before the head goes out, so that the client's next read sees its own write.
//  2. When the handler has ended. It may have committed after it wrote the head, and a read in between was then kept.
func (x *exchange) passWrite() {
	w := &passWriter{parameters: "fwd=method", reason: reasonMethod}
	w.beforeHead = func() {
		if !httprules.RefusesWrite(w.status, w.Header()) {
			x.purgeChanged(w.Header())
		}
	}
	returned := false
	defer func() {
		// A handler that has lost its client may report that with any status, whatever it has done by then.
		undecided := !returned || x.r.Context().Err() != nil
		if !httprules.WasNotSent(w.Header()) && (undecided || !httprules.RefusesWrite(w.status, w.Header())) {
			x.purgeChanged(w.Header())
		}
	}()
	x.passThrough(w)
	returned = true
}

// purgeChanged purges the request's URL, and those that the header of its response names.
func (x *exchange) purgeChanged(h http.Header) {
	target, err := url.ParseRequestURI(x.r.RequestURI) // as the client knows it
	if err != nil {
		target = x.r.URL
	}
	hosts := httprules.HostsOf(x.r.Host, x.r.Header["X-Forwarded-Host"])
	tags := httpformat.URLTags(hosts, x.rules.dropQuery, httprules.Changed(target, hosts, h)...)
	ctx := context.WithoutCancel(x.r.Context())

	// The write has happened, so it is not failed for this. The engine logs any other error, and tries again.
	if err := x.cache.PurgeTags(ctx, tags...); errors.Is(err, corral.ErrClosed) && x.cache.isShared() {
		x.cache.logger().ErrorContext(ctx, "httpcache: a write came after Close, so its URL was not purged",
			"method", x.r.Method, "path", target.Path)
	}
}
