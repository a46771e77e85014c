package testserver

import (
	"strings"
	"testing"
)

func TestPostgresKeepsItsDataThroughStopsAndAFailover(t *testing.T) {
	Long(t)
	t.Parallel()
	expect := func(what, got, want string) {
		t.Helper()
		if got != want {
			t.Errorf("%s: got %q, want %q", what, got, want)
		}
	}
	const count = "select count(*) from items"

	StartPostgres(t).SQL("create table items (id int)")
	primary := StartPostgres(t, "-c", "wal_level=logical") // a copy, which must not have that table
	primary.SQL("create table items (id int); insert into items values (1)")

	primary.Shutdown()
	primary.Start()
	if strings.Contains(primary.Log(), "automatic recovery") {
		t.Error("the server recovered after a shutdown")
	}
	primary.Freeze()
	primary.Crash()
	primary.Start()
	if !strings.Contains(primary.Log(), "automatic recovery") {
		t.Error("the server did not recover after a crash")
	}

	standby := primary.Standby("second", "-c", "recovery_min_apply_delay=100ms")
	expect("the primary's option", standby.SQL("show wal_level"), "logical")
	expect("the standby's option", standby.SQL("show recovery_min_apply_delay"), "100ms")
	primary.SQL("insert into items values (2)")
	Await(t, "the row to reach the standby", func() bool { return standby.SQL(count) == "2" })

	standby.Promote()
	standby.SQL("insert into items values (3)")
	link := NewLink(t, primary.Server)
	expect("the link to the old primary", primary.files.psql(link.URL(), count), "2")
	link.Point(standby.Server)
	expect("the link to the new primary", primary.files.psql(link.URL(), count), "3")

	primary.SQL("create database shop")
	bouncer := primary.PgBouncer("shop")
	expect("PgBouncer's database", primary.files.psql(bouncer.URL(), "select current_database()"), "shop")
}
