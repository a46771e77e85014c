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
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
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

func goldenCache(r rig, version string) *corral.Cache[goldenKey, goldenValue] {
	return open(r, corral.Options[goldenKey, goldenValue]{
		Name: "golden: shop", Store: r.store, Version: version, TTL: time.Hour, StaleFor: time.Hour,
		Adapt: func(k goldenKey, _ goldenValue, p *corral.Policy) { p.Tags = []string{k.Shop} },
	})
}

// fillGolden leaves in the store one of everything that a release stores. It runs at synctest's fixed start time.
func fillGolden(r rig) {
	c, ctx := goldenCache(r, ""), r.Context()
	load := func(c *corral.Cache[goldenKey, goldenValue], shop, title string, err error) {
		_, _ = c.Get(ctx, goldenKey{shop, 7}, func(context.Context, goldenKey) (goldenValue, error) {
			return goldenValue{Title: title}, err
		})
	}
	load(c, "cleared", "old", nil)
	r.ok(c.Clear(ctx))
	for _, shop := range []string{"fresh, é\n", "deleted", "expired", "tag deleted", "tag expired"} {
		load(c, shop, "loaded", nil)
	}
	load(goldenCache(r, "v2"), "fresh, é\n", "second version", nil)
	load(c, "not found", "", corral.ErrNotFound)
	load(c, "failing", "", corral.RetryAfter(errOrigin, time.Minute))
	r.ok(errors.Join(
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

// keeping is a store that keeps a copy of what was last written to each key.
type keeping struct {
	store.Store
	written map[string][]byte
}

func (k keeping) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	for _, swap := range swaps {
		k.written[swap.Key] = swap.Value
	}
	return k.Store.Swap(ctx, swaps)
}

func TestEveryReleasedFormatStillOpens(t *testing.T) {
	current := fmt.Sprintf("testdata/format%d.json", record.Format)
	if _, err := os.Stat(current); *writeGolden && err != nil {
		onMemstore(t, 0, func(r rig) {
			written := map[string][]byte{}
			r.store = keeping{r.store, written}
			fillGolden(r)
			data, err := json.MarshalIndent(written, "", "\t")
			r.ok(errors.Join(err, os.WriteFile(current, append(data, '\n'), 0o600)))
		})
	}
	files, _ := filepath.Glob("testdata/format*.json")
	equal(t, "golden files, one for each format", len(files), record.Format)
	for _, file := range files {
		synctest.Test(t, func(t *testing.T) {
			r := rig{T: t, store: memstore.New()}
			var records map[string][]byte
			data, err := os.ReadFile(file)
			r.ok(errors.Join(err, json.Unmarshal(data, &records)))
			for key, value := range records {
				r.overwrite(key, value)
			}
			checkGolden(r)
		})
	}
}

func checkGolden(r rig) {
	pass(time.Second)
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
		equal(r, test.shop, strings.TrimSuffix(got, " after 0s"), test.want)
	}
}
