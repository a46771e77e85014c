package httpcache

import (
	"bytes"
	"encoding/gob"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/httprules"
)

// An entry is what a key holds: a shareable response, or else a marker, which sends each request to the origin without
// waiting for any other. The marker of an unconfirmed response holds that response; other markers hold nothing.
//
// Entries are shared between requests, and only their atomic fields ever change.
type entry struct {
	Stored stored

	validators httprules.Validators // worked out once, so that a hit parses nothing

	rendered  atomic.Pointer[renderedHeader]
	allowedBy atomic.Pointer[rules] // the last rules that were found to allow it
	replacing atomic.Bool           // of a marker: a request on this node has set about replacing it
	clients   atomic.Int32          // to whom its body is being sent, if that is large
}

// stored is the part of an entry that the fleet shares. Its fields' names are stored.
type stored struct {
	Terms   httprules.Terms
	Variant httprules.Variant
	Tags    []string

	Status int
	Header http.Header
	Body   []byte

	// A stored response may lack the rest, so each field must be right at its zero value.

	Added, Removed []string // with Header, an httprules.Edit
	LengthAdded    bool     // Content-Length is the cache's
	Pattern        string   // that a router put in the request
	Loaded         time.Time
	Reliance       reliance
	HandlerTags    []string // those of Tags that are from corral.Tag
	HasSources     bool     // its handler read values of the group
	Void           bool     // of a marker: it says nothing of the URL, and is not kept
}

func (s *stored) edit() httprules.Edit {
	return httprules.Edit{Header: s.Header, Added: s.Added, Removed: s.Removed}
}

func newEntry(s stored) *entry {
	e := &entry{Stored: s, validators: httprules.ValidatorsOf(s.Header)}
	if e.validators.Modified.IsZero() { // RFC 9111, section 4.3.2
		e.validators.Modified = httprules.ParseDate(s.Header["Date"])
	}
	return e
}

func newMarker(t httprules.Terms) *entry { return newEntry(stored{Terms: t}) }

func (e *entry) isMarker() bool { return e.Stored.Terms.Verdict != httprules.Shareable }

func (e *entry) isVariantOf(h http.Header) bool {
	vary := e.Stored.Terms.Vary
	return len(vary) == 0 || httprules.VariantOf(h, vary) == e.Stored.Variant
}

// mayStandIn reports whether the entry may still be served, if only because a load has failed.
func (e *entry) mayStandIn(now time.Time) bool {
	fresh, staleFor, staleIfError := e.Stored.Terms.Windows()
	return e.Stored.Loaded.IsZero() || now.Sub(e.Stored.Loaded) < fresh+max(staleFor, staleIfError)
}

// adapt turns an entry's terms into the engine's.
func adapt(key cacheKey, e *entry, p *corral.Policy) {
	p.Tags = e.Stored.Tags // an empty marker has none, or each write to its URL would make readers wait again
	if e.Stored.Void {
		p.TTL = 0
	}
	if e.isMarker() {
		return
	}
	p.TTL, p.StaleFor, p.StaleIfError = e.Stored.Terms.Windows()

	// The next load needs its validators or, with credentials, the knowledge that this URL is shareable.
	if httprules.ValidatorsOf(e.Stored.Header) != (httprules.Validators{}) || isCredentialed(key) {
		p.KeepFor = keepFor
	}
}

// sizeOf estimates the memory that an entry holds on to.
func sizeOf(key cacheKey, e *entry) int {
	size := 1024 + len(key) + cap(e.Stored.Body)
	add := func(texts ...string) {
		for _, text := range texts {
			size += 64 + len(text)
		}
	}
	for name, values := range e.Stored.Header {
		add(name)
		add(values...)
	}
	add(e.Stored.Tags...)
	add(e.Stored.Reliance.DroppedCookies...)
	return size
}

// formatVersion changes only if stored gains a meaning that an earlier release would get wrong.
const formatVersion = "http1"

// codec uses gob because header values are bytes, which JSON would turn into UTF-8.
type codec struct{}

func (codec) Marshal(e *entry) ([]byte, error) {
	var buf bytes.Buffer
	err := gob.NewEncoder(&buf).Encode(&e.Stored)
	return buf.Bytes(), err
}

func (codec) Unmarshal(data []byte) (*entry, error) {
	var s stored
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&s); err != nil {
		return nil, err
	}
	return newEntry(s), nil
}
