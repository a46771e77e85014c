package pgtest

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
)

const items = `
	create table items (order_id int, line int, name text, primary key (order_id, line));
	insert into items select i, 1, 'item' from generate_series(1, 9) i;
	create index on orders (user_id);`

const buyerSQL = "select name from orders o join users u on u.id = o.user_id where o.id = $1"

// renameBuyer changes the answer for order 1, and not for order 2.
const renameBuyer = "update users set name = name || '+' where id = 2"

func TestATracedQueryDependsOnTheRowsThatItReads(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+items+partitioned+`
		create view sums as select user_id, sum(total) from orders group by user_id;
		create view recent as select * from events;
		create table animals (id int primary key);
		create table cats (primary key (id)) inherits (animals);
		create table crowd (id int primary key, team int, user_id int);
		create index on crowd (team);
		insert into crowd select i, 1, i from generate_series(1, 100) i;`)
	w.setup()

	// Order 1 is user 2's, and order 2 is user 3's.
	var changes []change
	for _, c := range []struct {
		name, query, write string
		takes, keeps       any
	}{
		{"a join from a list", "select total from users u join orders on user_id = u.id where email = $1",
			"update orders set total = 1 where id = 1", "2@example.com", "3@example.com"},
		{"a join to a key", buyerSQL, "update users set name = 'a' where id = 2", 1, 2},
		{"two joins", `select i.name from users u join orders o on user_id = u.id left join items i on order_id = o.id
			where u.id = $1`, "insert into items values (1, 2, 'more')", 2, 3},
		{"a join from a row that is not there", buyerSQL, "insert into orders values (10, 9, 0)", 10, 11},
		{"which it then follows", buyerSQL, "update users set name = 'b' where id = 9", 10, 2},
		{"a view that aggregates", "select * from sums where user_id = $1", "update orders set total = 2 where id = 1", 2, 3},
		{"subqueries for values", `select (select count(*) from events where user_id = $1),
			(select sum(total) from orders where user_id = $1)`, "update orders set total = 3 where id = 1", 2, 3},
		{"a subquery for each row", `select (select count(*) from items where order_id = o.id) from orders o
			where user_id = $1`, "delete from items where order_id = 1", 2, 3},
		{"not exists", "select id from orders where user_id = $1 and not exists (select from items where order_id = id)",
			"insert into items values (1, 1)", 2, 3},
		{"in", "select name from users where id in (select user_id from orders where id = $1)",
			"update users set name = 'c' where id = 2", 1, 2},
		{"a schema, and a function in FROM", "select name from public.users, generate_series(1, 2) where id = $1",
			"update users set name = 'twice' where id = 2", 2, 3},
		{"or", "select name from users where id = $1 or id = 8 and name <> ''",
			"update users set name = 'or' where id = 2", 2, 3},
		{"a page of a list", "select * from orders where user_id = any($1) order by total limit 1",
			"update orders set total = 0 where id = 4", []int{2, 7}, []int{3, 7}},
		{"a join from partitions", "select name from events e join users u on u.id = user_id where e.id = $1",
			"update users set name = 'd' where id = 2", 11, 21},
		{"a join to partitions", "select e.id from events e join users u on u.id = user_id where email = $1 order by 1",
			"insert into events values (3, 2)", "2@example.com", "3@example.com"},
		{"a view of partitions", "select * from recent where user_id = $1", "insert into events values (4, 2)", 2, 3},
		{"a table that inherits", "select * from animals where id = $1", "insert into cats values (1)", 1, 2},
		{"a join with too many values", "select name from crowd join users u on u.id = user_id where team = $1",
			"update users set name = 'e' where id = 2", 1, 2},
	} {
		changes = append(changes, change{c.name, c.write, all(traced(c.query, c.takes)), all(traced(c.query, c.keeps))})
	}
	for via := range drivers {
		takes, keeps := query{sql: buyerSQL, args: []any{1}, via: via}, query{sql: buyerSQL, args: []any{2}, via: via}
		changes = append(changes, change{"by " + via, renameBuyer, all(takes), all(keeps)})
	}
	n := w.node(nodeOptions{})
	w.check(n, changes)

	t.Run("GORM's own queries", func(t *testing.T) { testGORM(w.in(t), n) })
	if log := n.log.String(); strings.Contains(log, "level=WARN") {
		t.Error("a warning was logged")
	}
}

