package pgtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
)

// The users of orders are in the other order, so that no id is right by chance.
const thousand = `
	create table users (id int primary key, name text, kind int);
	create table orders (id int primary key, user_id int references users, total int);
	create index on orders (user_id);
	create table kinds (id int primary key, name text);
	insert into users select i, 'old', 1 from generate_series(1, 1000) i;
	insert into orders select i, 1001 - i, 0 from generate_series(1, 1000) i;
	insert into kinds values (1, 'old'), (2, 'old');`

func TestPrecision(t *testing.T) {
	t.Parallel()
	w := newWorld(t, thousand)
	w.storeURL = testserver.Redis(t).URL()
	w.setup()
	n := w.node(nodeOptions{})

	n.each("under 100 unrelated updates a second", func(w *world) { testUnrelatedUpdates(w, n) })

	var ids []int
	for id := range 1000 {
		ids = append(ids, id+1)
	}
	for name, read := range map[string]batchRead{
		"by key": func(ctx context.Context, ids []int) (pgx.Rows, error) {
			return n.db.Query(ctx, "select id, name from users where id = any($1)", ids)
		},
		"across a join": func(ctx context.Context, ids []int) (pgx.Rows, error) {
			return n.db.Query(ctx, "select o.id, name from orders o join users u on u.id = user_id where o.id = any($1)", ids)
		},
		"in a second query": func(ctx context.Context, ids []int) (pgx.Rows, error) {
			_, _ = n.db.Exec(ctx, "select from orders where id = any($1)", ids) // the next would fail too
			return n.db.Query(ctx, "select id, name from users where id = any($1)", ids)
		},
		"by Depends": func(ctx context.Context, ids []int) (pgx.Rows, error) {
			n.Depends(ctx, "users", "id", ids)
			return w.db.Query(ctx, "select id, name from users where id = any($1)", ids)
		},
	} {
		n.each("PerKey "+name, func(w *world) {
			write := fmt.Sprintf("update users set name = '%s' where id %% 100 = 0", name)
			if changed, loads := n.reloadBatch(read, ids, write); changed != 10 || loads != 10 {
				w.Errorf("10 rows changed, and %d values did after %d loads", changed, loads)
			}
		})
	}

	n.each("PerKey takes no other value for a key", func(w *world) {
		const join = "select u.id, k.name from users u, kinds k where u.id = any($1) and "
		for i, c := range []struct {
			condition string
			value     any
		}{
			{"k.id = $2", 1},
			{"k.id = any($2)", []int{1}},
			{"k.id = any($2) and k.id < 2", []int{1, 2}},
			{"k.id in (1, 2) and k.id < $2", 2},
		} {
			read := func(ctx context.Context, ids []int) (pgx.Rows, error) {
				return n.db.Query(ctx, join+c.condition, ids, c.value)
			}
			write := fmt.Sprintf("update kinds set name = '%d' where id = 1", i)
			if changed, _ := n.reloadBatch(read, []int{1, 2}, write); changed != 2 {
				w.Errorf("%s with %s", wrongRead, c.condition)
			}
		}

		second := func(ctx context.Context, ids []int) (pgx.Rows, error) {
			_, _ = n.db.Exec(ctx, "select from users where id = any($1)", ids)
			const ofKinds = "select generate_series(1, 2), min(name) from kinds where id = any($1)"
			return n.db.Query(ctx, ofKinds, []int{1, 2})
		}
		if changed, _ := n.reloadBatch(second, []int{1, 2}, "update kinds set name = 'a' where id = 1"); changed != 2 {
			w.Errorf("%s with a second query", wrongRead)
		}
	})
}

// A batchRead returns a key and a text in each row.
type batchRead = func(ctx context.Context, ids []int) (pgx.Rows, error)

// reloadBatch reads keys under PerKey, before and after a write.
func (n *node) reloadBatch(read batchRead, ids []int, write string) (changed, loads int) {
	w := n.w
	cache, err := corral.New(corral.Options[int, string]{
		Group: n.group, Name: rand.Text(), TTL: time.Hour, OriginLag: -1,
		LoadMany: func(ctx context.Context, ids []int) (map[int]string, error) {
			found := map[int]string{}
			var id int
			var text string
			result, _ := read(corral.PerKey(ctx), ids)
			_, err := pgx.ForEachRow(result, []any{&id, &text}, func() error {
				found[id] = text
				return nil
			})
			return found, err
		},
	})
	w.ok(err)
	n.sync() // for earlier writes
	before, err := cache.GetMany(w.Context(), ids, nil)
	w.ok(err)
	w.exec(write)
	n.sync()
	after, err := cache.GetMany(w.Context(), ids, nil)
	w.ok(err)
	same := slices.DeleteFunc(slices.Clone(ids), func(id int) bool { return before[id] != after[id] })
	return len(ids) - len(same), int(cache.Stats().Loads) - len(ids)
}

// testUnrelatedUpdates has default options. Readers and writers use different rows of the same tables.
func testUnrelatedUpdates(w *world, n *node) {
	const keys, updates = 5, 200
	lookups := map[string]string{
		"primary-key": "select * from users where id = $1",
		"foreign-key": "select * from orders where user_id = $1",
		"join":        buyerSQL,
	}
	caches := map[string]*corral.Cache[int, string]{}
	for name, sql := range lookups {
		cache, err := corral.New(corral.Options[int, string]{
			Group: n.group, Name: name, TTL: time.Hour,
			Load: func(ctx context.Context, id int) (string, error) { return runQuery(ctx, n.db, sql, id) },
		})
		w.ok(err)
		caches[name] = cache
	}

	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for i := range updates {
		<-tick.C
		write := "update users set kind = kind + 1 where id = $1"
		if i%2 == 0 {
			write = "update orders set total = total + 1 where id = $1"
		}
		w.exec(write, 400+i)
		for _, cache := range caches {
			_, err := cache.Get(w.Context(), 1+i%keys, nil)
			w.ok(err)
		}
	}
	for name, cache := range caches {
		again := int(cache.Stats().Loads) - keys
		w.Logf("by %s: %d loads in %d reads, after each key's first", name, again, updates-keys)
		if again*100 > updates-keys {
			w.Errorf("by %s, under 99%% of reads hit", name)
		}
	}
}
