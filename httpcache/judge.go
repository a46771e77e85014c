package httpcache

import (
	"mime"
	"net/http"
	"strconv"
	"time"
)

// A verdict says who may have a response. The numbers are stored.
type verdict uint8

const (
	// shareable may be stored, and handed to every request that matches it.
	shareable verdict = iota + 1
	// unconfirmed may be stored, but the origin must confirm it to each request: it has no lifetime left, and an ETag.
	unconfirmed
	// unshareable is for the request that caused it, and no other.
	unshareable
	// oversized would be shareable, but its body is too large or too slow to hold.
	oversized
)

// terms say how a response may be reused.
type terms struct {
	Verdict verdict

	Lifetime time.Duration
	Age      time.Duration // when it was loaded

	StaleFor, StaleIfError time.Duration // from the end of Lifetime

	Public bool     // requests with credentials may have it
	Vary   []string // canonical and sorted
}

// judge decides, from its head alone, what may be done with the response to r. It is the one test for both storing and
// sharing.
func (o *Options) judge(r *http.Request, status int, h http.Header, now time.Time) terms {
	d, targeted := responseDirectives(h)
	vary, selectable := varyNames(h)
	public := d.public || d.sMaxAge.given
	if !selectable || !storable(status, h, d) || (hasCredentials(r.Header) && !public) {
		return terms{Verdict: unshareable}
	}

	date := parseDate(h["Date"])
	if date.IsZero() {
		date = now
	}
	t := terms{Public: public, Vary: vary, Age: ageOf(h, date, now)}
	switch {
	case d.noCache: // whatever lifetime it states
	case d.sMaxAge.given:
		t.Lifetime = d.sMaxAge.Duration
	case d.maxAge.given:
		t.Lifetime = d.maxAge.Duration
	case !targeted && len(h["Expires"]) > 0:
		t.Lifetime = min(max(parseDate(h["Expires"]).Sub(date), 0), maxSeconds*time.Second)
	default:
		if t.Lifetime = o.routeTTL(r, status); t.Lifetime <= 0 {
			return terms{Verdict: unshareable}
		}
	}
	t.StaleFor, t.StaleIfError = o.staleWindows(d, t.Lifetime)

	length, _ := strconv.ParseInt(h.Get("Content-Length"), 10, 64)
	switch {
	case length > o.MaxBodyBytes:
		return terms{Verdict: oversized}
	case t.Age < t.Lifetime+t.StaleFor:
		t.Verdict = shareable
	case status == http.StatusOK && h.Get("Etag") != "":
		// Last-Modified would not do: a date cannot tell one client's content from another's.
		t.Verdict = unconfirmed
	default:
		return terms{Verdict: unshareable}
	}
	return t
}

func storable(status int, h http.Header, d directives) bool {
	switch status {
	case http.StatusPartialContent, http.StatusNotModified, http.StatusPreconditionFailed,
		http.StatusRequestedRangeNotSatisfiable:
		return false // each answers one request's conditions
	}
	mediaType, _, _ := mime.ParseMediaType(h.Get("Content-Type"))
	switch {
	case status < 200 || status > 599, d.private, setsCookie(h), len(h["Trailer"]) > 0:
		return false
	case mediaType == "text/event-stream", mediaType == "multipart/x-mixed-replace":
		return false
	case d.mustUnderstand: // it overrides no-store (RFC 9111, section 5.2.2.3)
		return http.StatusText(status) != ""
	}
	return !d.noStore
}

func setsCookie(h http.Header) bool { return len(h["Set-Cookie"])+len(h["Set-Cookie2"]) > 0 }

// ageOf is the age that a response arrives with. The time that its load took is not added, as RFC 9111 would have it:
// a response slower than its lifetime could never be shared, just when sharing matters most.
func ageOf(h http.Header, date, now time.Time) time.Duration {
	var stated time.Duration
	for member := range members(h["Age"]) {
		stated, _ = parseSeconds(member)
		break
	}
	// Date is rounded down, so a response made this instant can look a second old.
	apparent := min(now.Sub(date.Add(time.Second)), maxSeconds*time.Second).Truncate(time.Second)
	return max(stated, apparent)
}

func (o *Options) routeTTL(r *http.Request, status int) time.Duration {
	switch status {
	case http.StatusOK, http.StatusNonAuthoritativeInfo, http.StatusNoContent, http.StatusMultipleChoices,
		http.StatusMovedPermanently, http.StatusPermanentRedirect, http.StatusNotFound, http.StatusGone:
		if o.TTL != nil {
			return min(o.TTL(r), maxSeconds*time.Second)
		}
	}
	return 0
}

func (o *Options) staleWindows(d directives, lifetime time.Duration) (staleFor, staleIfError time.Duration) {
	switch {
	case d.noCache, d.mustRevalidate:
		return 0, 0
	case d.sMaxAge.given, lifetime == 0: // only the origin's own word allows these to be served stale
		return d.staleWhileRevalidate.Duration, d.staleIfError.Duration
	}
	return d.staleWhileRevalidate.or(o.StaleFor), d.staleIfError.or(o.StaleIfError)
}
