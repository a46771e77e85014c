package httprules

import (
	"mime"
	"net/http"
	"slices"
	"time"
)

// A Verdict says who may have a response. The numbers are stored.
type Verdict uint8

const (
	// Shareable may be stored, and handed to every request that matches it.
	Shareable Verdict = iota + 1
	// Unconfirmed may be stored, but the origin must confirm it to each request: it has an ETag, and no lifetime left.
	Unconfirmed
	// Unshareable is for the request that caused it, and no other.
	Unshareable
	// Oversized would be shareable, but its body is too large or too slow to hold.
	Oversized
)

// A Reason says why a response is not shared. The words are stored, and appear in Cache-Status and in metrics.
type Reason string

// The reasons that lie in a response.
const (
	Private     Reason = "private"
	NoStore     Reason = "no-store"
	NoCache     Reason = "no-cache"
	NoLifetime  Reason = "no-lifetime"
	Expired     Reason = "expired"
	SetCookie   Reason = "set-cookie"
	Credentials Reason = "credentials"
	Vary        Reason = "vary"
	Status      Reason = "status"
	Stream      Reason = "stream"
	Trailers    Reason = "trailers"
	TooLarge    Reason = "too-large"
	TooSlow     Reason = "too-slow"
	Error       Reason = "error"
)

// A Source says where a lifetime came from. The numbers are stored.
type Source uint8

// The sources are the response itself, and the fields of [Policy].
const (
	FromOrigin Source = iota
	FromTTL
	FromForceTTL
	FromGuessTTL
)

// Terms say how a response may be reused. The fields' names are stored.
type Terms struct {
	Verdict Verdict
	Reason  Reason // empty if it is Shareable

	Lifetime time.Duration
	Source   Source
	Age      time.Duration // when it was loaded

	StaleFor, StaleIfError time.Duration // from the end of Lifetime

	StaleForByRule, StaleIfErrorByRule bool // those windows are the Policy's

	Public bool     // requests with credentials may have it
	Vary   []string // canonical and sorted
}

// NotShared returns the terms of a response that is only for the request that caused it.
func NotShared(reason Reason) Terms { return Terms{Verdict: Unshareable, Reason: reason} }

// A Policy is what the operator has said of a request's route. Zero durations say nothing.
type Policy struct {
	TTL      time.Duration // for a response that states no lifetime
	ForceTTL time.Duration // whatever lifetime it states
	GuessTTL time.Duration // the most that is guessed from Last-Modified

	StaleFor, StaleIfError time.Duration // for a response without the directive
	MaxBodyBytes           int64
}

// Gives reports whether the policy gives a lifetime to a response that got one from source under another policy.
func (p Policy) Gives(source Source) bool {
	switch source {
	case FromOrigin:
		return true
	case FromForceTTL:
		return p.ForceTTL > 0
	case FromGuessTTL:
		return p.GuessTTL > 0
	}
	return p.TTL > 0 || p.ForceTTL > 0
}

// GivesStale reports whether the policy has each rule to which t owes a stale window.
func (p Policy) GivesStale(t Terms) bool {
	return (!t.StaleForByRule || p.StaleFor > 0) && (!t.StaleIfErrorByRule || p.StaleIfError > 0)
}

// A Response is the head of a response, and how it came about.
type Response struct {
	Status       int
	Header       http.Header
	Received     time.Time
	Credentialed bool // the request that it answers had credentials
}

// Judge decides, from its head alone, what may be done with a response. It is the one test for storing and for sharing.
func Judge(r Response, p Policy) Terms {
	t := judge(r, p)
	if t.Verdict == Unshareable && r.Status >= http.StatusInternalServerError {
		t.Reason = Error // whatever else it says, that is what the operator needs to know
	}
	return t
}

