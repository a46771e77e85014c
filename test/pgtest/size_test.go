package pgtest

import (
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
)

// It is not parallel, since it measures the process's heap.
func TestAHugeTransactionTakesBoundedMemory(t *testing.T) {
	count := 25_000
	if os.Getenv("CORRAL_TEST_LONG") != "" {
		count = 1_000_000
	}
	w := newWorld(t, shop+"create table big (id int primary key, kind int); create index on big (kind);")
	w.storeURL = testserver.Redis(t).URL()
	w.setup()
	n := w.node(nodeOptions{})
	ofKind := func(kind int) query {
		q := lookup("big", "kind", kind)
		q.sql = "select count(*) from big where kind = $1"
		return q
	}
	n.keep(lookup("big", "id", count), ofKind(1), ofKind(2), user(1))

	before := liveHeap()
	w.exec(fmt.Sprintf("insert into big select generate_series(1, %d), 1", count))
	var most int64
	testserver.Await(t, "the feed to read it", func() bool {
		most = max(most, liveHeap()-before)
		time.Sleep(50 * time.Millisecond)
		return n.Stats().Rows >= uint64(count)
	})
	n.sync()
	n.wantRight(lookup("big", "id", count), ofKind(1))
	n.wantKept(ofKind(2), user(1))

	t.Logf("%d rows took %d kB at most", count, most>>10)
	if most > 8<<20 {
		t.Errorf("%d rows took %d kB", count, most>>10)
	}
	if got := n.Stats().Wildcards; got != 1 {
		t.Errorf("%d columns got their wildcard, want only the id", got)
	}
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestThousandsOfRowsInATransactionTakeOnlyTheirOwnValues(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "create table big (id int primary key)")
	w.storeURL = testserver.Redis(t).URL()
	w.setup()
	w.node(nodeOptions{})
	var taken []query
	for id := 1; id <= 5000; id += 250 {
		taken = append(taken, lookup("big", "id", id))
	}
	w.check(w.node(nodeOptions{nearTTL: time.Hour}), []change{
		{"in several notices", "insert into big select generate_series(1, 5000)", taken, all(lookup("big", "id", 5001))},
	})
}
