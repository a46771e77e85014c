package httpcache

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/corral/corral/internal/httprules"
)

// putHeader is httprules.Edit.Apply for an entry, with Age and Cache-Status, in one allocation.
func (e *entry) putHeader(h http.Header, how rendering) {
	_, compressing := h["Content-Encoding"] // middleware outside, which has no length of the handler's to remove
	for _, name := range e.Stored.Removed {
		delete(h, name)
	}
	rendered := e.render(how)
	values := slices.Clone(rendered.values) // or middleware that edits one in place would do so for every client
	for _, f := range rendered.fields {
		own := values[:f.count:f.count]
		if values = values[f.count:]; f.adds && len(h[f.name]) > 0 {
			own = slices.Concat(h[f.name], own)
		}
		h[f.name] = own
	}
	if compressing && e.Stored.LengthAdded {
		delete(h, "Content-Length")
	}
}

// A renderedHeader is an entry's header with Age and Cache-Status added, laid out to be copied. It serves for a second.
type renderedHeader struct {
	rendering
	fields []field
	values []string // of every field, in order
}

// A rendering is what a renderedHeader has that its entry does not.
type rendering struct {
	seconds    int64 // of Age
	stale      bool
	parameters string // of Cache-Status
}

// secondsOld returns the Age of an entry that has been held for so long.
func (e *entry) secondsOld(held time.Duration) int64 {
	return int64((e.Stored.Terms.Age + held) / time.Second)
}

type field struct {
	name  string
	count int
	adds  bool
}

func (e *entry) render(how rendering) *renderedHeader {
	if r := e.rendered.Load(); r != nil && r.rendering == how {
		return r
	}
	r := &renderedHeader{rendering: how}
	edit := httprules.Edit{Header: e.Stored.Header, Added: e.Stored.Added, Removed: e.Stored.Removed}
	add := func(name string, values ...string) {
		r.fields = append(r.fields, field{name, len(values), edit.Adds(name)})
		r.values = append(r.values, values...)
	}
	for name, values := range edit.Header {
		if name != "Cache-Status" {
			add(name, values...)
		}
	}
	ttl := int64(e.Stored.Terms.Lifetime/time.Second) - how.seconds
	if how.stale {
		ttl = min(ttl, 0) // a soft purge, OriginLag or an outage of the store has ended its lifetime early
	}
	add("Age", strconv.FormatInt(how.seconds, 10))
	parameters := how.parameters + "; ttl=" + strconv.FormatInt(ttl, 10)
	add("Cache-Status", withCacheStatus(edit.Header["Cache-Status"], parameters)...)
	e.rendered.Store(r)
	return r
}
