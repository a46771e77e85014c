package rig

import (
	"context"
)

// EveryChange has each way to tell a cache that the key "k", with the tag "t", is now "new".
var EveryChange = map[string]func(context.Context, *Cache) error{
	"Delete":     Deletions["Delete"],
	"DeleteTags": Deletions["DeleteTags"],
	"Expire":     Expiries["Expire"],
	"ExpireTags": Expiries["ExpireTags"],
	"Set":        func(ctx context.Context, c *Cache) error { return c.Set(ctx, "k", "new") },
	"Clear":      func(ctx context.Context, c *Cache) error { return c.Clear(ctx) },
	"Refresh": func(ctx context.Context, c *Cache) error {
		_, err := c.Refresh(ctx, "k", nil)
		return err
	},
}

// Change changes the row of "k", and tells the cache in one of EveryChange's ways.
func (r Rig) Change(db *Database, c *Cache, how string) {
	r.Helper()
	db.Write("k", "new")
	r.OK(EveryChange[how](r.Context(), c))
}

// Deletions are the calls that promise 4 covers, for the key "k" with the tag "t".
var Deletions = map[string]func(context.Context, *Cache) error{
	"Delete":     func(ctx context.Context, c *Cache) error { return c.Delete(ctx, "k") },
	"DeleteTags": func(ctx context.Context, c *Cache) error { return c.DeleteTags(ctx, "other", "t") },
	"Set":        func(ctx context.Context, c *Cache) error { return c.Set(ctx, "k", "set") },
}

// Expiries are the calls that make the key "k", with the tag "t", stale.
var Expiries = map[string]func(context.Context, *Cache) error{
	"Expire":     func(ctx context.Context, c *Cache) error { return c.Expire(ctx, "k") },
	"ExpireTags": func(ctx context.Context, c *Cache) error { return c.ExpireTags(ctx, "t") },
}
