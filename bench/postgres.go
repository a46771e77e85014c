package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/corral/corral"
	"github.com/corral/corral/corralpg"
	"github.com/corral/corral/corralpg/admin"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/redisstore"
)

// The orders have two indexed columns, and so get REPLICA IDENTITY FULL.
const (
	orderCount   = 200_000
	ordersSchema = `
		create table probe (id int primary key, n int);
		insert into probe values (1, 0);
		create table orders (id int primary key, user_id int, total int) with (fillfactor = 40);
		create index on orders (user_id);`

	writers = 2
)

// A writeLoad updates orders in transactions of one size.
type writeLoad struct{ rowsASecond, rowsInTransaction int }

func printPostgres(tb testing.TB, p plan, out io.Writer) {
	var lines [][]string
	for _, load := range []writeLoad{{0, 0}, {5_000, 5}, {50_000, 100}} {
		load.rowsASecond /= p.shrink
		tb.Logf("postgres: %d rows a second", load.rowsASecond)
		within(tb, func(tb testing.TB) { lines = append(lines, load.line(tb, p)) })
	}
	printTable(out, "From a commit to its invalidation", []string{
		"Rows a second", "Written", "In a transaction", "Commits timed", "p50", "p99", "Longest", "Wildcards",
	}, lines)
}

// startPostgres returns the URL of a server with that schema, which is set up for the group "shop".
func startPostgres(tb testing.TB, schema string) (url string) {
	pg := testserver.StartPostgres(tb, "-c", "wal_level=logical", "-c", "max_slot_wal_keep_size=10GB")
	pg.SQL(schema)
	must(tb, admin.Setup(context.Background(), io.Discard, admin.Options{URL: pg.URL(), Group: "shop", Apply: true}))
	return pg.URL()
}

// openFeed returns one that is up to date.
func openFeed(tb testing.TB, group *corral.Group, url string) *corralpg.Feed {
	feed, err := corralpg.New(corralpg.Options{Group: group, URL: url})
	must(tb, err)
	tb.Cleanup(func() { feed.Close() })
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	must(tb, feed.Sync(ctx))
	return feed
}

func (l writeLoad) line(tb testing.TB, p plan) []string {
	orders := p.count(orderCount)
	fill := fmt.Sprintf("insert into orders select i, i %% 10000, 0 from generate_series(1, %d) i; analyze", orders)
	url := startPostgres(tb, ordersSchema+fill)
	db, err := pgxpool.New(context.Background(), url)
	must(tb, err)
	tb.Cleanup(db.Close)

	redis := testserver.Redis(tb)
	leader, _ := probeNode(tb, redis, url)
	_, probe := probeNode(tb, redis, url)

	began := time.Now()
	end := began.Add(p.span(30 * time.Second))
	var running errgroup.Group
	var written [writers]int
	for i := range written {
		running.Go(func() (err error) {
			written[i], err = l.write(db, i*orders/writers, orders/writers, end)
			return err
		})
	}
	var waits []time.Duration
	for time.Now().Before(end) {
		waits = append(waits, timeInvalidation(tb, db, probe))
		time.Sleep(7 * time.Millisecond)
	}
	must(tb, running.Wait())

	slices.Sort(waits)
	quantile := func(q float64) string {
		return fmt.Sprintf("%.1f ms", waits[int(q*float64(len(waits)-1))].Seconds()*1000)
	}
	return []string{
		commas(l.rowsASecond), commas(float64(written[0]+written[1]) / time.Since(began).Seconds()),
		commas(l.rowsInTransaction), commas(len(waits)), quantile(0.5), quantile(0.99), quantile(1),
		commas(int64(leader.Stats().Wildcards)),
	}
}

// write goes round a range of the orders until the end, and returns how many rows it has updated.
func (l writeLoad) write(db *pgxpool.Pool, first, count int, end time.Time) (written int, _ error) {
	began := time.Now()
	for l.rowsASecond > 0 && time.Now().Before(end) {
		from := first + written%count
		const sql = "update orders set total = total + 1 where id > $1 and id <= $2"
		result, err := db.Exec(context.Background(), sql, from, from+l.rowsInTransaction)
		if err != nil {
			return 0, err
		}
		written += int(result.RowsAffected())
		due := time.Duration(written) * writers * time.Second / time.Duration(l.rowsASecond)
		time.Sleep(time.Until(began.Add(due)))
	}
	return written, nil
}

// probeNode starts a process whose feed is up to date. Its cache keeps near copies of values that depend on the probe.
func probeNode(tb testing.TB, redis *testserver.Server, url string) (*corralpg.Feed, *corral.Cache[int, int]) {
	store := redisstore.New(redis.Client())
	tb.Cleanup(func() { store.Close() })
	group, err := corral.NewGroup(corral.GroupOptions{Name: "shop", Store: store, Logger: slog.New(slog.DiscardHandler)})
	must(tb, err)
	tb.Cleanup(func() { group.Close() })
	feed := openFeed(tb, group, url)
	cache, err := corral.New(corral.Options[int, int]{
		Group: group, Name: "probe", TTL: time.Hour, NearTTL: time.Hour, OriginLag: -1,
		Load: func(ctx context.Context, id int) (int, error) {
			feed.Depends(ctx, "probe", "id", id)
			return id, nil
		},
	})
	must(tb, err)
	return feed, cache
}

// timeInvalidation returns the time from sending an update of the probe until a process that does not lead, and calls
// no Sync, has lost its value.
func timeInvalidation(tb testing.TB, db *pgxpool.Pool, cache *corral.Cache[int, int]) time.Duration {
	ctx := context.Background()
	isHeld := func() bool {
		_, err := cache.Peek(ctx, 1)
		return !errors.Is(err, corral.ErrMiss)
	}
	for !isHeld() {
		_, err := cache.Get(ctx, 1, nil)
		must(tb, err)
	}
	sent := time.Now()
	_, err := db.Exec(ctx, "update probe set n = n + 1")
	must(tb, err)
	for isHeld() {
		time.Sleep(200 * time.Microsecond)
	}
	return time.Since(sent)
}
