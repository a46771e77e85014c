package fleettest

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
)

// traffic reads "k" on every node while the origin's row changes, and checks that no read gets a row that had been
// replaced, and deleted from the cache, before it began.
type traffic struct {
	t     *testing.T
	fleet []*cache

	row, deleted atomic.Int64 // the row's version, and the newest that must be served
	reads, loads atomic.Int64
}

func startTraffic(t *testing.T, fleet []*cache) *traffic {
	tr := &traffic{t: t, fleet: fleet}
	var readers sync.WaitGroup
	t.Cleanup(readers.Wait)
	for _, node := range fleet {
		readers.Go(func() {
			for ctx := t.Context(); ; time.Sleep(2 * time.Millisecond) {
				least := tr.deleted.Load()
				value, err := node.Get(ctx, "k", tr.load)
				if ctx.Err() != nil {
					return
				}
				if version, _ := strconv.ParseInt(value, 10, 64); err != nil || version < least {
					t.Errorf("a read gave version %q and error %v, want at least %d", value, err, least)
					return
				}
				tr.reads.Add(1)
			}
		})
	}
	return tr
}

func (tr *traffic) load(context.Context, string) (string, error) {
	tr.loads.Add(1)
	return strconv.FormatInt(tr.row.Load(), 10), nil
}

// change updates the row, deletes it from the cache, and checks that the fleet loads it once.
func (tr *traffic) change() {
	tr.t.Helper()
	tr.settle()
	before, version := tr.loads.Load(), tr.row.Add(1)
	must(tr.t, tr.fleet[int(version)%len(tr.fleet)].Delete(tr.t.Context(), "k"))
	tr.deleted.Store(version)
	tr.settle()
	if n := tr.loads.Load() - before; n != 1 {
		tr.t.Errorf("version %d was loaded %d times", version, n)
	}
}

func (tr *traffic) settle() {
	tr.t.Helper()
	for _, node := range tr.fleet {
		wantValue(tr.t, node, "k", tr.load, strconv.FormatInt(tr.row.Load(), 10))
	}
	enough := tr.reads.Load() + 5*nodes
	testserver.Await(tr.t, "more reads", func() bool { return tr.reads.Load() >= enough || tr.t.Failed() })
}

func TestASlotMigratesUnderLoadUnnoticed(t *testing.T) {
	t.Parallel()
	cluster := testserver.RedisCluster(t)
	opts := withoutLag(tagged(options()))
	fleet := newFleet(t, deployment{cluster.URL(), cluster.Servers}, nodes, opts)
	tr := startTraffic(t, fleet)
	tr.change()

	moved := 0
	for _, key := range []string{":k:k", ":t:all", ":head", ":k:k"} {
		key = "corral:" + opts.Name + key
		if to := cluster.Migrate(key, tr.change); to.Do("EXISTS", key) == int64(1) {
			moved++
		}
		tr.change()
	}
	if moved != 4 {
		t.Errorf("%d of the 4 migrations moved a key of the cache", moved)
	}
	for i, node := range fleet {
		if outages := node.Stats().Outages; outages != 0 {
			t.Errorf("node %d saw %d outages", i, outages)
		}
	}
}

func TestTheFleetIsBackToOneLoadAfterASentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := testserver.RedisSentinel(t)
	fleet := newFleet(t, deployment{sentinel.URL(), sentinel.Servers}, nodes, withoutLag(options()))
	tr := startTraffic(t, fleet)
	tr.change()
	o := &origin{delay: 50 * time.Millisecond}
	herd(t, fleet, nodes, "kept", o.load)

	sentinel.Failover()
	for _, node := range fleet {
		testserver.Await(t, "a node to reach the new primary", func() bool {
			return node.Delete(t.Context(), "probe") == nil && !node.Stats().StoreDown
		})
	}

	tr.change()
	herd(t, fleet, 100*nodes, "kept", o.load)
	herd(t, fleet, 100*nodes, "cold", o.load)
	o.wantLoads(t, 2, 1)
}
