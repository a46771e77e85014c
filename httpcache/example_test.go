package httpcache_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/store/memstore"
)

// Two instances on one store send the origin one request between them.
func Example() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /trending", func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("the origin is asked")
		w.Header().Set("Cache-Control", "max-age=60")
		fmt.Fprint(w, "boots")
	})

	store := memstore.New() // in production, redisstore.New(rdb)
	for range 2 {
		cache, err := httpcache.New(httpcache.Options{Name: "api", Store: store})
		if err != nil {
			log.Fatal(err)
		}
		defer cache.Close()

		w := httptest.NewRecorder()
		cache.Handler(mux).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/trending", nil))
		fmt.Println(w.Body)
	}
	// Output:
	// the origin is asked
	// boots
	// boots
}

// A route can be cached although its handler sends no Cache-Control, and its clients send cookies and tracking
// parameters.
func ExampleOptions() {
	isProduct := func(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/products/") }
	cache, err := httpcache.New(httpcache.Options{
		TTL: func(r *http.Request) time.Duration {
			if isProduct(r) {
				return time.Minute
			}
			return 0
		},
		StaleIfError: time.Hour,
		StripCookies: isProduct,
		DropQuery:    []string{"utm_*"},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()
	handler := cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("the origin is asked for", r.URL)
	}))

	for _, target := range []string{"/products/1?utm_source=mail", "/products/1", "/cart", "/cart"} {
		r := httptest.NewRequest(http.MethodGet, target, nil)
		r.Header.Set("Cookie", "session=1")
		handler.ServeHTTP(httptest.NewRecorder(), r)
	}
	// Output:
	// the origin is asked for /products/1
	// the origin is asked for /cart
	// the origin is asked for /cart
}

// The origin tags its responses, and purges a tag once it has changed the data behind it.
func ExampleCache_PurgeTags() {
	cache, err := httpcache.New(httpcache.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()

	price := 80
	handler := cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=3600")
		w.Header().Set("Surrogate-Key", "product-1 seller-7")
		fmt.Fprint(w, price)
	}))
	show := func() {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/products/1", nil))
		fmt.Println(w.Body)
	}

	show()
	price = 60
	show()
	if err := cache.PurgeTags(context.Background(), "seller-7"); err != nil {
		log.Print(err) // it is retried in the background
	}
	show()
	// Output:
	// 80
	// 80
	// 60
}
