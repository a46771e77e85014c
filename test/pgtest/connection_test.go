package pgtest

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/internal/goroutines"
	"github.com/corral/corral/internal/testserver"
)

func TestReadersAndWritersMayGoThroughPgBouncer(t *testing.T) {
	testserver.Long(t)
	t.Parallel()
	w := newCountersWorld(t)
	direct := w.as("feed")
	w.connect(w.pg.PgBouncer("postgres").URL())
	f := w.startFleet(fleetOptions{nodeOptions: nodeOptions{url: direct}})
	f.change(rowA)
	f.readAll()
	f.stop()
	f.wantLoads(f.wantGaps(0, 0))
}

func TestAFeedThatCannotConnectHoldsUpNeitherLoadsNorClose(t *testing.T) {
	t.Parallel()
	t.Run("to an address that never answers", func(t *testing.T) {
		t.Parallel()
		silent, err := net.Listen("tcp", "127.0.0.1:0") // the kernel accepts, and nobody reads
		testserver.Must(t, err)
		t.Cleanup(func() { silent.Close() })
		testUnreachable(t, silent.Addr().String())
	})
	t.Run("to an address that refuses", func(t *testing.T) {
		testserver.Long(t)
		t.Parallel()
		testUnreachable(t, testserver.FreeAddr(t))
	})
}

func testUnreachable(t *testing.T, addr string) {
	w := newCountersWorld(t)
	url := strings.Replace(w.as("feed"), w.pg.Addr, addr, 1) + "&connect_timeout=600"
	f := w.startFleet(fleetOptions{nodeOptions: nodeOptions{url: url, maxLag: shortLag}, feedIsDown: true})
	f.change(rowA)

	// If each of these waited a second for the catalog, they would take twice as long as they may.
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	began := time.Now()
	for id := range 2 * int(patience/time.Second) {
		_, err := f.nodes[0].tryGet(ctx, lookup("counters", "id", id))
		w.ok(err)
	}
	t.Logf("60 loads took %v", time.Since(began).Round(time.Millisecond))

	f.runFor(f.maxLag)
	f.stop()
	f.wantLoads(f.periods(f.maxLag) + 1)
	f.nodes[0].awaitLog("cannot look up a table")
	f.nodes[0].wantCloseToReturn()
}

func (n *node) wantCloseToReturn() {
	n.w.Helper()
	began := time.Now()
	closed := make(chan error, 1)
	go func() { closed <- n.Close() }()
	select {
	case err := <-closed:
		n.w.ok(err)
	case <-time.After(patience):
		n.w.Fatal("Close hangs")
	}
	n.w.Logf("Close took %v", time.Since(began).Round(time.Millisecond))
}

func TestALeaderClosesWhilePostgresIsFrozen(t *testing.T) {
	testserver.Long(t)
	t.Parallel()
	w := newCountersWorld(t)
	n := w.node(nodeOptions{})
	w.pg.Freeze()
	defer w.pg.Thaw()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second) // by when a heartbeat hangs too
	defer cancel()
	if err := n.Sync(ctx); err == nil {
		t.Error("Sync returned nil")
	}
	n.wantCloseToReturn()
}

// This test is not parallel, since it looks at all the goroutines of the process.
func TestCloseLeavesNoGoroutineAndNoConnection(t *testing.T) {
	w := newCountersWorld(t)
	before := goroutines.Running()
	leader := w.node(nodeOptions{})
	follower := w.node(nodeOptions{})
	for i, n := range []*node{follower, leader} {
		n.keep(lookup("counters", "id", i))
		w.ok(n.Close())
		w.ok(n.group.Close())
		w.ok(n.sql.Close())
		n.db.Close()
	}
	w.ok(before.AwaitOnly(patience))
	w.awaitRows("select 1 from pg_stat_activity where usename = 'feed' having count(*) = 0")
}

