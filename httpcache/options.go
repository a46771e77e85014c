package httpcache

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/store"
)

const (
	defaultMaxBytes     = 64 << 20
	defaultMaxBodyBytes = 4 << 20
	defaultLoadTimeout  = 30 * time.Second
)

// Options configure a [Cache]. The zero value is a cache for this process alone that does what the origin says.
// Instances with one Name should have the same options.
type Options struct {
	// Name is the namespace in the store and the label in metrics. It is required with a Store.
	Name string

	// Store is where the fleet meets. The default is this process alone.
	Store store.Store

	// NearTTL is how long an instance may answer from its own copy without hearing from the Store, and so how late a
	// purge can be at worst. By default every request asks the store.
	NearTTL time.Duration

	// TTL gives a lifetime to responses that state none, and returns 0 for routes that are to have none. It applies to
	// statuses 200, 203, 204, 300, 301, 308, 404 and 410. Name only routes that are the same for every client.
	TTL func(*http.Request) time.Duration

	// StaleFor and StaleIfError stand in for stale-while-revalidate and stale-if-error in responses that lack them,
	// unless the response says must-revalidate, proxy-revalidate or s-maxage.
	StaleFor, StaleIfError time.Duration

	// StripCookies names the routes where cookies mean nothing. Their GET and HEAD requests lose Cookie, and the
	// responses lose Set-Cookie, so that both can be cached.
	StripCookies func(*http.Request) bool

	// DropQuery lists query parameters to remove from GET and HEAD requests, before the cache or the origin sees them.
	// A name that ends in * is a prefix, as in "utm_*".
	DropQuery []string

	// TrustForwarded says that a balancer in front sets X-Forwarded-For, X-Real-IP, X-Forwarded-Proto and
	// X-Forwarded-Host. They then reach the origin, and the last two are part of the key. Other forwarding and override
	// headers are stripped regardless.
	TrustForwarded bool

	// AllowClientNoCache lets a request's no-cache, no-store or max-age send it to the origin. By default they are
	// ignored, so that clients cannot cause a stampede by reloading.
	AllowClientNoCache bool

	// MaxBytes bounds the responses that this instance holds in memory. The default is 64 MiB.
	MaxBytes int64

	// MaxBodyBytes is the largest body that is cached; larger ones are streamed. The default is 4 MiB, or a quarter of
	// MaxBytes if that is less.
	MaxBodyBytes int64

	// LoadTimeout is how long the origin may take over a load. The default is 30 s. A response that turns out not to
	// be shareable streams for as long as its client stays.
	LoadTimeout time.Duration

	// StoreTimeout is the deadline of a store call. The default is 250 ms.
	StoreTimeout time.Duration

	// Limiter caps the loads that run at once. Requests that pass through are not loads. The default is no cap.
	Limiter *corral.Limiter

	// Logger defaults to slog.Default().
	Logger *slog.Logger

	// Observer is the hook for metrics and traces. The default is none.
	Observer *corral.Observer
}

// withDefaults checks the options that corral.New does not, and fills in their defaults.
func (o Options) withDefaults() (Options, error) {
	for _, field := range []struct {
		name     string
		negative bool
	}{
		{"StaleFor", o.StaleFor < 0},
		{"StaleIfError", o.StaleIfError < 0},
		{"MaxBytes", o.MaxBytes < 0},
		{"MaxBodyBytes", o.MaxBodyBytes < 0},
		{"LoadTimeout", o.LoadTimeout < 0},
	} {
		if field.negative {
			return o, fmt.Errorf("%s is negative", field.name)
		}
	}
	if slices.Contains(o.DropQuery, "") {
		return o, errors.New("DropQuery has an empty name")
	}
	o.DropQuery = slices.Clone(o.DropQuery)
	o.MaxBytes = cmp.Or(o.MaxBytes, defaultMaxBytes)
	o.MaxBodyBytes = cmp.Or(o.MaxBodyBytes, min(defaultMaxBodyBytes, o.MaxBytes/4))
	if o.MaxBodyBytes > o.MaxBytes {
		return o, fmt.Errorf("MaxBodyBytes (%d) is more than MaxBytes (%d)", o.MaxBodyBytes, o.MaxBytes)
	}
	o.LoadTimeout = cmp.Or(o.LoadTimeout, defaultLoadTimeout)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return o, nil
}
