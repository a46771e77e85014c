package pgtest

import (
	"errors"
	"testing"

	"github.com/corral/corral/internal/testserver"
)

const partitioned = `
	create table events (id int primary key, user_id int) partition by range (id);
	create index on events (user_id);
	create table events_1 partition of events for values from (0) to (10);
	create table events_2 partition of events for values from (10) to (20);
	create table events_3 partition of events for values from (20) to (30);
	insert into events values (1, 1), (11, 2), (21, 3);`

func TestDDLTakesTheValuesThatItChanges(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+partitioned+`
		create type mood as enum ('sad');
		create table moods (id int primary key, m mood);
		insert into moods values (1, 'sad');
		create schema postgres; -- which is first in that role's search_path
		create table detached (id int primary key, user_id int);
		insert into detached values (41, 4);`)
	w.setup("users", "orders", "events", "public.moods")
	eventsOf := func(id int) query { return lookup("events", "user_id", id) }

	w.check(w.node(nodeOptions{}), []change{
		{"a new column", "alter table users add age int default 1", all(user(1)), nil},
		{"a rewrite", "alter table users alter age type int using age + 1", all(user(1)), nil},
		{"as a replica", "begin; set local session_replication_role = replica; alter table users drop age; commit",
			all(user(1)), nil},
		{"a label of an enum", "alter type mood rename value 'sad' to 'calm'", all(lookup("moods", "id", 1)), nil},
		{"a column that goes with its type", "drop type mood cascade", all(lookup("moods", "id", 1)), nil},
		{"a partition that is detached", "alter table events detach partition events_1", all(eventsOf(1)), nil},
		{"a partition that is dropped", "drop table events_2", all(eventsOf(2)), nil},
		{"a partition that is attached", "alter table events attach partition detached for values from (40) to (50)",
			all(eventsOf(4)), nil},
		{"a new partition", `create table events_5 partition of events for values from (50) to (60);
			insert into events values (51, 5)`, all(eventsOf(5)), nil},
		{"whose rows are followed as precisely", "update events set user_id = 6 where id = 51",
			all(eventsOf(5), eventsOf(6)), all(eventsOf(3))},
		{"columns that swap names", `alter table orders rename user_id to x; alter table orders rename total to user_id;
			alter table orders rename x to total`, all(ordersOf(1)), nil},
		{"and are followed by the new ones", "update orders set user_id = 1", all(ordersOf(1)), nil},
		{"a new index", "create index on orders (user_id); update orders set user_id = 2 where id = 1",
			all(ordersOf(2)), nil},
		{"which makes its column precise", "update orders set user_id = 3 where id = 2",
			all(ordersOf(3)), all(ordersOf(4))},
		{"a table that takes another's place", "create table postgres.users (id int)", all(user(1)), nil},
	})
}

func TestDDLThatChangesNoValueTakesNone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+partitioned+`create materialized view totals as select 1 id, sum(total) from orders;
		create unique index on totals (id);`)
	w.setup("users", "orders")
	n := w.node(nodeOptions{})
	var changes []change
	for _, sql := range []string{
		"create temp table t (id serial, n int default 1); create index on t (n); alter table t drop n; drop table t",
		"create temp table users on commit drop as table users",
		"create temp view v as select 1; drop view v",
		"refresh materialized view totals",
		"refresh materialized view concurrently totals",
		"create table if not exists users (id int); drop table if exists nothing",
		"create table staging (id serial primary key, body text); alter table staging add n int",
		"create index concurrently on staging (n)",
		"drop index staging_n_idx",
		"drop table staging",
		"create table events_4 partition of events for values from (30) to (40)",
		"alter table events detach partition events_1 concurrently",
		"drop table events_2",
		"create materialized view m as select 1; drop materialized view m",
		"comment on table users is 'people'",
		"vacuum (full, analyze) users",
		"reindex table users",
		"select pg_logical_emit_message(true, 'corral_other', 'ddl'), pg_logical_emit_message(false, 'corral_shop', 'x')",
	} {
		changes = append(changes, change{name: sql, sql: sql, keeps: all(user(1), scan("orders"))})
	}
	w.check(n, changes)

	n.keep(user(1))
	w.setup("users", "orders")
	n.sync()
	n.wantKept(user(1))
}

func TestDDLThatNoTriggerReportsIsAGap(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+partitioned)
	w.setup()
	n := w.node(nodeOptions{})
	w.check(n, []change{{"while they were disabled", `
		alter event trigger corral_shop_end disable;
		alter table users add age int;
		alter event trigger corral_shop_end enable always`, all(user(1)), nil}})

	// A concurrent DETACH hides the rows, and then waits for this transaction.
	n.keep(scan("events"))
	reader := w.begin("select from events")
	detached := make(chan error)
	go func() {
		_, err := w.db.Exec(t.Context(), "alter table events detach partition events_1 concurrently")
		detached <- err
	}()
	testserver.Await(t, "the rows to go", func() bool { return w.text("select id from events where id = 1") == notFound })
	n.sync()
	n.wantRight(scan("events"))
	w.ok(reader.Commit(t.Context()))
	w.ok(<-detached)
}

