package corral_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store/memstore"
)

var writeGolden = flag.Bool("golden", false, "write the golden file of a new stored format")

type (
	goldenKey struct {
		Shop string
		id   int
	}
	goldenValue struct {
		Title   string    `json:"title"`
		Updated time.Time `json:"updated"`
		Related []*goldenValue
	}
)

func goldenCache(r rig.Rig, version string) *corral.Cache[goldenKey, goldenValue] {
	return rig.Open(r, corral.Options[goldenKey, goldenValue]{
		Name: "golden: shop", Store: r.Store, Version: version, TTL: time.Hour, StaleFor: time.Hour,
		Adapt: func(k goldenKey, _ goldenValue, p *corral.Policy) { p.Tags = []string{k.Shop} },
	})
}

// fillGolden leaves in the store one of everything that a release stores. It runs at synctest's fixed start time.
func fillGolden(r rig.Rig) {
	c, ctx := goldenCache(r, ""), r.Context()
	load := func(c *corral.Cache[goldenKey, goldenValue], shop, title string, err error) {
		_, _ = c.Get(ctx, goldenKey{shop, 7}, func(context.Context, goldenKey) (goldenValue, error) {
			return goldenValue{Title: title}, err
		})
	}
	load(c, "cleared", "old", nil)
	r.OK(c.Clear(ctx))
	for _, shop := range []string{"fresh, é\n", "deleted", "expired", "tag deleted", "tag expired"} {
		load(c, shop, "loaded", nil)
	}
	load(goldenCache(r, "v2"), "fresh, é\n", "second version", nil)
	load(c, "not found", "", corral.ErrNotFound)
	load(c, "failing", "", corral.RetryAfter(rig.ErrOrigin, time.Minute))
	r.OK(errors.Join(
		c.Set(ctx, goldenKey{"set", 7}, goldenValue{Title: "set"}),
		c.Delete(ctx, goldenKey{"deleted", 7}), c.Expire(ctx, goldenKey{"expired", 7}),
		c.DeleteTags(ctx, "tag deleted"), c.ExpireTags(ctx, "tag expired"),
	))
	go func() {
		_, _ = c.Get(ctx, goldenKey{"leased", 7}, func(ctx context.Context, _ goldenKey) (goldenValue, error) {
			<-ctx.Done()
			return goldenValue{}, ctx.Err()
		})
	}()
	synctest.Wait()
}

func TestEveryReleasedFormatStillOpens(t *testing.T) {
	testGolden(t, "format", fillGolden, checkGolden)
}

func TestEveryReleasedGroupStillOpens(t *testing.T) {
	testGolden(t, "group", fillGoldenGroup, checkGoldenGroup)
}

func TestEveryReleasedSwitchStillOpens(t *testing.T) {
	testGolden(t, "switches", fillGoldenSwitches, checkGoldenSwitches)
}

func TestEveryReleasedFeedStillOpens(t *testing.T) {
	testGolden(t, "feed", fillGoldenFeed, checkGoldenFeed)
}

// testGolden runs check on each format's file of one kind. With -golden it first has fill make the file that is
// missing.
func testGolden(t *testing.T, kind string, fill, check func(rig.Rig)) {
	current := fmt.Sprintf("testdata/%s%d.json", kind, record.Format)
	if _, err := os.Stat(current); *writeGolden && err != nil {
		rig.OnMemstore(t, 0, func(r rig.Rig) {
			written := rig.Keeping{Store: r.Store, Mu: &sync.Mutex{}, Values: map[string][]byte{}}
			r.Store = written
			fill(r)
			data, err := json.MarshalIndent(written.Values, "", "\t")
			r.OK(errors.Join(err, os.WriteFile(current, append(data, '\n'), 0o600)))
		})
	}
	files, _ := filepath.Glob("testdata/" + kind + "[0-9]*.json")
	rig.Equal(t, "golden files, one for each format", len(files), record.Format)
	for _, file := range files {
		synctest.Test(t, func(t *testing.T) {
			r := rig.Rig{T: t, Store: memstore.New()}
			var records map[string][]byte
			data, err := os.ReadFile(file)
			r.OK(errors.Join(err, json.Unmarshal(data, &records)))
			for key, value := range records {
				r.Overwrite(key, value)
			}
			check(r)
		})
	}
}

