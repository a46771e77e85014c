package httpcache

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// PurgeURL removes the responses for an absolute URL from every instance, under either scheme and in every variant.
// Like every purge, it also covers loads that are running, and if it fails it is retried while the process lives.
func (c *Cache) PurgeURL(ctx context.Context, rawURL string) error {
	return c.purgeURL(ctx, rawURL, c.entries.DeleteTags)
}

// PurgeTags removes the responses that named any of the tags in Surrogate-Key or Cache-Tag.
func (c *Cache) PurgeTags(ctx context.Context, tags ...string) error {
	return c.entries.DeleteTags(ctx, tags...)
}

// PurgeAll removes every response.
func (c *Cache) PurgeAll(ctx context.Context) error { return c.PurgeTags(ctx, everyTag) }

// SoftPurgeURL is [Cache.PurgeURL], but makes the responses stale rather than removing them. They are revalidated with
// the origin, and meanwhile served as far as stale-while-revalidate and stale-if-error allow.
func (c *Cache) SoftPurgeURL(ctx context.Context, rawURL string) error {
	return c.purgeURL(ctx, rawURL, c.entries.ExpireTags)
}

// SoftPurgeTags is [Cache.PurgeTags], but makes the responses stale rather than removing them.
func (c *Cache) SoftPurgeTags(ctx context.Context, tags ...string) error {
	return c.entries.ExpireTags(ctx, tags...)
}

// SoftPurgeAll makes every response stale.
func (c *Cache) SoftPurgeAll(ctx context.Context) error { return c.SoftPurgeTags(ctx, everyTag) }

func (c *Cache) purgeURL(ctx context.Context, rawURL string, purge func(context.Context, ...string) error) error {
	u, err := url.Parse(rawURL)
	if err != nil {
		return fmt.Errorf("httpcache: %w", err)
	}
	if (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		return fmt.Errorf("httpcache: %q is not an absolute http or https URL", u.Redacted())
	}
	return purge(ctx, c.opts.urlTag(u.Host, u))
}

// invalidate purges what an unsafe request may have changed (RFC 9111, section 4.4). It runs before the client is
// answered, so that the client's next read sees its own write.
func (x *exchange) invalidate(status int, h http.Header) {
	switch x.r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodConnect:
		return
	}
	if status < http.StatusOK || status >= http.StatusBadRequest {
		return
	}
	hosts, target := hostsOf(x.r.Host, x.r.Header["X-Forwarded-Host"]), sentURL(x.r)
	changed := []*url.URL{target}
	for _, location := range slices.Concat(h["Location"], h["Content-Location"]) {
		u, err := url.Parse(location)
		if err != nil {
			continue
		}
		if u.Host == "" || slices.ContainsFunc(hosts, func(host string) bool { return strings.EqualFold(host, u.Host) }) {
			changed = append(changed, target.ResolveReference(u))
		}
	}
	var tags []string
	for _, u := range changed {
		for _, host := range hosts {
			tags = append(tags, x.cache.opts.urlTag(host, u))
		}
	}
	// The write has happened, so it is not failed for this. The engine logs the error and tries again.
	_ = x.cache.PurgeTags(context.WithoutCancel(x.r.Context()), distinct(tags)...)
}
