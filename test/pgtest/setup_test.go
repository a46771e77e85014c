package pgtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/corralpg/admin"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/memstore"
)

const published = "select tablename from pg_publication_tables where pubname = 'corral_shop'"

func (w *world) wantAnswer(sql, want string) {
	w.Helper()
	if got := w.text(sql); got != want {
		w.Errorf("%s: got %s, want %s", sql, got, want)
	}
}

// wantWritable updates and deletes in every table. PostgreSQL checks the identity even if no row matches.
func (w *world) wantWritable() {
	w.Helper()
	w.exec(`do $$ declare t regclass; begin
		for t in select oid from pg_class where relkind = 'r' and oid >= 16384 loop
			execute format('update %1$s set id = id; delete from %1$s where false', t);
		end loop; end $$`)
}

func (w *world) version() (major int) {
	w.ok(w.db.QueryRow(w.Context(), "select current_setting('server_version_num')::int / 10000").Scan(&major))
	return major
}

func TestSetupSkipsAndNamesTheTablesWhoseWritesWouldFail(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `
		create table plain (id int primary key);
		create table keyless (id int);
		create table keyless_full (id int);
		alter table keyless_full replica identity full;
		create table deferred (id int primary key deferrable);
		create table nothing (id int primary key);
		alter table nothing replica identity nothing;
		create unlogged table unlogged (id int primary key);
		create table parent (id int) partition by list (id);
		create table child partition of parent default;
		create table base (id int primary key);
		create table heir () inherits (base);
		create table generated (id int primary key, n int unique, twice int generated always as (2 * id) stored);
		create table generated_full (id int, twice int generated always as (2 * id) stored);
		alter table generated_full replica identity full;
		create table shared (id int primary key, n int not null unique, secret text);
		create publication other for table shared (id, n);`)

	output := w.setup()
	w.wantWritable()
	w.wantAnswer(published, "(base) (generated) (generated_full) (keyless_full) (plain) (shared)")
	w.wantText(output, "Skipped public.keyless: UPDATE and DELETE would fail",
		"ALTER TABLE public.child REPLICA IDENTITY FULL;",
		"Skipped public.deferred", "Skipped public.nothing", "Skipped public.heir", "public.unlogged: it is unlogged",
		`public.shared is imprecise by "n", and another publication`, "public.generated is imprecise")

	for table, want := range map[string]string{
		"keyless": "skipped public.keyless: UPDATE and DELETE would fail",
		"Nowhere": "there is no table Nowhere",
	} {
		_, err := w.admin(admin.Setup, admin.Options{Tables: []string{table}, Apply: true})
		w.wantText(fmt.Sprint(err), want)
	}
}

func TestAMigrationCannotMakeAPublishedTablesWritesFail(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `
		create role owner;
		grant create on schema public to owner;
		set role owner;
		create table a (id int primary key);
		create table b (id int not null);
		create unique index b_id on b (id);
		alter table b replica identity using index b_id;
		create table c (id int primary key, n int unique);
		create table parent (id int) partition by list (id);
		create table parent_1 partition of parent (primary key (id)) for values in (1);
		create table keyed (id int primary key) partition by hash (id);
		create table keyed_0 partition of keyed for values with (modulus 2, remainder 0);
		create table keyed_1 partition of keyed for values with (modulus 2, remainder 1);
		create table shared (id int primary key, n int, secret text);
		create table later (id int primary key, n int unique);
		create table moved (id int);
		alter table moved replica identity full;
		reset role;
		create publication other for table shared (id, n);`)
	w.setup()
	migrations := []string{
		"alter table shared drop constraint shared_pkey; alter table shared add primary key (id, n)",
		"reset role; create publication by_columns for table later (id)",
		"create table above (id int) partition by list (id); alter table above attach partition moved default",
		"alter table a drop constraint a_pkey",
		"alter table a replica identity nothing",
		"drop index b_id",
		"create table parent_2 partition of parent for values in (2)",
		"create table parent_3 (id int); alter table parent attach partition parent_3 for values in (3)",
		"alter table keyed drop constraint keyed_pkey",
	}
	want := "(a) (b) (c) (keyed_0) (keyed_1) (later) (moved) (parent_1) (parent_2) (parent_3)"
	if w.version() >= 18 {
		migrations = append(migrations,
			"alter table c add stored int generated always as (id) stored",
			"alter table c add v int generated always as (id) virtual",
			"alter table keyed add v int generated always as (id) virtual",
			"alter table above add v int generated always as (id) virtual",
			"alter table later drop n; reset role; drop publication by_columns; alter table later replica identity full",
			"reset role; create publication plain for table later; alter table later add s int generated always as (id) stored")
		want = strings.Replace(want, "(keyed_0) (keyed_1) (later) (moved)", "(later)", 1)
	}
	for _, sql := range migrations {
		w.exec("set local role owner;" + sql)
		w.wantWritable()
	}
	w.wantAnswer(published, want)
}

