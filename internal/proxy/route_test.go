package proxy_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/corral/corral/internal/proxy"
)

func TestTheLongestRouteThatPlainlyCoversAPathWins(t *testing.T) {
	routes := make([]proxy.RouteTTL, 4)
	for i, text := range []string{"/products/mine=0", "/products/=60s", "/feed=5s", "/a=b/=1s"} {
		must(t, routes[i].UnmarshalText([]byte(text)))
	}
	ttl, strips := proxy.TTLs(routes), proxy.AnyOf([]proxy.Route{"/products/", "/feed", "/a=b/"})
	for target, seconds := range map[string]int{
		"/products/": 60, "/products/1?a=/../": 60, "/products/mined": 60, "/feed": 5, "/feed/2": 5, "/a=b/c": 1,
		"/": 0, "/products": 0, "/feedback": 0,
		"/products/../account": 0, "/products/%2e%2e/account": 0, "/products/..;/account": 0,
		"/products/..%5caccount": 0, "/products%2F1": 0, "/products//mine": 0, "/products/./mine": 0,
	} {
		r := httptest.NewRequest(http.MethodGet, target, nil)
		if got := ttl(r); got != time.Duration(seconds)*time.Second || strips(r) != (seconds > 0) {
			t.Errorf("%s has TTL %v and strips cookies: %v", target, got, strips(r))
		}
	}
	if got := ttl(httptest.NewRequest(http.MethodGet, "/products/mine/2", nil)); got != 0 {
		t.Errorf("an exempted route has TTL %v", got)
	}
}
