package main

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/cmd/corral/internal/storeurl"
	"github.com/corral/corral/corralpg"
	"github.com/corral/corral/internal/testserver"
)

func (e exit) wantExit(tb testing.TB, code int, parts ...string) {
	tb.Helper()
	for _, part := range parts {
		if e.code != code || !strings.Contains(e.stdout+e.stderr, part) {
			tb.Errorf("got %+v, want the status %d and %q", e, code, part)
		}
	}
}

func TestPGSetsUpAFeedWhoseSourcesInspectNames(t *testing.T) {
	t.Parallel()
	pg := testserver.StartPostgres(t, "-c", "wal_level=logical", "-c", "max_slot_wal_keep_size=1GB")
	pg.SQL(`create table users (id int primary key, email text unique); create table "a=b" (id int primary key);
		create table other (id int primary key)`)
	run := func(args ...string) exit {
		return runCorral(t, append(append([]string{"pg"}, args...), "--url", pg.URL(), "--group", "shop")...)
	}
	run("setup").wantExit(t, 0, "ADD TABLE ONLY public.other;")
	run("status").wantExit(t, 1, "which does not exist", `run corral pg setup --group "shop" --apply`)
	run("setup", "--apply", "--table", `users,"a=b"`).wantExit(t, 0, "is set up")

	redis := testserver.Redis(t).URL()
	s, closeStore, err := storeurl.Open(t.Context(), redis)
	testserver.Must(t, err)
	t.Cleanup(func() { _ = closeStore() })
	group, err := corral.NewGroup(corral.GroupOptions{
		Name: "shop", Store: s, StoreTimeout: 10 * time.Second, Logger: slog.New(slog.DiscardHandler),
	})
	testserver.Must(t, err)
	defer group.Close()
	feed, err := corralpg.New(corralpg.Options{Group: group, URL: pg.URL(), MaxLag: time.Minute})
	testserver.Must(t, err)
	defer feed.Close()
	users, err := corral.New(corral.Options[int, int]{
		Group: group, Name: "users", TTL: time.Hour, OriginLag: -1,
		Load: func(ctx context.Context, id int) (int, error) {
			feed.Depends(ctx, "users", "id", id)
			feed.Depends(ctx, "users", "email", "a@example.com")
			feed.Depends(ctx, `"a=b"`, "")
			if id == 2 {
				feed.Depends(ctx, "other", "")
			}
			return id, nil
		},
	})
	testserver.Must(t, err)
	testserver.Must(t, feed.Sync(t.Context()))
	_, err = users.Get(t.Context(), 1, nil)
	testserver.Must(t, err)
	pg.SQL("insert into users values (1)")
	testserver.Must(t, feed.Sync(t.Context()))
	_, err = users.Get(t.Context(), 2, nil)
	testserver.Must(t, err)

	inspect := func(key string) exit {
		return runCorral(t, "inspect", "--store", redis, "--group", "shop", "--name", "users", key)
	}
	inspect("1").wantExit(t, 0, "by source rows public.users.id = 1", `table public."a=b"`,
		"rows public.users.email = a text whose SHA-256 starts", "column public.users.id: any write")
	inspect("2").wantExit(t, 0, "cannot be followed")
	if got := inspect("2").stdout; strings.Contains(got, "fresh for 59m") {
		t.Errorf("a value that lasts MaxLag is shown as lasting its TTL:\n%s", got)
	}
	run("status").wantExit(t, 0, "2 of 3 are followed", "missing       public.other")
	run("remove", "--apply").wantExit(t, 1, "is following the slot")

	feed.Close()
	testserver.Await(t, "the slot to be free", func() bool {
		return pg.SQL("select active from pg_replication_slots") == "f"
	})
	run("remove", "--apply").wantExit(t, 0, "DROP PUBLICATION")
	run("status").wantExit(t, 1, "which does not exist")
}

func TestPGGivesEachProblemALine(t *testing.T) {
	t.Parallel()
	got := runCorral(t, "pg", "setup", "--apply", "--url", testserver.Postgres(t), "--group", "shop")
	got.wantExit(t, 1, "corral: wal_level is replica", "\ncorral: max_slot_wal_keep_size is -1")
}

func TestPGHidesThePassword(t *testing.T) {
	t.Parallel()
	addr := testserver.FreeAddr(t)
	for url, cause := range map[string]string{
		"postgres://app:hunter2@" + addr + "/shop":   "connection refused",
		"postgres://app:hunter2/x@" + addr + "/shop": "password escaped",
	} {
		got := runCorral(t, "pg", "status", "--url", url, "--group", "shop")
		got.wantFailure(t, cause)
		if strings.Contains(got.stderr, "hunter2") {
			t.Error(got.stderr)
		}
	}
}
