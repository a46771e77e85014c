package protocol_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

// A guarded fleet has a process that has changed "k", and one that has seen that.
type guarded struct {
	rig.Rig
	servers       *rig.Servers
	db            *rig.Database
	maker, reader rig.Service
}

// forEachGuardedFleet runs test just after each kind of change but Clear.
func forEachGuardedFleet(t *testing.T, several bool, test func(guarded)) {
	for _, how := range []string{"Delete", "DeleteTags", "Expire", "Set", "Refresh"} {
		for _, grouped := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/grouped=%v", how, grouped), func(t *testing.T) {
				rig.OnMemstore(t, 0, func(r rig.Rig) {
					r, s := r.OnServers(rig.Layout{Several: several, Prefixes: grouped})
					f := guarded{Rig: r, servers: s, db: &rig.Database{}}
					f.maker = r.Service(f.db, grouped)
					f.reader = r.Service(f.db, grouped)
					r.Want(r.Read(f.maker.Front, "k"), "old")
					rig.Pass(ms)
					r.Change(f.db, f.maker.Prices, how)
					r.Want(r.Read(f.reader.Front, "k"), "new")
					test(f)
				})
			})
		}
	}
}

// wantNoClear goes on using the fleet for a while.
func (f guarded) wantNoClear() {
	f.Helper()
	rig.Pass(500 * ms)
	rig.Repeat(time.Second, 2*time.Second, func() {
		f.Want(f.Read(f.reader.Front, "k"), "new")
		f.Want(f.Read(f.maker.Front, "other"), "old")
	})
	rig.Equal(f, "Clears", f.servers.ClearCount(), 0)
}

func TestRestoreThatLosesOnlyLoadsAndMarkersClearsNothing(t *testing.T) {
	forEachGuardedFleet(t, false, func(f guarded) {
		goBack := f.Snapshot(f.servers, f.servers.On(""))
		rig.Pass(2 * time.Second)
		f.Want(f.Read(f.reader.Front, "k"), "new")
		f.Want(f.Read(f.reader.Front, "other"), "old")
		rig.Pass(time.Second)
		goBack()
		f.wantNoClear()
	})
}

func TestEmptiedStoreClearsNothing(t *testing.T) {
	forEachGuardedFleet(t, false, func(f guarded) {
		rig.Pass(time.Second)
		f.Evict(f.servers, f.servers.On(""))
		f.Want(f.Read(f.maker.Front, "other"), "old") // the store has values again before any node looks at its markers
		f.wantNoClear()
	})
}

func TestOneEmptiedServerClearsNothing(t *testing.T) {
	for _, server := range []string{"head", "tags", "entries"} {
		t.Run(server, func(t *testing.T) {
			forEachGuardedFleet(t, true, func(f guarded) {
				rig.Pass(time.Second)
				f.Evict(f.servers, f.servers.On(server))
				f.Want(f.Read(f.maker.Front, "other"), "old")
				f.wantNoClear()
			})
		})
	}
}

func TestEvictedRecordClearsNothing(t *testing.T) {
	isAnchor := rig.Containing(":m:0:")
	for name, chosen := range map[string]func(string) bool{
		"entries": rig.Containing(":k:"),
		"tags":    rig.Containing(":t:"),
		"head":    rig.Containing(":head"),
		"anchor":  isAnchor,
		"markers": func(key string) bool { return strings.Contains(key, ":m:") && !isAnchor(key) },
	} {
		t.Run(name, func(t *testing.T) {
			forEachGuardedFleet(t, false, func(f guarded) {
				rig.Pass(time.Second)
				f.Evict(f.servers, chosen)
				f.wantNoClear()
			})
		})
	}
}

func TestMarkerThatIsEvictedAfterItsTombstoneHasExpiredClearsNothing(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		r, s := r.OnServers(rig.Layout{Prefixes: true})
		c := r.Plain(rig.Options{Load: (&rig.Origin{}).Load})
		r.Want(r.Read(c, "k"), "k1")
		r.OK(c.Delete(r.Context(), "other"))
		rig.Pass(time.Minute)
		for range 10 { // so that each of the node's markers is likely to have its turn
			found := false
			r.Evict(s, func(key string) bool {
				first := !found && strings.Contains(key, ":m:") && !strings.Contains(key, ":m:0:")
				found = found || first
				return first
			})
			rig.Pass(time.Second)
		}
		r.Want(r.Read(c, "k"), "k1", corral.Hit)
	})
}

func TestMarkersThatHaveExpiredClearNothing(t *testing.T) {
	gaps := map[time.Duration]time.Duration{time.Minute: 10 * time.Minute, 24 * time.Hour: 62 * time.Minute}
	for ttl, gap := range gaps {
		rig.OnMemstore(t, 0, func(r rig.Rig) {
			r, servers := r.OnServers(rig.Layout{})
			c := r.Node(rig.Options{TTL: ttl})
			o := &rig.Origin{}
			r.Get(c, o)
			rig.Pass(time.Second)
			r.OK(c.Delete(r.Context(), "first"))
			rig.Repeat(time.Minute, gap, func() { r.Get(c, o) })
			r.OK(c.Delete(r.Context(), "second"))
			rig.Pass(2 * time.Second)
			rig.Equal(r, "Clears", servers.ClearCount(), 0)
		})
	}
}

func TestDeleteJustAfterAFlushClearsNothing(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		r, servers := r.OnServers(rig.Layout{})
		flush := r.Snapshot(servers, servers.On(""))
		deleter, loader := r.Pair(rig.Options{TTL: time.Hour})
		o := &rig.Origin{}
		r.Get(deleter, o)
		r.Get(loader, o) // so that it puts back the head, with no new mark
		r.OK(deleter.Delete(r.Context(), "first"))
		rig.Pass(2*time.Second + 50*ms)

		flush()
		r.Get(loader, o) // which makes a new anchor
		rig.Pass(100 * ms)
		r.OK(deleter.Delete(r.Context(), "second"))
		rig.Pass(2 * time.Second)
		rig.Equal(r, "Clears", servers.ClearCount(), 0)
	})
}
