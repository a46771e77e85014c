package corral_test

import (
	"cmp"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/corral/corral"
)

// A restore is one way in which a store forgets a change.
type restore struct {
	how      string // of everyChange
	grouped  bool
	pause    time.Duration // between the steps
	prefixes bool          // the store is a store.PrefixGetter
	server   string        // the one of several that goes back, or "" for a store of one
}

// forEachRestore runs test on a sample of the restores, and under scripts/test-long on all of them.
func forEachRestore(t *testing.T, test func(rig, restore)) {
	for _, c := range everyRestore() {
		if c.inSample() || os.Getenv("CORRAL_TEST_LONG") != "" {
			server := cmp.Or(c.server, "all")
			name := fmt.Sprintf("%s/grouped=%v/%v/prefixes=%v/%s", c.how, c.grouped, c.pause, c.prefixes, server)
			t.Run(name, func(t *testing.T) { onMemstore(t, 0, func(r rig) { test(r, c) }) })
		}
	}
}

func everyRestore() (all []restore) {
	for how := range everyChange {
		for _, grouped := range []bool{false, true} {
			for _, pause := range []time.Duration{0, 1100 * ms} {
				for _, server := range append([]string{""}, serverNames...) {
					all = append(all, restore{how, grouped, pause, false, server}, restore{how, grouped, pause, true, server})
				}
			}
		}
	}
	return all
}

// inSample takes each change on one kind of store, where all goes back or in a group the server that it went to first.
func (c restore) inSample() bool {
	first := "entries"
	switch c.how {
	case "Clear":
		first = "head"
	case "DeleteTags", "ExpireTags":
		first = "tags"
	}
	if c.server == "" {
		return c.prefixes == (c.grouped == (c.pause == 0))
	}
	return c.grouped && c.server == first && c.prefixes == (c.pause > 0)
}

func (c restore) layout() layout { return layout{several: c.server != "", prefixes: c.prefixes} }

// changeAfterSnapshot caches the old row, takes a snapshot, and has the process that it returns change the row.
func (r rig) changeAfterSnapshot(db *database, s *servers, c restore) (maker service, goBack func()) {
	r.Helper()
	maker = r.service(db, c.grouped)
	r.want(r.read(maker.front, "k"), "old")
	pass(c.pause)
	goBack = r.snapshot(s, s.on(c.server))
	r.change(db, maker.prices, c.how)
	return maker, goBack
}

func TestMakerPutsRightWhatARestoreUndid(t *testing.T) {
	forEachRestore(t, func(r rig, c restore) {
		r, s := r.onServers(c.layout())
		db := &database{}
		maker, goBack := r.changeAfterSnapshot(db, s, c)
		pass(c.pause)
		goBack()
		pass(time.Second)
		r.want(r.read(r.service(db, c.grouped).front, "k"), "new")
		r.want(r.read(maker.front, "k"), "new")
	})
}

func TestReaderPutsRightWhatARestoreUndidAfterItsMakerEnded(t *testing.T) {
	forEachRestore(t, func(r rig, c restore) {
		r, s := r.onServers(c.layout())
		db := &database{}
		maker, goBack := r.changeAfterSnapshot(db, s, c)
		r.ok(maker.close())
		reader := r.service(db, c.grouped)
		r.want(r.read(reader.front, "k"), "new")
		pass(c.pause)
		goBack()
		pass(time.Second)
		r.want(r.read(r.service(db, c.grouped).front, "k"), "new")
		r.want(r.read(reader.front, "k"), "new")
	})
}

// This reader loads nothing: it finds the new value in the store. In a group it sees only the page.
func TestReaderThatOnlyHitTheNewValuePutsRightWhatARestoreUndid(t *testing.T) {
	forEachRestore(t, func(r rig, c restore) {
		r, s := r.onServers(c.layout())
		db := &database{}
		maker, goBack := r.changeAfterSnapshot(db, s, c)
		r.want(r.read(maker.front, "k"), "new")
		r.ok(maker.close())
		r.want(r.read(r.service(db, c.grouped).front, "k"), "new", corral.Hit)
		pass(c.pause)
		goBack()
		pass(time.Second)
		newcomer := r.service(db, c.grouped)
		r.want(r.read(newcomer.front, "k"), "new")
		r.want(r.read(newcomer.prices, "k"), "new")
	})
}

func TestReaderThatHasSeenTheNewValueDoesNotServeTheOldEvenAtOnce(t *testing.T) {
	forEachRestore(t, func(r rig, c restore) {
		r, s := r.onServers(c.layout())
		db := &database{}
		maker, goBack := r.changeAfterSnapshot(db, s, c)
		r.want(r.read(maker.front, "k"), "new")
		r.ok(maker.close())
		reader := r.service(db, c.grouped)
		r.want(r.read(reader.prices, "k"), "new", corral.Hit)
		r.want(r.read(reader.front, "k"), "new", corral.Hit)
		pass(c.pause)
		goBack()
		r.want(r.read(reader.front, "k"), "new")
		r.want(r.read(reader.prices, "k"), "new")
	})
}

func TestDeleteAmongThousandsOutlastsARestore(t *testing.T) {
	for _, pause := range []time.Duration{0, time.Second} {
		t.Run(pause.String(), func(t *testing.T) {
			onMemstore(t, 0, func(r rig) {
				r, s := r.onServers(layout{prefixes: true})
				db := &database{}
				prices := r.service(db, true).prices
				r.want(r.read(prices, "k"), "old")
				goBack := r.snapshot(s, s.on(""))
				r.ok(prices.Delete(r.Context(), numbers(0, 200)...))
				r.change(db, prices, "Delete")
				r.ok(prices.Delete(r.Context(), numbers(200, 6200)...))
				pass(pause)
				goBack()
				pass(time.Second)
				r.want(r.read(r.service(db, true).prices, "k"), "new")
			})
		})
	}
}

func TestFleetSendsAboutOneClearAfterARestore(t *testing.T) {
	for _, apart := range []time.Duration{0, 37 * ms} {
		t.Run(apart.String(), func(t *testing.T) {
			onMemstore(t, 0, func(r rig) {
				r, s := r.onServers(layout{})
				r.store = distant{s, ms}
				db := &database{}
				r.want(r.read(r.plain(options{Load: db.read}), "k"), "old")
				pass(time.Second)
				goBack := r.snapshot(s, s.on(""))
				db.write("k", "new")
				for _, key := range keysOf(8) {
					go r.plain(options{}).Delete(r.Context(), key, "k")
					pass(apart)
				}
				pass(2 * time.Second)
				goBack()
				pass(10 * time.Second)
				r.atMost("Clears from 8 nodes", s.clearCount(), 2)
				r.want(r.read(r.plain(options{Load: db.read}), "k"), "new")
			})
		})
	}
}
