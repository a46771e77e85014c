package pgtest

import (
	"fmt"
	"testing"

	"github.com/corral/corral/internal/testserver"
)

func TestTheTracerWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop)
	w.setup()
	direct := w.as("feed")
	w.connect(w.pg.PgBouncer("postgres").URL() + "&default_query_exec_mode=exec")
	var changes []change
	for _, via := range []string{"exec mode", "simple protocol", "batch", "repeatable read", "GORM"} {
		sql := fmt.Sprintf("%s and '%s' <> ''", buyerSQL, via) // so that each makes its own plan
		takes, keeps := query{sql: sql, args: []any{1}, via: via}, query{sql: sql, args: []any{2}, via: via}
		changes = append(changes, change{via, renameBuyer, all(takes), all(keeps)})
	}
	w.check(w.node(nodeOptions{url: direct}), changes)
}

func TestAStandbyIsFollowedOnlyWhileItKeepsUp(t *testing.T) {
	testserver.Long(t)
	t.Parallel()
	w := newWorld(t, shop+"create view chosen as select total from orders where id = 1;")
	w.setup()
	standby := w.pg.Standby("standby")
	n := w.node(nodeOptions{})
	n.connect(standby.URL())
	catchUp := func() {
		n.sync()
		lsn := w.flushedLSN()
		testserver.Await(t, "the standby", func() bool {
			return standby.SQL(fmt.Sprintf("select pg_last_wal_replay_lsn() >= '%s'", lsn)) == "t"
		})
	}

	standby.SQL("select pg_wal_replay_pause()")
	w.exec("create or replace view chosen as select total from orders where id = 2")
	n.sync()
	q := traced("select * from chosen")
	n.get(q)
	standby.SQL("select pg_wal_replay_resume()")
	for total := range 2 {
		w.exec("update orders set total = $1 where id = 2", total)
		catchUp()
		n.wantRight(q)
	}
	w.exec("update orders set total = 0 where id = 1")
	catchUp()
	n.wantKept(q)

	standby.SQL("select pg_wal_replay_pause()")
	w.exec("update orders set total = 9 where id = 2")
	n.sync()
	n.get(q)
	standby.SQL("select pg_wal_replay_resume()")
	w.exec("update users set name = 'any change'")
	catchUp()
	n.wantRight(q)
	w.wantText(n.log.String(), "its standby is further behind than OriginLag")
}
