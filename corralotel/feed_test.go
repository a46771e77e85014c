package corralotel_test

import (
	"testing"
	"time"

	"github.com/corral/corral"
)

// openFeed reports whatever stats holds at each collection.
func (r *rig) openFeed(group string, stats *corral.FeedStats) (closed func()) {
	return r.observer.OpenFeed(group, func() corral.FeedStats { return *stats })
}

func (r *rig) wantAbsent(names ...string) {
	r.Helper()
	got := r.collect()
	for _, name := range names {
		if value, ok := got[name]; ok {
			r.Errorf("%s = %v, want it not reported", name, value)
		}
	}
}

func TestEachOfAFeedsStatsHasItsMetric(t *testing.T) {
	r := newRig(t)
	r.openFeed("g", &corral.FeedStats{
		Leader: true, Lag: 250 * time.Millisecond, RetainedWAL: 5 << 30, MaxRetainedWAL: 8 << 30,
		Rows: 2, Wildcards: 3, Gaps: 4, Unfollowed: 5,
	})
	r.want(map[string]float64{
		"corral.feed.leaders group=g":      1,
		"corral.feed.lag group=g":          0.25,
		"corral.feed.wal.retained group=g": 5 << 30,
		"corral.feed.wal.limit group=g":    8 << 30,
		"corral.feed.rows group=g":         2,
		"corral.feed.wildcards group=g":    3,
		"corral.feed.gaps group=g":         4,
		"corral.feed.unfollowed group=g":   5,
	})
}

func TestFeedsOfOneNameSumTheirCountsAndReportTheirGreatestGauges(t *testing.T) {
	r := newRig(t)
	r.openFeed("g", &corral.FeedStats{Leader: true, Lag: time.Second, RetainedWAL: 30, MaxRetainedWAL: 100, Rows: 1})
	r.openFeed("g", &corral.FeedStats{Leader: true, Lag: 3 * time.Second, RetainedWAL: 20, MaxRetainedWAL: 100, Rows: 2})
	r.openFeed("g", &corral.FeedStats{Lag: 2 * time.Second})
	r.openFeed("other", &corral.FeedStats{Lag: time.Minute, Rows: 10})
	r.want(map[string]float64{
		"corral.feed.leaders group=g":      2,
		"corral.feed.lag group=g":          3,
		"corral.feed.wal.retained group=g": 30,
		"corral.feed.wal.limit group=g":    100,
		"corral.feed.rows group=g":         3,
		"corral.feed.leaders group=other":  0,
		"corral.feed.lag group=other":      60,
		"corral.feed.rows group=other":     10,
	})
}

func TestOnlyTheWALIsNotReportedWhileItIsZero(t *testing.T) {
	r := newRig(t)
	stats := corral.FeedStats{RetainedWAL: 30}
	r.openFeed("g", &stats)
	r.want(map[string]float64{"corral.feed.wal.retained group=g": 30})
	r.wantAbsent("corral.feed.wal.limit group=g")

	stats.RetainedWAL = 0
	r.wantAbsent("corral.feed.wal.retained group=g")
	r.want(map[string]float64{"corral.feed.lag group=g": 0, "corral.feed.gaps group=g": 0})
}

func TestAClosedFeedKeepsOnlyItsCounts(t *testing.T) {
	r := newRig(t)
	stats := corral.FeedStats{
		Leader: true, Lag: time.Minute, RetainedWAL: 30, MaxRetainedWAL: 100, Rows: 1, Wildcards: 3, Gaps: 4, Unfollowed: 5,
	}
	closed := r.openFeed("g", &stats)
	r.want(map[string]float64{"corral.feed.rows group=g": 1})

	stats.Rows = 2 // after the last collection of the open feed
	closed()
	r.want(map[string]float64{
		"corral.feed.rows group=g":       2,
		"corral.feed.wildcards group=g":  3,
		"corral.feed.gaps group=g":       4,
		"corral.feed.unfollowed group=g": 5,
	})
	r.wantAbsent("corral.feed.leaders group=g", "corral.feed.lag group=g",
		"corral.feed.wal.retained group=g", "corral.feed.wal.limit group=g")

	r.openFeed("g", &corral.FeedStats{Lag: time.Second, Rows: 10})
	r.want(map[string]float64{"corral.feed.rows group=g": 12, "corral.feed.lag group=g": 1})
}