func TestAMigrationSucceedsWhereTheTriggerCannotSetAnIdentity(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+partitioned+`create role dba login superuser;
		create table log (id int, user_id bigint) partition by list (id);`)
	_, err := w.admin(admin.Setup, admin.Options{URL: w.as("dba"), Apply: true})
	w.ok(err)

	// A table with checks pending cannot be altered.
	w.exec(`create table log_1 (id int, user_id bigint references users deferrable initially deferred);
		insert into log_1 values (1, 1);
		alter table log attach partition log_1 for values in (1)`)
	w.exec("alter role dba nosuperuser")
	w.exec("create table events_4 partition of events for values from (30) to (40)")
	w.wantWritable()
	w.wantAnswer(published, "(events_1) (events_2) (events_3) (events_4) (orders) (users)")
}

func TestADatabaseThatIsNotUTF8IsFollowedWhateverTheURLAsksFor(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.exec("create database old encoding 'WIN1252' locale 'C' template template0")
	const forAPooler = "&default_query_exec_mode=simple_protocol&statement_cache_capacity=0"
	w.connect(strings.Replace(w.url, "/postgres?", "/old?", 1) + "&client_encoding=UTF8" + forAPooler)
	w.exec(`create table café (id int primary key, clé int unique, name text unique)`)
	w.setup()
	w.check(w.node(nodeOptions{}), []change{
		{"names and texts", "insert into café values (1, 1, 'é')",
			all(lookup("café", "clé", 1), lookup("café", "name", "é")), all(lookup("café", "id", 2))},
		{"a byte that is no character", `insert into café values (3, 3, convert_from('\x81', 'WIN1252'));
			update café set clé = 4 where id = 1`, all(lookup("café", "id", 1)), all(lookup("café", "id", 2))},
	})
}

func TestSetupMakesTablesPreciseWhereThatIsCheapAndOtherwiseSaysHow(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+`
		create table simple (id int primary key, name text);
		create table posts (id int primary key, user_id bigint not null references users, body text, editor int unique);
		insert into posts select 1, 1, string_agg(md5(i::text), '') from generate_series(1, 500) i;
		create table mostly_small (id int primary key, body text, n int unique);
		insert into mostly_small select id, body from posts union all select generate_series(2, 5000), '';`)
	output := w.setup()
	w.wantAnswer("select relname from pg_class where relreplident = 'f'", "(mostly_small) (orders) (users)")
	w.wantText(output, `public.posts is imprecise by "editor", "user_id", and it has large values`,
		"Tables followed: 5, of which imprecise: 1. Skipped: 0.")
	n := w.node(nodeOptions{})
	n.get(lookup("posts", "user_id", 1))
	n.awaitLog("public.posts.user_id: any UPDATE or DELETE takes them")
	w.ok(n.Close())
	w.awaitFreeSlots()

	status, err := w.admin(admin.Status, admin.Options{})
	w.ok(err)
	w.wantText(status, "followed by   nobody", "5 of 5 are followed", "imprecise     public.posts")
	_, advice, _ := strings.Cut(status, "NOT NULL:\n")
	for statement := range strings.Lines(advice) {
		w.exec(statement)
	}
	w.exec("create table late (id int primary key)")
	w.node(nodeOptions{})
	status, err = w.admin(admin.Status, admin.Options{URL: w.as("feed")})
	w.ok(err)
	w.wantText(status, "of 1024 MB at most", "missing       public.late: it is not published",
		`imprecise by "editor", and`)
	if strings.Contains(status, "user_id") || strings.Contains(status, "nobody") {
		t.Errorf("after the advice, and with a feed:\n%s", status)
	}
}

