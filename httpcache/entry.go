package httpcache

import (
	"cmp"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/codecinfo"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/httpformat"
	"github.com/corral/corral/internal/httprules"
)

// An entry is what a key holds: a shareable response, or else a marker, which sends each request to the origin without
// waiting for any other. The marker of an unconfirmed response holds that response; other markers hold nothing.
//
// Entries are shared between requests, and only the last four fields ever change.
type entry struct {
	Stored httpformat.Response // the part that the fleet shares

	// Worked out once, so that a hit parses nothing.
	validators   httprules.Validators
	encoding     httprules.Encoding
	suitsCookies bool

	rendered  atomic.Pointer[renderedHeader]
	allowedBy atomic.Pointer[rules] // the last rules that were found to allow it
	replacing sync.Once             // of a marker: one request on this node replaces it
	clients   atomic.Int32          // to whom its body is being sent, if that is large
}

func newEntry(s httpformat.Response) *entry {
	e := &entry{
		Stored:       s,
		validators:   httprules.ValidatorsOf(s.Header),
		encoding:     httprules.EncodingOf(s.Header),
		suitsCookies: httprules.SuitsCookies(s.Header),
	}
	if e.validators.Modified.IsZero() { // RFC 9111, section 4.3.2
		e.validators.Modified = httprules.ParseDate(s.Header["Date"])
	}
	return e
}

// entryIn returns the entry that the engine holds, or nil. It relies on Options.Shared, under which the engine holds
// each value as it is.
func entryIn(held engine.Boxed) *entry {
	if held == nil {
		return nil
	}
	return *(**entry)(held)
}

func newMarker(t httprules.Terms) *entry { return newEntry(httpformat.Response{Terms: t}) }

// newMarkerForParts returns a marker that a plain GET removes.
func newMarkerForParts(reason httprules.Reason) *entry {
	return newEntry(httpformat.Response{Terms: httprules.NotShared(cmp.Or(reason, httprules.Status)), ForParts: true})
}

// newVoid returns the result of a load that has learned nothing that holds for other clients.
func newVoid(reason httprules.Reason) *entry {
	return newEntry(httpformat.Response{Terms: httprules.NotShared(reason), Void: true})
}

func (e *entry) isMarker() bool { return e.Stored.Terms.Verdict != httprules.Shareable }

// isVariantOf reports whether a request agrees with the entry's own in the fields that the response varies by. Of
// Accept-Encoding it is enough that the response's coding suits it.
func (e *entry) isVariantOf(h http.Header) bool {
	s := &e.Stored
	if len(s.Terms.Vary) == 0 {
		return true
	}
	accepted := httprules.AcceptedCodings(h["Accept-Encoding"])
	if e.encoding.Serves(s.Offered, accepted) && httprules.VariantOf(h, s.Terms.Vary, s.Offered) == s.Variant {
		return true
	}
	// The response does not vary by Accept-Encoding, or does not say what its load offered.
	return accepted != s.Offered && httprules.VariantOf(h, s.Terms.Vary, accepted) == s.Variant
}

// mayStandIn reports whether the entry may still be served, if only because a load has failed.
func (e *entry) mayStandIn(now time.Time) bool {
	fresh, staleFor, staleIfError := e.Stored.Terms.Windows()
	return e.Stored.Loaded.IsZero() || now.Sub(e.Stored.Loaded) < fresh+max(staleFor, staleIfError)
}

// coversFailures reports whether the entry, which may be nil, is or will be served when a load fails.
func (e *entry) coversFailures(now time.Time) bool {
	return e != nil && e.Stored.Terms.StaleIfError > 0 && e.mayStandIn(now)
}

// adapt turns an entry's terms into the engine's.
func adapt(key httpformat.Key, e *entry, p *corral.Policy) {
	p.Tags = e.Stored.Tags // an empty marker has none, or each write to its URL would make readers wait again
	if e.Stored.Void {
		p.TTL = 0
	}
	if e.isMarker() {
		return
	}
	p.TTL, p.StaleFor, p.StaleIfError = e.Stored.Terms.Windows()

	// The next load needs its validators or, with credentials, the knowledge that this URL is shareable.
	if httprules.ValidatorsOf(e.Stored.Header) != (httprules.Validators{}) || key.IsAuthorized() {
		p.KeepFor = keepFor
	}
}

// sizeOf estimates the memory that an entry holds on to.
func sizeOf(key httpformat.Key, e *entry) int {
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
	add(e.Stored.Reliance.Exempted...)
	return size
}

type codec struct{}

func (codec) CodecInfo() codecinfo.Info { return codecinfo.Info{Huge: true} }

func (codec) Marshal(e *entry) ([]byte, error) { return e.Stored.Marshal() }

func (codec) Unmarshal(data []byte) (*entry, error) {
	s, err := httpformat.Unmarshal(data)
	if err != nil {
		return nil, err
	}
	return newEntry(s), nil
}
