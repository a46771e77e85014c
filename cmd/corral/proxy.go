package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/corral/corral"
	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/internal/proxy"
	"github.com/corral/corral/internal/storeurl"
)

type proxyCmd struct {
	Origin     string `required:"" placeholder:"URL" help:"The service to protect, like http://127.0.0.1:3000."`
	OriginHost string `placeholder:"HOST" help:"The Host header to send it. By default, the client's."`
	Listen     string `default:"127.0.0.1:8080" help:"Where to answer clients."`
	Admin      string `default:"127.0.0.1:8081" help:"Where to serve /healthz, /metrics and /purge; empty for nowhere."`
	AdminToken string `placeholder:"TOKEN" help:"Bearer token for /metrics and /purge. Required unless --admin is on loopback."`

	Store        string        `group:"Fleet" default:"memory" help:"URL of the store where the instances meet; memory is this process alone."`
	Name         string        `group:"Fleet" default:"proxy" help:"Instances with one name share entries. Give each service its own."`
	NearTTL      time.Duration `group:"Fleet" name:"near-ttl" default:"1s" help:"How long an instance may answer without hearing from the store."`
	StoreTimeout time.Duration `group:"Fleet" default:"250ms" help:"Deadline of a store call."`

	TTL                []proxy.RouteTTL `group:"Caching" placeholder:"ROUTE=D" help:"Lifetime of responses that state none, like /products/=60s. Repeatable."`
	StaleFor           time.Duration    `group:"Caching" placeholder:"D" help:"stale-while-revalidate for responses that lack it."`
	StaleIfError       time.Duration    `group:"Caching" placeholder:"D" help:"stale-if-error for responses that lack it."`
	StripCookies       []proxy.Route    `group:"Caching" placeholder:"ROUTE" help:"Remove Cookie and Set-Cookie from reads of this route. Repeatable."`
	DropQuery          []string         `group:"Caching" placeholder:"NAME" help:"Remove this query parameter from reads; utm_* is a prefix. Repeatable."`
	TrustForwarded     bool             `group:"Caching" help:"Believe X-Forwarded-For, -Proto and -Host, because a balancer in front sets them."`
	AllowClientNoCache bool             `group:"Caching" help:"Let a client's no-cache send its request to the origin."`

	MaxBytes      byteSize      `group:"Limits" default:"64MiB" help:"Memory for responses."`
	MaxBodyBytes  byteSize      `group:"Limits" placeholder:"SIZE" help:"Largest body to cache. By default 4MiB, or a quarter of --max-bytes if less."`
	MaxLoads      int           `group:"Limits" placeholder:"N" help:"Most loads that this instance runs at once. By default, no cap."`
	OriginTimeout time.Duration `group:"Limits" default:"30s" help:"How long the origin may take to answer."`
	ReadTimeout   time.Duration `group:"Limits" default:"5m" help:"How long a client may take to send a request, with its body."`
	StallTimeout  time.Duration `group:"Limits" default:"1m" help:"How long a client may go without reading its response."`
	DrainTimeout  time.Duration `group:"Limits" default:"25s" help:"How long requests in hand get after SIGTERM."`

	AccessLog bool   `group:"Logging" help:"Log every request."`
	LogFormat string `group:"Logging" default:"text" enum:"text,json" help:"One of: ${enum}."`
}

// Validate is called by kong.
func (c *proxyCmd) Validate() error {
	for _, check := range []struct {
		ok      bool
		problem string
	}{
		{c.NearTTL >= 0, "--near-ttl is negative"},
		{c.StaleFor >= 0, "--stale-for is negative"},
		{c.StaleIfError >= 0, "--stale-if-error is negative"},
		{c.MaxLoads >= 0, "--max-loads is negative"},
		{c.DrainTimeout >= 0, "--drain-timeout is negative"},
		{c.StoreTimeout > 0, "--store-timeout must be positive"},
		{c.OriginTimeout > 0, "--origin-timeout must be positive"},
		{c.ReadTimeout > 0, "--read-timeout must be positive"},
		{c.StallTimeout > 0, "--stall-timeout must be positive"},
		{c.MaxBytes > 0, "--max-bytes must be positive"},
		{c.MaxBodyBytes <= c.MaxBytes, "--max-body-bytes is more than --max-bytes"},
		{c.Name != "", "--name is empty"},
		{c.Listen != "", "--listen is empty"},
	} {
		if !check.ok {
			return errors.New(check.problem)
		}
	}
	return nil
}

func (c *proxyCmd) Run(ctx context.Context) error {
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, nil)
	if c.LogFormat == "json" {
		handler = slog.NewJSONHandler(os.Stderr, nil)
	}
	slog.SetDefault(slog.New(handler)) // net/http logs through the default too
	options := c.cacheOptions()
	if c.Store != "memory" {
		store, closeStore, err := storeurl.Open(ctx, c.Store)
		if err != nil {
			return fmt.Errorf("--store: %w", err)
		}
		defer func() { _ = closeStore() }() // nothing is left to lose
		options.Store, options.NearTTL, options.StoreTimeout = store, c.NearTTL, c.StoreTimeout
	}
	p, err := proxy.Listen(proxy.Config{
		Origin: c.Origin, OriginHost: c.OriginHost,
		Listen: c.Listen, Admin: c.Admin, AdminToken: c.AdminToken,
		Cache:       options,
		ReadTimeout: c.ReadTimeout, StallTimeout: c.StallTimeout, DrainTimeout: c.DrainTimeout,
		AccessLog: c.AccessLog,
	})
	if err != nil {
		return err
	}
	return p.Serve(ctx)
}

func (c *proxyCmd) cacheOptions() httpcache.Options {
	options := httpcache.Options{
		Name:               c.Name,
		TTL:                proxy.TTLs(c.TTL),
		StaleFor:           c.StaleFor,
		StaleIfError:       c.StaleIfError,
		StripCookies:       proxy.AnyOf(c.StripCookies),
		DropQuery:          c.DropQuery,
		TrustForwarded:     c.TrustForwarded,
		AllowClientNoCache: c.AllowClientNoCache,
		MaxBytes:           int64(c.MaxBytes),
		MaxBodyBytes:       int64(c.MaxBodyBytes),
		LoadTimeout:        c.OriginTimeout,
		Logger:             slog.Default(),
	}
	if c.MaxLoads > 0 {
		options.Limiter = corral.NewLimiter(c.MaxLoads)
	}
	return options
}

// A byteSize is a flag like 64MiB.
type byteSize int64

func (s *byteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > math.MaxInt64 {
		return fmt.Errorf("%q is not a size like 64MiB", text)
	}
	*s = byteSize(n)
	return nil
}
