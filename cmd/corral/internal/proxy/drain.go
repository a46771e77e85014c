package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

const (
	drainPoll = 20 * time.Millisecond

	// purgeWait is how long the last purges get to reach the store. With the default DrainTimeout it fits into the 30 s
	// that Kubernetes gives a process by default.
	purgeWait = 3 * time.Second
)

// drain fails the health check, serves on for DrainDelay, and then gives requests and tunnels DrainTimeout to end.
func (p *Proxy) drain(ctx context.Context, public *http.Server) error {
	p.draining.Store(true)
	p.log.Info("draining", "timeout", p.config.DrainTimeout, "delay", p.config.DrainDelay)
	time.Sleep(p.config.DrainDelay)

	ctx, cancel := context.WithTimeout(ctx, p.config.DrainTimeout)
	defer cancel()
	if err := public.Shutdown(ctx); err != nil {
		return err
	}
	return pollUntil(ctx, func() bool { return p.tunnels.Load() == 0 })
}

// awaitPurges waits for the writes that were cut off, which purge as they end, and for the purges that are being
// retried.
func (p *Proxy) awaitPurges() {
	ctx, cancel := context.WithTimeout(context.Background(), purgeWait)
	defer cancel()
	// close reports what is left.
	_ = pollUntil(ctx, func() bool { return p.writes.Load() == 0 && p.cache.Stats().OwedInvalidations == 0 })
}

func pollUntil(ctx context.Context, done func() bool) error {
	for !done() {
		if err := ctx.Err(); err != nil {
			return err
		}
		time.Sleep(drainPoll)
	}
	return nil
}

// close releases whatever Listen got as far as making. It returns an error if that loses a purge.
func (p *Proxy) close() (err error) {
	p.troubles.Close()
	for _, listener := range []net.Listener{p.public, p.admin} {
		if listener != nil {
			listener.Close()
		}
	}
	if p.origin != nil {
		p.origin.transport.CloseIdleConnections()
	}
	if p.cache == nil {
		return nil
	}
	if p.writes.Load() > 0 && p.config.Cache.Store != nil {
		err = errors.New("a write had not ended")
	}
	if err = cmp.Or(p.cache.Close(), err); err != nil {
		return fmt.Errorf("some purges did not reach the store, so other instances may serve old responses; "+
			"purge all once it is back: %w", err)
	}
	return nil
}
