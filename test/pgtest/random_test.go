package pgtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/corral/corral/internal/testserver"
)

// Ids are few, so that writers and readers meet.
const ids = 8

// notes has large values, so setup leaves it imprecise.
const randomSchema = `
	create table users (id int primary key, email text unique, score int default 0);
	create table orders (id int primary key, user_id int references users on update cascade on delete cascade, total int);
	create table notes (id int primary key, user_id int references users on update set null on delete set null, body text);
	create table events (id int, day int, user_id int, primary key (id, day)) partition by range (day);
	create table early partition of events for values from (minvalue) to (4);
	create table late partition of events default;
	create index on events (user_id);
	create view spenders as select user_id, sum(total)::int total from orders group by user_id;
	create view owned as select id, user_id from orders union all select id, user_id from notes;
	create view lines as select o.id, user_id, score from orders o join users u on u.id = o.user_id;
	insert into notes select 0, null, string_agg(md5(i::text), '') from generate_series(1, 500) i;`

// writes have {} for a random id. Many break a constraint, and so roll back.
var writes = []string{
	"insert into users values ({}, '{}@example.com') on conflict do nothing",
	"insert into users values ({}, null) on conflict (id) do update set score = users.score + 1",
	"update users set score = score + 1 where id in ({}, {})",
	"update users set email = '{}@example.com' where id = {}",
	"update users set id = {} where id = {}",
	"delete from users where id = {}",
	"insert into orders select {}, id, {} from users where id = {} on conflict do nothing",
	"insert into orders select {}, max(id), {} from users on conflict (id) do update set user_id = excluded.user_id",
	"update orders set total = total + 1 where user_id = {}",
	"update orders set user_id = {} where id = {}",
	"delete from orders where id = {}",
	"insert into notes select {}, id, 'new' from users where id = {} on conflict do nothing",
	"update notes set user_id = {} where id = {}",
	"delete from notes where id = {}",
	"insert into events values ({}, {}, {}) on conflict do nothing",
	"update events set day = {}, user_id = {} where id = {}",
	"delete from events where day = {}",
	"savepoint s; delete from users; rollback to s",
}

var rareWrites = []string{
	"truncate orders",
	"truncate early",
	"alter table events add extra int default {}; update events set user_id = extra; alter table events drop extra",
	`create or replace view lines as select o.id, user_id, score from orders o join users u on u.id = o.user_id
		where score <> {}`,
}

func randomTransaction(random *rand.Rand) string {
	var statements []string
	for range 1 + random.IntN(3) {
		statements = append(statements, writes[random.IntN(len(writes))])
	}
	if random.IntN(40) == 0 {
		statements = []string{rareWrites[random.IntN(len(rareWrites))]}
	}
	end := "commit"
	if random.IntN(8) == 0 {
		end = "rollback"
	}
	return withIDs(random, "begin; set local deadlock_timeout = '10ms'; "+strings.Join(statements, "; ")+"; "+end)
}

func withIDs(random *rand.Rand, sql string) string {
	for strings.Contains(sql, "{}") {
		sql = strings.Replace(sql, "{}", fmt.Sprint(random.IntN(ids)), 1)
	}
	return sql
}

// declaredQueries are those whose loaders call Depends.
func declaredQueries() []query {
	queries := []query{scan("users"), {sql: "select sum(total) from orders", reads: []read{rows("orders", "")}}}
	for id := 0; id < ids; id += 2 {
		queries = append(queries,
			user(id), ordersOf(id),
			lookup("users", "email", fmt.Sprint(id, "@example.com")),
			lookup("events", "user_id", id),
			query{sql: "select id from notes where user_id = $1", args: []any{id}, reads: []read{rows("notes", "user_id", id)}},
			query{
				sql:   "select email, total from users u join orders on user_id = u.id where u.id in ($1, $1 + 1)",
				args:  []any{id},
				reads: []read{rows("users", "id", id, id+1), rows("orders", "user_id", id, id+1)},
			})
	}
	return queries
}

