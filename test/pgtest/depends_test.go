package pgtest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/corral/corral"
)

const shop = `
	create table users (id bigint primary key, email text unique, name text);
	create table orders (id int primary key,
		user_id bigint references users on update cascade on delete cascade, total int);
	insert into users select i, i || '@example.com', 'user ' || i from generate_series(1, 9) i;
	insert into orders select i, i % 3 + 1, 100 from generate_series(1, 9) i;`

func user(id int) query     { return lookup("users", "id", id) }
func ordersOf(id int) query { return lookup("orders", "user_id", id) }

// A change is a write, with the queries whose answers it changes, and others that it must leave in the cache.
type change struct {
	name, sql    string
	takes, keeps []query
}

// check makes each change in turn, and compares the node with the database after Sync.
func (w *world) check(n *node, changes []change) {
	for _, c := range changes {
		n.each(c.name, func(w *world) {
			n.keep(append(c.takes, c.keeps...)...)
			before := map[string]string{}
			for _, q := range c.takes {
				before[q.String()] = n.get(q)
			}
			w.exec(c.sql)
			n.sync()
			n.wantRight(c.takes...)
			n.wantKept(c.keeps...)
			for _, q := range c.takes {
				if w.text(q.sql, q.args...) == before[q.String()] {
					w.Errorf("the test is at fault: %v has not changed", q)
				}
			}
		})
	}
}

func all(queries ...query) []query { return queries }

func TestAValueGoesWhenItsRowsDoAndOnlyThen(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+`
		create table events (id int, day int, user_id int, primary key (id, day)) partition by range (day);
		create table events_1 partition of events for values from (0) to (10);
		create table events_2 (user_id int, day int not null, id int not null);
		alter table events attach partition events_2 for values from (10) to (20);
		create index on events_2 (user_id);
		insert into events values (1, 1, 1), (2, 11, 2), (3, 12, 3);

		create table animals (id int primary key, name text);
		create table cats (primary key (id)) inherits (animals);

		create table old (id int primary key);
		insert into old values (1), (2);
		alter table old add kind int default 7;
		create index on old (kind);`)
	w.setup()
	byEmail := func(email string) query { return lookup("users", "email", email) }
	eventsOf := func(id int) query { return lookup("events", "user_id", id) }

	w.check(w.node(nodeOptions{}), []change{
		{"an update", "update users set name = 'new' where id = 1",
			all(user(1), byEmail("1@example.com"), scan("users")), all(user(2), byEmail("2@example.com"), scan("orders"))},
		{"a row that was not found", "insert into users values (10)", all(user(10)), all(user(11))},
		{"a list that gains a row", "insert into orders values (10, 1, 5)", all(ordersOf(1)), all(ordersOf(2), user(1))},
		{"a row that moves to another list", "update orders set user_id = 2 where id = 10",
			all(ordersOf(1), ordersOf(2)), all(ordersOf(3))},
		{"a row that leaves every list", "update orders set user_id = null where id = 10",
			all(ordersOf(2)), all(ordersOf(1))},
		{"a text that changes", "update users set email = 'né@example.com' where id = 4",
			all(byEmail("4@example.com"), byEmail("né@example.com")), all(byEmail("5@example.com"))},
		{"a key that changes and cascades", "update users set id = 20 where id = 2",
			all(user(2), user(20), ordersOf(2), ordersOf(20)), all(user(1), ordersOf(1))},
		{"a delete that cascades", "delete from users where id = 20", all(user(20), ordersOf(20)), all(ordersOf(1))},
		{"a rollback", "begin; update users set name = 'never'; rollback", nil, all(user(1), scan("users"))},
		{"a savepoint", `begin; update users set name = 'kept' where id = 1;
			savepoint s; delete from users; rollback to s; commit`,
			all(user(1)), all(user(3))},
		{"a write as a replica", `begin; set local session_replication_role = replica;
			update users set name = 'copied' where id = 1; commit`, all(user(1)), all(user(3))},
		{"truncate", "truncate orders", all(ordersOf(1), lookup("orders", "id", 2), scan("orders")), all(user(1))},
		{"a row that moves to another partition", "update events set day = 15 where id = 1",
			all(eventsOf(1), scan("events_1"), lookup("events_2", "id", 1)), all(eventsOf(2))},
		{"truncate of a partition", "truncate events_2", all(eventsOf(2), scan("events")), all(user(1))},
		{"a row in a table that inherits", "insert into cats values (1, 'Tom')",
			all(lookup("animals", "id", 1), scan("animals")), all(lookup("animals", "id", 2))},
		{"a default from after the row", "update old set kind = 8 where id = 1",
			all(lookup("old", "kind", 7), lookup("old", "kind", 8)), all(lookup("old", "kind", 9))},
	})
}

