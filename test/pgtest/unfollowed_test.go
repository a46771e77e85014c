package pgtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/corral/corral/corralpg"
	"github.com/corral/corral/corralpg/admin"
	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/internal/testserver"
)

func TestAQueryThatCannotBeFollowedGoesOnAnyChangeAndIsNamedOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+`
		create materialized view totals as select sum(total) from orders;
		create table keyless (id int);
		create function one() returns int language sql as 'select 1';`)
	w.setup()
	n := w.node(nodeOptions{})

	causes := map[string]string{
		"select * from totals":                             "public.totals: it is a materialized view",
		"select * from keyless":                            "public.keyless: it is not published",
		"select count(*) from pg_class":                    "pg_catalog.pg_class: it is a system table",
		"select one() where 'hunter2' <> $$hunter2$$":      "it may call the function public.one",
		"select * from users where id = 1 for share":       "it locks rows",
		"insert into keyless values (1)":                   "it may write",
		"with x as (delete from keyless) select 1":         "public.keyless: it is not published",
		"select * from nowhere":                            `relation \"nowhere\" does not exist`,
		"select * from users where id = 'hunter2'":         "SQLSTATE 22P02",
		"select * from users 'hunter2'":                    "SQLSTATE 42601",
		"select 1; select pg_current_wal_lsn() -- hunter2": "pg_catalog.pg_current_wal_lsn",
	}
	readAll := func() (loads int) {
		for sql := range causes {
			loads += n.wantLoaded(sql, func(ctx context.Context) (string, error) {
				_, _ = n.db.Exec(ctx, sql) // an error can be a loader's answer too
				return "done", nil
			}, "done")
		}
		return loads
	}
	readAll()
	if loads := readAll(); loads > 0 {
		t.Errorf("%d needless loads", loads)
	}
	w.exec("update orders set total = 0 where id = 9")
	n.sync()
	if loads := readAll(); loads != len(causes) {
		t.Errorf("%d values outlasted a change", len(causes)-loads)
	}

	log := n.log.String()
	for _, cause := range causes {
		w.wantText(log, cause)
	}
	if strings.Count(log, "level=WARN") != len(causes) || strings.Contains(log, "hunter2") {
		t.Error("want one warning for each query, with none of its constants")
	}
	if got := n.Stats().Unfollowed; got != uint64(2*len(causes)) {
		t.Errorf("Unfollowed is %d", got)
	}
}

func TestAnIgnoredQueryGivesItsValueNoDependency(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop)
	w.setup()
	n := w.node(nodeOptions{})
	load := func(ctx context.Context) (string, error) {
		ignoring := corralpg.Ignore(ctx)
		_, writeErr := n.db.Exec(ignoring, "update orders set total = total + 1")
		total, totalErr := runQuery(ignoring, n.db, "select max(total) from orders")
		name, nameErr := n.tryLoader(ignoring, "inner", loaderOf(n.db, "select name from users where id = 1"))
		return total + name, errors.Join(writeErr, totalErr, nameErr)
	}
	n.load("outer", load)
	w.exec("update orders set total = 0")
	n.sync()
	n.wantLoaded("outer", load, `(101)("user 1")`)
	w.exec("update users set name = 'new' where id = 1")
	n.sync()
	n.wantLoaded("outer", load, "(1)(new)")
	if n.log.Count("level=WARN") > 0 {
		t.Error("a warning was logged")
	}
}

func TestAQueryThatLacksItsLoadersContextIsNamed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop)
	w.setup()
	n := w.node(nodeOptions{})
	n.load("key", func(ctx context.Context) (string, error) {
		elsewhere := make(chan error)
		go func() { elsewhere <- n.gorm.Exec("select 'not from the loader'").Error }()
		testserver.Must(t, <-elsewhere)
		testserver.Must(t, n.gorm.Exec("update orders set total = 0").Error)
		var name string
		testserver.Must(t, n.gorm.Table("users").Select("name").Where("id = ?", 1).Scan(&name).Error)
		return runQuery(ctx, n.db, "select total from orders where id = 1")
	})
	w.wantText(n.log.String(), `query="SELECT name FROM \"users\" WHERE id = $1"`, "does not have the loader's context")

	pages, err := httpcache.New(httpcache.Options{Group: n.group, Name: "http"})
	w.ok(err)
	handler := pages.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, seenErr := runQuery(r.Context(), n.db, "select 1")
		if err := errors.Join(seenErr, n.gorm.Exec("select 1 from_handler").Error); err != nil {
			t.Error(err)
		}
	}))
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	w.wantText(n.log.String(), "from_handler")
	if warnings := n.log.Count("level=WARN"); warnings != 2 {
		t.Errorf("%d warnings", warnings)
	}
}

func TestExplainSaysWhatAQueryWouldDependOnAndWhy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+items+"alter table items enable row level security;")
	w.setup("users", "orders")
	explain := func(sql string) (string, error) {
		var out strings.Builder
		err := admin.Explain(t.Context(), &out, admin.Options{URL: w.url, Group: w.group}, sql)
		return out.String(), err
	}
	for sql, want := range map[string]string{
		buyerSQL + ";": "Its values go on a change to:\n  the rows of public.orders o where id = $1\n" +
			"  the rows of public.users u where id = o.user_id\n",
		"select * from orders where total = 1": "any row of public.orders\n    total: it is in no index or foreign key\n",
		"select * from items":                  "Not shared: public.items has row-level security.\n",
		"select * from items limit 1":          "Not followed: public.items: it is not published",
		"delete from orders":                   "Not followed: it may write",
		"select * from nowhere":                `relation "nowhere" does not exist`,
		"selec 1":                              "syntax error",
		"select * from users where name = current_setting('app.name')": "give a session's settings in the URL",
		"select 1; delete from orders":                                 "give one query, and not 2",
	} {
		output, err := explain(sql)
		w.wantText(fmt.Sprint(output, err), want)
	}
	err := admin.Explain(t.Context(), io.Discard, admin.Options{URL: w.url, Group: "shpo"}, "select 1")
	w.wantText(fmt.Sprint(err), "check the group's name")
	if count := w.text("select count(*) from orders"); count != "(9)" {
		t.Errorf("there are %s orders", count)
	}
}
