package proxy

import (
	"context"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// sentKey is the key, in a write's context, of an *atomic.Bool that says whether the origin may have got it.
type sentKey struct{}

// followWrite returns the context in which to forward an unsafe request, and a function to call when it has ended.
//
// It outlasts the client by the origin's timeout. The cache purges when the request ends, and without that:
//
//  1. The client hangs up, which ends the request, and the URL is purged.
//  2. A reader loads the old page.
//  3. The origin, which went on, commits.
func (o *origin) followWrite(client context.Context) (_ context.Context, end func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(client))
	stop := context.AfterFunc(client, func() {
		select {
		case <-time.After(o.transport.ResponseHeaderTimeout):
		case <-o.running.Done():
		case <-ctx.Done():
		}
		cancel()
	})
	sent := new(atomic.Bool)
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { sent.Store(true) },
	})
	return context.WithValue(traced, sentKey{}, sent), func() {
		stop()
		cancel()
	}
}