func TestOldValuesThatAreNotInTheLogCountAsAny(t *testing.T) {
	t.Parallel()
	// Digests do not compress, and EXTERNAL with a small target moves even a short key out of its row.
	w := newWorld(t, `
		create function long(seed int, n int) returns text immutable
			return (select string_agg(md5(seed || '.' || i), '') from generate_series(1, n) i);
		create table posts (id int primary key, author int, body text);
		create index on posts (author);
		insert into posts select i, i, long(i, 500) from generate_series(1, 4) i;

		create table keyed (id int not null, author int not null, body text, primary key (id));
		create unique index keyed_identity on keyed (id, author);
		alter table keyed replica identity using index keyed_identity;
		insert into keyed select * from posts;

		create table toasted (key text primary key, n int);
		alter table toasted alter key set storage external;
		insert into toasted values (long(1, 70), 0), (long(2, 70), 0);`)
	w.setup()
	by := func(table string, author int) query { return lookup(table, "author", author) }
	key := func(seed int) query {
		return lookup("toasted", "key", strings.Trim(w.text("select long($1, 70)", seed), "()"))
	}

	w.check(w.node(nodeOptions{}), []change{
		{"an update", "update posts set author = 9 where id = 1",
			all(by("posts", 1), by("posts", 9)), all(lookup("posts", "id", 2))},
		{"a delete", "delete from posts where id = 2", all(by("posts", 2)), all(lookup("posts", "id", 3))},
		{"an insert, which has none", "insert into posts values (5, 3)", all(by("posts", 3)), all(by("posts", 4))},
		{"an identity that has them", "update keyed set author = 9 where id = 1",
			all(by("keyed", 1), by("keyed", 9)), all(by("keyed", 2))},
		{"a long key that stays", "update toasted set n = 1 where key = long(1, 70)", all(key(1)), all(key(2))},
	})
}

type customerID int32

func TestDependsTakesValuesAsPgxDoes(t *testing.T) {
	t.Parallel()
	one := uuid.MustParse("abcdef00-0000-0000-0000-000000000001")
	w := newWorld(t, `
		create extension citext;
		create type mood as enum ('sad', 'glad');
		create domain code as varchar(9);
		create table "My ""Things""" ("Id" smallint primary key, u uuid unique, m mood, c code unique,
			loose citext unique, price numeric unique, padded char(5) unique, plain int, n int default 0);
		create index on "My ""Things""" (m);
		insert into "My ""Things""" values
			(1, '`+one.String()+`', 'sad', 'a', 'Ab', 1.50, 'x', 1), (2, gen_random_uuid(), 'glad', 'b', 'Cd', 2, 'y', 2);`)
	w.setup()
	n := w.node(nodeOptions{})
	const table = `"My ""Things"""`

	for i, c := range []struct {
		column  string
		values  []any
		precise bool
	}{
		{`"Id"`, []any{1}, true},
		{`"Id"`, []any{customerID(1)}, true},
		{`"Id"`, []any{new(uint8(1))}, true},
		{`"Id"`, []any{"+01"}, true},
		{`"Id"`, []any{sql.NullInt64{Int64: 1, Valid: true}}, true},
		{`"Id"`, []any{7, []int64{8, 1}}, true},
		{"U", []any{one}, true},
		{"u", []any{[]uuid.UUID{one}}, true},
		{"u", []any{[16]byte(one)}, true},
		{"u", []any{strings.ToUpper(one.String())}, true},
		{"m", []any{"sad"}, true},
		{"c", []any{[]byte("a")}, true},

		{`"Id"`, nil, false},
		{`"Id"`, []any{nil}, false},
		{`"Id"`, []any{"0x1"}, false},
		{`"Id"`, []any{struct{}{}}, false},
		{"u", []any{"{" + one.String() + "}"}, false},
		{"loose", []any{"aB"}, false},
		{"price", []any{1.5}, false},
		{"padded", []any{"x "}, false},
		{"plain", []any{1}, false},
		{"missing", []any{1}, false},
	} {
		q := query{
			sql:   fmt.Sprintf(`select n, %d from %s where "Id" = 1`, i, table),
			reads: []read{rows("public."+table, c.column, c.values...)},
		}
		n.keep(q)
		w.exec("update " + table + ` set n = n + 1 where "Id" = 2`)
		n.sync()
		if precise := n.wantRight(q) == 0; precise != c.precise {
			t.Errorf("%s = %#v: precise is %v", c.column, c.values, precise)
		}
		w.exec("update " + table + ` set n = n + 1 where "Id" = 1`)
		n.sync()
		n.wantRight(q)
	}
	w.wantText(n.log.String(), "loose: it is not a plain", "plain: it is in no index", "has no column missing")
	if got := n.Stats().Unfollowed; got != 0 {
		t.Errorf("%d reads were not followed", got)
	}
}

