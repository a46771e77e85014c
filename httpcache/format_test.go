package httpcache

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// The files in testdata are what released code has put in stores. They are never regenerated: instances of two releases
// share a store throughout a deploy, and a purge by either must reach what the other stored.

func TestAResponseStoredByAnEarlierReleaseOpens(t *testing.T) {
	want := stored{
		Terms: terms{
			Verdict: shareable, Lifetime: time.Minute, Age: 5 * time.Second, StaleFor: time.Second, StaleIfError: time.Hour,
			Public: true, Vary: []string{"Accept-Encoding"},
		},
		Variant: variantOf(http.Header{"Accept-Encoding": {"gzip"}}, []string{"Accept-Encoding"}),
		Tags:    []string{"//", "//shop.test/a", "red"},
		Status:  http.StatusOK,
		Header:  http.Header{"Etag": {`"a"`}, "List": {"1", "\xff"}},
		Body:    []byte("body\x00"),
	}
	data, err := os.ReadFile("testdata/response.gob")
	if err != nil {
		t.Fatal(err)
	}
	got, err := codec{}.Unmarshal(data)
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(got.Stored, want) {
		t.Errorf("got %+v, want %+v", got.Stored, want)
	}
}

func TestKeysAndTagsAreThoseOfEarlierReleases(t *testing.T) {
	var got strings.Builder
	describe := func(target string, h http.Header) {
		r := httptest.NewRequest(http.MethodGet, target, nil)
		r.Header, r.URL.Path = h, strings.TrimPrefix(r.URL.Path, "/stripped")
		key, _ := keyOf(r)
		slot := variantOf(h, []string{"Accept-Language", "Lang"}).slotKey(credentialedPrefix+key, 1)
		if a, b := new(Options).urlTags(key), new(Options).urlTags(slot); !slices.Equal(a, b) {
			t.Errorf("a URL has tags %q, and its slot %q", a, b)
		}
		fmt.Fprintf(&got, "%s\n\t%s\n\t%q\n", string(key), string(slot), new(Options).tagsOf(r, nil))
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
