package httprules

import (
	"cmp"
	"net/http"
	"strings"
	"testing"
	"time"
)

var newYear = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// header reads fields that are separated by " | ". CC stands for Cache-Control.
func header(fields string) http.Header {
	h := make(http.Header)
	for field := range strings.SplitSeq(strings.ReplaceAll(fields, "CC:", "Cache-Control:"), " | ") {
		if name, value, found := strings.Cut(field, ":"); found {
			h.Add(name, strings.TrimSpace(value))
		}
	}
	return h
}

func TestJudgeGivesALifetimeOrAReason(t *testing.T) {
	const old = "Last-Modified: Fri, 31 Dec 1999 23:50:00 GMT"
	ttl, force, guess := Policy{TTL: time.Minute}, Policy{ForceTTL: time.Minute}, Policy{GuessTTL: time.Hour}
	for _, test := range []struct {
		fields       string
		status       int
		credentialed bool
		policy       Policy
		want         string // how long it is fresh, or why it is not shared
	}{
		{fields: "", want: "no-lifetime"},
		{fields: "CC: max-age=10", want: "10s"},
		{fields: "CC: max-age=99, s-maxage=10", want: "10s"},
		{fields: "CC: max-age=30 | Age: 20", want: "10s"},
		{fields: "CC: max-age=10 | Age: 10", want: "expired"},
		{fields: "CC: max-age=0", want: "no-lifetime"},
		{fields: "CC: max-age=0, stale-while-revalidate=5", want: "1ms"},
		{fields: "Expires: Sat, 01 Jan 2000 00:00:10 GMT", want: "10s"},
		{fields: "Expires: 0", policy: ttl, want: "no-lifetime"},
		{fields: "CDN-CC: max-age=10 | CC: no-store", want: "10s"},
		{fields: "CDN-CC: private | CC: max-age=10", want: "private"},
		{fields: "CC: max-age=10, no-store", want: "no-store"},
		{fields: "CC: max-age=10, no-store, must-understand", want: "10s"},
		{fields: "CC: max-age=10, must-understand", status: 499, want: "status"},
		{fields: "CC: public, max-age=10", status: 429, want: "status"},
		{fields: "CC: no-store", status: 502, want: "error"},
		{fields: "CC: max-age=10, no-cache", want: "no-cache"},
		{fields: "CC: max-age=10 | Set-Cookie: a=b", want: "set-cookie"},
		{fields: "CC: max-age=10 | Vary: *", want: "vary"},
		{fields: "CC: max-age=10 | Trailer: Sum", want: "trailers"},
		{fields: "CC: max-age=10 | Content-Type: text/event-stream", want: "stream"},
		{fields: "CC: max-age=10 | Content-Length: 101", want: "too-large"},
		{fields: "CC: max-age=10", status: 206, want: "status"},
		{fields: "", status: 500, policy: ttl, want: "error"},

		{fields: "CC: max-age=10, must-revalidate", credentialed: true, want: "credentials"},
		{fields: "CC: max-age=10, public", credentialed: true, want: "10s"},
		{fields: "CC: s-maxage=10", credentialed: true, want: "10s"},

		{fields: "", policy: ttl, want: "1m0s"},
		{fields: "", status: 302, policy: ttl, want: "no-lifetime"},
		{fields: "CC: max-age=10", policy: ttl, want: "10s"},
		{fields: "Pragma: no-cache", policy: ttl, want: "no-cache"},

		{fields: "CC: max-age=9999", policy: force, want: "1m0s"},
		{fields: "CC: no-cache, max-age=0 | Expires: 0 | Age: 500", policy: force, want: "1m0s"},
		{fields: "CC: private", policy: force, want: "private"},
		{fields: "CC: no-store", policy: force, want: "no-store"},
		{fields: "Set-Cookie: a=b", policy: force, want: "set-cookie"},
		{fields: "CC: max-age=10", credentialed: true, policy: force, want: "credentials"},
		{fields: "CC: no-cache", status: 403, policy: force, want: "no-cache"},
		{fields: "CC: max-age=60, s-maxage=0", credentialed: true, policy: force, want: "credentials"},
		{fields: "CC: s-maxage=10, no-cache", credentialed: true, policy: force, want: "credentials"},
		{fields: "CC: public, max-age=0", credentialed: true, policy: force, want: "credentials"},
		{fields: "CC: public | Expires: 0", credentialed: true, policy: force, want: "credentials"},
		{fields: "CC: s-maxage=10", credentialed: true, policy: force, want: "1m0s"},
		{fields: "CC: public", credentialed: true, policy: force, want: "1m0s"},
		{fields: "CC: private | CDN-CC: max-age=0", policy: force, want: "no-lifetime"},
		{fields: "CC: no-store | CDN-CC: max-age=10", policy: force, want: "10s"},
		{fields: "CC: no-store, must-understand", policy: force, want: "no-lifetime"},

		{fields: old, want: "no-lifetime"},
		{fields: old, policy: guess, want: "1m0s"},
		{fields: old, policy: Policy{GuessTTL: time.Second}, want: "1s"},
		{fields: old, status: 403, policy: guess, want: "no-lifetime"},
		{fields: old + " | CC: public", status: 403, policy: guess, want: "1m0s"},
		{fields: "Last-Modified: Sat, 01 Jan 2000 01:00:00 GMT", policy: guess, want: "no-lifetime"},
	} {
		test.policy.MaxBodyBytes = 100
		terms := Judge(Response{cmp.Or(test.status, 200), header(test.fields), newYear, test.credentialed}, test.policy)
		got := string(terms.Reason)
		if fresh, _, _ := terms.Windows(); terms.Verdict == Shareable {
			got += fresh.String()
		}
		if got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestOnlyA200WithAnETagIsKeptUnconfirmed(t *testing.T) {
	for _, test := range []struct {
		status int
		fields string
		want   Verdict
	}{
		{200, `CC: no-cache | ETag: "a"`, Unconfirmed},
		{404, `CC: no-cache | ETag: "a"`, Unshareable},
		{200, "CC: no-cache | Last-Modified: Fri, 31 Dec 1999 23:50:00 GMT", Unshareable},
	} {
		if got := Judge(Response{test.status, header(test.fields), newYear, false}, Policy{}).Verdict; got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestStaleWindowsComeFromTheResponseBeforeThePolicy(t *testing.T) {
	for fields, want := range map[string][2]float64{
		"CC: max-age=10": {7, 8},
		"CC: max-age=10, stale-while-revalidate=0, stale-if-error=30": {0, 30},
		"CC: max-age=10, stale-if-error=30, must-revalidate":          {0, 0},
		"CC: s-maxage=10":          {0, 0},
		"CC: max-age=10 | Age: 15": {2, 3},
	} {
		policy := Policy{StaleFor: 7 * time.Second, StaleIfError: 8 * time.Second}
		_, staleFor, staleIfError := Judge(Response{200, header(fields), newYear, false}, policy).Windows()
		if staleFor.Seconds() != want[0] || staleIfError.Seconds() != want[1] {
			t.Errorf("%s: got %v and %v", fields, staleFor, staleIfError)
		}
	}
}

func TestRetryAfterIsBoundedAndForEveryClient(t *testing.T) {
	for _, test := range []struct {
		status       int
		fields       string
		credentialed bool
		seconds      float64
	}{
		{429, "Retry-After: 5", false, 0},
		{503, "Retry-After: 5", false, 5},
		{503, "Retry-After: 99999999999999999999", false, 30},
		{503, "Retry-After: Sat, 01 Jan 2000 00:00:07 GMT", false, 7},
		{503, "Retry-After: Sat, 01 Jan 2000 01:00:07 GMT | Date: Sat, 01 Jan 2000 01:00:00 GMT", false, 7},
		{503, "Retry-After: Fri, 31 Dec 1999 23:50:00 GMT", false, 0},
		{503, "Retry-After: -1", false, 0},
		{500, "Retry-After: 5", false, 0},
		{503, "Retry-After: 5 | CC: private", false, 0},
		{503, "Retry-After: 5", true, 0},
	} {
		got := RetryAfter(Response{test.status, header(test.fields), newYear, test.credentialed})
		if got.Seconds() != test.seconds {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}
