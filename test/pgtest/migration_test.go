package pgtest

import "testing"

func TestAMigrationUnderLoadCostsOneLoadARowForEachGap(t *testing.T) {
	t.Parallel()
	w := newCountersWorld(t)
	f := w.startFleet(fleetOptions{})
	migrate := func(sql string) {
		t.Helper()
		w.exec(sql)
		f.noteRow(rowA)
		f.change(rowB)
		f.readAll()
	}
	migrate("alter table counters add note text default 'none'")
	migrate("create index concurrently on counters (version)")
	migrate("alter table counters drop note")

	// Until setup has published the new table, the feed is not sent its changes, and Sync does not cover them.
	w.exec(`
		create table next (id int primary key, version int not null) partition by range (id);
		create table next_0 partition of next for values from (0) to (1);
		create table next_1 partition of next for values from (1) to (2);
		create table next_2 partition of next for values from (2) to (10);
		lock counters;
		insert into next table counters;
		update next set version = -1 where id = 1;
		alter table counters rename to previous;
		alter table next rename to counters`)
	f.noteRow(rowA)
	f.runFor(0)
	f.change(rowB)
	w.setup()
	f.readAll()

	migrate(`
		alter table counters detach partition next_1;
		create table next_3 partition of counters for values from (1) to (2);
		insert into counters values (1, -2)`)
	f.change(rowA)
	f.stop()
	f.wantLoads(f.wantGaps(5, 12))
}
