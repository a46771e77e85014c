package httprules

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ConditionFields make a response fit one client, so the cache judges them for each and keeps them from loads.
var ConditionFields = []string{
	"If-Match", "If-Modified-Since", "If-None-Match", "If-Range", "If-Unmodified-Since", "Range",
}

// Validators are what a client's conditions are judged against.
type Validators struct {
	ETag     string // without its mark of weakness
	Modified time.Time
}

// ValidatorsOf reads a response's validators.
func ValidatorsOf(h http.Header) Validators {
	return Validators{strings.TrimPrefix(h.Get("Etag"), "W/"), ParseDate(h["Last-Modified"])}
}

// Unchanged reports whether a request's conditions show that its client has this response already.
func (v Validators) Unchanged(request http.Header) bool {
	if lines := request["If-None-Match"]; len(lines) > 0 {
		for etag := range Members(lines) {
			if etag == "*" || (v.ETag != "" && strings.TrimPrefix(etag, "W/") == v.ETag) {
				return true
			}
		}
		return false
	}
	since := ParseDate(request["If-Modified-Since"])
	return !since.IsZero() && !v.Modified.IsZero() && !v.Modified.After(since)
}

// HasPreconditions reports whether a request has a condition that is judged before those of [Validators.Unchanged]
// (RFC 9110, section 13.2.2).
func HasPreconditions(request http.Header) bool {
	return len(request["If-Match"])+len(request["If-Unmodified-Since"]) > 0
}

// Confirms reports whether a 304 is about a stored response, and not some other (RFC 9111, section 4.3.4).
func Confirms(notModified, stored http.Header) bool {
	now, held := ValidatorsOf(notModified), ValidatorsOf(stored)
	if now.ETag != "" {
		return now.ETag == held.ETag
	}
	return now.Modified.IsZero() || held.Modified.IsZero() || now.Modified.Equal(held.Modified)
}

// IgnoresConditions reports whether a 200 is what the request would have got without its ConditionFields. Some APIs
// answer a Range with 200 and one page of a list.
func IgnoresConditions(response http.Header) bool {
	variesBy := func(name string) bool { return HasMember(response["Vary"], name) }
	return len(response["Content-Range"]) == 0 && !slices.ContainsFunc(ConditionFields, variesBy)
}

// LengthOfWhole returns the size that a response, which may be a part, gives for the whole body, or 0.
func LengthOfWhole(h http.Header) int64 {
	_, total, _ := strings.Cut(h.Get("Content-Range"), "/")
	length, _ := strconv.ParseInt(cmp.Or(total, h.Get("Content-Length")), 10, 64)
	return length
}

// Conditions returns the fields that ask the origin whether a stored response has changed. There may be none.
func Conditions(stored http.Header) http.Header {
	conditions := make(http.Header)
	if etag := stored.Get("Etag"); etag != "" {
		conditions.Set("If-None-Match", etag)
	}
	if modified := stored.Get("Last-Modified"); modified != "" {
		conditions.Set("If-Modified-Since", modified)
	}
	return conditions
}

// Updated returns a stored header with the fields of a 304, other than those that describe the stored bytes
// (RFC 9111, section 3.2).
func Updated(stored, notModified http.Header) http.Header {
	h := maps.Clone(stored)
	delete(h, "Date")
	for name, values := range notModified {
		switch name {
		case "Content-Length", "Content-Encoding", "Content-Range", "Etag":
		default:
			h[name] = values
		}
	}
	return h
}