func judge(r Response, p Policy) Terms {
	d, targeted := responseDirectives(r.Header)
	t := Terms{Public: d.public || d.sMaxAge.given}
	vary, selectable := varyNames(r.Header)
	switch reason := forbidden(r, d); {
	case reason != "":
		return NotShared(reason)
	case !selectable:
		return NotShared(Vary)
	case r.Credentialed && !t.Public:
		return NotShared(Credentials)
	}

	date := ParseDate(r.Header["Date"])
	if date.IsZero() {
		date = r.Received
	}
	t.Vary, t.Age = vary, ageOf(r.Header, date, r.Received)
	stated, isStated := statedLifetime(r.Header, d, targeted, date)
	switch routed := slices.Contains(routedStatuses, r.Status); {
	case routed && p.ForceTTL > 0 && !restricted(r.Header):
		if isStated && stated == 0 { // the origin counts on being asked each time, so this may be one user's page
			if r.Credentialed {
				return NotShared(Credentials)
			}
			t.Public = d.public
		}
		t.Lifetime, t.Source, d.noCache = t.Age+min(p.ForceTTL, longest), FromForceTTL, false
	case isStated:
		t.Lifetime = stated
	case routed && p.TTL > 0:
		t.Lifetime, t.Source = min(p.TTL, longest), FromTTL
	default:
		t.Lifetime, t.Source = min(guessedLifetime(r, d, date), p.GuessTTL), FromGuessTTL
		if t.Lifetime <= 0 {
			return NotShared(NoLifetime)
		}
	}
	t.StaleFor, t.StaleIfError = staleWindows(d, t.Lifetime, p)
	t.StaleForByRule = t.StaleFor > 0 && !d.staleWhileRevalidate.given
	t.StaleIfErrorByRule = t.StaleIfError > 0 && !d.staleIfError.given

	if LengthOfWhole(r.Header) > p.MaxBodyBytes {
		return Terms{Verdict: Oversized, Reason: TooLarge}
	}
	if t.Age < t.Lifetime+t.StaleFor {
		t.Verdict = Shareable
		return t
	}
	t.Verdict, t.Reason = Unconfirmed, Expired
	if d.noCache {
		t.Reason = NoCache
	} else if t.Lifetime == 0 {
		t.Reason = NoLifetime
	}
	// Last-Modified would not do: a date cannot tell one client's content from another's.
	if r.Status != http.StatusOK || r.Header.Get("Etag") == "" {
		return NotShared(t.Reason)
	}
	return t
}

const longest = maxSeconds * time.Second

var (
	// routedStatuses are those that a route's lifetime applies to.
	routedStatuses = []int{200, 203, 204, 300, 301, 308, 404, 410}

	// guessableStatuses are those of RFC 9110, section 15.1, but for 206.
	guessableStatuses = slices.Concat(routedStatuses, []int{405, 414, 501})

	// personalStatuses each answer one request's conditions, or are about one client (RFC 6585).
	personalStatuses = []int{206, 304, 408, 412, 416, 428, 429, 431, 511}
)

// forbidden returns why no rule may make a response shareable, or "".
func forbidden(r Response, d directives) Reason {
	switch {
	case d.private:
		return Private
	case d.noStore && !d.mustUnderstand: // RFC 9111, section 5.2.2.3
		return NoStore
	case setsCookie(r.Header):
		return SetCookie
	case r.Status < 200, r.Status > 599, slices.Contains(personalStatuses, r.Status),
		d.mustUnderstand && http.StatusText(r.Status) == "":
		return Status
	case len(r.Header["Trailer"]) > 0:
		return Trailers
	case IsStream(r.Header):
		return Stream
	}
	return ""
}

// IsStream reports whether a response is of a type that need never end.
func IsStream(h http.Header) bool {
	mediaType, _, _ := mime.ParseMediaType(h.Get("Content-Type"))
	return mediaType == "text/event-stream" || mediaType == "multipart/x-mixed-replace"
}

// restricted reports whether a response says private or no-store anywhere. CDN-Cache-Control and must-understand can
// set those aside, but only for the lifetime that the origin gives.
func restricted(h http.Header) bool {
	d := allDirectives(h)
	return d.private || d.noStore
}

