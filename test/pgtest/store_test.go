package pgtest

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
)

// When the store has lost data or comes back, each node may load a row once for itself, or clear the cache once.
const loadsPerStoreFault = fleetNodes

func (f *fleet) awaitStoreDown() {
	f.Helper()
	for _, m := range f.members {
		testserver.Await(f, "the node to give up on the store", func() bool { return m.Stats().StoreDown })
	}
}

func TestWhileRedisIsFrozenNoAnswerIsOlderThanMaxLag(t *testing.T) {
	t.Parallel()
	redis := testserver.Redis(t)
	w := newWorldOnRedis(t, redis.URL())
	f := w.startFleet(fleetOptions{nodeOptions: nodeOptions{maxLag: shortLag, nearTTL: time.Hour}})
	redis.Freeze()
	f.change(rowA)
	f.awaitStoreDown()
	f.change(rowB)
	f.runFor(3 * f.maxLag)

	redis.Thaw()
	f.awaitFeed()
	f.readAll()
	f.stop()
	f.wantLoads(f.wantGaps(0, 0) + fleetNodes*f.periods(f.maxLag) + loadsPerStoreFault)
}

func TestTheSlotOutlastsALongOutageOfTheStore(t *testing.T) {
	testserver.Long(t)
	t.Parallel()
	redis := testserver.Redis(t)
	w := newWorldOnRedis(t, redis.URL(), "-c", "max_slot_wal_keep_size=96MB")
	f := w.startFleet(fleetOptions{nodeOptions: nodeOptions{maxLag: shortLag}})
	redis.Do("SAVE") // so that the old values are there afterwards
	redis.Kill()
	f.change(rowA)
	f.awaitStoreDown()

	// The log grows by half as much again as the slot may keep, but no faster than the nodes look at the slot.
	for range 9 {
		w.fillWALSegment()
		w.exec("checkpoint")
		const hasRoom = `select 1 from pg_replication_slots
			where pg_current_wal_lsn() - restart_lsn <= pg_size_bytes(current_setting('max_slot_wal_keep_size')) * 0.75`
		w.awaitRows(hasRoom)
	}
	f.change(rowB)

	redis.Restart()
	f.awaitFeed()
	f.readAll()
	f.stop()
	f.wantLoads(f.wantGaps(1, 1) + fleetNodes*f.periods(f.maxLag) + loadsPerStoreFault)
}

func TestValuesThatRedisBringsBackGoAgain(t *testing.T) {
	t.Parallel()
	t.Run("from a snapshot", func(t *testing.T) {
		t.Parallel()
		redis := testserver.Redis(t)
		testStoreGoesBack(t, redis.URL(), func() { redis.Do("SAVE") }, redis.Restart)
	})
	t.Run("from a stale replica", func(t *testing.T) {
		testserver.Long(t)
		t.Parallel()
		primary := testserver.Redis(t)
		replica := testserver.Redis(t)
		link := testserver.NewLink(t, primary)
		testStoreGoesBack(t, link.URL(), func() {
			replica.Follow(primary)
			replica.Do("REPLICAOF", "NO", "ONE")
		}, func() {
			link.Point(replica)
			primary.Kill()
		})
	})
}

func testStoreGoesBack(t *testing.T, storeURL string, save, restore func()) {
	w := newWorldOnRedis(t, storeURL)
	f := w.startFleet(fleetOptions{})
	save()
	f.change(rowA)
	f.readAll()
	w.awaitRows("select 1 from pg_replication_slots where confirmed_flush_lsn >= $1::pg_lsn", w.flushedLSN())

	began := time.Now()
	f.storeWentBack.Store(new(began.Add(longestTraffic))) // until the time is known
	restore()
	f.storeWentBack.Store(new(time.Now()))
	f.change(rowB)
	f.awaitFeed()
	secondsWithoutStore := int(time.Since(began) / time.Second) // at most; a node trusts its copy for one
	f.readAll()
	f.stop()
	f.wantLoads(f.wantGaps(1, 1) + fleetNodes*secondsWithoutStore + loadsPerStoreFault)
}

func TestAFlushOfRedisLosesNoChange(t *testing.T) {
	testserver.Long(t)
	t.Parallel()
	redis := testserver.Redis(t)
	w := newWorldOnRedis(t, redis.URL())
	f := w.startFleet(fleetOptions{nodeOptions: nodeOptions{nearTTL: time.Hour}})
	f.change(rowA)
	redis.Do("FLUSHALL")
	f.change(rowB)
	f.awaitFeed()
	f.readAll()
	f.stop()
	f.wantLoads(f.wantGaps(1, 1) + loadsPerChange)
}