// The printed SQL is run by psql, whose comments end at a line break.
func TestNamesStayNamesInThePrintedSQL(t *testing.T) {
	t.Parallel()
	const odd = "\"a\"\"; drop table users; --\n drop table users; \\q $$ %s\""
	w := newWorld(t, shop+`
		create table `+odd+` (id int primary key, `+odd+` int unique);
		create schema `+odd+`;
		create table `+odd+`.`+odd+` (id int);`)
	w.group = "'; drop table users; -- Ünïcode and\na name that is too long for PostgreSQL to keep in one piece"
	const objects = "select oid from pg_publication union all select oid from pg_event_trigger " +
		"union all select datoid from pg_replication_slots union all select oid from pg_namespace where nspname ~ 'corral'"

	printed, err := w.admin(admin.Setup, admin.Options{})
	w.ok(err)
	w.wantAnswer(objects, notFound)
	w.psql(printed)

	n := w.node(nodeOptions{})
	w.check(n, []change{{"is followed", "insert into public." + odd + " values (1, 1)",
		all(lookup("public."+odd, odd, 1)), all(lookup("public."+odd, odd, 2), user(1))}})
	if again := w.setup(); strings.Contains(again, "BEGIN") || strings.Contains(again, "SELECT") {
		t.Errorf("a second setup did:\n%s", again)
	}

	_, err = w.admin(admin.Remove, admin.Options{Apply: true})
	w.wantText(fmt.Sprint(err), "is following the slot")
	n.sync()
	w.ok(n.Close())
	w.awaitFreeSlots()
	printed, err = w.admin(admin.Remove, admin.Options{})
	w.ok(err)
	w.psql(printed)
	w.wantAnswer(objects, notFound)
	w.wantWritable()
	again, err := w.admin(admin.Remove, admin.Options{Apply: true})
	w.ok(err)
	w.wantText(again, "has nothing of the group")
}

// psql runs a script as a user would.
func (w *world) psql(script string) {
	w.Helper()
	file := filepath.Join(w.TempDir(), "script.sql")
	w.ok(os.WriteFile(file, []byte(script), 0o600))
	testserver.Run(w, testserver.Program(w, "psql"), "-X", "-v", "ON_ERROR_STOP=1", "-f", file, w.url)
}

func (w *world) awaitFreeSlots() {
	w.Helper()
	testserver.Await(w, "the slots to be free", func() bool {
		return w.text("select 1 from pg_replication_slots where active") == notFound
	})
}

func TestSetupWaitsForATablesWritersAndHoldsUpNoOthers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `create table first (id int primary key);
		create table late (id int primary key, n int);
		insert into late values (1, 0), (2, 0);`)
	w.setup("first")
	n := w.node(nodeOptions{})
	writer := w.begin("update late set n = 1 where id = 1")

	var setup sync.WaitGroup
	var err error
	ended, end := context.WithCancel(t.Context())
	setup.Go(func() {
		defer end()
		_, err = w.admin(admin.Setup, admin.Options{Apply: true})
	})
	testserver.Await(t, "setup to wait", func() bool {
		return w.text("select 1 from pg_locks where not granted") != notFound || ended.Err() != nil
	})
	if ended.Err() == nil {
		w.exec("update late set n = 1 where id = 2") // which would queue behind a lock that had no timeout
	}
	n.sync()
	n.get(lookup("late", "id", 1))

	w.ok(writer.Commit(t.Context()))
	setup.Wait()
	w.ok(err)
	n.sync()
	n.wantRight(lookup("late", "id", 1))
}

func TestSetupNamesATableThatItCannotLock(t *testing.T) {
	t.Parallel()
	testserver.Long(t)
	w := newWorld(t, shop)
	w.setup("users")
	w.begin("update orders set total = 1")
	_, err := w.admin(admin.Setup, admin.Options{Apply: true})
	w.wantText(fmt.Sprint(err), "skipped public.orders: a long transaction")
}

func TestGroupsAndDatabasesAreIndependent(t *testing.T) {
	t.Parallel()
	first := newWorld(t, shop)
	first.exec("create database second")
	sameName := first.in(t)
	sameName.memory = memstore.New()
	sameName.connect(strings.Replace(first.url, "/postgres?", "/second?", 1))
	sameName.exec(shop)
	sameDatabase := first.in(t)
	sameDatabase.group = "Shop"

	var nodes []*node
	for _, w := range []*world{first, sameName, sameDatabase} {
		w.setup()
		nodes = append(nodes, w.node(nodeOptions{}))
	}
	update := func(nodes ...*node) {
		for _, n := range nodes {
			n.sync()
			n.keep(user(1), user(2))
			n.w.exec("update users set name = name || '!' where id = 1")
			n.sync()
			n.wantRight(user(1))
			n.wantKept(user(2))
		}
	}
	update(nodes...)

	first.ok(nodes[2].Close())
	testserver.Await(t, "its slot to be free", func() bool {
		return first.text("select count(*) from pg_replication_slots where active") == "(2)"
	})
	_, err := sameDatabase.admin(admin.Remove, admin.Options{Apply: true})
	first.ok(err)
	update(nodes[:2]...)
}