func allDirectives(h http.Header) directives {
	return parseDirectives(slices.Concat(h["Cache-Control"], h["Cdn-Cache-Control"]))
}

// SuitsCookies reports whether a response, had it been loaded with no cookie, could go to a request that has one. It
// must say public: a site sends s-maxage to all who are not signed in, and some of those have a page of their own.
func SuitsCookies(h http.Header) bool {
	d, _ := responseDirectives(h)
	return d.public && !HasMember(h["Vary"], "Cookie")
}

func statedLifetime(h http.Header, d directives, targeted bool, date time.Time) (lifetime time.Duration, stated bool) {
	switch {
	case d.noCache:
		return 0, true
	case d.sMaxAge.given:
		return d.sMaxAge.Duration, true
	case d.maxAge.given:
		return d.maxAge.Duration, true
	case !targeted && len(h["Expires"]) > 0:
		return min(max(ParseDate(h["Expires"]).Sub(date), 0), longest), true
	}
	return 0, false
}

// guessedLifetime is a tenth of the time for which the content has not changed (RFC 9111, section 4.2.2).
func guessedLifetime(r Response, d directives, date time.Time) time.Duration {
	modified := ParseDate(r.Header["Last-Modified"])
	if modified.IsZero() || (!d.public && !slices.Contains(guessableStatuses, r.Status)) {
		return 0
	}
	return (date.Sub(modified) / 10).Truncate(time.Second)
}

// ageOf is the age that a response arrives with. The time that its load took is not added, as RFC 9111 would have it:
// a response slower than its lifetime could never be shared, just when sharing matters most.
func ageOf(h http.Header, date, now time.Time) time.Duration {
	var stated time.Duration
	for member := range Members(h["Age"]) {
		stated, _ = parseSeconds(member)
		break
	}
	// Date is rounded down, so a response made this instant can look a second old.
	apparent := min(now.Sub(date.Add(time.Second)), longest).Truncate(time.Second)
	return max(stated, apparent)
}

func staleWindows(d directives, lifetime time.Duration, p Policy) (staleFor, staleIfError time.Duration) {
	switch {
	case d.noCache, d.mustRevalidate:
		return 0, 0
	case d.sMaxAge.given, lifetime == 0: // only the origin's own word allows these to be served stale
		return d.staleWhileRevalidate.Duration, d.staleIfError.Duration
	}
	return d.staleWhileRevalidate.or(p.StaleFor), d.staleIfError.or(p.StaleIfError)
}

// Windows returns, counted from its load, how long a shareable response is fresh, and how long after that it may be
// served while it is refreshed, and when loading fails. One that arrives stale is fresh for an instant, which takes it
// to everyone who waited.
func (t Terms) Windows() (fresh, staleFor, staleIfError time.Duration) {
	overdue := max(t.Age-t.Lifetime, 0)
	return max(t.Lifetime-t.Age, time.Millisecond), max(t.StaleFor-overdue, 0), max(t.StaleIfError-overdue, 0)
}

// Outages are the statuses that stale-if-error calls errors (RFC 5861, section 4).
var Outages = []int{500, 502, 503, 504}

// MaxRetryAfter is the longest rest that an origin is given, whatever it asks for.
const MaxRetryAfter = 30 * time.Second

// RetryAfter returns the rest that a 503 asks of every client, or 0. One that is private, or answers a request with
// credentials, speaks to one client only, as every 429 does.
func RetryAfter(r Response) time.Duration {
	if r.Status != http.StatusServiceUnavailable {
		return 0
	}
	if d, _ := responseDirectives(r.Header); d.private || r.Credentialed {
		return 0
	}
	wait, isCount := parseSeconds(r.Header.Get("Retry-After"))
	if until := ParseDate(r.Header["Retry-After"]); !isCount && !until.IsZero() {
		date := ParseDate(r.Header["Date"]) // by the origin's own clock, if it tells the time
		if date.IsZero() {
			date = r.Received
		}
		wait = until.Sub(date)
	}
	return min(max(wait, 0), MaxRetryAfter)
}
