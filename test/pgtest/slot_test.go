package pgtest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
)

// wantSetupToMend loses the slot, leaves the feed down for longer than MaxLag, and runs setup.
func (f *fleet) wantSetupToMend(loseSlot func(), cause string) {
	f.Helper()
	f.runFor(0)
	loseSlot()
	f.change(rowA)
	for _, n := range f.nodes {
		testserver.Await(f, "Stats to say "+cause, func() bool { return strings.Contains(fmt.Sprint(n.Stats().Err), cause) })
	}
	f.nodes[0].wantCause(cause, `run corral pg setup --group "shop" --apply`)
	f.runFor(2 * f.maxLag)

	f.change(rowB) // which the new slot will not send
	f.setup()
	f.awaitFeed()
	f.readAll()
	f.awaitValueOlderThanMaxLag()
	f.stop()
	f.wantLoads(f.wantGaps(1, 1) + f.periods(f.maxLag))
}

func (f *fleet) awaitValueOlderThanMaxLag() {
	f.Helper()
	m := f.members[0]
	testserver.Await(f, "a value to be fresh for longer than MaxLag", func() bool {
		time.Sleep(readEvery)
		result, err := m.Fetch(f.Context(), fleetRows-1, f.loader(m))
		f.ok(err)
		return result.Age > f.maxLag && !result.Stale
	})
}

// dropSlot keeps the feed from taking the slot again between the end of its connection and the drop.
func (w *world) dropSlot() {
	w.Helper()
	w.exec("alter role feed noreplication")
	w.exec("select pg_terminate_backend(active_pid) from pg_replication_slots")
	w.awaitFreeSlots()
	w.exec("select pg_drop_replication_slot(slot_name) from pg_replication_slots")
	w.exec("alter role feed replication")
}

func TestWhileTheSlotIsDroppedNoAnswerIsOlderThanMaxLag(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name              string
		staleFor, nearTTL time.Duration
		isLong            bool
	}{
		{"with StaleFor and NearTTL", time.Hour, time.Hour, false},
		{"with StaleFor", time.Hour, 0, true},
		{"with NearTTL", 0, time.Hour, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.isLong {
				testserver.Long(t)
			}
			t.Parallel()
			w := newCountersWorld(t)
			f := w.startFleet(fleetOptions{
				nodeOptions: nodeOptions{maxLag: shortLag, nearTTL: c.nearTTL}, staleFor: c.staleFor,
			})
			f.wantSetupToMend(w.dropSlot, "there is no replication slot")
		})
	}
}

func TestWhileTheSlotIsInvalidatedNoAnswerIsOlderThanMaxLag(t *testing.T) {
	testserver.Long(t)
	t.Parallel()
	w := newCountersWorld(t, "-c", "max_slot_wal_keep_size=16MB")
	f := w.startFleet(fleetOptions{nodeOptions: nodeOptions{maxLag: shortLag}})
	f.wantSetupToMend(func() {
		// The slot must keep the log from the start of this transaction, however well the feed keeps up.
		open := w.begin("insert into scratch values (0)")
		w.fillWALSegment()
		w.fillWALSegment()
		w.exec("checkpoint")
		w.ok(open.Commit(t.Context()))
	}, "is lost, as when it holds more than max_slot_wal_keep_size")
}
