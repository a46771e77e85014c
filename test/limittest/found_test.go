package limittest

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/flushmodel"
	"github.com/corral/corral/store"
)

// aloneAndInAFleet runs a test of the found limit on one node with no store, and on four with one. Each call of join
// makes another cache on every node.
func aloneAndInAFleet(t *testing.T, test func(t *testing.T, join func(options) []node)) {
	run := func(t *testing.T, stores ...store.Store) {
		limiters := make([]*corral.Limiter, len(stores))
		test(t, func(opts options) (nodes []node) {
			for i, s := range stores {
				opts.Limiter = limiters[i]
				nodes = append(nodes, newNode(t, s, corral.LimiterOptions{}, opts))
				limiters[i] = nodes[i].limiter
			}
			return nodes
		})
	}
	t.Run("alone", func(t *testing.T) { bubble(t, func(t *testing.T) { run(t, nil) }) })
	t.Run("fleet", func(t *testing.T) {
		bubble(t, func(t *testing.T) {
			s := newServer()
			run(t, s.link(redisLike), s.link(redisLike), s.link(redisLike), s.link(redisLike))
		})
	})
}

// overload shares so many callers among the nodes. Each load is a query of so much work.
func overload(t *testing.T, nodes []node, callers int, origin *flushmodel.Origin, work time.Duration) {
	for _, n := range nodes {
		keepBusy(t, n, callers/len(nodes), func(ctx context.Context, key int) (int, error) {
			return key, origin.Query(ctx, work)
		})
	}
}

// wantLimit looks at the limit ten times a second for d. It must never be over most, and seldom under least.
func wantLimit(t *testing.T, when string, n node, d time.Duration, least, most int) {
	t.Helper()
	var limits []int
	for range d / (100 * time.Millisecond) {
		time.Sleep(100 * time.Millisecond)
		limits = append(limits, n.limiter.Stats().Limit)
	}
	slices.Sort(limits)
	low, high := limits[len(limits)/10], limits[len(limits)-1]
	t.Logf("%s: the limit was %d to %d", when, low, high)
	if low < least || high > most {
		t.Errorf("%s: the limit was %d to %d, want %d to %d", when, low, high, least, most)
	}
}

func TestTheFoundLimitFollowsTheOrigin(t *testing.T) { exactly(t, limitFollowsTheOrigin) }

func limitFollowsTheOrigin(t *testing.T) {
	aloneAndInAFleet(t, func(t *testing.T, join func(options) []node) {
		origin, nodes := flushmodel.NewOrigin(16), join(options{})
		overload(t, nodes, 100, origin, 5*flushmodel.QueryWork)
		time.Sleep(8 * time.Second)
		wantLimit(t, "on 16 cores", nodes[0], 20*time.Second, 13, 26)
		origin.SetCores(4)
		time.Sleep(10 * time.Second)
		wantLimit(t, "on 4 cores", nodes[0], time.Minute, 3, 8)
		origin.SetCores(16)
		time.Sleep(10 * time.Second)
		wantLimit(t, "on 16 cores again", nodes[0], 10*time.Second, 13, 26)
	})
}

func TestTheFoundLimitIsNotFooledByFastAndSlowLoads(t *testing.T) {
	aloneAndInAFleet(t, func(t *testing.T, join func(options) []node) {
		origin := flushmodel.NewOrigin(16)
		fast, slow := join(options{Name: "fast"}), join(options{Name: "slow"})
		overload(t, fast, 4, origin, 2*time.Millisecond)
		time.Sleep(time.Second)
		overload(t, slow, 60, origin, 2*time.Second)
		time.Sleep(15 * time.Second)
		wantLimit(t, "on 16 cores", fast[0], 20*time.Second, 12, 32)
	})
}

func TestTheFoundLimitDoesNotGrowWhileEveryLoadTimesOut(t *testing.T) {
	aloneAndInAFleet(t, func(t *testing.T, join func(options) []node) {
		nodes := join(options{LoadTimeout: 200 * time.Millisecond})
		overload(t, nodes, 40, flushmodel.NewOrigin(200), time.Hour)
		wantLimit(t, "with every load timing out", nodes[0], 20*time.Second, 2, 3)
	})
}

func TestTheFoundLimitLeavesOutWaitsForNestedLoads(t *testing.T) {
	aloneAndInAFleet(t, func(t *testing.T, join func(options) []node) {
		origin := flushmodel.NewOrigin(16)
		query := func(ctx context.Context, key int) (int, error) { return key, origin.Query(ctx, 5*flushmodel.QueryWork) }
		prices, pages := join(options{Name: "prices", Load: query}), join(options{Name: "pages"})
		for i, n := range pages {
			keepBusy(t, n, 100/len(pages), func(ctx context.Context, key int) (int, error) {
				keys := make([]int, key%4) // pages differ in how long they wait
				for i := range keys {
					keys[i] = newKey()
				}
				if _, err := prices[i].GetMany(ctx, keys, nil); err != nil {
					return 0, err
				}
				return query(ctx, key)
			})
		}
		time.Sleep(15 * time.Second)
		wantLimit(t, "on 16 cores", pages[0], 20*time.Second, 13, 32)
	})
}

func TestTheFoundLimitSurvivesAFlush(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s, origin := newServer(), flushmodel.NewOrigin(16)
		nodes := s.fleet(t, 4, corral.LimiterOptions{}, redisLike)
		overload(t, nodes, 100, origin, 5*flushmodel.QueryWork)
		time.Sleep(8 * time.Second)
		s.flushes.Add(1)
		newcomer := s.fleet(t, 1, corral.LimiterOptions{}, redisLike)
		overload(t, newcomer, 10, origin, 5*flushmodel.QueryWork)
		wantLimit(t, "on a node that knew it", nodes[0], 500*time.Millisecond, 13, 26)
		wantLimit(t, "on a new node", newcomer[0], 5*time.Second, 13, 26)
	})
}