func TestAnIndexThatIsBeingBuiltOrDroppedLosesNoChange(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop)
	w.setup()
	n := w.node(nodeOptions{})
	byTotal := lookup("orders", "total", 7)

	// Each command commits its first step, and then waits for the open transaction.
	during := func(command, hasBegun string, do func()) {
		open := w.begin("lock orders in row exclusive mode")
		done := make(chan error)
		go func() {
			_, err := w.db.Exec(t.Context(), command)
			done <- err
		}()
		testserver.Await(t, command, func() bool { return w.text(hasBegun) != notFound })
		do()
		w.ok(open.Commit(t.Context()))
		w.ok(<-done)
		n.sync()
	}
	const isInvalid = "select 1 from pg_index where not indisvalid"
	during("create index concurrently by_total on orders (total)", isInvalid, func() {
		n.keep(byTotal)
		w.exec("update orders set total = 7 where id = 1")
		n.sync()
		n.wantRight(byTotal)
	})

	n.keep(byTotal)
	during("drop index concurrently by_total", isInvalid, func() {
		w.ok(n.Close())
		n = w.node(nodeOptions{})
		w.exec("update orders set total = 7 where id = 2")
		n.sync()
		n.wantRight(byTotal)
	})
}

func TestAColumnThatStartsOrStopsBeingIndexedByAnotherWayLosesNoChange(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop)
	w.setup("orders")
	first := w.node(nodeOptions{})
	second := w.node(nodeOptions{})

	if _, err := w.db.Exec(t.Context(), "create unique index concurrently by_total on orders (total)"); err == nil {
		t.Fatal("the totals were unique")
	}
	w.exec("update orders set total = id")
	w.exec("reindex index concurrently by_total")
	second.sync()
	w.check(second, []change{{"a failed index that REINDEX finishes", "update orders set total = 77 where id = 1",
		all(lookup("orders", "total", 1)), all(lookup("orders", "total", 2))}})

	w.exec("alter table users drop constraint users_pkey cascade")
	w.ok(first.Close())
	second.sync()
	w.check(second, []change{{"a foreign key that goes with another table's key, and then a new leader",
		"update orders set total = 78 where id = 1", all(ordersOf(2)), nil}})
}

func TestDDLIsReportedUnderASnapshotFromBeforeItsTableWasPublished(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop)
	w.setup("users")
	migration := w.begin("set transaction isolation level repeatable read; select 1")
	w.setup("orders")
	n := w.node(nodeOptions{})
	n.keep(ordersOf(1))
	_, err := migration.Exec(t.Context(), "alter table orders add note text default 'new'")
	w.ok(err)
	w.ok(migration.Commit(t.Context()))
	n.sync()
	n.wantRight(ordersOf(1))
}

func TestPartOfTheLogThatCannotBeReadIsAGap(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+"create table emptied (id int primary key); alter table emptied replica identity full")
	w.setup()
	n := w.node(nodeOptions{})
	n.keep(user(1))
	w.ok(n.Close())

	// As by pg_restore --clean. Before PostgreSQL 18, the server fails at a row that changed in between.
	w.exec("drop publication corral_shop")
	w.exec("update users set name = 'meanwhile'")
	w.exec("create publication corral_shop for table users, emptied")
	if w.version() >= 18 {
		w.setup() // for its option
	}
	n = w.node(nodeOptions{})
	n.wantRight(user(1))

	w.exec("alter table emptied drop id")
	n.sync()
	w.check(n, []change{{"a row with no columns, which pglogrepl refuses",
		"insert into emptied default values; update users set name = 'after'", all(user(1)), nil}})
}

func TestSyncWaitsForDDLThatANewLeadersCatalogAlreadyShows(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+`create index by_total on orders (total);
		create table bulk (id int primary key);
		create role plain login;`)
	w.setup()
	leader := w.node(nodeOptions{})
	follower := w.node(nodeOptions{url: w.as("plain")}) // which cannot lead
	byTotal := lookup("orders", "total", 7)
	follower.keep(byTotal)
	w.ok(leader.Close())

	w.exec("update orders set total = 7 where id = 1")
	const nextXID = "select pg_snapshot_xmax(pg_current_snapshot())"
	before := w.text(nextXID)
	type answer struct {
		text string
		err  error
	}
	read := make(chan answer, 1)
	go func() {
		err := follower.Sync(t.Context())
		text, getErr := follower.tryGet(t.Context(), byTotal)
		read <- answer{text, errors.Join(err, getErr)}
	}()
	testserver.Await(t, "Sync's mark", func() bool { return w.text(nextXID) != before })
	w.exec("insert into bulk select generate_series(1, 20000)") // which keeps the DDL out of the mark's batch
	w.exec("drop index by_total")

	w.node(nodeOptions{})
	got := <-read
	w.ok(got.err)
	if got.text == notFound {
		t.Errorf("%s of %v", wrongRead, byTotal)
	}
}
