package corral_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
)

// A guarded fleet has a process that has changed "k", and one that has seen that.
type guarded struct {
	rig
	servers       *servers
	db            *database
	maker, reader service
}

// forEachGuardedFleet runs test just after each kind of change but Clear.
func forEachGuardedFleet(t *testing.T, several bool, test func(guarded)) {
	for _, how := range []string{"Delete", "DeleteTags", "Expire", "Set", "Refresh"} {
		for _, grouped := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/grouped=%v", how, grouped), func(t *testing.T) {
				onMemstore(t, 0, func(r rig) {
					r, s := r.onServers(layout{several: several, prefixes: grouped})
					f := guarded{rig: r, servers: s, db: &database{}}
					f.maker = r.service(f.db, grouped)
					f.reader = r.service(f.db, grouped)
					r.want(r.read(f.maker.front, "k"), "old")
					pass(ms)
					r.change(f.db, f.maker.prices, how)
					r.want(r.read(f.reader.front, "k"), "new")
					test(f)
				})
			})
		}
	}
}

// wantNoClear goes on using the fleet for a while.
func (f guarded) wantNoClear() {
	f.Helper()
	pass(500 * ms)
	repeat(time.Second, 2*time.Second, func() {
		f.want(f.read(f.reader.front, "k"), "new")
		f.want(f.read(f.maker.front, "other"), "old")
	})
	equal(f, "Clears", f.servers.clearCount(), 0)
}

func TestRestoreThatLosesOnlyLoadsAndMarkersClearsNothing(t *testing.T) {
	forEachGuardedFleet(t, false, func(f guarded) {
		goBack := f.snapshot(f.servers, f.servers.on(""))
		pass(2 * time.Second)
		f.want(f.read(f.reader.front, "k"), "new")
		f.want(f.read(f.reader.front, "other"), "old")
		pass(time.Second)
		goBack()
		f.wantNoClear()
	})
}

func TestEmptiedStoreClearsNothing(t *testing.T) {
	forEachGuardedFleet(t, false, func(f guarded) {
		pass(time.Second)
		f.evict(f.servers, f.servers.on(""))
		f.want(f.read(f.maker.front, "other"), "old") // the store has values again before any node looks at its markers
		f.wantNoClear()
	})
}

func TestOneEmptiedServerClearsNothing(t *testing.T) {
	for _, server := range []string{"head", "tags", "entries"} {
		t.Run(server, func(t *testing.T) {
			forEachGuardedFleet(t, true, func(f guarded) {
				pass(time.Second)
				f.evict(f.servers, f.servers.on(server))
				f.want(f.read(f.maker.front, "other"), "old")
				f.wantNoClear()
			})
		})
	}
}

func TestEvictedRecordClearsNothing(t *testing.T) {
	isAnchor := containing(":m:0:")
	for name, chosen := range map[string]func(string) bool{
		"entries": containing(":k:"),
		"tags":    containing(":t:"),
		"head":    containing(":head"),
		"anchor":  isAnchor,
		"markers": func(key string) bool { return strings.Contains(key, ":m:") && !isAnchor(key) },
	} {
		t.Run(name, func(t *testing.T) {
			forEachGuardedFleet(t, false, func(f guarded) {
				pass(time.Second)
				f.evict(f.servers, chosen)
				f.wantNoClear()
			})
		})
	}
}

func TestMarkerThatIsEvictedAfterItsTombstoneHasExpiredClearsNothing(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		r, s := r.onServers(layout{prefixes: true})
		c := r.plain(options{Load: (&origin{}).load})
		r.want(r.read(c, "k"), "k1")
		r.ok(c.Delete(r.Context(), "other"))
		pass(time.Minute)
		for range 10 { // so that each of the node's markers is likely to have its turn
			found := false
			r.evict(s, func(key string) bool {
				first := !found && strings.Contains(key, ":m:") && !strings.Contains(key, ":m:0:")
				found = found || first
				return first
			})
			pass(time.Second)
		}
		r.want(r.read(c, "k"), "k1", corral.Hit)
	})
}
