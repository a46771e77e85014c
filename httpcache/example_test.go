package httpcache_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/corral/corral"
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

// In a group, a page goes when a value that its handler read is deleted. No write has to name the page.
func ExampleOptions_group() {
	shop, err := corral.NewGroup(corral.GroupOptions{Name: "shop", Store: memstore.New()})
	if err != nil {
		log.Fatal(err)
	}
	defer shop.Close()

	database := map[string]int{"boots": 80}
	prices, err := corral.New(corral.Options[string, int]{
		Group: shop, Name: "prices", TTL: time.Hour,
		Load: func(_ context.Context, product string) (int, error) { return database[product], nil },
	})
	if err != nil {
		panic(err)
	}
	pages, err := httpcache.New(httpcache.Options{Group: shop, Name: "pages"})
	if err != nil {
		panic(err)
	}
	handler := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		price, err := prices.Get(r.Context(), "boots", nil)
		if err != nil {
			http.Error(w, "no price", http.StatusBadGateway)
			return
		}
		w.Header().Set("Cache-Control", "max-age=3600")
		fmt.Fprint(w, price)
	}))
	show := func() {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/boots", nil))
		fmt.Println(w.Body)
	}

	show()
	database["boots"] = 60
	if err := prices.Delete(context.Background(), "boots"); err != nil {
		log.Print(err) // it is retried in the background
	}
	show()
	// Output:
	// 80
	// 60
}

// A purge by prefix takes a path and all that is below it.
func ExampleCache_PurgePrefix() {
	cache, err := httpcache.New(httpcache.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()
	handler := cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("the origin is asked for", r.URL)
		w.Header().Set("Cache-Control", "max-age=3600")
	}))
	visit := func() {
		for _, path := range []string{"/blog/first", "/blogroll"} {
			handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil))
		}
	}

	visit()
	if err := cache.PurgePrefix(context.Background(), "https://example.com/blog"); err != nil {
		log.Print(err)
	}
	visit()
	// Output:
	// the origin is asked for /blog/first
	// the origin is asked for /blogroll
	// the origin is asked for /blog/first
}

// NotShared says why the hit rate is low, and Reload applies the cure.
func ExampleCache_Reload() {
	cache, err := httpcache.New(httpcache.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()
	handler := cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
	}))
	visit := func() {
		for visitor := range 3 {
			r := httptest.NewRequest(http.MethodGet, "/", nil)
			r.Header.Set("Cookie", fmt.Sprint("_ga=", visitor))
			handler.ServeHTTP(httptest.NewRecorder(), r)
		}
		fmt.Println(cache.NotShared()["credentials"], "were not shared")
	}

	visit()
	if err := cache.Reload(httpcache.Options{DropCookies: []string{"_ga*"}}); err != nil {
		log.Print(err) // the old rules stand
	}
	visit()
	// Output:
	// 3 were not shared
	// 3 were not shared
}

func ExampleCache_TopKeys() {
	cache, err := httpcache.New(httpcache.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()
	handler := cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/report" {
			time.Sleep(200 * time.Millisecond)
		}
		w.Header().Set("Cache-Control", "max-age=60")
	}))
	for _, path := range []string{"/", "/report", "/about"} {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil))
	}
	fmt.Println(cache.TopKeys(1).ByLoadTime[0].Key)
	// Output: http://example.com/report
}

// Every request to an API has a token, and those of one tenant get the same answers.
func ExampleOptions_partition() {
	tenants := map[string]string{"Bearer 1": "acme", "Bearer 2": "acme", "Bearer 3": "globex"}
	tenantOf := func(r *http.Request) string { return tenants[r.Header.Get("Authorization")] }
	cache, err := httpcache.New(httpcache.Options{Partition: tenantOf})
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()
	api := cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("the origin is asked")
		w.Header().Set("Cache-Control", "max-age=60")
		fmt.Fprint(w, "the orders of ", tenantOf(r))
	}))

	for _, token := range []string{"Bearer 1", "Bearer 2", "Bearer 3"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/orders", nil)
		r.Header.Set("Authorization", token)
		api.ServeHTTP(w, r)
		fmt.Println(w.Body)
	}
	// Output:
	// the origin is asked
	// the orders of acme
	// the orders of acme
	// the origin is asked
	// the orders of globex
}
