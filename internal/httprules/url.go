package httprules

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// DropParameters removes the named parameters from a query, and leaves the order and spelling of the rest.
func DropParameters(query string, names Names) string {
	if query == "" || len(names) == 0 {
		return query
	}
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(parameter string) bool {
		name, _, _ := strings.Cut(parameter, "=")
		name, _ = url.QueryUnescape(name)
		return names.Match(name)
	}), "&")
}

// FoldQuery gives one spelling to all the ways of escaping a query. It also joins some queries that differ, such as
// "a%26b" and "a&b", so it suits purges but not keys.
func FoldQuery(query string) string {
	var folded strings.Builder
	for i := 0; i < len(query); i++ {
		c := query[i]
		if c == '%' && i+2 < len(query) {
			if n, err := strconv.ParseUint(query[i+1:i+3], 16, 8); err == nil {
				c, i = byte(n), i+2
			}
		}
		switch {
		case c == ' ':
			folded.WriteByte('+')
		case c < ' ' || c > '~':
			fmt.Fprintf(&folded, "%%%02X", c)
		default:
			folded.WriteByte(c)
		}
	}
	return folded.String()
}

// FoldHost gives one spelling to a host in any letter case, with or without the default port of either scheme.
func FoldHost(host string) string {
	return strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(host), ":80"), ":443")
}

// SentPath is the path as the client sent it, before any middleware rewrote the URL.
func SentPath(r *http.Request) string {
	path, _, _ := strings.Cut(r.RequestURI, "?")
	if strings.HasPrefix(path, "/") {
		return path
	}
	_, rest, _ := strings.Cut(path, "://")
	if at := strings.IndexByte(rest, '/'); at >= 0 {
		return rest[at:]
	}
	return r.URL.EscapedPath()
}

// JoinQuery puts a query, unless it is empty, after a path.
func JoinQuery(path, query string) string {
	if query == "" {
		return path
	}
	return path + "?" + query
}

// HostsOf lists the names by which a server is known, given a request's Host and X-Forwarded-Host.
func HostsOf(host string, forwarded []string) []string {
	for outermost := range Members(forwarded) {
		return []string{outermost, host}
	}
	return []string{host}
}

// NotSent is the Proxy-Status (RFC 9209) of an error for a request of which the origin got nothing.
const NotSent = "corral; error=destination_unavailable"

// WasNotSent reports whether a response says [NotSent].
func WasNotSent(h http.Header) bool { return slices.Contains(h["Proxy-Status"], NotSent) }

// RefusesWrite reports whether a response shows that its request changed nothing. A 5xx may come after the commit.
func RefusesWrite(status int, h http.Header) bool {
	return status/100 == 4 || status == http.StatusNotImplemented || WasNotSent(h)
}

// Changed lists the URLs that a write to target may have changed, going by the header of its response (RFC 9111,
// section 4.4). hosts are the names of the server, which may speak for no other.
func Changed(target *url.URL, hosts []string, h http.Header) []*url.URL {
	changed := []*url.URL{target}
	for _, location := range slices.Concat(h["Location"], h["Content-Location"]) {
		u, err := url.Parse(location)
		if err != nil {
			continue
		}
		if u.Host == "" || slices.ContainsFunc(hosts, func(host string) bool { return FoldHost(host) == FoldHost(u.Host) }) {
			changed = append(changed, target.ResolveReference(u))
		}
	}
	return changed
}

// ParseAbsolute reads a URL to purge.
func ParseAbsolute(rawURL string) (*url.URL, error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, err
	}
	if (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		return nil, fmt.Errorf("%q is not an absolute http or https URL", u.Redacted())
	}
	return u, nil
}

// ParsePrefix reads a URL that stands for a route of one host.
func ParsePrefix(rawURL string) (host string, route Route, err error) {
	u, err := ParseAbsolute(rawURL)
	if err != nil {
		return "", "", err
	}
	if strings.ContainsAny(rawURL, "*?") {
		return "", "", errors.New("a prefix covers all below its path, and takes no wildcard or query")
	}
	return u.Host, Route(u.Path), nil
}
