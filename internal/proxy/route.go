package proxy

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A Route is a path and everything below it. "/a" covers "/a" and "/a/b", but not "/ab"; "/a/" leaves out "/a" too.
type Route string

// UnmarshalText reads a route from a flag.
func (route *Route) UnmarshalText(text []byte) error {
	if !strings.HasPrefix(string(text), "/") || bytes.ContainsAny(text, "*?") {
		return fmt.Errorf("route %q must be the start of a path, like /products/, with no wildcard or query", text)
	}
	*route = Route(text)
	return nil
}

func (route Route) covers(path string) bool {
	rest, found := strings.CutPrefix(path, string(route))
	return found && (rest == "" || rest[0] == '/' || strings.HasSuffix(string(route), "/"))
}

// A RouteTTL is the lifetime for the responses of a route that state none.
type RouteTTL struct {
	Route Route
	TTL   time.Duration
}

// UnmarshalText reads ROUTE=DURATION from a flag.
func (r *RouteTTL) UnmarshalText(text []byte) error {
	at := bytes.LastIndexByte(text, '=')
	ttl, err := time.ParseDuration(string(text[at+1:]))
	if at < 0 || err != nil || ttl < 0 {
		return fmt.Errorf("%q is not ROUTE=DURATION, like /products/=60s", text)
	}
	r.TTL = ttl
	return r.Route.UnmarshalText(text[:at])
}

// TTLs makes httpcache's TTL option. The longest route that covers a request wins.
func TTLs(routes []RouteTTL) func(*http.Request) time.Duration {
	return func(r *http.Request) time.Duration {
		var best RouteTTL
		for _, candidate := range routes {
			if len(candidate.Route) >= len(best.Route) && candidate.Route.covers(r.URL.Path) {
				best = candidate
			}
		}
		if !isPlain(r) {
			return 0
		}
		return best.TTL
	}
}

// AnyOf makes httpcache's StripCookies option.
func AnyOf(routes []Route) func(*http.Request) bool {
	return func(r *http.Request) bool {
		return slices.ContainsFunc(routes, func(route Route) bool { return route.covers(r.URL.Path) }) && isPlain(r)
	}
}

// isPlain reports whether every origin would agree on which route a request is for. "/static/../account" starts with
// one route and may well be served by another, so it belongs to none.
func isPlain(r *http.Request) bool {
	path := r.URL.Path
	if strings.ContainsAny(path, `\;`) || strings.Contains(path, "//") ||
		strings.Contains(strings.ToLower(r.URL.RawPath), "%2f") {
		return false
	}
	for segment := range strings.SplitSeq(path, "/") {
		if segment == "." || segment == ".." {
			return false
		}
	}
	return true
}
