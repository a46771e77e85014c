package httprules

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

// Traits are what a cache needs to know of a request.
type Traits struct {
	HasCookie   bool
	Authorized  bool // it has a credential other than a cookie, which may be a signature over the rest of it
	Conditional bool // it may be answered 304
	Selective   bool // it may be answered 206, 412 or 416
	Streaming   bool // it asks for an upgrade or an event stream
	Directed    bool // it has Cache-Control or Pragma
}

// TraitsOf finds a request's traits in one pass over its header.
func TraitsOf(r *http.Request, credentials CredentialSet) (t Traits) {
	t.Authorized = hasCertificate(r) && credentials.Has(Certificate)
	for name, lines := range r.Header {
		switch name {
		case "If-None-Match", "If-Modified-Since":
			t.Conditional = true
		case "Range", "If-Match", "If-Unmodified-Since":
			t.Selective = true
		case "Cache-Control", "Pragma":
			t.Directed = true
		case "Upgrade":
			t.Streaming = t.Streaming || AsksForUpgrade(r.Header)
		case "Accept":
			t.Streaming = t.Streaming || slices.Contains(lines, "text/event-stream")
		case "Cookie":
			t.HasCookie = true
		default:
			t.Authorized = t.Authorized || credentials.Has(name)
		}
	}
	return t
}

// UnwantedFields lists the fields of a request that must not reach the origin: they could shape a response without
// being in its key.
func UnwantedFields(method string, h http.Header, trustForwarded bool) (names []string) {
	for name, lines := range h {
		switch name {
		case "Connection":
			// A proxy behind the cache would drop these after they had chosen the variant.
			for member := range Members(lines) {
				if !isConnectionOption(member) {
					names = append(names, http.CanonicalHeaderKey(member))
				}
			}
		case "Upgrade":
			if isNeedlessUpgrade(lines) {
				names = append(names, name)
			}
		case "X-Forwarded-Proto": // it is in the key
		case "X-Forwarded-For", "X-Real-Ip", "X-Forwarded-Host":
			if !trustForwarded {
				names = append(names, name)
			}
		default:
			if isOverride(dashed(name), IsRead(method)) {
				names = append(names, name)
			}
		}
	}
	return names
}

// ConnectionOptions returns a request's Connection without the fields that UnwantedFields lists for being named in it.
// A proxy behind the cache would otherwise drop a field of that name which the cache has set.
func ConnectionOptions(lines []string) []string {
	members := slices.Collect(Members(lines))
	options := slices.DeleteFunc(members, func(member string) bool { return !isConnectionOption(member) })
	switch len(options) {
	case len(members):
		return lines
	case 0:
		return nil
	}
	return []string{strings.Join(options, ", ")}
}

func isConnectionOption(member string) bool {
	switch strings.ToLower(member) {
	case "keep-alive", "upgrade", "te", "close":
		return true
	}
	return false
}

// AsksForUpgrade reports whether a request offers an upgrade that reaches the origin.
func AsksForUpgrade(h http.Header) bool { return !isNeedlessUpgrade(h["Upgrade"]) }

// isNeedlessUpgrade reports whether a request offers only upgrades that some clients offer with every request, and that
// none needs.
func isNeedlessUpgrade(lines []string) bool {
	for member := range Members(lines) {
		if protocol, _, _ := strings.Cut(strings.ToLower(member), "/"); protocol != "h2c" && protocol != "tls" {
			return false
		}
	}
	return true
}

// isOverride reports whether frameworks are known to let a field stand in for part of the request.
func isOverride(name string, read bool) bool {
	switch name {
	case "Forwarded", "Front-End-Https", "X-Client-Ip", "X-Host", "X-Http-Host-Override", "X-Original-Host",
		"X-Original-Uri", "X-Original-Url", "X-Real-Ip", "X-Rewrite-Url", "X-Scheme", "X-Url-Scheme":
		return true
	case "X-Http-Method", "X-Http-Method-Override", "X-Method-Override":
		return read // a POST is never cached, and without the field it would do something else
	}
	return strings.HasPrefix(name, "X-Forwarded-")
}

// IsRead reports whether a cache can answer requests with this method.
func IsRead(method string) bool { return method == http.MethodGet || method == http.MethodHead }

// IsWrite reports whether a request with this method may change something (RFC 9110, section 9.2.1).
func IsWrite(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodConnect:
		return false
	}
	return true
}

// RequestDirectives are what a request asks of a cache.
type RequestDirectives struct {
	OnlyIfCached bool
	Reload       bool // it wants nothing from the cache
	maxAge       seconds
}

// RequestDirectivesOf reads a request's Cache-Control or, if it has none, its Pragma.
func RequestDirectivesOf(h http.Header) RequestDirectives {
	d := parseDirectives(h["Cache-Control"])
	if len(h["Cache-Control"]) == 0 {
		d.noCache = HasMember(h["Pragma"], "no-cache")
	}
	return RequestDirectives{OnlyIfCached: d.onlyIfCached, Reload: d.noCache || d.noStore, maxAge: d.maxAge}
}

// LimitsAge reports whether the request has a max-age.
func (d RequestDirectives) LimitsAge() bool { return d.maxAge.given }

// Accepts reports whether a held response is young enough for the request.
func (d RequestDirectives) Accepts(age time.Duration, stale bool) bool {
	return !d.maxAge.given || (!stale && age < d.maxAge.Duration)
}
