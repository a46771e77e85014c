package protocol_test

import (
	"cmp"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

// A restore is one way in which a store forgets a change.
type restore struct {
	how      string // of rig.EveryChange
	grouped  bool
	pause    time.Duration // between the steps
	prefixes bool          // the store is a store.PrefixGetter
	server   string        // the one of several that goes back, or "" for a store of one
}

// forEachRestore runs test on a sample of the restores, and under scripts/test-long on all of them.
func forEachRestore(t *testing.T, test func(rig.Rig, restore)) {
	for _, c := range everyRestore() {
		if c.inSample() || os.Getenv("CORRAL_TEST_LONG") != "" {
			server := cmp.Or(c.server, "all")
			name := fmt.Sprintf("%s/grouped=%v/%v/prefixes=%v/%s", c.how, c.grouped, c.pause, c.prefixes, server)
			t.Run(name, func(t *testing.T) { rig.OnMemstore(t, 0, func(r rig.Rig) { test(r, c) }) })
		}
	}
}

func everyRestore() (all []restore) {
	for how := range rig.EveryChange {
		for _, grouped := range []bool{false, true} {
			for _, pause := range []time.Duration{0, 1100 * ms} {
				for _, server := range append([]string{""}, rig.ServerNames...) {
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

func (c restore) layout() rig.Layout {
	return rig.Layout{Several: c.server != "", Prefixes: c.prefixes}
}

// changeAfterSnapshot caches the old row, takes a snapshot, and has the process that it returns change the row.
func changeAfterSnapshot(r rig.Rig, db *rig.Database, s *rig.Servers, c restore) (maker rig.Service, goBack func()) {
	r.Helper()
	maker = r.Service(db, c.grouped)
	r.Want(r.Read(maker.Front, "k"), "old")
	rig.Pass(c.pause)
	goBack = r.Snapshot(s, s.On(c.server))
	r.Change(db, maker.Prices, c.how)
	return maker, goBack
}

func TestMakerPutsRightWhatARestoreUndid(t *testing.T) {
	forEachRestore(t, func(r rig.Rig, c restore) {
		r, s := r.OnServers(c.layout())
		db := &rig.Database{}
		maker, goBack := changeAfterSnapshot(r, db, s, c)
		rig.Pass(c.pause)
		goBack()
		rig.Pass(time.Second)
		r.Want(r.Read(r.Service(db, c.grouped).Front, "k"), "new")
		r.Want(r.Read(maker.Front, "k"), "new")
	})
}

func TestReaderPutsRightWhatARestoreUndidAfterItsMakerEnded(t *testing.T) {
	forEachRestore(t, func(r rig.Rig, c restore) {
		r, s := r.OnServers(c.layout())
		db := &rig.Database{}
		maker, goBack := changeAfterSnapshot(r, db, s, c)
		r.OK(maker.Close())
		reader := r.Service(db, c.grouped)
		r.Want(r.Read(reader.Front, "k"), "new")
		rig.Pass(c.pause)
		goBack()
		rig.Pass(time.Second)
		r.Want(r.Read(r.Service(db, c.grouped).Front, "k"), "new")
		r.Want(r.Read(reader.Front, "k"), "new")
	})
}

// This reader loads nothing: it finds the new value in the store. In a group it sees only the page.
func TestReaderThatOnlyHitTheNewValuePutsRightWhatARestoreUndid(t *testing.T) {
	forEachRestore(t, func(r rig.Rig, c restore) {
		r, s := r.OnServers(c.layout())
		db := &rig.Database{}
		maker, goBack := changeAfterSnapshot(r, db, s, c)
		r.Want(r.Read(maker.Front, "k"), "new")
		r.OK(maker.Close())
		r.Want(r.Read(r.Service(db, c.grouped).Front, "k"), "new", corral.Hit)
		rig.Pass(c.pause)
		goBack()
		rig.Pass(time.Second)
		newcomer := r.Service(db, c.grouped)
		r.Want(r.Read(newcomer.Front, "k"), "new")
		r.Want(r.Read(newcomer.Prices, "k"), "new")
	})
}

func TestReaderThatHasSeenTheNewValueDoesNotServeTheOldEvenAtOnce(t *testing.T) {
	forEachRestore(t, func(r rig.Rig, c restore) {
		r, s := r.OnServers(c.layout())
		db := &rig.Database{}
		maker, goBack := changeAfterSnapshot(r, db, s, c)
		r.Want(r.Read(maker.Front, "k"), "new")
		r.OK(maker.Close())
		reader := r.Service(db, c.grouped)
		r.Want(r.Read(reader.Prices, "k"), "new", corral.Hit)
		r.Want(r.Read(reader.Front, "k"), "new", corral.Hit)
		rig.Pass(c.pause)
		goBack()
		r.Want(r.Read(reader.Front, "k"), "new")
		r.Want(r.Read(reader.Prices, "k"), "new")
	})
}

func TestDeleteAmongThousandsOutlastsARestore(t *testing.T) {
	for _, pause := range []time.Duration{0, time.Second} {
		t.Run(pause.String(), func(t *testing.T) {
			rig.OnMemstore(t, 0, func(r rig.Rig) {
				r, s := r.OnServers(rig.Layout{Prefixes: true})
				db := &rig.Database{}
				prices := r.Service(db, true).Prices
				r.Want(r.Read(prices, "k"), "old")
				goBack := r.Snapshot(s, s.On(""))
				r.OK(prices.Delete(r.Context(), rig.Numbers(0, 200)...))
				r.Change(db, prices, "Delete")
				r.OK(prices.Delete(r.Context(), rig.Numbers(200, 6200)...))
				rig.Pass(pause)
				goBack()
				rig.Pass(time.Second)
				r.Want(r.Read(r.Service(db, true).Prices, "k"), "new")
			})
		})
	}
}

func TestFleetSendsAboutOneClearAfterARestore(t *testing.T) {
	for _, apart := range []time.Duration{0, 37 * ms} {
		t.Run(apart.String(), func(t *testing.T) {
			rig.OnMemstore(t, 0, func(r rig.Rig) {
				r, s := r.OnServers(rig.Layout{})
				r.Store = rig.Distant{Store: s, RoundTrip: ms}
				db := &rig.Database{}
				r.Want(r.Read(r.Plain(rig.Options{Load: db.Read}), "k"), "old")
				rig.Pass(time.Second)
				goBack := r.Snapshot(s, s.On(""))
				db.Write("k", "new")
				for _, key := range rig.KeysOf(8) {
					go r.Plain(rig.Options{}).Delete(r.Context(), key, "k")
					rig.Pass(apart)
				}
				rig.Pass(2 * time.Second)
				goBack()
				rig.Pass(10 * time.Second)
				r.AtMost("Clears from 8 nodes", s.ClearCount(), 2)
				r.Want(r.Read(r.Plain(rig.Options{Load: db.Read}), "k"), "new")
			})
		})
	}
}

func TestWaiterDoesNotTakeAnExpiredValueThatARestoreBringsBack(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		r, s := r.Rewinding()
		o := rig.Options{TTL: 10 * ms, Adapt: func(_, _ string, p *corral.Policy) { p.KeepFor = time.Hour }}
		holder := r.Plain(o)
		origin := &rig.Origin{}
		r.Want(r.Get(holder, origin), "k1")
		goBack := r.Snapshot(s, rig.Containing(":k:"))
		rig.Pass(time.Minute)
		r.Want(r.Get(holder, origin), "k2")
		rig.Pass(time.Minute)

		origin.Set(time.Second, nil)
		held := r.Begin(holder, origin)
		waited := r.Begin(r.Plain(o), origin)
		goBack()
		r.WantOther(<-waited, "k1", "k2")
		<-held
	})
}

func TestRestoreIsPutRightThoughTheAnchorIsEvicted(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		r, s := r.Rewinding()
		db := &rig.Database{}
		maker := r.Service(db, false)
		r.Want(r.Read(maker.Front, "k"), "old")
		r.OK(maker.Prices.Delete(r.Context(), "earlier")) // so that the snapshot has markers
		rig.Pass(time.Second)
		goBack := r.Snapshot(s, s.On(""))
		r.Change(db, maker.Prices, "Delete")
		rig.Pass(time.Second)
		r.OK(maker.Prices.Delete(r.Context(), "later")) // the only one that the node still has a witness of
		rig.Pass(time.Second)

		goBack()
		r.Evict(s, rig.Containing(":m:0:"))
		rig.Pass(time.Second)
		r.Want(r.Read(r.Service(db, false).Front, "k"), "new")
	})
}
