package corral_test

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/corral/corral"
)

// plain returns a cache with no options but those given, a TTL of an hour, and no log. A member needs its Name.
func (r rig) plain(o options) *cache {
	r.Helper()
	o.TTL = cmp.Or(o.TTL, time.Hour)
	o.NearTTL = cmp.Or(o.NearTTL, r.near)
	if o.Group == nil {
		o.Name = "test"
		o.Store = r.store
		o.Logger = slog.New(slog.DiscardHandler)
	}
	c, err := corral.New(o)
	r.ok(err)
	r.Cleanup(func() { _ = c.Close() })
	return c
}

// plainGroup returns a group with its default Limiter.
func (r rig) plainGroup() *corral.Group {
	r.Helper()
	g, err := corral.NewGroup(corral.GroupOptions{Name: "shop", Store: r.store, Logger: slog.New(slog.DiscardHandler)})
	r.ok(err)
	r.Cleanup(func() { _ = g.Close() })
	return g
}

// A database is an origin whose rows all say "old", until they are changed.
type database struct {
	origin
	changed sync.Map
}

func (db *database) write(key, value string) { db.changed.Store(key, value) }

func (db *database) read(ctx context.Context, key string) (string, error) {
	value, _ := db.changed.LoadOrStore(key, "old")
	_, err := db.load(ctx, key)
	return value.(string), err
}

// A service is one process with default options. Its prices have the tag "t".
type service struct {
	prices *cache
	front  *cache // what its clients read: the prices, or in a group the pages that are built from them
	close  func() error
}

func (r rig) service(db *database, grouped bool) service {
	r.Helper()
	o := options{Load: db.read, Adapt: tagged("t")}
	if !grouped {
		prices := r.plain(o)
		return service{prices, prices, prices.Close}
	}
	o.Name = "prices"
	o.Group = r.plainGroup()
	prices := r.plain(o)
	pages := r.plain(options{Name: "pages", Group: o.Group, Load: func(ctx context.Context, key string) (string, error) {
		return prices.Get(ctx, key, nil)
	}})
	return service{prices, pages, o.Group.Close}
}

// read reads a key with the cache's own loader.
func (r rig) read(c *cache, key string) reply { return fetch(r.Context(), c, key, nil) }

// everyChange has each way to tell a cache that the key "k", with the tag "t", is now "new".
var everyChange = map[string]func(context.Context, *cache) error{
	"Delete":     deletions["Delete"],
	"DeleteTags": deletions["DeleteTags"],
	"Expire":     expiries["Expire"],
	"ExpireTags": expiries["ExpireTags"],
	"Set":        func(ctx context.Context, c *cache) error { return c.Set(ctx, "k", "new") },
	"Clear":      func(ctx context.Context, c *cache) error { return c.Clear(ctx) },
	"Refresh": func(ctx context.Context, c *cache) error {
		_, err := c.Refresh(ctx, "k", nil)
		return err
	},
}

// change changes the row of "k", and tells the cache in one of everyChange's ways.
func (r rig) change(db *database, c *cache, how string) {
	r.Helper()
	db.write("k", "new")
	r.ok(everyChange[how](r.Context(), c))
}

// repeat calls do every so often, for a time. What do itself takes is added to the pauses.
func repeat(every, lasting time.Duration, do func()) {
	for began := time.Now(); time.Since(began) < lasting; pass(every) {
		do()
	}
}
