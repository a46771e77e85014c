package httpcache

import (
	"cmp"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A cacheKey is a URL, as in "https://example.com/a?b=c", after any qualifiers. They come first, and quoted, so that
// nothing in a URL can pass for one.
type cacheKey string

// LogValue leaves out the query, which may hold secrets.
func (k cacheKey) LogValue() slog.Value {
	text, _, _ := strings.Cut(string(k), "?")
	return slog.StringValue(text)
}

const (
	// credentialedPrefix gives requests with credentials flights and markers of their own, so that a private page for
	// one of them does not switch caching off for everyone else.
	credentialedPrefix = "credentialed "

	// slotPrefix starts the key of a variant other than the first.
	slotPrefix = "variant="

	// maxKeyLen is the longest key that is cached.
	maxKeyLen = 8 << 10

	// everyTag is on every response, for purges of everything.
	everyTag = "//"
)

// keyOf returns the key of an admitted request without credentials, or false if it can have none.
func keyOf(r *http.Request) (cacheKey, bool) {
	path := r.URL.EscapedPath()
	if r.URL.Opaque != "" || !strings.HasPrefix(path, "/") || strings.ContainsAny(r.Host, "/? ") {
		return "", false
	}
	scheme, mark := "http://", ""
	if r.TLS != nil {
		scheme = "https://"
	}
	if r.URL.RawQuery != "" {
		mark = "?"
	}
	var qualifiers string
	if lines := r.Header["X-Forwarded-Proto"]; len(lines) > 0 {
		qualifiers += qualifier("proto", lines...)
	}
	if lines := r.Header["X-Forwarded-Host"]; len(lines) > 0 {
		qualifiers += qualifier("host", lines...)
	}
	if sent := sentPath(r); sent != path { // under http.StripPrefix, say
		qualifiers += qualifier("path", sent)
	}
	key := qualifiers + scheme + strings.ToLower(r.Host) + path + mark + r.URL.RawQuery
	return cacheKey(key), len(key) <= maxKeyLen
}

// isCredentialed reports whether a key, or the URL key of a slot, is one for requests with credentials.
func isCredentialed(key cacheKey) bool {
	text := string(key)
	if strings.HasPrefix(text, slotPrefix) {
		_, text, _ = strings.Cut(text, " ")
	}
	return strings.HasPrefix(text, credentialedPrefix)
}

func qualifier(name string, values ...string) string {
	return name + "=" + strconv.Quote(strings.Join(values, "\n")) + " "
}

// sentPath is the path as the client sent it, before any middleware rewrote the URL.
func sentPath(r *http.Request) string {
	if !strings.HasPrefix(r.RequestURI, "/") {
		return r.URL.EscapedPath()
	}
	path, _, _ := strings.Cut(r.RequestURI, "?")
	return path
}

func joinQuery(path, query string) string {
	if query == "" {
		return path
	}
	return path + "?" + query
}

// urlTag is the tag of every entry for a URL, whatever its scheme, qualifiers and variant. It takes all the spellings
// of a path for one, since purging too much is harmless.
func (o *Options) urlTag(host string, u *url.URL) string {
	host = strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(host), ":80"), ":443")
	return joinQuery("//"+host+"/"+strings.TrimPrefix(u.Path, "/"), o.keptQuery(u.RawQuery))
}

// hostsOf lists the names by which a server is known, given a request's Host and X-Forwarded-Host.
func hostsOf(host string, forwarded []string) []string {
	for outermost := range members(forwarded) {
		return []string{outermost, host}
	}
	return []string{host}
}

// sentURL is the URL of a request as its client knows it.
func sentURL(r *http.Request) *url.URL {
	if u, err := url.ParseRequestURI(r.RequestURI); err == nil {
		return u
	}
	return r.URL
}

// urlTags lists the tags that every response under a key has. It reads them back from the key, so that the engine can
// know them before a load: every unsafe request invalidates a tag, and would otherwise spoil loads of other URLs.
func (o *Options) urlTags(key cacheKey) []string {
	text, qualifiers := string(key), make(map[string]string)
	for text != "" && !strings.HasPrefix(text, "http") {
		name, rest, _ := strings.Cut(text, "=")
		if quoted, err := strconv.QuotedPrefix(rest); err == nil && !strings.Contains(name, " ") {
			qualifiers[name], _ = strconv.Unquote(quoted)
			text = rest[len(quoted):]
		}
		_, text, _ = strings.Cut(text, " ")
	}
	_, text, _ = strings.Cut(text, "://")
	text, query, _ := strings.Cut(text, "?")
	host, path, _ := strings.Cut(text, "/")
	path, _ = url.PathUnescape(cmp.Or(qualifiers["path"], "/"+path))

	tags := []string{everyTag}
	for _, host := range hostsOf(host, strings.Split(qualifiers["host"], "\n")) {
		tags = append(tags, o.urlTag(host, &url.URL{Path: path, RawQuery: query}))
	}
	return tags
}

// tagsOf lists the tags of the response to r.
func (o *Options) tagsOf(r *http.Request, h http.Header) []string {
	key, _ := keyOf(r)
	tags := o.urlTags(key)
	for _, line := range h["Surrogate-Key"] {
		tags = append(tags, strings.Fields(line)...)
	}
	return distinct(slices.AppendSeq(tags, members(h["Cache-Tag"])))
}

func distinct(tags []string) []string {
	slices.Sort(tags)
	return slices.Compact(tags)
}
