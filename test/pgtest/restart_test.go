//go:build unix

package pgtest

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
)

// After a restart each node's first lookup of the table may fail, and the value of that load goes on the next change.
const loadsPerRestart = fleetNodes

func TestPostgresShutsDownUnderAFeedWhichRecoversWhenItIsBack(t *testing.T) {
	t.Parallel()
	w := newCountersWorld(t)
	f := w.startFleet(fleetOptions{nodeOptions: nodeOptions{maxLag: shortLag}, databaseFails: true})
	f.runFor(0)
	f.change(rowA)
	began := time.Now()
	w.pg.Shutdown()
	t.Logf("the shutdown took %v", time.Since(began).Round(time.Millisecond))
	f.runFor(f.maxLag)

	w.pg.Start()
	w.reconnect()
	f.change(rowB)
	f.awaitFeed()
	f.readAll()
	f.stop()
	f.wantLoads(f.wantGaps(1, 1) + f.periods(f.maxLag) + loadsPerRestart)
}

func TestACommitThatACrashUndoesLeavesTheCache(t *testing.T) {
	t.Parallel()
	t.Run("of one process", func(t *testing.T) {
		t.Parallel()
		testCrash(t, func(w *world, walWriter *os.Process) {
			const ready = "database system is ready to accept connections"
			backend := w.process("pid = pg_backend_pid()")
			w.ok(backend.Kill())
			w.ok(walWriter.Kill()) // or the postmaster would wait 5 s for it
			testserver.Await(w, "the recovery", func() bool { return strings.Count(w.pg.Log(), ready) > 1 })
		})
	})
	t.Run("of the whole server", func(t *testing.T) {
		testserver.Long(t)
		t.Parallel()
		testCrash(t, func(w *world, _ *os.Process) {
			w.pg.Freeze() // so that Crash thaws the WAL writer, once it has told it to quit
			w.pg.Crash()
			w.pg.Start()
		})
	})
}

// testCrash keeps everything from writing the log before the crash: commits, the background processes, and the feed,
// whose heartbeat does. The nodes go on trusting their values, since MaxLag is long.
func testCrash(t *testing.T, crashAndRecover func(_ *world, walWriter *os.Process)) {
	w := newCountersWorld(t, "-c", "synchronous_commit=off", "-c", "wal_writer_delay=10s",
		"-c", "bgwriter_lru_maxpages=0", "-c", "autovacuum=off")
	const idleWALWriter = "backend_type = 'walwriter' and wait_event = 'WalWriterMain'" // which holds no lock
	walWriter := w.process(idleWALWriter)
	w.ok(walWriter.Signal(syscall.SIGSTOP))
	t.Cleanup(func() { _ = walWriter.Signal(syscall.SIGCONT) }) // it is gone, unless the test has failed

	f := w.startFleet(fleetOptions{databaseFails: true})
	w.exec("alter role feed nologin")
	w.awaitRows("select 1 from pg_stat_activity where usename = 'feed' having count(pg_terminate_backend(pid)) = 0")
	before := f.noteRow(rowA)
	f.change(rowA)
	for _, m := range f.members {
		w.ok(m.Delete(t.Context(), rowA))
	}
	for _, m := range f.members {
		version, err := m.Get(t.Context(), rowA, f.loader(m))
		w.ok(err)
		if version == before {
			t.Fatal("the test is at fault: no loader has read the commit")
		}
	}

	crashAndRecover(w, walWriter)
	w.reconnect()
	if f.noteRow(rowA) != before {
		t.Fatal("the test is at fault: the commit has outlasted the crash")
	}
	w.exec("alter role feed login")
	f.awaitFeed()
	f.readAll()
	f.stop()
	f.wantLoads(f.wantGaps(1, 1) + loadsPerRestart)
}

// process returns the one of the world's server whose row in pg_stat_activity meets a condition.
func (w *world) process(condition string) *os.Process {
	w.Helper()
	var pid int
	testserver.Await(w, condition, func() bool {
		return w.db.QueryRow(w.Context(), "select pid from pg_stat_activity where "+condition).Scan(&pid) == nil
	})
	process, err := os.FindProcess(pid)
	w.ok(err)
	return process
}

func TestCommitsThatAFailoverLosesLeaveTheCache(t *testing.T) {
	t.Parallel()
	t.Run("behind one address", func(t *testing.T) {
		t.Parallel()
		w := newCountersWorld(t)
		standby := w.pg.Standby("standby")
		link := testserver.NewLink(t, w.pg.Server)
		w.connect(link.URL())
		testFailover(w, standby, func() { link.Point(standby.Server) })
	})
	t.Run("with two hosts in the URL", func(t *testing.T) {
		testserver.Long(t)
		t.Parallel()
		w := newCountersWorld(t)
		standby := w.pg.Standby("standby")
		w.connect(strings.Replace(w.url, "@", "@"+standby.Addr+",", 1) + "&target_session_attrs=primary")
		testFailover(w, standby, func() {})
	})
}

func testFailover(w *world, standby *testserver.PostgresServer, redirect func()) {
	f := w.startFleet(fleetOptions{databaseFails: true})
	standby.Crash()
	before := f.noteRow(rowA)
	f.change(rowA)
	f.readAll()

	w.pg.Crash()
	standby.Start()
	redirect()
	standby.Promote()
	w.reconnect()
	if f.noteRow(rowA) != before {
		w.Fatal("the test is at fault: the standby has the commit")
	}
	f.change(rowB)
	f.nodes[0].wantCause("there is no replication slot", "after a failover", "run corral pg setup")

	w.setup()
	f.awaitFeed()
	f.readAll()
	f.stop()
	f.wantLoads(f.wantGaps(1, 1) + loadsPerRestart)
}

func TestASkippedCommitWhoseBackendStallsIsNotLost(t *testing.T) {
	t.Parallel()
	w, standby := newWorldWithStandby(t)
	release := w.holdCommit(standby, rowA, func() error {
		_, err := w.db.Exec(t.Context(), "update counters set version = 1 where id = $1", rowA)
		return err
	})
	backend := w.process("wait_event = 'SyncRep'")
	w.ok(backend.Signal(syscall.SIGSTOP))
	defer backend.Signal(syscall.SIGCONT)
	w.exec("select pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn()) from pg_replication_slots")
	standby.SQL("select pg_wal_replay_resume()")

	n := w.node(nodeOptions{})
	q := lookup("counters", "id", rowA)
	n.keep(q)
	w.ok(backend.Signal(syscall.SIGCONT))
	release()
	n.sync()
	n.keep(q)
	if gaps := n.Stats().Gaps; gaps > 2 {
		t.Errorf("%d gaps, want the first and one more", gaps)
	}
}
