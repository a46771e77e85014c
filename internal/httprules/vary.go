package httprules

import (
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"slices"
	"strings"
)

// A Variant is a digest of what a request has in the fields that a response varies by. Those may be secrets, so they
// are not stored as they are.
type Variant [sha256.Size]byte

// varyNames returns the request fields that select a response, or false if the cache cannot tell who it is for.
func varyNames(h http.Header) (names []string, selectable bool) {
	for name := range Members(h["Vary"]) {
		switch name = http.CanonicalHeaderKey(name); {
		case name == "*", strings.ContainsAny(name, " \t;\""):
			return nil, false
		case name == "X-Forwarded-For", name == "X-Real-Ip", name == "Forwarded":
			return nil, false // a proxy behind the cache fills these in, for each client
		case !slices.Contains(ConditionFields, name): // loads never send those
			names = append(names, name)
		}
	}
	if len(h["Content-Encoding"]) > 0 { // origins forget to say so
		names = append(names, "Accept-Encoding")
	}
	slices.Sort(names)
	return slices.Compact(names), true
}

// VariantOf digests the named fields of a request, with codings in place of its Accept-Encoding.
func VariantOf(h http.Header, names []string, codings Codings) Variant {
	text := make([]byte, 0, 256)
	for _, name := range names {
		text = appendField(text, name, h[name], codings)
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
		text = appendField(text, name, h[name], codings)
	}
	return sha256.Sum256(text)
}

// appendField appends a field in a form that cannot run into the next one, and that tells empty from absent.
func appendField(text []byte, name string, lines []string, codings Codings) []byte {
	value := strings.Join(lines, ", ")
	switch name {
	case "Accept-Encoding":
		value = codings.String()
		lines = nil
	case "Accept-Language":
		value = strings.ToLower(strings.ReplaceAll(value, " ", ""))
	}
	text = append(append(text, name...), ':', byte(min(len(lines), 1)))
	return append(binary.AppendUvarint(text, uint64(len(value))), value...)
}
