package httpformat

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/httprules"
)

// The files in testdata are what released code has put in stores. They are never regenerated: instances of two releases
// share a store throughout a deploy, and a purge by either must reach what the other stored.

func TestAResponseStoredByAnEarlierReleaseOpens(t *testing.T) {
	want := Response{
		Terms: httprules.Terms{
			Verdict: httprules.Shareable, Lifetime: time.Minute, Age: 5 * time.Second,
			StaleFor: time.Second, StaleIfError: time.Hour, Public: true, Vary: []string{"Accept-Encoding"},
		},
		Variant: httprules.VariantOf(nil, []string{"Accept-Encoding"}, httprules.Gzip),
		Tags:    []string{"//", "//shop.test/a", "red"},
		Status:  http.StatusOK,
		Header:  http.Header{"Etag": {`"a"`}, "List": {"1", "\xff"}},
		Body:    []byte("body\x00"),
	}
	wantStored(t, "testdata/response.gob", want)

	want.Terms.Source, want.Terms.Reason = httprules.FromForceTTL, httprules.NoCache
	want.Added, want.Removed, want.LengthAdded, want.Pattern = []string{"List"}, []string{"Gone"}, true, "GET /a"
	want.Loaded, want.HandlerTags, want.HasSources = time.Unix(1e9, 0).UTC(), []string{"red"}, true
	want.Reliance = Reliance{CredentialHeaders: []string{"key"}, DroppedCookies: []string{"_ga"}, StrippedCookies: true}
	wantStored(t, "testdata/response-with-rules.gob", want)
}

func wantStored(t *testing.T, path string, want Response) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	got, err := Unmarshal(data)
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTheTagsOfAURLAndItsPrefixesStayAsTheyAre(t *testing.T) {
	want := []string{"//", "//*shop.test/", "//*shop.test/a/", "//*shop.test/a/b", "//shop.test/a/b?c=A"}
	if got := Key("http://shop.test/a/b?c=%41").Tags(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestKeysAndTagsAreThoseOfEarlierReleases(t *testing.T) {
	var got strings.Builder
	describe := func(target string, h http.Header) {
		r := httptest.NewRequest(http.MethodGet, target, nil)
		r.Header, r.URL.Path = h, strings.TrimPrefix(r.URL.Path, "/stripped")
		key, _ := KeyOf(r)
		slot := ("credentialed " + key).SlotFor(h, []string{"Accept-Language", "Lang"}, 1)
		qualified := key.InPartition("http://other.test/").InOuterVariant(httprules.Variant{})
		for _, other := range []Key{slot, qualified, (CookiePrefix + AuthorizedPrefix + qualified).Slot(7)} {
			if a, b := key.Tags(), other.Tags(); !slices.Equal(a, b) {
				t.Errorf("a URL has tags %q, and %s has %q", a, other, b)
			}
		}
		// The file has the tags of a stored response. Today's purges of everything and of its URL must name them.
		hosts, path, query := key.parse()
		tags := append([]string{EveryTag}, URLTags(hosts, nil, &url.URL{Path: path, RawQuery: query})...)
		tags = slices.DeleteFunc(tags, func(tag string) bool { return tag == "//shop.test/a/b?c=A" })
		fmt.Fprintf(&got, "%s\n\t%s\n\t%q\n", string(key), string(slot), tags)
	}
	describe("http://Shop.test:80/a%2Fb?c=%41", nil)
	describe("https://shop.test/", http.Header{"Accept-Language": {"en, DE"}, "Lang": {"a", "b"}})
	describe("/a", http.Header{"X-Forwarded-Proto": {"https"}, "X-Forwarded-Host": {"shop.test"}})
	describe("/stripped/a", nil)

	want, err := os.ReadFile("testdata/keys.txt")
	if err != nil {
		t.Fatal(err)
	}
	if got.String() != string(want) {
		t.Errorf("got:\n%s\nwant:\n%s", &got, want)
	}
}