func TestNoReadIsWrongUnderRandomWrites(t *testing.T) {
	t.Parallel()
	rounds := 4
	if os.Getenv("CORRAL_TEST_LONG") != "" {
		rounds = 120
	}
	for seed, c := range []struct {
		name  string
		start func(testing.TB) string
	}{
		{"Redis", func(tb testing.TB) string { return testserver.Redis(tb).URL() }},
		{"Cluster", func(tb testing.TB) string { return testserver.RedisCluster(tb).URL() }},
		{"Memcached", func(tb testing.TB) string { return testserver.MemcachedPool(tb, 2).URL() }},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.name == "Cluster" { // which takes long to start
				testserver.Long(t)
			}
			t.Parallel()
			w := newWorld(t, randomSchema)
			w.storeURL = c.start(t)
			w.setup()
			near := nodeOptions{nearTTL: time.Hour}
			nodes := []*node{w.node(nodeOptions{}), w.node(near), w.node(near)}
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			generated := make([]query, 24)
			for i := range generated {
				generated[i] = generate(random)
			}

			var reads, loads int
			for range rounds {
				generated[random.IntN(len(generated))] = generate(random)
				queries := append(declaredQueries(), generated...)
				w.writeAndRead(random, nodes, queries)
				loads += w.compare(nodes, queries)
				reads += 2 * len(nodes) * len(queries)
			}
			t.Logf("%d reads were compared with the database, and took %d loads", reads, loads)
			if loads > reads/6 { // which is once for each query in each round
				t.Errorf("%d reads took %d loads", reads, loads)
			}
		})
	}
}

// writeAndRead has readers on every node race with writers, and returns once the writers are done.
func (w *world) writeAndRead(random *rand.Rand, nodes []*node, queries []query) {
	ctx, stop := context.WithCancel(w.Context())
	var readers, writers sync.WaitGroup
	for _, n := range nodes {
		random := rand.New(rand.NewPCG(random.Uint64(), 0))
		readers.Go(func() {
			for i := 0; i < 200 && ctx.Err() == nil; i++ {
				_, _ = n.tryPage(ctx, queries[random.IntN(len(queries))]) // only what it leaves in the cache matters
			}
		})
	}
	for range 3 {
		transactions := []string{randomTransaction(random), randomTransaction(random)}
		writers.Go(func() {
			for _, sql := range transactions {
				w.write(sql)
			}
		})
	}
	writers.Wait()
	stop()
	readers.Wait()
}

func (w *world) write(sql string) {
	conn, err := w.db.Acquire(w.Context())
	if err != nil {
		w.Error(err)
		return
	}
	defer conn.Release()
	_, err = conn.Exec(w.Context(), sql)
	if err == nil {
		return
	}
	refused, _ := errors.AsType[*pgconn.PgError](err)
	isConflict := refused != nil && (strings.HasPrefix(refused.Code, "23") || strings.HasPrefix(refused.Code, "40"))
	if _, rollbackErr := conn.Exec(w.Context(), "rollback"); !isConflict || rollbackErr != nil {
		w.Errorf("%s: %v", sql, errors.Join(err, rollbackErr))
	}
}

// compare reads each query, and a page built from it, on each node just after its Sync. It returns the loads.
func (w *world) compare(nodes []*node, queries []query) (loads int) {
	want := make([]string, len(queries))
	for i, q := range queries {
		want[i] = w.text(q.sql, q.args...)
	}
	var compared sync.WaitGroup
	for _, n := range nodes {
		loads -= int(n.loads.Load())
		compared.Go(func() {
			ctx, cancel := context.WithTimeout(w.Context(), patience)
			defer cancel()
			if err := n.Sync(ctx); err != nil {
				w.Error(err)
				return
			}
			for i, q := range queries {
				page, pageErr := n.tryPage(ctx, q)
				got, err := n.tryGet(ctx, q)
				if err := errors.Join(pageErr, err); err != nil {
					w.Errorf("%v: %v", q, err)
				} else if got != want[i] || page != want[i] {
					w.Errorf("%s of %v: got %s and the page %s, want %s", wrongRead, q, got, page, want[i])
				}
			}
		})
	}
	compared.Wait()
	for _, n := range nodes {
		loads += int(n.loads.Load())
	}
	return loads
}