func checkGolden(r rig.Rig) {
	rig.Pass(time.Second)
	for _, test := range []struct{ version, shop, want string }{
		{"", "fresh, é\n", "loaded hit 1s"},
		{"v2", "fresh, é\n", "second version hit 1s"},
		{"", "set", "set hit 1s"},
		{"", "expired", "loaded stale_hit 1s"},
		{"", "tag expired", "loaded stale_hit 1s"},
		{"", "cleared", "new loaded 0s"},
		{"", "deleted", "new loaded 0s"},
		{"", "tag deleted", "new loaded 0s"},
		{"", "not found", "corral: not found"},
		{"", "failing", "corral: backing off, next try in 59s: origin is sick"},
		{"", "leased", "new loaded 0s after 3s"},
	} {
		began := time.Now()
		res, err := goldenCache(r, test.version).Fetch(r.Context(), goldenKey{test.shop, 7},
			func(context.Context, goldenKey) (goldenValue, error) { return goldenValue{Title: "new"}, nil })
		got := fmt.Sprint(res.Value.Title, " ", res.Outcome, " ", res.Age, " after ", time.Since(began))
		if err != nil {
			got = err.Error()
		}
		rig.Equal(r, test.shop, strings.TrimSuffix(got, " after 0s"), test.want)
	}
}

// goldenGroup returns pages that are built from the member that their keys name.
func goldenGroup(r rig.Rig, price string) (g *corral.Group, prices, stock, pages *rig.Cache) {
	g = r.Group(corral.GroupOptions{})
	load := func(context.Context, string) (string, error) { return price, nil }
	prices = r.Member(g, "prices", rig.Options{Load: load, Tags: func(key string) []string { return []string{key} }})
	stock = r.Member(g, "stock: é", rig.Options{Load: load})
	build := func(ctx context.Context, key string) (string, error) {
		if key == "cleared" {
			return stock.Get(ctx, key, nil)
		}
		return prices.Get(ctx, key, nil)
	}
	pages = r.Member(g, "pages", rig.Options{StaleFor: time.Hour, Load: build})
	return g, prices, stock, pages
}

// fillGoldenGroup leaves in the store one of each record and field that fillGolden does not.
func fillGoldenGroup(r rig.Rig) {
	g, prices, stock, pages := goldenGroup(r, "old")
	ctx := r.Context()
	_, err := pages.GetMany(ctx, []string{"fresh", "deleted", "expired", "tag deleted", "cleared", "deleted later"}, nil)
	r.OK(err)
	_, err = pages.Refresh(ctx, "refreshed", nil)
	r.OK(errors.Join(err, prices.Delete(ctx, "deleted"), prices.Expire(ctx, "expired"), stock.Clear(ctx)))
	r.OK(g.DeleteTags(ctx, "tag deleted"))
	rig.Pass(time.Second) // for the marker
}

func checkGoldenGroup(r rig.Rig) {
	rig.Pass(2 * time.Second)
	_, prices, _, pages := goldenGroup(r, "new")
	r.OK(prices.Delete(r.Context(), "deleted later"))
	for key, want := range map[string]string{
		"fresh": "old hit", "refreshed": "old hit", "expired": "old stale_hit",
		"deleted": "new loaded", "tag deleted": "new loaded", "cleared": "new loaded", "deleted later": "new loaded",
	} {
		got := rig.Fetch(r.Context(), pages, key, nil)
		rig.Equal(r, key, fmt.Sprint(got.Value, " ", got.Outcome), want)
	}
}

func fillGoldenSwitches(r rig.Rig) {
	g, prices, stock, _ := goldenGroup(r, "old")
	ctx := r.Context()
	r.OK(errors.Join(prices.Disable(ctx, time.Minute), stock.Disable(ctx, time.Hour), g.Disable(ctx, time.Second)))
	r.OK(stock.Disable(ctx, 0))
}

func checkGoldenSwitches(r rig.Rig) {
	_, prices, stock, _ := goldenGroup(r, "new")
	for _, step := range []struct {
		after time.Duration
		want  string
	}{{0, "true true"}, {time.Second, "true false"}, {time.Minute, "false false"}} {
		rig.Pass(step.after)
		r.WantMiss(prices, "k")
		rig.Equal(r, "prices and stock are off", fmt.Sprint(prices.Stats().Disabled, stock.Stats().Disabled), step.want)
	}
}

func fillGoldenFeed(r rig.Rig) {
	db := &rig.Table{}
	n := r.FeedNode(db, rig.Options{})
	leader := r.Lead(n, db.End())
	r.OK(leader.Publish(r.Context()))
	r.FetchAll(n.Pages, []string{"kept", "changed"})
	db.Change("changed")
	r.OK(leader.Publish(r.Context()))
}

func checkGoldenFeed(r rig.Rig) {
	db := &rig.Table{}
	db.Change("changed")
	n := r.FeedNode(db, rig.Options{})
	rig.Pass(rig.MaxLag - time.Second)
	r.Want(r.Read(n.Pages, "kept"), "0", corral.Hit)
	r.Want(r.Read(n.Pages, "changed"), "1", corral.Loaded)
	rig.Pass(time.Second)
	r.WantMiss(n.Pages, "kept")

	r.OK(r.Lead(n, db.End()).Publish(r.Context())) // and finds no gap
	r.Want(r.Read(n.Pages, "kept"), "0", corral.Hit)
}
