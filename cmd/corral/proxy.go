package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"reflect"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/corral/corral"
	"github.com/corral/corral/cmd/corral/internal/proxy"
	"github.com/corral/corral/cmd/corral/internal/storeurl"
	"github.com/corral/corral/store"
)

// BeforeResolve is called by kong, before it fills in the flags that were not given.
func (c *proxyCmd) BeforeResolve(command *kong.Context) (err error) {
	flags := command.Selected().Flags
	if path := command.FlagValue(flagNamed(flags, "config")).(string); path != "" {
		if c.file, err = readConfig(path, flags); err == nil {
			command.AddResolver(c.file)
		}
	}
	return err
}

// Validate is called by kong.
func (c *proxyCmd) Validate() error { return c.file.locate(c.checkFlags()) }

// checkAddresses checks the store, its name and the listeners. It does no I/O but to look up their hosts.
func (c *proxyCmd) checkAddresses() error {
	if err := storeurl.Validate(c.Store); err != nil {
		return c.file.locate(&proxy.FlagError{Flag: "store", Problem: "is a " + err.Error()})
	}
	if c.Name == "" && c.Store != "memory" {
		return &proxy.FlagError{Flag: "name", Problem: "is required with --store: " +
			"instances with one name serve each other's responses, so give each service its own"}
	}
	config := c.config()
	return c.file.locate(config.Check())
}

func (c *proxyCmd) Run(ctx context.Context, command *kong.Context) error {
	if err := c.checkAddresses(); err != nil {
		return err
	}
	if c.Check {
		fmt.Println("the settings are valid")
		return nil
	}
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, nil)
	if c.LogFormat == "json" {
		handler = slog.NewJSONHandler(os.Stderr, nil)
	}
	slog.SetDefault(slog.New(handler)) // net/http logs through the default too
	tuneGC()
	hangups := make(chan os.Signal, 1)
	if c.file != nil {
		signal.Notify(hangups, syscall.SIGHUP)
	}

	config := c.config()
	if c.Store != "memory" {
		s, closeStore, err := c.openStore(ctx)
		if err != nil {
			return fmt.Errorf("--store: %w", err)
		}
		defer func() { _ = closeStore() }() // nothing is left to lose
		config.Cache.Store, config.Cache.NearTTL, config.Cache.StoreTimeout = s, c.NearTTL, c.StoreTimeout
	}
	if c.MaxLoads > 0 {
		config.Cache.Limiter = corral.NewLimiter(c.MaxLoads)
	} else if c.FleetLoads != 0 {
		limiter, err := corral.NewFleetLimiter(corral.LimiterOptions{
			Name: config.Cache.Name, Store: config.Cache.Store, Loads: max(int(c.FleetLoads), 0), StoreTimeout: c.StoreTimeout,
		})
		if err != nil {
			return err
		}
		defer limiter.Close()
		config.Cache.Limiter = limiter
	}
	p, err := proxy.Listen(config)
	if err != nil {
		return err
	}
	go func() {
		for range hangups {
			if err := reloadProxy(ctx, p, command); err != nil {
				slog.Error("the config was not reloaded, and nothing has changed",
					"error", hidePasswords(err.Error(), append(os.Environ(), os.Args...)))
			}
		}
	}()
	return p.Serve(ctx)
}

func (c *proxyCmd) openStore(ctx context.Context) (store.Store, func() error, error) {
	if !c.StartWithoutStore {
		return storeurl.Open(ctx, c.Store)
	}
	s, closeStore, err := storeurl.OpenEvenIfDown(ctx, c.Store)
	if errors.Is(err, storeurl.ErrDown) {
		slog.Warn("starting without the store", "error", err)
		err = nil
	}
	return s, closeStore, err
}

// reloadProxy parses the command line that started the proxy again, and so reads the file again.
func reloadProxy(ctx context.Context, p *proxy.Proxy, started *kong.Context) error {
	var now cli
	var command *kong.Context
	err := p.Reload(func() (_ proxy.Config, err error) {
		if command, err = newParser(ctx, &now).Parse(started.Args); err != nil {
			return proxy.Config{}, err
		}
		return now.Proxy.config(), now.Proxy.checkAddresses()
	})
	if err != nil {
		return err
	}
	var ignored []string
	for _, was := range started.Selected().Flags {
		is := flagNamed(command.Selected().Flags, was.Name)
		if !was.Tag.Has("reload") && !reflect.DeepEqual(was.Target.Interface(), is.Target.Interface()) {
			ignored = append(ignored, was.Name)
		}
	}
	if len(ignored) > 0 {
		slog.Warn("these settings have changed, and take effect at the next start", "settings", ignored)
	}
	slog.Info("reloaded", "config", now.Proxy.Config)
	return nil
}
