package pgtest

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
)

// newWorldWithStandby returns a world whose commits are hidden from readers until the standby has applied them, which
// takes 100 ms.
func newWorldWithStandby(t *testing.T) (_ *world, standby *testserver.PostgresServer) {
	t.Helper()
	w := newCountersWorld(t, "-c", "synchronous_standby_names=standby", "-c", "synchronous_commit=local")
	standby = w.pg.Standby("standby", "-c", "recovery_min_apply_delay=100ms")
	w.exec("alter role postgres set synchronous_commit = remote_apply")
	w.reconnect()
	return w, standby
}

// holdCommit returns once the commit of a change to that row is in the log. Readers see it only after release.
func (w *world) holdCommit(standby *testserver.PostgresServer, row int, commit func() error) (release func()) {
	w.Helper()
	standby.SQL("select pg_wal_replay_pause()")
	done := make(chan error, 1)
	go func() { done <- commit() }()
	w.awaitRows(`select 1 from counters c join pg_stat_activity a on a.backend_xid = c.xmax
		where c.id = $1 and a.wait_event = 'SyncRep'`, row)
	return func() {
		w.Helper()
		standby.SQL("select pg_wal_replay_resume()")
		w.ok(<-done)
	}
}

func TestACommitIsPublishedOnlyOnceReadersSeeIt(t *testing.T) {
	t.Parallel()
	w, standby := newWorldWithStandby(t)
	f := w.startFleet(fleetOptions{})
	f.change(rowA)
	f.readAll()

	// 100 ms may pass with no read, so one commit is held until a feed that did not wait would have published it.
	release := w.holdCommit(standby, rowB, func() error { return f.tryChange(rowB) })
	w.awaitRows("select 1 from pg_stat_replication where usename = 'feed' and sent_lsn >= $1::pg_lsn", w.flushedLSN())
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_ = f.nodes[0].Sync(ctx) // it times out, unless the commit is published
	f.runFor(0)
	release()

	f.readAll()
	f.stop()
	f.wantLoads(f.wantGaps(0, 0))
}

func TestAGapIsPublishedOnlyOnceReadersSeeItsCommits(t *testing.T) {
	t.Parallel()
	w, standby := newWorldWithStandby(t)
	release := w.holdCommit(standby, rowA, func() error {
		_, err := w.db.Exec(t.Context(), "update counters set version = 1 where id = $1", rowA)
		return err
	})
	w.exec("select pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn()) from pg_replication_slots")

	n := w.start(nodeOptions{})
	testserver.Await(t, "the leader to publish its gap, or wait for the standby", func() bool {
		const isWaiting = "select 1 from pg_stat_activity where usename = 'feed' and wait_event = 'SyncRep'"
		return n.Stats().Gaps > 0 || w.text(isWaiting) != notFound
	})
	q := lookup("counters", "id", rowA)
	n.get(q)
	w.ok(n.Close())
	release()

	w.node(nodeOptions{}).keep(q)
}

func (w *world) flushedLSN() (lsn string) {
	w.Helper()
	w.ok(w.db.QueryRow(w.Context(), "select pg_current_wal_flush_lsn()::text").Scan(&lsn))
	return lsn
}
