// Package proxy is "corral proxy": httpcache around a reverse proxy, with an admin listener beside it.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/corral/corral/httpcache"
)

const (
	readHeaderTimeout = 10 * time.Second
	idleTimeout       = 2 * time.Minute
	maxHeaderBytes    = 64 << 10
)

// Config says what to run. Its errors name the command's flags.
type Config struct {
	Origin     string // a scheme and a host
	OriginHost string // the Host to send; empty for the client's own

	Listen     string
	Admin      string // empty for no admin listener
	AdminToken string

	// Cache needs its Logger and LoadTimeout, which the proxy shares. Its Observer is the proxy's to set.
	Cache httpcache.Options

	ReadTimeout  time.Duration // for a client to send a whole request
	StallTimeout time.Duration // for a client to take each part of a response
	DrainTimeout time.Duration
	AccessLog    bool
}

// A Proxy has its listeners open, and answers on them once Serve is called.
type Proxy struct {
	config  Config
	log     *slog.Logger
	metrics *metrics
	origin  *origin
	cache   *httpcache.Cache

	public, admin net.Listener // admin may be nil
	draining      atomic.Bool
}

// Listen checks the configuration and opens the listeners. The caller must then call Serve, which closes them.
func Listen(config Config) (_ *Proxy, err error) {
	p := &Proxy{config: config, log: config.Cache.Logger}
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	if p.metrics, err = newMetrics(config.Cache.Name); err != nil {
		return nil, err
	}
	if p.origin, err = newOrigin(config, p.metrics); err != nil {
		return nil, err
	}
	config.Cache.Observer = p.metrics.observer
	if p.cache, err = httpcache.New(config.Cache); err != nil {
		return nil, err
	}
	if p.public, err = net.Listen("tcp", config.Listen); err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	if p.origin.is(p.public.Addr()) {
		return nil, errors.New("--origin is the proxy's own address: give --listen another")
	}
	if config.Admin != "" {
		if p.admin, err = listenAdmin(config.Admin, config.AdminToken); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// Serve answers requests until ctx ends. It then takes no more, gives those in hand DrainTimeout, and returns nil.
func (p *Proxy) Serve(ctx context.Context) error {
	defer p.close()
	handler := p.cache.Handler(p.origin)
	if p.config.AccessLog {
		handler = logAccess(p.log, handler)
	}
	public, admin := p.newServer(handler), p.newServer(p.adminHandler())
	defer public.Close()
	defer admin.Close()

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
	p.draining.Store(true)
	p.log.Info("draining", "timeout", p.config.DrainTimeout)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), p.config.DrainTimeout)
	defer cancel()
	if err := public.Shutdown(ctx); err != nil {
		p.log.Warn("closing the connections that are still busy", "error", err)
	}
	return nil
}

func (p *Proxy) newServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: min(readHeaderTimeout, p.config.ReadTimeout),
		ReadTimeout:       p.config.ReadTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(p.log.Handler(), slog.LevelWarn),
	}
}

// close releases whatever Listen got as far as making.
func (p *Proxy) close() {
	for _, listener := range []net.Listener{p.public, p.admin} {
		if listener != nil {
			listener.Close()
		}
	}
	if p.cache != nil {
		p.cache.Close()
	}
	if p.origin != nil {
		p.origin.transport.CloseIdleConnections()
	}
}
