package httpcache

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/maphash"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

// A URL's first variant lives under the URL's own key, since Vary is unknown until it has been loaded. The others take
// one of a fixed set of slots, which bounds them across the fleet with no list to keep.
const (
	variantSlots  = 64
	variantProbes = 6 // slots that a variant tries before it passes through
)

// A variant is a digest of what a request has in the fields that a response varies by. Those may be secrets, so they
// are not stored as they are.
type variant [sha256.Size]byte

// slotKey is the key of the variant's nth choice of slot, counted from 0.
func (v variant) slotKey(urlKey cacheKey, n int) cacheKey {
	return slotPrefix + cacheKey(strconv.Itoa(int(v[n])%variantSlots)) + " " + urlKey
}

// varyNames returns the request fields that select a response, or false if the cache cannot tell who it is for.
func varyNames(h http.Header) (names []string, selectable bool) {
	for name := range members(h["Vary"]) {
		switch name = http.CanonicalHeaderKey(name); {
		case name == "*", strings.ContainsAny(name, " \t;\""):
			return nil, false
		case name == "X-Forwarded-For", name == "X-Real-Ip", name == "Forwarded":
			return nil, false // a proxy behind the cache fills these in, for each client
		case !slices.Contains(conditionFields, name): // loads never send those
			names = append(names, name)
		}
	}
	if len(h["Content-Encoding"]) > 0 { // origins forget to say so
		names = append(names, "Accept-Encoding")
	}
	slices.Sort(names)
	return slices.Compact(names), true
}

// variantOf digests the named fields of a request.
func variantOf(h http.Header, names []string) variant {
	text := make([]byte, 0, 256)
	for _, name := range names {
		text = appendField(text, name, h[name])
	}
	// To a CGI origin, Accept_Language is Accept-Language.
	var aliases []string
	for name := range h {
		if strings.Contains(name, "_") && slices.Contains(names, dashed(name)) {
			aliases = append(aliases, name)
		}
	}
	slices.Sort(aliases)
	for _, name := range aliases {
		text = appendField(text, name, h[name])
	}
	return sha256.Sum256(text)
}

// appendField appends a field in a form that cannot run into the next one, and that tells empty from absent.
func appendField(text []byte, name string, lines []string) []byte {
	value := strings.Join(lines, ", ")
	switch name {
	case "Accept-Encoding":
		value, lines = acceptedCodings(lines), nil
	case "Accept-Language":
		value = strings.ToLower(strings.ReplaceAll(value, " ", ""))
	}
	text = append(append(text, name...), ':', byte(min(len(lines), 1)))
	return append(binary.AppendUvarint(text, uint64(len(value))), value...)
}

// codingSets is indexed by a bit each for gzip, br and zstd.
var codingSets = [...]string{"", "gzip", "br", "gzip, br", "zstd", "gzip, zstd", "br, zstd", "gzip, br, zstd"}

// acceptedCodings reduces Accept-Encoding to one of eight spellings. A load sends the origin that spelling, so whatever
// it chooses suits every request that has the same one.
func acceptedCodings(lines []string) string {
	set := 0
	for member := range members(lines) {
		coding, weight, weighted := strings.Cut(member, ";")
		if weighted && !strings.ContainsAny(weight, "123456789") {
			continue
		}
		switch strings.ToLower(strings.TrimSpace(coding)) {
		case "gzip", "x-gzip":
			set |= 1
		case "br":
			set |= 2
		case "zstd":
			set |= 4
		}
	}
	return codingSets[set]
}

// A variedSet remembers, as far as a fixed table can, which URLs have had requests for more than one variant. A request
// for such a URL looks before it reads, because a read can start a refresh, and a refresh made with its headers would
// push another variant out.
type variedSet [8192]atomic.Uint64

var variedSeed = maphash.MakeSeed()

func (s *variedSet) add(key cacheKey) {
	hash := maphash.String(variedSeed, string(key))
	s[hash%uint64(len(s))].Store(hash)
}

func (s *variedSet) has(key cacheKey) bool {
	hash := maphash.String(variedSeed, string(key))
	return s[hash%uint64(len(s))].Load() == hash
}
