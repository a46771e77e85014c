package httpformat

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/corral/corral/internal/httprules"
)

// credentialedPrefix is what an earlier release has in place of AuthorizedPrefix and CookiePrefix.
const credentialedPrefix = "credentialed "

// KeysOfURL lists the keys that a request without credentials may have for an absolute URL, as far as the URL tells.
// So it lacks those with a digest, with another forwarded host, or with a path that middleware rewrote.
func KeysOfURL(u *url.URL) []Key {
	path := cmp.Or(u.EscapedPath(), "/")
	target := path
	if u.RawQuery != "" || u.ForceQuery {
		target += "?" + u.RawQuery
	}
	paths := []string{""}
	if u.RawPath != "" && u.RawPath != path { // a client may send it unescaped, as it was typed
		paths = append(paths, qualifier("path", u.RawPath))
	}
	var keys []Key
	for _, host := range Distinct([]string{strings.ToLower(u.Host), httprules.FoldHost(u.Host)}) {
		for _, forwarded := range forwardedQualifiers(host) {
			for _, sent := range paths {
				keys = append(keys, Key(forwarded+sent+"http://"+host+target))
				keys = append(keys, Key(forwarded+sent+"https://"+host+target))
			}
		}
	}
	return keys
}

// forwardedQualifiers lists what a balancer that keeps the host may add to a key, starting with nothing.
func forwardedQualifiers(host string) []string {
	var all []string
	for _, proto := range []string{"", qualifier("proto", "http"), qualifier("proto", "https")} {
		all = append(all, proto, proto+qualifier("host", host))
	}
	return all
}

// IsQualified reports whether a key is a URL with something before it.
func (k Key) IsQualified() bool {
	return strings.Contains(string(k), " http://") || strings.Contains(string(k), " https://")
}

// WithCredentials lists a key, and then its counterparts for requests with credentials, in any release.
func (k Key) WithCredentials() []Key {
	if k != k.WithoutSlot() {
		return []Key{k}
	}
	return []Key{k, AuthorizedPrefix + k, CookiePrefix + k, CookiePrefix + AuthorizedPrefix + k, credentialedPrefix + k}
}

// AllSlots lists the slots of a key. A slot has none, and nor has a key under [CookiePrefix].
func (k Key) AllSlots() []Key {
	if k != k.WithoutSlot() || strings.HasPrefix(string(k), CookiePrefix) {
		return nil
	}
	slots := make([]Key, Slots)
	for n := range slots {
		slots[n] = k.Slot(n)
	}
	return slots
}
