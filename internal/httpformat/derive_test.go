package httpformat

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"testing"
)

func TestTheKeyOfARequestIsAmongThoseOfItsURL(t *testing.T) {
	for _, test := range []struct{ typed, target, proto, host string }{
		{"https://shop.test/a?b", "http://shop.test/a?b", "", ""},
		{"http://shop.test/a?b", "https://shop.test/a?b", "", ""},
		{"https://shop.test/a", "http://shop.test/a", "https", "shop.test"},
		{"https://shop.test/a", "http://shop.test/a", "http", ""},
		{"https://shop.test/a", "http://shop.test/a", "", "shop.test"},
		{"https://SHOP.test:443#top", "http://shop.test/", "https", "shop.test"},
		{"http://shop.test:80/a?", "http://shop.test:80/a?", "", ""},
		{"http://shop.test/a%2Fb", "http://shop.test/a%2Fb", "", ""},
		{"http://shop.test/café", "http://shop.test/caf%C3%A9", "", ""},
		{"http://shop.test/café", "http://shop.test/café", "https", "shop.test"},
	} {
		r := httptest.NewRequest(http.MethodGet, test.target, nil)
		if test.proto != "" {
			r.Header.Set("X-Forwarded-Proto", test.proto)
		}
		if test.host != "" {
			r.Header.Set("X-Forwarded-Host", test.host)
		}
		key, _ := KeyOf(r)
		u, err := url.Parse(test.typed)
		if err != nil {
			t.Fatal(err)
		}
		if !slices.Contains(KeysOfURL(u), key) {
			t.Errorf("the keys of %s lack %s", test.typed, key)
		}
	}
}
