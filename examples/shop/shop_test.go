package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/multitracer"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral"
	"github.com/corral/corral/corralpg"
	"github.com/corral/corral/corralpg/admin"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/redisstore"
)

//go:embed schema.sql
var schema string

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

func startInstance(t *testing.T, dbURL string, redis *testserver.Server, log *queryLog) instance {
	store := redisstore.New(redis.Client())
	group, err := corral.NewGroup(corral.GroupOptions{Name: "shop", Store: store, StoreTimeout: time.Minute})
	must(t, err)
	feed, err := corralpg.New(corralpg.Options{Group: group, URL: dbURL, MaxLag: time.Minute})
	must(t, err)
	config, err := pgxpool.ParseConfig(dbURL)
	must(t, err)
	config.ConnConfig.Tracer = multitracer.New(feed.Tracer(), log)
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	must(t, err)
	s, err := newShop(group, feed, db{pool})
	must(t, err)
	server := httptest.NewServer(s.handler())
	t.Cleanup(func() {
		server.Close()
		pool.Close()
		feed.Close()
		must(t, group.Close())
		store.Close()
	})
	in := instance{server, s}
	in.sync(t)
	return in
}

func (in instance) sync(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, in.shop.feed.Sync(ctx))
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
	redis := testserver.Redis(t)
	postgres := testserver.StartPostgres(t, "-c", "wal_level=logical", "-c", "max_slot_wal_keep_size=1GB")
	postgres.SQL(schema)
	must(t, admin.Setup(t.Context(), io.Discard, admin.Options{URL: postgres.URL(), Group: "shop", Apply: true}))
	log := new(queryLog)
	a, b := startInstance(t, postgres.URL(), redis, log), startInstance(t, postgres.URL(), redis, log)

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
	t.Run("a price from psql shows on every page, and reloads that price alone", func(t *testing.T) {
		postgres.SQL("UPDATE prices SET cents = 750 WHERE product = 3; INSERT INTO sales VALUES (1, now())")
		b.sync(t)
		b.wantPrices(t, "/trending", "1001 1002 750 1004 1005 1006 1007 1008 1009 1010")
		b.wantPrices(t, "/products/3", "750")
		log.want(t, "prices[[3]]")
	})
	t.Run("a writer reads its own price", func(t *testing.T) {
		a.do(t, "PUT /products/2/price?cents=500", http.StatusNoContent)
		a.wantPrices(t, "/products/2", "500")
		log.want(t, "prices[2 500]", "prices[[2]]")
	})
	t.Run("a new product is no longer a 404", func(t *testing.T) {
		postgres.SQL("INSERT INTO products VALUES (5000, 'Product 5000'); INSERT INTO prices VALUES (5000, 1)")
		a.sync(t)
		a.wantPrices(t, "/products/5000", "1")
		log.want(t, "products[[5000]]", "prices[[5000]]")
	})
	t.Run("bad requests change nothing", func(t *testing.T) {
		a.do(t, "GET /products/two", http.StatusBadRequest)
		a.do(t, "PUT /products/2/price?cents=-1", http.StatusBadRequest)
		a.do(t, "PUT /products/6000/price?cents=1", http.StatusNotFound)
		log.want(t, "prices[6000 1]")
	})
	t.Run("a write that the feed cannot bring is accepted", func(t *testing.T) {
		a.shop.feed.Close()
		a.do(t, "PUT /products/3/price?cents=1", http.StatusAccepted)
	})
}

func TestTheDemoShowsAPriceFromPsql(t *testing.T) {
	testserver.Long(t)
	addr := testserver.FreeAddr(t)
	page := `\! curl -s ` + addr + "/products/1\n"
	demo := exec.CommandContext(t.Context(), "./demo", addr)
	demo.Stdin = strings.NewReader(page + "UPDATE prices SET cents = 750 WHERE product = 1;\n\\! sleep 5\n" + page)
	out, err := demo.CombinedOutput()
	if err != nil || !regexp.MustCompile(`(?s)"cents":1001.*"cents":750`).Match(out) {
		t.Errorf("%v:\n%s", err, out)
	}
}
