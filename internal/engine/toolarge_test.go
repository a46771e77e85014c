package engine_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/rig"
)

// newBulky returns a process whose front has values that are too large for the store.
func newBulky(r rig.Rig, db *rig.Database, renders *rig.Origin, grouped bool) rig.Service {
	r.Helper()
	r, way := r.TroubledRig()
	way.Inject(rig.Fault{MaxBytes: 4000})
	pad := func(load rig.LoadFunc) rig.LoadFunc {
		return func(ctx context.Context, key string) (string, error) {
			_, _ = renders.Load(ctx, key)
			value, err := load(ctx, key)
			return value + strings.Repeat(" ", 5000), err
		}
	}
	if !grouped {
		c := r.Plain(rig.Options{TTL: 5 * time.Minute, Load: pad(db.Read), Adapt: rig.Tagged("t")})
		return rig.Service{Prices: c, Front: c, Close: c.Close}
	}
	g := r.PlainGroup()
	prices := r.Plain(rig.Options{Group: g, Name: "prices", Load: db.Read, Adapt: rig.Tagged("t")})
	render := pad(rig.BuiltFrom(prices, &rig.Origin{}))
	pages := r.Plain(rig.Options{Group: g, Name: "pages", TTL: 5 * time.Minute, Load: render})
	return rig.Service{Prices: prices, Front: pages, Close: g.Close}
}

func wantBulky(r rig.Rig, s rig.Service, want string) {
	r.Helper()
	got := r.Read(s.Front, "k")
	got.Value = strings.TrimSpace(got.Value)
	r.Want(got, want)
}

func TestValueTooLargeForTheStoreIsLoadedOnceOnEachNode(t *testing.T) {
	for _, every := range []time.Duration{10 * time.Second, 80 * time.Second} {
		for _, grouped := range []bool{false, true} {
			t.Run(fmt.Sprintf("every %v/grouped=%v", every, grouped), func(t *testing.T) {
				rig.OnMemstore(t, 0, func(r rig.Rig) {
					db := &rig.Database{}
					renders := &rig.Origin{}
					var nodes []rig.Service
					for range 3 {
						nodes = append(nodes, newBulky(r, db, renders, grouped))
					}
					loads := renders.Calls(func() {
						rig.Repeat(every, 250*time.Second, func() { // until Jitter and an early refresh could end it
							for _, s := range nodes {
								wantBulky(r, s, "old")
							}
						})
					})
					r.AtMost("loads on 3 nodes", loads, 3)
				})
			})
		}
	}
}

func TestValueTooLargeForTheStoreIsReachedByEveryChange(t *testing.T) {
	for how := range rig.EveryChange {
		for _, grouped := range []bool{false, true} {
			// After a minute the tombstone is gone, and another node has made the key's record anew.
			for _, after := range []time.Duration{0, time.Minute} {
				t.Run(fmt.Sprintf("%s/grouped=%v/%v", how, grouped, after), func(t *testing.T) {
					rig.OnMemstore(t, 0, func(r rig.Rig) {
						r.Store = rig.Pushless{Store: r.Store}
						db := &rig.Database{}
						a := newBulky(r, db, &rig.Origin{}, grouped)
						b := newBulky(r, db, &rig.Origin{}, grouped)
						wantBulky(r, a, "old")
						wantBulky(r, b, "old")
						r.Change(db, b.Prices, how)
						reachOthers(r, how)
						rig.Pass(after)
						wantBulky(r, b, "new")
						wantBulky(r, a, "new")
					})
				})
			}
		}
	}
}

func TestValueTooLargeForTheStoreLosesToADeleteDuringItsLoad(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		r.Store = rig.Pushless{Store: r.Store}
		db := &rig.Database{Origin: rig.Origin{Delay: rig.LoadTime}}
		a := newBulky(r, db, &rig.Origin{}, false)
		go r.Read(a.Front, "k")
		rig.Pass(rig.LoadTime / 2)
		r.Change(db, r.Plain(rig.Options{}), "Delete")
		rig.Pass(rig.LoadTime)
		wantBulky(r, a, "new")
	})
}
