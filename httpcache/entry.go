package httpcache

import (
	"bytes"
	"encoding/gob"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/corral/corral"
)

// An entry is what a key holds: a shareable response, or else a marker, which sends each request to the origin without
// waiting for any other. The marker of an unconfirmed response holds that response; other markers hold nothing.
//
// Entries are shared between requests, and only their atomic fields ever change.
type entry struct {
	Stored stored

	validators validators // worked out once, so that a hit parses nothing

	stamp      atomic.Pointer[stamp]
	challenged atomic.Bool // of a marker: a request on this node has set about replacing it
}

// stored is the part of an entry that the fleet shares.
type stored struct {
	Terms   terms
	Variant variant
	Tags    []string

	Status int
	Header http.Header
	Body   []byte
}

func newEntry(s stored) *entry {
	e := &entry{Stored: s, validators: validatorsOf(s.Header)}
	if e.validators.modified.IsZero() { // RFC 9111, section 4.3.2
		e.validators.modified = parseDate(s.Header["Date"])
	}
	return e
}

func newMarker(v verdict) *entry { return newEntry(stored{Terms: terms{Verdict: v}}) }

func (e *entry) isMarker() bool { return e.Stored.Terms.Verdict != shareable }

// matches reports whether the entry is the variant that a request selects.
func (e *entry) matches(h http.Header) bool {
	vary := e.Stored.Terms.Vary
	return len(vary) == 0 || variantOf(h, vary) == e.Stored.Variant
}

// adapt turns an entry's terms into the engine's.
func adapt(key cacheKey, e *entry, p *corral.Policy) {
	t := e.Stored.Terms
	p.Tags = e.Stored.Tags // an empty marker has none, or each write to its URL would make readers wait again
	if e.isMarker() {
		return
	}
	// One that arrives stale, but may be served so, is fresh for an instant: that takes it to every waiter.
	p.TTL = max(t.Lifetime-t.Age, time.Millisecond)
	overdue := max(t.Age-t.Lifetime, 0)
	p.StaleFor = max(t.StaleFor-overdue, 0)
	p.StaleIfError = max(t.StaleIfError-overdue, 0)

	// The next load needs its validators or, with credentials, the knowledge that this URL is shareable.
	if validatorsOf(e.Stored.Header) != (validators{}) || isCredentialed(key) {
		p.KeepFor = keepFor
	}
}

// sizeOf estimates the memory that an entry holds on to.
func sizeOf(key cacheKey, e *entry) int {
	const perEntry, perString = 1024, 64
	size := perEntry + len(key) + cap(e.Stored.Body)
	for name, values := range e.Stored.Header {
		size += perString + len(name)
		for _, value := range values {
			size += perString + len(value)
		}
	}
	for _, tag := range e.Stored.Tags {
		size += perString + len(tag)
	}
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
