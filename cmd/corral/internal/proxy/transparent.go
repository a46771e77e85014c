package proxy

import (
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/corral/corral/internal/httprules"
)

// This file undoes what net/http and its reverse proxy would change in a request or a response.

// ServeHTTP forwards a request.
func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := &originWriter{ResponseWriter: w, noInterim: !r.ProtoAtLeast(1, 1)}
	if r.ContentLength != 0 {
		// The origin may answer before the upload has ended, and the server would then throw the rest away.
		_ = http.NewResponseController(w).EnableFullDuplex() // a writer that lacks it has no such habit
		out.upload = &upload{ReadCloser: r.Body, received: r.Trailer, trailer: r.Trailer.Clone()}
		r = r.WithContext(r.Context())
		r.Body = out.upload
	}
	o.proxy.ServeHTTP(out, r)
}

// An upload is the body of a request, on its way to the origin.
type upload struct {
	io.ReadCloser
	received http.Header // the trailer, which the server fills in at the body's end
	trailer  http.Header // for the origin; nil if none was announced
	ended    atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if err == io.EOF && !u.ended.Swap(true) && u.trailer != nil {
		maps.Copy(u.trailer, u.received)
		for _, name := range httprules.UnwantedFields(http.MethodPost, u.trailer, false) {
			delete(u.trailer, name) // some servers add a trailer to the header
		}
	}
	return n, err
}

// An originWriter takes the origin's response.
type originWriter struct {
	http.ResponseWriter
	noInterim bool    // the client speaks HTTP/1.0
	upload    *upload // may be nil
}

func (w *originWriter) WriteHeader(status int) {
	if status < http.StatusOK {
		if !w.noInterim {
			w.ResponseWriter.WriteHeader(status)
		}
		return
	}
	h := w.Header()
	if _, typed := h["Content-Type"]; !typed && status != http.StatusNotModified {
		h["Content-Type"] = nil // or the server would guess one
	}
	if w.upload != nil && !w.upload.ended.Load() {
		h.Set("Connection", "close") // what is left of the upload must not be read as the next request
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *originWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

var needsEscape = regexp.MustCompile(`[^-\w.~!$&'()*+,;=:@\[\]%/]+`)

// keepPath makes a URL's path go out as the client spelled it. If that has a byte which should have been escaped, Go
// spells the whole path anew, and so turns %2F into a slash.
func keepPath(u *url.URL) {
	switch {
	case u.RawPath == "" || u.RawPath == u.EscapedPath():
	case strings.HasPrefix(u.RawPath, "//"): // as Opaque it would be taken for a host
		u.RawPath = needsEscape.ReplaceAllStringFunc(u.RawPath, url.PathEscape)
	default:
		u.Opaque = u.RawPath
	}
}
