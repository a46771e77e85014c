package corral_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral"
)

// A restore is one way in which a store forgets a change.
type restore struct {
	how     string // of everyChange
	grouped bool
	pause   time.Duration // between the steps
	layout  layout
	server  string // the one that goes back, or "" for all
}

func forEachRestore(t *testing.T, test func(rig, restore)) {
	kinds := []restore{
		{layout: layout{prefixes: true}},
		{layout: layout{prefixes: false}},
		{layout: layout{several: true, prefixes: true}, server: "head"},
		{layout: layout{several: true, prefixes: false}, server: "tags"},
		{layout: layout{several: true, prefixes: true}, server: "entries"},
		{layout: layout{several: true, prefixes: false}, server: "pages"},
	}
	for how := range everyChange {
		for _, grouped := range []bool{false, true} {
			for _, pause := range []time.Duration{0, 1100 * ms} {
				for _, c := range kinds {
					if c.server == "pages" && !grouped {
						continue
					}
					c.how = how
					c.grouped = grouped
					c.pause = pause
					name := fmt.Sprintf("%s/grouped=%v/%v/%+v%s", how, grouped, pause, c.layout, c.server)
					t.Run(name, func(t *testing.T) { onMemstore(t, 0, func(r rig) { test(r, c) }) })
				}
			}
		}
	}
}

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
		r, s := r.onServers(c.layout)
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
		r, s := r.onServers(c.layout)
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
		r, s := r.onServers(c.layout)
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
		r, s := r.onServers(c.layout)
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
	for _, pause := range []time.Duration{0, 500 * ms} {
		t.Run(pause.String(), func(t *testing.T) {
			onMemstore(t, 0, func(r rig) {
				r, s := r.onServers(layout{prefixes: true})
				db := &database{}
				c := r.plain(options{Load: db.read})
				r.want(r.read(c, "k"), "old")
				goBack := r.snapshot(s, s.on(""))
				r.ok(c.Delete(r.Context(), numbers(0, 200)...))
				r.change(db, c, "Delete")
				for from := 200; from < 6200; from += 1000 {
					pass(pause)
					r.ok(c.Delete(r.Context(), numbers(from, from+1000)...))
				}
				pass(pause)
				goBack()
				pass(time.Second)
				r.want(r.read(r.plain(options{Load: db.read}), "k"), "new")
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
