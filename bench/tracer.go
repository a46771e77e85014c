package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/redisstore"
)

const (
	tracedSchema = `
		create table users (id int primary key, name text);
		create table orders (id int primary key, user_id int references users);
		insert into users select i, 'user' from generate_series(0, 9999) i;
		insert into orders select i, i from generate_series(0, 9999) i;
		analyze`
	userSQL  = "select name from users where id = $1"
	buyerSQL = "select name from orders o join users u on u.id = o.user_id where o.id = $1"
)

// A tracedSide is a group and a pool, with a feed and its tracer or with neither.
type tracedSide struct {
	tb    testing.TB
	db    *pgxpool.Pool
	cache *corral.Cache[int, string]
	next  int
}

func printTracer(tb testing.TB, p plan, out io.Writer) {
	url := startPostgres(tb, tracedSchema)
	redis := testserver.Redis(tb)
	traced, plain := newTracedSide(tb, redis, url, "shop"), newTracedSide(tb, redis, url, "plain")

	var lines [][]string
	for _, row := range []struct {
		work string
		do   func(s *tracedSide)
	}{
		{"A query outside a loader", (*tracedSide).outside},
		{"A miss, by primary key", func(s *tracedSide) { s.miss(userSQL) }},
		{"A miss, across a join", func(s *tracedSide) { s.miss(buyerSQL) }},
		{"A miss with a new constant in its SQL", func(s *tracedSide) { s.miss(fmt.Sprint(userSQL, " and id > -", s.next)) }},
		{"A miss with new names in its SQL", func(s *tracedSide) {
			s.miss(fmt.Sprintf("with q%d as (%s) table q%[1]d", s.next, userSQL))
		}},
	} {
		tb.Logf("tracer: %s", row.work)
		costs := compete([]contender{traced.timed(p, row.do), plain.timed(p, row.do)}, p.rounds)
		with, without := costs[0].cost, costs[1].cost
		lines = append(lines, []string{
			row.work, nanoseconds(with), nanoseconds(without), fmt.Sprintf("%.2fx", with/without),
		})
	}
	printTable(out, "What tracing costs", []string{"Work", "With a feed and its tracer", "With neither", "Ratio"}, lines)
}

func newTracedSide(tb testing.TB, redis *testserver.Server, url, name string) *tracedSide {
	store := redisstore.New(redis.Client())
	tb.Cleanup(func() { store.Close() })
	group, err := corral.NewGroup(corral.GroupOptions{
		Name: name, Store: store, StoreTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
	})
	must(tb, err)
	tb.Cleanup(func() { group.Close() })
	config, err := pgxpool.ParseConfig(url)
	must(tb, err)
	if name == "shop" {
		config.ConnConfig.Tracer = openFeed(tb, group, url).Tracer()
	}

	s := &tracedSide{tb: tb}
	s.db, err = pgxpool.NewWithConfig(context.Background(), config)
	must(tb, err)
	tb.Cleanup(s.db.Close)
	s.cache, err = corral.New(corral.Options[int, string]{Group: group, Name: "rows", TTL: time.Hour})
	must(tb, err)
	return s
}

func (s *tracedSide) timed(p plan, do func(*tracedSide)) contender {
	return contender{round: func() sample {
		began := time.Now()
		count := 0
		for ; count == 0 || time.Since(began) < p.length; count++ {
			s.next++
			do(s)
		}
		return sample{cost: float64(time.Since(began)) / float64(count)}
	}}
}

func (s *tracedSide) query(ctx context.Context, sql string) (name string, _ error) {
	err := s.db.QueryRow(ctx, sql, s.next%10_000).Scan(&name)
	return name, err
}

func (s *tracedSide) outside() {
	_, err := s.query(context.Background(), userSQL)
	must(s.tb, err)
}

func (s *tracedSide) miss(sql string) {
	load := func(ctx context.Context, _ int) (string, error) { return s.query(ctx, sql) }
	_, err := s.cache.Get(context.Background(), s.next, load)
	must(s.tb, err)
}
