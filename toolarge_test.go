package corral_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"
)

// bulky returns a process whose front has values that are too large for the store.
func (r rig) bulky(db *database, renders *origin, grouped bool) service {
	r.Helper()
	r, way := r.troubledRig()
	way.inject(fault{maxBytes: 4000})
	pad := func(load loadFunc) loadFunc {
		return func(ctx context.Context, key string) (string, error) {
			_, _ = renders.load(ctx, key)
			value, err := load(ctx, key)
			return value + strings.Repeat(" ", 5000), err
		}
	}
	if !grouped {
		c := r.plain(options{TTL: 5 * time.Minute, Load: pad(db.read), Adapt: tagged("t")})
		return service{c, c, c.Close}
	}
	g := r.plainGroup()
	prices := r.plain(options{Group: g, Name: "prices", Load: db.read, Adapt: tagged("t")})
	pages := r.plain(options{Group: g, Name: "pages", TTL: 5 * time.Minute, Load: pad(builtFrom(prices, &origin{}))})
	return service{prices, pages, g.Close}
}

func (r rig) wantBulky(s service, want string) {
	r.Helper()
	got := r.read(s.front, "k")
	got.Value = strings.TrimSpace(got.Value)
	r.want(got, want)
}

func TestValueTooLargeForTheStoreIsLoadedOnceOnEachNode(t *testing.T) {
	for _, every := range []time.Duration{10 * time.Second, 80 * time.Second} {
		for _, grouped := range []bool{false, true} {
			t.Run(fmt.Sprintf("every %v/grouped=%v", every, grouped), func(t *testing.T) {
				onMemstore(t, 0, func(r rig) {
					db := &database{}
					renders := &origin{}
					var nodes []service
					for range 3 {
						nodes = append(nodes, r.bulky(db, renders, grouped))
					}
					loads := renders.calls(func() {
						repeat(every, 250*time.Second, func() { // until Jitter and an early refresh could end it
							for _, s := range nodes {
								r.wantBulky(s, "old")
							}
						})
					})
					r.atMost("loads on 3 nodes", loads, 3)
				})
			})
		}
	}
}

func TestValueTooLargeForTheStoreIsReachedByEveryChange(t *testing.T) {
	for how := range everyChange {
		for _, grouped := range []bool{false, true} {
			// After a minute the tombstone is gone, and another node has made the key's record anew.
			for _, after := range []time.Duration{0, time.Minute} {
				t.Run(fmt.Sprintf("%s/grouped=%v/%v", how, grouped, after), func(t *testing.T) {
					onMemstore(t, 0, func(r rig) {
						r.store = pushless{r.store}
						db := &database{}
						a := r.bulky(db, &origin{}, grouped)
						b := r.bulky(db, &origin{}, grouped)
						r.wantBulky(a, "old")
						r.wantBulky(b, "old")
						r.change(db, b.prices, how)
						r.reachOthers(how)
						pass(after)
						r.wantBulky(b, "new")
						r.wantBulky(a, "new")
					})
				})
			}
		}
	}
}

func TestValueTooLargeForTheStoreLosesToADeleteDuringItsLoad(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		r.store = pushless{r.store}
		db := &database{origin: origin{delay: loadTime}}
		a := r.bulky(db, &origin{}, false)
		go r.read(a.front, "k")
		pass(loadTime / 2)
		r.change(db, r.plain(options{}), "Delete")
		pass(loadTime)
		r.wantBulky(a, "new")
	})
}
