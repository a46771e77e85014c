package httpcache

import (
	"bytes"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral"
)

// cacheStatusPrefix names this cache in Cache-Status (RFC 9211).
const cacheStatusPrefix = "corral; "

// respond answers from a shareable entry.
func (x *exchange) respond(result corral.Result[*entry]) {
	e, h := result.Value, x.w.Header()
	s := e.stampFor(result)
	values := slices.Clone(s.values) // or middleware that edits one in place would do so for every client
	for _, f := range s.fields {
		put(h, f.name, values[:f.count])
		values = values[f.count:]
	}

	ok := e.Stored.Status == http.StatusOK
	switch {
	case ok && x.conditional && e.validators.unchanged(x.r.Header):
		writeNotModified(x.w)
	case ok && x.selective:
		x.respondInPart(e)
	default:
		x.w.WriteHeader(e.Stored.Status)
		if x.r.Method != http.MethodHead {
			_, _ = x.w.Write(e.Stored.Body) // nothing can be done for a client that has gone
		}
	}
}

// respondInPart answers a request with Range, If-Match or If-Unmodified-Since.
func (x *exchange) respondInPart(e *entry) {
	r := x.r
	if !strings.HasPrefix(r.Header.Get("Range"), "bytes=") { // an unknown unit is ignored (RFC 9110, section 14.2)
		r = without(r, "Range")
	}
	h := x.w.Header()
	delete(h, "Content-Length")
	http.ServeContent(x.w, r, "", validatorsOf(e.Stored.Header).modified, bytes.NewReader(e.Stored.Body))
}

func writeNotModified(w http.ResponseWriter) {
	for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Type", "Trailer"} {
		delete(w.Header(), name)
	}
	w.WriteHeader(http.StatusNotModified)
}

// validators are what a client's conditions are judged against.
type validators struct {
	etag     string // without its mark of weakness
	modified time.Time
}

func validatorsOf(h http.Header) validators {
	return validators{strings.TrimPrefix(h.Get("Etag"), "W/"), parseDate(h["Last-Modified"])}
}

// unchanged reports whether a request's conditions show that its client has this response already.
func (v validators) unchanged(request http.Header) bool {
	if lines := request["If-None-Match"]; len(lines) > 0 {
		for etag := range members(lines) {
			if etag == "*" || (v.etag != "" && strings.TrimPrefix(etag, "W/") == v.etag) {
				return true
			}
		}
		return false
	}
	since := parseDate(request["If-Modified-Since"])
	return !since.IsZero() && !v.modified.IsZero() && !v.modified.After(since)
}

// A stamp is an entry's header with Age and Cache-Status added, laid out to be copied. It serves for a second.
type stamp struct {
	seconds    int64
	parameters string

	fields []field
	values []string // of every field, in order
}

type field struct {
	name  string
	count int
}

func (s *stamp) add(name string, values ...string) {
	s.fields, s.values = append(s.fields, field{name, len(values)}), append(s.values, values...)
}

func (e *entry) stampFor(result corral.Result[*entry]) *stamp {
	t := &e.Stored.Terms
	seconds, parameters := int64((t.Age+result.Age)/time.Second), "hit"
	switch result.Outcome {
	case corral.Loaded:
		parameters = "fwd=miss; stored"
	case corral.Shared:
		parameters = "fwd=miss; collapsed"
	case corral.Fallback:
		parameters = "fwd=stale; detail=stale-if-error"
	case corral.StaleHit:
		parameters = "hit; detail=stale"
	}
	if s := e.stamp.Load(); s != nil && s.seconds == seconds && s.parameters == parameters {
		return s
	}
	ttl := strconv.FormatInt(int64(t.Lifetime/time.Second)-seconds, 10)
	h, s := e.Stored.Header, &stamp{seconds: seconds, parameters: parameters}
	s.fields, s.values = make([]field, 0, len(h)+2), make([]string, 0, len(h)+2)
	for name, values := range h {
		if name != "Cache-Status" {
			s.add(name, values...)
		}
	}
	s.add("Age", strconv.FormatInt(seconds, 10))
	s.add("Cache-Status", withCacheStatus(h["Cache-Status"], parameters+"; ttl="+ttl)...)
	e.stamp.Store(s)
	return s
}

func addCacheStatus(h http.Header, parameters string) {
	h["Cache-Status"] = withCacheStatus(h["Cache-Status"], parameters)
}

// withCacheStatus puts this cache after those nearer the origin.
func withCacheStatus(upstream []string, parameters string) []string {
	return append(slices.Clip(upstream), cacheStatusPrefix+parameters)
}
