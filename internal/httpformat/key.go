// Package httpformat is what httpcache keeps in a store: its keys, its tags and its responses. The operator's commands
// read them too. Instances of two releases share a store throughout a deploy, so nothing here changes its meaning.
package httpformat

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/httprules"
)

// A Key is a URL, as in "https://example.com/a?b=c", after any qualifiers. They come first, and their values are
// quoted, so that nothing in a URL can pass for one.
type Key string

// LogValue leaves out the query, which may hold secrets.
func (k Key) LogValue() slog.Value {
	text, _, _ := strings.Cut(string(k), "?")
	return slog.StringValue(text)
}

// Requests with credentials have flights and markers of their own, so that a private page for one of them does not
// switch caching off for everyone else.
const (
	// AuthorizedPrefix starts the key for requests that have a credential other than a cookie. Keys that start with
	// "credentialed " are never read, since what they hold may have been made for a cookie.
	AuthorizedPrefix = "authorized "

	// CookiePrefix starts the key for requests that have a cookie. It holds a marker, and never a response.
	CookiePrefix = "cookie "
)

// A URL's first variant lives under the URL's own key, since Vary is unknown until it has been loaded. The others take
// one of a fixed set of slots, which bounds them across the fleet with no list to keep.
const (
	Slots      = 64
	slotPrefix = "variant="
)

// maxKeyLen is the longest key that is cached.
const maxKeyLen = 8 << 10

// KeyOf returns the key of a prepared request without credentials, or false if it can have none.
func KeyOf(r *http.Request) (Key, bool) {
	path := r.URL.EscapedPath()
	if r.URL.Opaque != "" || !strings.HasPrefix(path, "/") || strings.ContainsAny(r.Host, "/? ") {
		return "", false
	}
	scheme, mark := "http://", ""
	if r.TLS != nil {
		scheme = "https://"
	}
	if r.URL.RawQuery != "" || r.URL.ForceQuery {
		mark = "?"
	}
	var qualifiers string
	if lines := r.Header["X-Forwarded-Proto"]; len(lines) > 0 {
		qualifiers += qualifier("proto", lines...)
	}
	if lines := r.Header["X-Forwarded-Host"]; len(lines) > 0 {
		qualifiers += qualifier("host", lines...)
	}
	if sent := httprules.SentPath(r); sent != path { // under http.StripPrefix, say
		qualifiers += qualifier("path", sent)
	}
	key := qualifiers + scheme + strings.ToLower(r.Host) + path + mark + r.URL.RawQuery
	return Key(key), len(key) <= maxKeyLen
}

// InPartition returns the key for the requests of one partition. The partition's name may be a secret.
func (k Key) InPartition(name string) Key { return digestQualifier("partition", []byte(name)) + k }

// InOuterVariant returns the key for requests that agree in the fields by which outer middleware varies.
func (k Key) InOuterVariant(v httprules.Variant) Key { return digestQualifier("vary", v[:]) + k }

// Slot returns the key of one of a URL's slots.
func (k Key) Slot(n int) Key { return slotPrefix + Key(strconv.Itoa(n)) + " " + k }

// SlotFor returns the key of a request's nth choice of slot, counted from 0, for a URL that varies by the named fields.
// Clients that accept gzip make the same choices whatever else they accept, so that they find each other's responses.
func (k Key) SlotFor(h http.Header, vary []string, n int) Key {
	codings := httprules.AcceptedCodings(h["Accept-Encoding"])
	if codings.Include(httprules.Gzip) {
		codings = httprules.Gzip
	}
	return k.Slot(int(httprules.VariantOf(h, vary, codings)[n]) % Slots)
}

// WithoutSlot returns the key of the URL that a slot belongs to, and any other key as it is.
func (k Key) WithoutSlot() Key {
	if !strings.HasPrefix(string(k), slotPrefix) {
		return k
	}
	_, urlKey, _ := strings.Cut(string(k), " ")
	return Key(urlKey)
}

// IsAuthorized reports whether a key, or the URL key of a slot, starts with [AuthorizedPrefix].
func (k Key) IsAuthorized() bool { return strings.HasPrefix(string(k.WithoutSlot()), AuthorizedPrefix) }

func qualifier(name string, values ...string) string {
	return name + "=" + strconv.Quote(strings.Join(values, "\n")) + " "
}

func digestQualifier(name string, value []byte) Key {
	sum := sha256.Sum256(value)
	return Key(name + `="` + hex.EncodeToString(sum[:16]) + `" `)
}

// parse reads back from a key the names by which its server is known, its path as sent but unescaped, and its query.
func (k Key) parse() (hosts []string, path, query string) {
	text, qualifiers := string(k), make(map[string]string)
	for text != "" && !strings.HasPrefix(text, "http") {
		name, rest, _ := strings.Cut(text, "=")
		if quoted, err := strconv.QuotedPrefix(rest); err == nil && !strings.Contains(name, " ") {
			qualifiers[name], _ = strconv.Unquote(quoted)
			text = rest[len(quoted):]
		}
		_, text, _ = strings.Cut(text, " ")
	}
	_, text, _ = strings.Cut(text, "://")
	text, query, _ = strings.Cut(text, "?")
	host, path, _ := strings.Cut(text, "/")
	path, _ = url.PathUnescape(cmp.Or(qualifiers["path"], "/"+path))
	return httprules.HostsOf(host, strings.Split(qualifiers["host"], "\n")), path, query
}
