package httprules

import (
	"net/http"
	"slices"
	"strings"
)

// Outer is what middleware outside the cache has said of a response before the cache was called. It can only restrict.
type Outer struct {
	Reason Reason   // why the response is for its client alone, or ""
	Vary   []string // canonical and sorted
}

// OuterOf reads the header that outer middleware has set. With ignoreCookies its Set-Cookie does not count.
func OuterOf(h http.Header, ignoreCookies bool) Outer {
	for name := range h {
		if name != http.CanonicalHeaderKey(name) {
			return OuterOf(Canonical(h), ignoreCookies)
		}
	}
	vary, selectable := varyNames(h)
	switch d := allDirectives(h); {
	case d.private:
		return Outer{Reason: Private}
	case d.noStore:
		return Outer{Reason: NoStore}
	case setsCookie(h) && !ignoreCookies:
		return Outer{Reason: SetCookie}
	case !selectable:
		return Outer{Reason: Vary}
	}
	return Outer{Vary: vary}
}

// VariesBy reports whether the middleware varies by a field.
func (o Outer) VariesBy(name string) bool { return slices.Contains(o.Vary, name) }

// MayShapeContext reports whether the middleware varies by a field that it may have put in the request's context for
// the handler to use. Compression and CORS do their work themselves.
func (o Outer) MayShapeContext() bool {
	return slices.ContainsFunc(o.Vary, func(name string) bool {
		return name != "Accept-Encoding" && name != "Origin" && !strings.HasPrefix(name, "Access-Control-")
	})
}

// VariantOf digests what a request has in the fields by which the middleware varies, or returns false if there is
// nothing to tell requests apart by. Where it varies by Accept-Encoding, what counts is the coding that it has chosen.
func (o Outer) VariantOf(request, response http.Header) (Variant, bool) {
	chosen := AcceptedCodings(response["Content-Encoding"])
	if len(o.Vary) == 0 || (len(o.Vary) == 1 && o.VariesBy("Accept-Encoding") && chosen == 0) {
		return Variant{}, false
	}
	return VariantOf(request, o.Vary, chosen), true
}
