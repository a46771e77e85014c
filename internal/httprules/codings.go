package httprules

import (
	"net/http"
	"strings"
)

// Codings is a set of the content codings that the cache tells apart. The numbers are stored.
type Codings uint8

// The codings.
const (
	Gzip Codings = 1 << iota
	Brotli
	Zstd
)

var spellings = [...]string{"", "gzip", "br", "gzip, br", "zstd", "gzip, zstd", "br, zstd", "gzip, br, zstd"}

// String returns the set as an Accept-Encoding.
func (c Codings) String() string { return spellings[c&(Gzip|Brotli|Zstd)] }

// Include reports whether c has every one of others.
func (c Codings) Include(others Codings) bool { return c&others == others }

// codingNamed returns 0 for a coding that the cache does not know.
func codingNamed(name string) Codings {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "gzip", "x-gzip":
		return Gzip
	case "br":
		return Brotli
	case "zstd":
		return Zstd
	}
	return 0
}

// AcceptedCodings reads an Accept-Encoding.
func AcceptedCodings(lines []string) (accepted Codings) {
	for member := range Members(lines) {
		name, weight, weighted := strings.Cut(member, ";")
		if !weighted || strings.ContainsAny(weight, "123456789") {
			accepted |= codingNamed(name)
		}
	}
	return accepted
}

// Offer sets the Accept-Encoding of a request.
func (c Codings) Offer(request http.Header) {
	if c == 0 {
		delete(request, "Accept-Encoding")
		return
	}
	request["Accept-Encoding"] = []string{c.String()}
}

// An Encoding is the codings that a response is in.
type Encoding struct {
	used    Codings
	unknown bool // it is in some other coding
}

// EncodingOf reads a response's Content-Encoding.
func EncodingOf(response http.Header) (e Encoding) {
	for name := range Members(response["Content-Encoding"]) {
		coding := codingNamed(name)
		e.used |= coding
		e.unknown = e.unknown || (coding == 0 && !strings.EqualFold(name, "identity"))
	}
	return e
}

// ReadableBy reports whether a client that accepts some codings is known to be able to read the response.
func (e Encoding) ReadableBy(accepted Codings) bool { return !e.unknown && accepted.Include(e.used) }

// Serves reports whether a response, to a request that offered some codings, will do for a client. One in no coding
// does not serve a client for whom the origin might have compressed it.
func (e Encoding) Serves(offered, accepted Codings) bool {
	switch {
	case accepted == offered: // the origin would have sent this client the same
		return true
	case e == Encoding{}:
		return offered.Include(accepted)
	}
	return e.ReadableBy(accepted)
}

// SuitsVariant reports whether a response's coding suits every client that accepts the same Codings as the request that
// it answers. It may not if that request offered the origin others besides.
func SuitsVariant(request, response http.Header) bool {
	accepted := AcceptedCodings(request["Accept-Encoding"])
	if strings.Join(request["Accept-Encoding"], ", ") == accepted.String() {
		return true
	}
	return EncodingOf(response).ReadableBy(accepted)
}