func testGORM(w *world, n *node) {
	type Order struct{ ID, UserID, Total int }
	type User struct {
		ID     int
		Orders []Order
	}
	totalOf := func(id int) (total string, loads int64) {
		before := n.loads.Load()
		total, err := n.tryLoader(w.Context(), fmt.Sprint("gorm", id), func(ctx context.Context) (string, error) {
			var u User
			err := n.gorm.WithContext(ctx).Preload("Orders").First(&u, id).Error
			return fmt.Sprint(u.Orders), err
		})
		w.ok(err)
		return total, n.loads.Load() - before
	}
	totalOf(7)
	totalOf(8)
	w.exec("insert into orders values (20, 7, 5)")
	n.sync()
	if got, _ := totalOf(7); got != "[{20 7 5}]" {
		w.Errorf("%s: %s", wrongRead, got)
	}
	if _, loads := totalOf(8); loads > 0 {
		w.Error("a needless load")
	}
}

func TestWhatAPlanHidesOrMisnamesLosesNoChange(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+items+`
		create table config (id int primary key, n int);
		insert into config values (1, 1), (2, 1);
		create function setting() returns int immutable language sql as 'select n from config where id = 1';
		create function is_set(int, int) returns bool immutable language sql as 'select $1 = n from config where id = 1';
		create operator === (function = is_set, leftarg = int, rightarg = int);
		create function extra(users) returns int language plpgsql as 'begin return n from config where id = 1; end';
		create type code as (n int);
		create function decode(code) returns int immutable language sql as 'select n from config where id = 1';
		create cast (code as int) with function decode(code);
		create view limited as select id from users order by id limit setting();
		create view swapped as select * from items "the items" (line, order_id);
		create view chosen as select n from config where id = 2;
		create collation loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		create table aliases (id int primary key, exact text unique, name text collate loose);
		create function plus(int) returns int language sql as 'select $1 + n from config where id = 1';
		create domain short as varchar(3);
		create view shortened as select email::short, name from users;
		create type status as enum ('open');
		create table tickets (id int primary key, status status unique);

		create table first (id int primary key, buyer int) partition by range (id);
		create table second (id int primary key, buyer int) partition by range (id);
		create table first_1 partition of first for values from (0) to (2);
		create table first_2 partition of first default;
		create table second_1 partition of second for values from (0) to (2);
		create table second_2 partition of second default;
		insert into first values (1, 5), (2, 6);
		insert into second values (1, 5), (2, 6);
		create view old_column as select id, buyer from first;
		alter table first rename buyer to old_buyer;
		alter table first add buyer int;
		create index on first (buyer);
		create view old_table as select buyer from second where id = 1;
		alter table second rename to third;
		create table logs (id int primary key) partition by range (id);`)
	w.setup()
	// A prepared statement would itself keep the result of a function that claims to be immutable.
	unprepared := func(sql string) query { return query{sql: sql, via: "exec mode"} }

	w.check(w.node(nodeOptions{}), []change{
		{"functions", "update config set n = 2 where id = 1", all(
			unprepared("select id from users order by id limit setting()"),
			unprepared("select * from (values (setting()), (0)) v"),
			unprepared("select name from users where id = setting()"),
			unprepared("select 1 === 0"),
			unprepared("select u.extra from users u where id = 1"),
			unprepared("select (id).plus from orders where id = 1"),
			unprepared("select g.plus from generate_series(1, 2) g"),
			unprepared("select '(1)'::code::int"),
			unprepared("select * from limited"),
		), nil},
		{"a subquery's result that has a parameter's number", "update users set name = 'new' where id = 3", all(
			traced(`select name, (select 1 from config where id = $1), (select 2 from config where id = $1) from users
				where id = (select user_id from orders where id = $1)`, 2)), nil},
		{"a column of a union", "update users set name = 'new' where id = 1", all(
			traced(`select name from (select user_id from orders where id = $1 union all select n from config where id = $2
				offset 0) x join users u on u.id = x.user_id`, 1, 2),
			traced("select name from users where id in (select $1::int union select n from config where id = $1)", 2),
			traced("select name from (select 2 k union all select 1 offset 0) x left join users u on u.id = k"),
			traced(`select name from config c, lateral (select c.id k union all select c.n offset 0) x
				join users u on u.id = k where c.id = $1`, 2),
		), nil},
		{"columns that an alias renames", "update items set name = 'new' where order_id = 2", all(
			traced("select name from items i (line, order_id) where line = $1", 2),
			traced("select name from swapped where line = $1", 2),
			traced("select name from items "+strings.Repeat("i", 70)+" (line, order_id) where line = $1", 2),
		), nil},
		{"a view from before a partitioned table's column was renamed", "insert into first values (3, 5, 0)",
			all(traced("select id from old_column where buyer = $1", 5)), nil},
		{"and from before the table was", "update users set name = 'new' where id = 5",
			all(traced("select name from old_table o join users u on u.id = o.buyer, third where third.id = $1", 2)), nil},
		{"a subquery that a union's branches share", "update users set name = 'newer' where id = 1", all(
			traced(`select * from (select id, user_id::int from orders union all select id, n from config) x
				where id = $1 and (select name from users u where u.id = x.user_id) <> 'newer'`, 2),
			traced(`select k from (select 2 k from config union all select 1 from config) x
				where exists (select from users where id = k and name <> 'newer' offset 0)`),
		), nil},
		{"the side that an outer join keeps", "insert into users values (10)", all(
			traced("select u.id from users u left join orders o on o.user_id = u.id and o.id = $1", 1),
			traced("select u.id from users u left join orders o on u.id = $1 and o.id = 1", 1),
			traced("select id from users u where not exists (select from orders o where o.user_id = u.id and o.id = $1)", 1),
		), nil},
		{"a condition above a limit or a window", "insert into users values (0)", all(
			traced("select * from (select id from users order by id limit 1) s where id = $1", 1),
			traced("select * from (select id, count(*) over () from users) s where id = $1", 1),
		), nil},
		{"conditions that are no equality", "update users set name = 'other' where id = 4", all(
			traced("select name from users where $1::int is null or id = $1", nil),
			traced("select name from users where not id = $1", 1),
			traced("select name from users where id = $1 or email = '4@example.com'", 1),
			traced("select name from users where id = all($1)", []int{}),
			traced("select name from users where id = $1::float8::int", 4.2),
			traced("select name from users where id = $1", " 4"),
			traced("select name from users where id = any($1)", "{ 4 }"),
			traced("select name from users where email = $1::varchar(13)", "4@example.com and more"),
			traced("select name from users where email::short = $1", "4@e"),
			traced("select name from users where cast(email as public.short) = $1", "4@e"),
			traced("select name from shortened where email = $1", "4@e"),
			traced("select name from users where email = $1::bpchar", "4@example.com  "),
			traced("select name from users where email = $1 collate loose", "4@EXAMPLE.COM"),
		), nil},
		{"a collation that comes from another column", "insert into aliases values (1, 'A', 'A')", all(
			traced("select id from aliases where exact = name and name = $1", "a")), nil},
		{"a collation for an enum", "insert into tickets values (1, 'open')",
			all(traced("select id from tickets where status::text = $1 collate loose", "OPEN")), nil},
		{"a table's first partition", "create table logs_1 partition of logs default; insert into logs values (1)",
			all(traced("select * from logs")), nil},
		{"a view that is replaced", "create or replace view chosen as select total n from orders where id = 9",
			all(traced("select * from chosen")), nil},
		{"and is followed to its new rows", "update orders set total = 0 where id = 9",
			all(traced("select * from chosen")), nil},
	})
}

