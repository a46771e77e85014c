// Package proxy is "corral proxy": httpcache around a reverse proxy, with an admin listener beside it.
package proxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/internal/quiet"
)

const (
	readHeaderTimeout = 10 * time.Second
	idleTimeout       = 2 * time.Minute
	maxHeaderBytes    = 64 << 10

	// loadMargin lets the transport give up on a silent origin before the cache does. The cache then sees a 504, and
	// not a handler that may yet answer.
	loadMargin = 250 * time.Millisecond
)

// A Proxy has its listeners open, and answers on them once Serve is called.
type Proxy struct {
	config   Config
	log      *slog.Logger
	troubles *quiet.Logger // for what clients can cause at any rate
	metrics  *metrics
	origin   *origin
	cache    *httpcache.Cache
	cached   http.Handler // the cache around the origin

	accessLog accessLog
	current   atomic.Pointer[Config] // for the settings that Reload replaces

	public, admin net.Listener // admin may be nil
	draining      atomic.Bool
	drained       <-chan struct{} // closed when the time for that is up
	tunnels       atomic.Int64    // requests for an upgrade, which the server stops counting once they get one
	writes        atomic.Int64    // unsafe requests, which purge as they end
}

// Listen checks the configuration and opens the listeners. The caller must then call Serve, which closes them.
func Listen(config Config) (_ *Proxy, err error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	p := &Proxy{config: config, log: config.Cache.Logger, troubles: quiet.New(config.Cache.Logger)}
	p.accessLog = accessLog{p.log, []byte(cmp.Or(config.AccessLogKey, rand.Text()))}
	p.current.Store(&p.config)
	defer func() {
		if err != nil {
			_ = p.close() // nothing has been served, so no purge is lost
		}
	}()
	notShared := func() map[string]uint64 { return p.cache.NotShared() }
	if p.metrics, err = newMetrics(config.Cache.Name, notShared); err != nil {
		return nil, err
	}
	if p.origin, err = newOrigin(config, p.metrics); err != nil {
		return nil, err
	}
	config.Cache.LoadTimeout += loadMargin
	config.Cache.Observer = p.metrics.observer
	if config.PauseLoads {
		config.Cache.Observer = (&pauser{limiter: config.Cache.Limiter, log: p.log}).observe(p.metrics.observer)
	}
	if p.cache, err = httpcache.New(config.Cache); err != nil {
		return nil, err
	}
	p.cached = p.cache.Handler(p.origin)
	if p.public, err = net.Listen("tcp", config.Listen); err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	if config.Admin != "" {
		if p.admin, err = net.Listen("tcp", config.Admin); err != nil {
			return nil, fmt.Errorf("--admin: %w", err)
		}
	}
	return p, nil
}

// Reload takes the cache's rules and AccessLog from the config that read returns, and ignores the rest. After an error
// nothing has changed.
func (p *Proxy) Reload(read func() (Config, error)) error {
	config, err := read()
	if err == nil {
		err = p.cache.Reload(config.Cache)
	}
	if err != nil {
		p.metrics.countReloads("failed", 1)
		return err
	}
	p.current.Store(&config)
	p.metrics.countReloads("ok", 1)
	return nil
}

// Serve answers requests until ctx ends, and then drains. It returns an error if a purge has not reached the store.
func (p *Proxy) Serve(ctx context.Context) error {
	err := p.serve(ctx)
	p.awaitPurges()
	return cmp.Or(p.close(), err)
}

func (p *Proxy) serve(ctx context.Context) error {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop() // which ends the tunnels and the writes
	p.drained = running.Done()
	public, admin := p.newServer(running, http.HandlerFunc(p.serveClient)), p.newServer(running, p.adminHandler())
	defer public.Close()
	defer admin.Close()
	public.DisableGeneralOptionsHandler = true // "OPTIONS *" is the origin's to answer

	failed := make(chan error, 2)
	started := []any{"listen", p.public.Addr().String(), "origin", p.config.Origin, "name", p.config.Cache.Name}
	go func() { failed <- public.Serve(stallListener{p.public, p.config.StallTimeout}) }()
	if p.admin != nil {
		started = append(started, "admin", p.admin.Addr().String())
		go func() { failed <- admin.Serve(stallListener{p.admin, p.config.StallTimeout}) }()
	}
	p.log.Info("serving", started...)

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	if err := p.drain(running, public); err != nil {
		p.log.Warn("closing the connections that are still busy", "error", err)
	}
	if writes := p.writes.Load(); writes > 0 && p.config.Cache.Store != nil {
		p.log.Error("cutting off writes; their URLs are purged now, which is too soon if the origin commits them later",
			"writes", writes)
	}
	return nil
}

func (p *Proxy) newServer(ctx context.Context, handler http.Handler) *http.Server {
	return &http.Server{
		Handler:     handler,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		ReadHeaderTimeout: min(readHeaderTimeout, p.config.ReadTimeout),
		ReadTimeout:       p.config.ReadTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(p.log.Handler(), slog.LevelWarn),
	}
}