// wantCause waits until the node's log, its Stats and its Sync all have the parts.
func (n *node) wantCause(parts ...string) {
	n.w.Helper()
	var cause string
	testserver.Await(n.w, "Stats to say "+parts[0], func() bool {
		cause = fmt.Sprint(n.Stats().Err)
		return strings.Contains(cause, parts[0])
	})
	n.w.wantText(cause, parts...)
	n.awaitLog("cannot follow the database")

	ctx, cancel := context.WithTimeout(n.w.Context(), 100*time.Millisecond)
	defer cancel()
	err := n.Sync(ctx)
	if !errors.Is(err, context.DeadlineExceeded) {
		n.w.Errorf("Sync returned %v", err)
	}
	n.w.wantText(fmt.Sprint(err), parts...)
}

func TestABadSettingIsNamedWithItsCure(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop, "-c", "wal_level=replica", "-c", "max_slot_wal_keep_size=-1", "-c", "max_replication_slots=0",
		"-c", "synchronous_standby_names=*", "-c", "synchronous_commit=local")
	for _, apply := range []bool{false, true} {
		_, err := w.admin(admin.Setup, admin.Options{Apply: apply})
		w.wantText(fmt.Sprint(err), "ALTER SYSTEM SET wal_level = logical", "ALTER SYSTEM SET max_slot_wal_keep_size",
			"raise max_replication_slots", "list the standbys by name")
	}
	w.wantAnswer("select 1 from pg_publication", notFound)
	w.start(nodeOptions{}).wantCause("wal_level is replica", "synchronous_standby_names")
}

func TestABadSetUpIsNamedWithItsCure(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+"create role plain login;")
	quick := func(url string) *node { return w.start(nodeOptions{url: url, maxLag: time.Second}) }
	wantStatus := func(url string, parts ...string) {
		t.Helper()
		_, err := w.admin(admin.Status, admin.Options{URL: url})
		w.wantText(fmt.Sprint(err), parts...)
	}

	const cure = `run corral pg setup --group "shop" --apply`
	n := quick("")
	n.wantCause("there is no replication slot corral_shop_", cure)
	wantStatus("", "there is no replication slot", cure)
	_, err := w.admin(admin.Setup, admin.Options{URL: w.as("plain"), Apply: true})
	w.wantText(fmt.Sprint(err), "permission denied", "use a superuser's URL")
	w.setup()
	n.sync()

	for sql, cause := range map[string]string{
		"drop event trigger corral_shop_drop":                    "event triggers",
		"alter publication corral_shop set (publish = 'insert')": "leaves out some kinds of change",
	} {
		w.exec(sql)
		n.wantCause(cause, cure)
		wantStatus("", cause, cure)
		w.setup()
		n.sync()
	}
	w.ok(n.Close())

	n = quick(w.as("plain"))
	n.wantCause(`run ALTER ROLE "plain" REPLICATION`)
	w.ok(n.Close())

	pooler := w.pg.PgBouncer("postgres").URL()
	quick(pooler).wantCause("connection pooler", "give PostgreSQL's own address")
	wantStatus(pooler, "connection pooler")

	w.exec("create schema corral_taken authorization plain")
	_, err = w.admin(admin.Setup, admin.Options{Group: "taken", Apply: true})
	w.wantText(fmt.Sprint(err), `the schema corral_taken belongs to "plain"`)
}

func TestAFeedWarnsOfASlotWithNoLimitAndFollowsIt(t *testing.T) {
	t.Parallel()
	pg := testserver.StartPostgres(t, "-c", "wal_level=logical")
	w := &world{T: t, pg: pg, group: "shop", memory: memstore.New()}
	w.connect(pg.URL())
	limit := func(size string) {
		w.exec("alter system set max_slot_wal_keep_size = '" + size + "'")
		w.exec("select pg_reload_conf()")
		testserver.Await(t, "the setting", func() bool {
			return w.text("select current_setting('max_slot_wal_keep_size')") == "("+size+")"
		})
	}
	limit("1GB")
	w.setup()
	limit("-1")
	w.node(nodeOptions{url: w.url}).awaitLog("ALTER SYSTEM SET max_slot_wal_keep_size")
}