// A level is written as a word, and stored as a number.
type level int

func (l level) String() string { return fmt.Sprint("level ", int(l)) }

func TestTheTracerTakesArgumentsAsPgxSendsThem(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `
		create type mood as enum ('sad', 'calm');
		create domain code as varchar(9);
		create table things (id smallint primary key, token uuid unique, code code unique, mood mood unique, n int);
		insert into things values (-1, '0000000a-0000-0000-0000-000000000000', 'a "b"', 'sad', 0), (2, null, null, null, 0);`)
	w.setup()
	token := uuid.UUID{3: 10}
	var queries []query
	for condition, values := range map[string][]any{
		"id = $1":                 {-1, int64(-1), "-1", "-01", new(-1), level(-1), sql.NullInt64{Int64: -1, Valid: true}},
		"id = $1::text::bigint":   {"-1"},
		"id = any($1)":            {[]int{-1}, []*int64{new(int64(-1)), nil}, "{-1}"},
		"id in ($1, -1)":          {nil},
		"token = $1":              {token, strings.ToUpper(token.String()), pgtype.UUID{Bytes: token, Valid: true}},
		"token = any($1)":         {[]uuid.UUID{token}, []string{token.String()}},
		"code = $1":               {`a "b"`, []byte(`a "b"`)},
		"code = any($1)":          {[]string{`a "b"`, "NULL"}},
		`code in ($1, 'a "b"')`:   {"x"},
		"mood = $1":               {"sad"},
		"mood = $1::text::mood":   {"sad"},
		"mood = any($1)":          {[]string{"sad"}},
		"mood = 'sad' and $1 = 1": {1},
	} {
		for _, value := range values {
			queries = append(queries, traced(fmt.Sprintf("select n from things where %s /* %T */", condition, value), value))
		}
	}
	n := w.node(nodeOptions{})
	want := func(text string) {
		for _, q := range queries {
			if got := n.get(q); got != text {
				t.Errorf("%s of %v: got %s, want %s", wrongRead, q, got, text)
			}
		}
	}
	want("(0)")
	w.exec("update things set n = 1 where id = -1")
	n.sync()
	want("(1)")

	before := n.loads.Load()
	w.exec("update things set n = 1 where id = 2")
	n.sync()
	want("(1)")
	if loads := n.loads.Load() - before; loads > 0 {
		t.Errorf("another row took %d values", loads)
	}
}

