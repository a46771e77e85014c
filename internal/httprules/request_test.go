package httprules

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestTraitsOfARequest(t *testing.T) {
	for fields, want := range map[string]Traits{
		"Accept: */*":               {},
		"Cookie: a=b":               {HasCookie: true},
		"Authorization: a":          {Authorized: true},
		"X_who_is: a":               {Authorized: true},
		"Pin-Code: a":               {},
		"If-None-Match: *":          {Conditional: true},
		"Range: bytes=0-":           {Selective: true},
		"Pragma: no-cache":          {Directed: true},
		"Upgrade: TLS/1.2, h2c":     {},
		"Upgrade: h2c, websocket":   {Streaming: true},
		"Accept: text/event-stream": {Streaming: true},
	} {
		credentials := CredentialSet{Added: FieldNames{"pin", "x-who-*"}}
		if got := TraitsOf(&http.Request{Header: header(fields)}, credentials); got != want {
			t.Errorf("%s: got %+v", fields, got)
		}
	}
}

func TestUnwantedFieldsAreThoseThatCouldShapeAResponse(t *testing.T) {
	for _, test := range []struct {
		method, fields string
		trusted        bool
		want           string
	}{
		{"GET", "X-Forwarded-Host: a | Accept: b", false, "X-Forwarded-Host"},
		{"GET", "X-Forwarded-Host: a | X-Forwarded-Port: 1", true, "X-Forwarded-Port"},
		{"GET", "X_Forwarded_Host: a", true, "X_forwarded_host"},
		{"GET", "Connection: close, lang", false, "Lang"},
		{"GET", "Upgrade: TLS/1.2", false, "Upgrade"},
		{"GET", "X-Method-Override: PUT", false, "X-Method-Override"},
		{"POST", "X-Method-Override: PUT", false, ""},
	} {
		if got := strings.Join(UnwantedFields(test.method, header(test.fields), test.trusted), " "); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestConnectionKeepsOnlyItsOwnOptions(t *testing.T) {
	for fields, want := range map[string]string{
		"Connection: keep-alive,Upgrade":              `["keep-alive,Upgrade"]`,
		"Connection: close, Lang | Connection: TE, a": `["close, TE"]`,
		"Connection: Accept-Language":                 `[]`,
	} {
		if got := fmt.Sprintf("%q", ConnectionOptions(header(fields)["Connection"])); got != want {
			t.Errorf("%s: got %s", fields, got)
		}
	}
}

func TestRequestDirectivesOfARequest(t *testing.T) {
	for fields, want := range map[string]string{ // only-if-cached, reload, takes a response of 10 s
		"CC: only-if-cached":               "true false true",
		"CC: no-store":                     "false true true",
		"Pragma: no-cache":                 "false true true",
		"Pragma: no-cache | CC: max-age=5": "false false false",
		"CC: max-age=11":                   "false false true",
	} {
		w := RequestDirectivesOf(header(fields))
		if got := fmt.Sprint(w.OnlyIfCached, w.Reload, w.Accepts(10*time.Second, false)); got != want {
			t.Errorf("%s: got %s", fields, got)
		}
	}
}

func TestConditionsAreJudgedByETagBeforeDate(t *testing.T) {
	const date = "Fri, 31 Dec 1999 12:00:00 GMT"
	v := ValidatorsOf(header(`ETag: W/"a,b" | Last-Modified: ` + date))
	for fields, want := range map[string]bool{
		`If-None-Match: "x", "a,b"`:                        true,
		"If-None-Match: *":                                 true,
		`If-None-Match: "x" | If-Modified-Since: ` + date:  false,
		"If-Modified-Since: " + date:                       true,
		"If-Modified-Since: Fri, 31 Dec 1999 11:59:59 GMT": false,
		"If-Modified-Since: yesterday":                     false,
	} {
		if v.Unchanged(header(fields)) != want {
			t.Errorf("%s: got %v", fields, !want)
		}
	}
}

func TestA304UpdatesAllButWhatDescribesTheBytes(t *testing.T) {
	got := Updated(header("Date: old | A: old | B: old | Content-Length: 1"), header("A: new | Content-Length: 0"))
	if want := header("A: new | B: old | Content-Length: 1"); !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %v", got)
	}
}

func TestVariantsDifferOnlyWhereAnOriginCanTell(t *testing.T) {
	for _, test := range []struct {
		vary, a, b string
		same       bool
	}{
		{"A", "A: 1, 2", "A: 1 | A: 2", true},
		{"A", "A:", "", false},
		{"A-B", "A_B: 1", "", false},
		{"Accept-Language", "Accept-Language: en, de", "Accept-Language: EN,de", true},
		{"Accept-Language", "Accept-Language: en, de", "Accept-Language: de, en", false},
		{"Accept-Encoding", "Accept-Encoding: br, x, GZIP", "Accept-Encoding: gzip, br, zstd;q=0", true},
	} {
		vary := []string{test.vary}
		variantOf := func(h http.Header) Variant { return VariantOf(h, vary, AcceptedCodings(h["Accept-Encoding"])) }
		if same := variantOf(header(test.a)) == variantOf(header(test.b)); same != test.same {
			t.Errorf("%+v: got %v", test, same)
		}
	}
}

func TestFoldQueryGivesEachQueryOneSpelling(t *testing.T) {
	for query, want := range map[string]string{
		"a=1&b": "a=1&b", "q=caf%c3%a9": "q=caf%C3%A9", "q=café": "q=caf%C3%A9", "%61=%20": "a=+", "a=%zz%4": "a=%zz%4",
	} {
		if got := FoldQuery(query); got != want {
			t.Errorf("%s: got %s", query, got)
		}
	}
}

func TestAnUnsafeRequestChangesOnlyItsOwnHostsURLs(t *testing.T) {
	for fields, want := range map[string]string{
		"Location: c":                          "[/a/b /a/c]",
		"Content-Location: https://SHOP:443/d": "[/a/b https://SHOP:443/d]",
		"Location: http://other/d":             "[/a/b]",
	} {
		if got := Changed(&url.URL{Path: "/a/b"}, []string{"shop"}, header(fields)); fmt.Sprint(got) != want {
			t.Errorf("%s: got %v", fields, got)
		}
	}
}

func TestAnEditMadeForOneClientCanBeMadeForAnother(t *testing.T) {
	for name, handler := range map[string]func(h http.Header){
		"nothing":          func(http.Header) {},
		"add":              func(h http.Header) { h.Add("A", "x") },
		"set":              func(h http.Header) { h.Set("A", "x") },
		"set the same":     func(h http.Header) { h.Set("A", "first") },
		"set a list":       func(h http.Header) { h.Set("Vary", "x") },
		"add to a list":    func(h http.Header) { h.Add("Link", "x") },
		"delete":           func(h http.Header) { h.Del("A") },
		"change in place":  func(h http.Header) { h["A"][0] = "x" },
		"suppress a field": func(h http.Header) { h["Content-Type"] = nil },
	} {
		outer := header("A: first | Vary: first")
		after := outer.Clone()
		before := maps.Clone(after)
		handler(after)

		got, want := header("A: second | Vary: second | Link: second"), header("A: second | Vary: second | Link: second")
		EditOf(outer, before, after).Apply(got)
		if handler(want); !maps.EqualFunc(got, want, slices.Equal) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}