func TestAnIdleFeedCostsNoLoadsNoWALAndNoConnectionOfAFollower(t *testing.T) {
	t.Parallel()
	const maxLag = 5 * time.Second // the default
	w := newCountersWorld(t, "-c", "autovacuum=off")
	w.exec("create role follower login replication")
	leader := w.node(nodeOptions{maxLag: maxLag})
	follower := w.node(nodeOptions{maxLag: maxLag, url: w.as("follower")})
	q := lookup("counters", "id", rowA)
	follower.keep(q)
	loaded := time.Now()

	// PostgreSQL writes a little by itself, but not at each of four heartbeats.
	testserver.Await(t, "the log to stand still", func() bool {
		before := w.text("select pg_current_wal_insert_lsn()")
		time.Sleep(2 * time.Second)
		return w.text("select pg_current_wal_insert_lsn()") == before
	})
	time.Sleep(time.Until(loaded.Add(maxLag)))
	w.awaitRows("select 1 from pg_stat_activity where usename = 'follower' having count(*) = 0")
	leader.wantKept(q)
	follower.wantKept(q)
}

func TestWritesThatAreNotPublishedCostNoLoadsAndHoldNoWALBack(t *testing.T) {
	testserver.Long(t)
	t.Parallel()
	w := newCountersWorld(t)
	n := w.node(nodeOptions{})
	q := scan("counters")
	n.keep(q)
	other := *w
	other.connect(strings.Replace(w.url, "/postgres?", "/template1?", 1))

	for _, write := range []func(){
		func() { w.exec("insert into scratch select generate_series(1, 1000)") },
		func() { other.exec("create table counters as select generate_series(1, 1000) id") },
	} {
		write()
		written := w.flushedLSN()
		testserver.Await(t, "the slot to let go of the log", func() bool {
			w.exec("checkpoint") // the slot can restart only from a record that this writes
			time.Sleep(500 * time.Millisecond)
			return w.text("select 1 from pg_replication_slots where restart_lsn >= $1::pg_lsn", written) != notFound
		})
	}
	n.wantKept(q)
}

func TestALeaderOfAnotherDatabaseIsNotTrusted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shop+"create role plain login;")
	w.setup()
	w.exec("create database staging")
	staging := w.in(t)
	staging.connect(strings.Replace(w.url, "/postgres?", "/staging?", 1))
	staging.setup()
	staging.node(nodeOptions{maxLag: shortLag})

	n := w.start(nodeOptions{url: w.as("plain"), maxLag: shortLag}) // which cannot take over
	n.awaitLog("another process follows another database")
	n.get(user(1))
	w.exec("update users set name = 'new' where id = 1")
	time.Sleep(shortLag)
	n.wantRight(user(1))
}

func TestAProcessThatCouldNotTakeOverSaysSoAtOnce(t *testing.T) {
	t.Parallel()
	w := newCountersWorld(t)
	w.node(nodeOptions{})
	w.start(nodeOptions{url: w.as("unknown")}).wantCause(`role "unknown" does not exist`)
}

func TestTheLeaderLeavesAnOldPrimaryThatStaysUp(t *testing.T) {
	t.Parallel()
	w := newCountersWorld(t)
	link := testserver.NewLink(t, w.pg.Server)
	standby := w.pg.Standby("standby")
	w.connect(link.URL())
	n := w.node(nodeOptions{maxLag: shortLag})
	q := lookup("counters", "id", rowA)
	n.get(q)

	standby.Promote()
	link.Point(standby.Server)
	w.reconnect()
	w.exec("update counters set version = 1")
	n.awaitLog("there is no replication slot")
	time.Sleep(shortLag)
	n.wantRight(q)
	w.setup()
	n.sync()
	n.wantRight(q)
}

func TestTheLeaderGoesOnWhenTheServerRefusesMoreConnections(t *testing.T) {
	t.Parallel()
	w := newCountersWorld(t)
	w.exec("alter role feed connection limit 1") // which the slot's does not count towards
	n := w.node(nodeOptions{})
	const leads = "this process follows the database"
	terms := n.log.Count(leads)

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var writers sync.WaitGroup
	for row := range 4 {
		writers.Go(func() {
			for range 10 {
				_, err := w.db.Exec(ctx, "update counters set version = version + 1 where id = $1", row)
				if err := errors.Join(err, n.Sync(ctx)); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
	if more := n.log.Count(leads) - terms; more > 0 {
		t.Errorf("the leader began %d more terms", more)
	}
}