func TestARowThatChangesJustAfterItsProbeTakesTheValue(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop)
	w.setup()
	n := w.node(nodeOptions{})

	// The probe finds user 2, and before the tracer goes on, the order is user 3's.
	var change sync.Once
	conn := n.dialWatched(func(sent []byte) {
		if bytes.Contains(sent, []byte("from only public.orders")) {
			change.Do(func() {
				w.awaitRows("select 1 from pg_stat_activity where state = 'idle' and query like '%from only public.orders%'")
				w.exec("update orders set user_id = 3 where id = 1")
				n.sync()
			})
		}
	})
	load := loaderOf(conn, buyerSQL, 1)
	n.wantLoaded("buyer", load, `("user 3")`)
	w.exec("update users set name = 'new' where id = 3")
	n.sync()
	n.wantLoaded("buyer", load, "(new)")
}

func TestALockOnAPartitionThatAQueryPrunesDoesNotStopIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+partitioned)
	w.setup()
	n := w.node(nodeOptions{})
	const sql = "select name from events e join users u on u.id = user_id where user_id = $1 and e.id >= 10"
	const joined = "select e.id from events e join orders o on o.id = e.id where e.user_id = $1 and e.id >= 10"
	n.keep(query{sql: joined, args: []any{2}, via: "exec mode"})

	w.begin("lock events_1")
	n.wantRight(query{sql: sql, args: []any{3}, via: "exec mode"}, query{sql: joined, args: []any{3}, via: "exec mode"})
	w.wantText(n.log.String(), "lock timeout")
}
