package httpcache

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

var (
	credentialFields = []string{"Authorization", "Cookie", "Proxy-Authorization"}

	// conditionFields make a response fit one client, so the cache judges them for each and keeps them from loads.
	conditionFields = []string{
		"If-Match", "If-Modified-Since", "If-None-Match", "If-Range", "If-Unmodified-Since", "Range",
	}
)

// traits are what the cache needs to know of a request's header, found in one pass over it.
type traits struct {
	credentialed bool
	conditional  bool // it may be answered 304
	selective    bool // it may be answered 206, 412 or 416
	streaming    bool // it asks for an upgrade or an event stream
	directed     bool // it has Cache-Control or Pragma
}

func traitsOf(h http.Header) (t traits) {
	for name, lines := range h {
		switch name {
		case "If-None-Match", "If-Modified-Since":
			t.conditional = true
		case "Range", "If-Match", "If-Unmodified-Since":
			t.selective = true
		case "Cache-Control", "Pragma":
			t.directed = true
		case "Upgrade":
			t.streaming = true
		case "Accept":
			t.streaming = t.streaming || slices.Contains(lines, "text/event-stream")
		default:
			t.credentialed = t.credentialed || slices.Contains(credentialFields, name)
		}
	}
	return t
}

func hasCredentials(h http.Header) bool { return traitsOf(h).credentialed }

func isRead(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

// admit takes a request in, less whatever could shape a response without being in its key. The original is not changed,
// and is copied only if it has something to lose.
func (x *exchange) admit(r *http.Request) {
	opts := &x.cache.opts
	if unwanted := opts.unwantedFields(r); len(unwanted) > 0 {
		r = without(r, unwanted...)
	}
	if isRead(r) {
		if query := opts.keptQuery(r.URL.RawQuery); query != r.URL.RawQuery {
			r = withQuery(r, query)
		}
		x.cookieless = opts.StripCookies != nil && opts.StripCookies(r)
		if _, has := r.Header["Cookie"]; has && x.cookieless {
			r = without(r, "Cookie")
		}
	}
	x.r, x.traits = r, traitsOf(r.Header)
}

func (o *Options) unwantedFields(r *http.Request) (names []string) {
	for name, lines := range r.Header {
		switch name {
		case "Connection":
			// A proxy behind the cache would drop these after they had chosen the variant.
			for member := range members(lines) {
				if strings.EqualFold(member, "keep-alive") || strings.EqualFold(member, "upgrade") ||
					strings.EqualFold(member, "te") || strings.EqualFold(member, "close") {
					continue
				}
				names = append(names, http.CanonicalHeaderKey(member))
			}
		case "Upgrade":
			// Some clients offer this obsolete upgrade with every request, and none needs it.
			if hasMember(lines, "h2c") {
				names = append(names, name)
			}
		case "X-Forwarded-For", "X-Real-Ip", "X-Forwarded-Proto", "X-Forwarded-Host":
			if !o.TrustForwarded {
				names = append(names, name)
			}
		default:
			if isOverride(dashed(name), isRead(r)) {
				names = append(names, name)
			}
		}
	}
	return names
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

// dashed spells a field's name as a CGI origin reads it, to which an underscore is a dash.
func dashed(name string) string {
	if !strings.Contains(name, "_") {
		return name
	}
	return http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
}

// keptQuery removes the parameters of DropQuery, and leaves the order and spelling of the rest.
func (o *Options) keptQuery(query string) string {
	if query == "" || len(o.DropQuery) == 0 {
		return query
	}
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(parameter string) bool {
		name, _, _ := strings.Cut(parameter, "=")
		name, _ = url.QueryUnescape(name)
		return slices.ContainsFunc(o.DropQuery, func(pattern string) bool {
			prefix, isPrefix := strings.CutSuffix(pattern, "*")
			return name == pattern || (isPrefix && strings.HasPrefix(name, prefix))
		})
	}), "&")
}

func without(r *http.Request, names ...string) *http.Request {
	out := *r
	out.Header = maps.Clone(r.Header)
	for _, name := range names {
		delete(out.Header, name)
	}
	return &out
}

func withQuery(r *http.Request, query string) *http.Request {
	out, target := *r, *r.URL
	target.RawQuery = query
	out.URL, out.Form = &target, nil
	out.RequestURI = joinQuery(sentPath(r), query)
	return &out
}

// generalize turns a private copy of a client's request into the one that a load makes on behalf of every client with
// the same key and variant.
func generalize(r *http.Request) {
	r.Method, r.Body = http.MethodGet, http.NoBody
	r.Host = strings.ToLower(r.Host)
	r.RequestURI = joinQuery(sentPath(r), r.URL.RawQuery)
	r.URL = &url.URL{Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: r.URL.RawQuery}
	for _, name := range conditionFields {
		delete(r.Header, name)
	}
	if codings := acceptedCodings(r.Header["Accept-Encoding"]); codings != "" {
		r.Header["Accept-Encoding"] = []string{codings}
	} else {
		delete(r.Header, "Accept-Encoding")
	}
}