func TestANameWithoutASchemaStandsForEachSchemasTable(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+`create schema b;
		create table b.users (like users including all);
		insert into b.users table users;`)
	w.setup()
	unqualified := query{sql: "select * from b.users where id = 1", reads: []read{rows("USERS", "ID", 1)}}
	w.check(w.node(nodeOptions{}), []change{{
		"in the second", "update b.users set name = 'b' where id = 1",
		all(unqualified, lookup("b.users", "id", 1)), all(lookup("public.users", "id", 1)),
	}})
}

func TestWhatCannotBeFollowedGoesOnAnyChangeAndIsNamedOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+`
		create view names as select name from users;
		create materialized view totals as select sum(total) from orders;
		create unlogged table scratch (id int primary key);
		create table keyless (id int);`)
	w.setup()
	w.exec("create table late (id int primary key)")
	n := w.node(nodeOptions{})

	for table, why := range map[string]string{
		"names":       "it is a view",
		"totals":      "it is a materialized view",
		"scratch":     "it is unlogged",
		"keyless":     "it is not published",
		"late":        "it is not published",
		"pg_class":    "it is a system table",
		"nowhere":     "there is no such table",
		"x; select 1": "there is no such table",
	} {
		q := query{sql: "select $1::text", args: []any{table}, reads: []read{rows(table, "id", 1)}}
		n.keep(q)
		w.exec("update orders set total = total + 1 where id = 9")
		n.sync()
		if n.wantRight(q) != 1 {
			t.Errorf("%s outlasted a change", table)
		}
		var named int
		for line := range strings.Lines(n.log.String()) {
			if strings.Contains(line, table) && strings.Contains(line, why) {
				named++
			}
		}
		if named != 1 {
			t.Errorf("%s is named %d times with %q", table, named, why)
		}
	}
	if got := n.Stats().Unfollowed; got != 16 {
		t.Errorf("Unfollowed is %d, want 16", got)
	}

	w.setup()
	n.sync()
	w.check(n, []change{{"once it is published", "insert into late values (1)",
		all(lookup("late", "id", 1)), all(lookup("late", "id", 2))}})
}

func TestWhatCannotBeFollowedIsFreshForMaxLagAtMost(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `create unlogged table scratch (id int primary key)`)
	w.setup()
	const maxLag = 500 * time.Millisecond
	n := w.node(nodeOptions{maxLag: maxLag})
	n.get(scan("scratch"))
	w.exec("insert into scratch values (1)")
	time.Sleep(maxLag)
	n.wantRight(scan("scratch"))
}

func TestDependsMayComeAfterItsQuery(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop)
	w.setup()
	n := w.node(nodeOptions{})
	q := user(1)
	_, err := n.cache.Get(t.Context(), q.String(), func(ctx context.Context, _ string) (string, error) {
		text, err := runQuery(ctx, w.db, q.sql, q.args...)
		if n.loads.Add(1) == 1 {
			_, err = w.db.Exec(ctx, "update users set name = 'meanwhile' where id = 1")
			err = errors.Join(err, n.Sync(ctx))
		}
		n.Depends(ctx, "users", "id", 1)
		return text, err
	})
	w.ok(err)
	n.wantRight(q)
}

func TestALoaderThatTheFeedCannotSeeIsNamedOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop)
	w.setup()
	n := w.node(nodeOptions{})
	const lostContext, outside = "depends on nothing that the group's feed follows", "the cache is lone"
	_, err := n.tryPage(t.Context(), user(1))
	w.ok(err)
	n.Depends(t.Context(), "users", "id", 1)

	lone, err := corral.New(corral.Options[string, string]{Name: "lone", TTL: time.Hour})
	w.ok(err)
	defer lone.Close()
	for _, key := range []string{"first", "second"} {
		_, err = lone.Get(t.Context(), key, func(ctx context.Context, _ string) (string, error) {
			n.Depends(ctx, "users", "id", 1)
			return "", nil
		})
		w.ok(err)
		_, err = n.cache.Get(t.Context(), key, func(context.Context, string) (string, error) {
			n.Depends(t.Context(), "users", "id", 1)
			return "", nil
		})
		w.ok(err)
	}
	n.awaitLog(lostContext)
	if log := n.log.String(); strings.Count(log, "level=WARN") != 2 {
		t.Error("want two warnings")
	}
	w.wantText(n.log.String(), "cache=queries key=first", outside)
}
