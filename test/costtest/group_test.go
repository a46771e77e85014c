//go:build !race

package costtest

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/seeded"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
	"github.com/corral/corral/test/internal/connect"
)

// A shop is one process's members of a group. Each batch of pages is built from the prices that sourcesOf names.
type shop struct {
	prices, pages *cache
	renders       *origin
}

func newShop(t *testing.T, s store.Store, ttl, render time.Duration, sourcesOf func(page string) []string) shop {
	group, err := corral.NewGroup(corral.GroupOptions{
		Name: "cost", Store: s, StoreTimeout: patient, Logger: slog.New(slog.DiscardHandler),
		Limiter: corral.NewLimiter(math.MaxInt), // a fleet limiter's own calls would be counted too
	})
	must(t, err)
	t.Cleanup(func() { must(t, group.Close()) })
	prices, err := corral.New(options{Group: group, Name: "prices", TTL: ttl, LoadMany: originOf(10).loadMany})
	must(t, err)
	renders := originOf(200)
	pages, err := corral.New(options{
		Group: group, Name: "pages", TTL: ttl, BatchWindow: -1,
		LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			if _, err := prices.GetMany(ctx, sourcesOf(keys[0]), nil); err != nil {
				return nil, err
			}
			time.Sleep(render)
			return renders.loadMany(ctx, keys)
		},
	})
	must(t, err)
	return shop{prices, pages, renders}
}

// read gets the pages, and returns how many were built.
func (s shop) read(t *testing.T, keys ...string) int {
	before := s.renders.loads.Load()
	for batch := range slices.Chunk(keys, 1000) {
		if pages, err := s.pages.GetMany(t.Context(), batch, nil); err != nil || len(pages) != len(batch) {
			t.Fatalf("got %d of %d pages, and error %v", len(pages), len(batch), err)
		}
	}
	return int(s.renders.loads.Load() - before)
}

func twentyEach(page string) []string { return numbered(page+"/", 20) }

func TestHitWith20SourcesIsOneRoundTrip(t *testing.T) {
	const hits = 500
	onEachServer(t, func(t *testing.T, server *testserver.Server) {
		link := testserver.NewLink(t, server)
		s := newShop(t, connect.Store(t, link.URL()), time.Hour, 0, twentyEach)
		s.read(t, "k")
		// The node also polls its head, so this counts the hits that had the link to themselves.
		tripsOf := map[int]int{}
		for range hits {
			before := link.RoundTrips()
			if s.read(t, "k") > 0 {
				t.Fatal("the page was built again")
			}
			tripsOf[link.RoundTrips()-before]++
		}
		if t.Logf("hits by their round trips: %v", tripsOf); tripsOf[1] < hits*9/10 {
			t.Error("want one for each")
		}
	})
}

func TestDeleteOfASourceCostsTheSameFor10And100000Dependents(t *testing.T) {
	commandsFor := map[int]int{}
	for _, dependents := range []int{10, 100_000} {
		server, keys := testserver.Redis(t), numbered("page", dependents)
		one := func(string) []string { return []string{"source"} }
		s := newShop(t, connect.Store(t, server.URL()), time.Hour, 0, one)
		s.read(t, keys...)

		// Nodes poll, so the cost of a Delete is the least of several.
		commandsFor[dependents] = math.MaxInt
		for range 5 {
			count := testserver.CountCommands(server)
			must(t, s.prices.Delete(t.Context(), "source"))
			commandsFor[dependents] = min(commandsFor[dependents], count().Total())
		}
		var records, expiring int
		_, keyspace, _ := strings.Cut(server.Client().Info(t.Context(), "keyspace").Val(), "db0:")
		_, err := fmt.Sscanf(keyspace, "keys=%d,expires=%d", &records, &expiring)
		must(t, err)
		t.Logf("%d dependents: %d commands; %d of %d records expire",
			dependents, commandsFor[dependents], expiring, records)
		if expiring != records {
			t.Error("want every record to expire")
		}
		if sample := slices.Concat(keys[:5], keys[dependents-5:]); s.read(t, sample...) != len(sample) {
			t.Error("some pages outlived their source")
		}
	}
	if commandsFor[100_000] != commandsFor[10] {
		t.Error("want the same number of commands")
	}
}

// Each of 50 pages is read about twice a second for two minutes, lasts 10 s, and takes 100 ms to build.
func TestDeletesOfOtherKeysCostAValueWith20SourcesFewLoads(t *testing.T) {
	loads := func(sourcesOf func(string) []string) (n int) {
		seeded.Test(t, func(t *testing.T) {
			const length = 2 * time.Minute
			shared := &stallingStore{Store: memstore.New()}
			reader := newShop(t, shared, 10*time.Second, 100*ms, sourcesOf)
			writer := newShop(t, shared, 10*time.Second, 0, sourcesOf)
			var calls sync.WaitGroup
			for i := range int(length / (10 * ms)) {
				calls.Go(func() {
					if err := writer.prices.Delete(t.Context(), "unrelated"+strconv.Itoa(i)); err != nil {
						t.Error(err)
					}
				})
				calls.Go(func() {
					if _, err := reader.pages.Get(t.Context(), strconv.Itoa(i%50), nil); err != nil {
						t.Error(err)
					}
				})
				time.Sleep(10 * ms)
			}
			calls.Wait()
			time.Sleep(time.Second) // for refreshes to end
			n = int(reader.renders.loads.Load())
		})
		return n
	}
	without, with := loads(func(string) []string { return nil }), loads(twentyEach)
	ratio := float64(with) / float64(without)
	if t.Logf("%d loads with no sources, and %d with 20: %.2fx", without, with, ratio); ratio > 1.1 {
		t.Error("want 1.1x at most")
	}
}
