package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/redisstore"
)

var table = regexp.MustCompile(`(?:FROM|UPDATE) (\w+)`)

// A queryLog has the table and the arguments of every statement that the instances have sent to PostgreSQL.
type queryLog struct {
	mu      sync.Mutex
	queries []string
}

func (l *queryLog) TraceQueryStart(ctx context.Context, _ *pgx.Conn, q pgx.TraceQueryStartData) context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queries = append(l.queries, fmt.Sprint(table.FindStringSubmatch(q.SQL)[1], q.Args))
	return ctx
}

func (*queryLog) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

// want checks the statements since the last call.
func (l *queryLog) want(t *testing.T, want ...string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.queries, want) {
		t.Errorf("the database got %q, want %q", l.queries, want)
	}
	l.queries = nil
}

// An instance has its own connections to both servers, as a process would.
type instance struct {
	*httptest.Server
	shop *shop
}

func startInstance(t *testing.T, dbURL string, redis *testserver.Server, log *queryLog, wait time.Duration) instance {
	config, err := pgxpool.ParseConfig(dbURL)
	must(t, err)
	config.ConnConfig.Tracer = log
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	must(t, err)
	t.Cleanup(pool.Close)
	store := redisstore.New(redis.Client())
	group, err := corral.NewGroup(corral.GroupOptions{Name: "shop", Store: store, StoreTimeout: wait})
	must(t, err)
	s, err := newShop(group, db{pool})
	must(t, err)
	server := httptest.NewServer(s.handler())
	t.Cleanup(func() {
		server.Close()
		must(t, group.Close())
		store.Close()
	})
	return instance{server, s}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// do makes a request such as "GET /trending", checks its status and returns its body.
func (in instance) do(t *testing.T, request string, status int) []byte {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	req, _ := http.NewRequestWithContext(t.Context(), method, in.URL+path, nil)
	req.Host = "shop.test" // as behind one balancer
	resp, err := in.Client().Do(req)
	if err != nil {
		t.Error(err)
		return nil
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != status {
		t.Errorf("%s: got %d %s (%v), want %d", request, resp.StatusCode, body, err, status)
	}
	return body
}

// wantPrices checks the prices, in order, on a page of one product or of many.
func (in instance) wantPrices(t *testing.T, path, want string) {
	t.Helper()
	body := strings.Trim(string(in.do(t, "GET "+path, http.StatusOK)), "[]\n")
	var offers []Offer
	if err := json.Unmarshal([]byte("["+body+"]"), &offers); err != nil {
		t.Error(err)
	}
	var got []string
	for _, offer := range offers {
		if offer.Name != fmt.Sprint("Product ", offer.ID) {
			t.Errorf("%s has %+v", path, offer)
		}
		got = append(got, fmt.Sprint(offer.Cents))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("%s has the prices %v, want %s", path, got, want)
	}
}

// The steps share the servers and what is cached, and so run in order.
func TestTwoInstancesActAsOneCache(t *testing.T) {
	redis, postgres := testserver.Redis(t), testserver.Postgres(t)
	admin, err := pgx.Connect(t.Context(), postgres)
	must(t, err)
	defer admin.Close(context.Background())
	_, err = admin.Exec(t.Context(), schema)
	must(t, err)
	log := new(queryLog)
	a, b := startInstance(t, postgres, redis, log, time.Minute), startInstance(t, postgres, redis, log, time.Minute)

	t.Run("a missing row is a 404 that both remember", func(t *testing.T) {
		a.do(t, "GET /products/5000", http.StatusNotFound)
		b.do(t, "GET /products/5000", http.StatusNotFound)
		log.want(t, "products[[5000]]", "prices[[5000]]")
	})
	t.Run("a page is built once for both", func(t *testing.T) {
		a.wantPrices(t, "/products/2", "1002")
		b.wantPrices(t, "/products/2", "1002")
		log.want(t, "products[[2]]", "prices[[2]]")
		if reads := b.shop.prices.Stats().Reads; reads > 0 {
			t.Errorf("the second instance read %d prices", reads)
		}
	})
	t.Run("a herd on the feed makes one query of each table, for what no page has", func(t *testing.T) {
		var herd sync.WaitGroup
		for range 25 {
			for _, in := range []instance{a, b} {
				herd.Go(func() { in.wantPrices(t, "/trending", "1001 1002 1003 1004 1005 1006 1007 1008 1009 1010") })
			}
		}
		herd.Wait()
		log.want(t, "sales[10]", "products[[1 3 4 5 6 7 8 9 10]]", "prices[[1 3 4 5 6 7 8 9 10]]")
	})
	t.Run("a new price shows on every page of the other instance", func(t *testing.T) {
		a.do(t, "PUT /products/2/price?cents=750", http.StatusNoContent)
		time.Sleep(time.Second) // a price that is read within OriginLag would be read once more, in a later step
		b.wantPrices(t, "/trending", "1001 750 1003 1004 1005 1006 1007 1008 1009 1010")
		b.wantPrices(t, "/products/2", "750")
		log.want(t, "prices[2 750]", "prices[[2]]")
	})
	t.Run("a discount reloads that seller's prices alone, and the pages that show them", func(t *testing.T) {
		a.wantPrices(t, "/products/21", "1021")
		log.want(t, "products[[21]]", "prices[[21]]")
		b.do(t, "POST /sellers/2/discount?percent=50", http.StatusNoContent)
		reads := a.shop.prices.Stats().Reads
		if a.wantPrices(t, "/products/2", "750"); a.shop.prices.Stats().Reads != reads {
			t.Error("another seller's page was built again")
		}
		a.wantPrices(t, "/products/21", "510")
		a.wantPrices(t, "/trending", "500 750 1003 1004 1005 1006 1007 1008 1009 1010")
		log.want(t, "prices[2 50]", "prices[[21]]", "prices[[1]]")
	})
	t.Run("bad requests change nothing", func(t *testing.T) {
		a.do(t, "GET /products/two", http.StatusBadRequest)
		a.do(t, "PUT /products/2/price?cents=-1", http.StatusBadRequest)
		a.do(t, "POST /sellers/2/discount?percent=101", http.StatusBadRequest)
		a.do(t, "PUT /products/5000/price?cents=1", http.StatusNotFound)
		log.want(t, "prices[5000 1]")
	})
	t.Run("without Redis it still sells, and the new price arrives later", func(t *testing.T) {
		b.wantPrices(t, "/products/3", "1003")
		impatient := startInstance(t, postgres, redis, log, 250*time.Millisecond)
		redis.Freeze()
		impatient.do(t, "PUT /products/3/price?cents=1", http.StatusAccepted)
		impatient.wantPrices(t, "/products/3", "1")
		redis.Thaw()
		testserver.Await(t, "the invalidation to be retried", func() bool {
			return impatient.shop.products.Stats().OwedInvalidations == 0
		})
		b.wantPrices(t, "/products/3", "1")
	})
}
