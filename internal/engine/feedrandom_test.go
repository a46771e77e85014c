package engine_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/memstore"
)

var feedSeeds = flag.Uint64("feed-seeds", 8, "how many seeds TestFeedUnderRandomFaults runs")

func number(r rig.Rig, got rig.Reply) int {
	r.Helper()
	n, err := strconv.Atoi(got.Value)
	if err = errors.Join(got.Err, err); err != nil {
		r.Errorf("a read failed: %v", err)
	}
	return n
}

// A feedFleet is three processes on a store that is slow, evicts and loses notices, with a leader that comes and goes.
type feedFleet struct {
	rig.Rig
	seed    uint64
	outages bool
	db      *rig.Table
	nodes   []*rig.FeedNode
	ways    []*rig.Faulty
	running sync.WaitGroup
	checked atomic.Int64
}

var feedRows = rig.Numbers(0, 12)

func TestFeedUnderRandomFaults(t *testing.T) {
	var checked int64
	for seed := range *feedSeeds {
		synctest.Test(t, func(t *testing.T) {
			f := newFeedFleet(t, seed)
			f.run()
			checked += f.checked.Load()
		})
	}
	t.Logf("%d reads were checked", checked)
	if checked < int64(*feedSeeds)*100 {
		t.Errorf("only %d reads were checked", checked)
	}
}

func newFeedFleet(t *testing.T, seed uint64) *feedFleet {
	f := &feedFleet{Rig: rig.Rig{T: t, Store: memstore.New()}, seed: seed, db: &rig.Table{}}
	t.Cleanup(func() { time.Sleep(time.Second) }) // for calls that are still on their way to the store
	f.outages = seed%8 >= 4
	if seed%2 == 1 {
		f.Near = time.Minute
	}
	if seed%4 >= 2 {
		f.Store = rig.Pushless{Store: f.Store}
	}
	for i := range 3 {
		r, way := f.TroubledRig()
		way.Delay = time.Duration(1+i) * 700 * time.Microsecond
		f.ways = append(f.ways, way)
		f.nodes = append(f.nodes, r.FeedNode(f.db, rig.Options{StaleFor: time.Hour}))
	}
	return f
}

func (f *feedFleet) run() {
	ctx, cancel := context.WithTimeout(f.Context(), 40*time.Second)
	defer cancel()
	stream := uint64(0)
	repeat := func(longestPause time.Duration, step func(context.Context, *rand.Rand)) {
		stream++
		random := rand.New(rand.NewPCG(f.seed, stream))
		f.running.Go(func() {
			for ctx.Err() == nil {
				step(ctx, random)
				time.Sleep(time.Duration(random.Int64N(int64(longestPause))))
			}
		})
	}
	repeat(300*ms, func(_ context.Context, random *rand.Rand) { f.db.Change(pick(random, feedRows)) })
	repeat(time.Second, f.injectFault)
	repeat(ms, f.leaderSteps())
	for range 2 {
		repeat(100*ms, f.readAfterSync)
		repeat(100*ms, func(ctx context.Context, random *rand.Rand) { f.read(random, pick(random, f.nodes), nil) })
		repeat(time.Second, f.readAfterMaxLag)
	}
	f.running.Wait()
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (f *feedFleet) injectFault(_ context.Context, random *rand.Rand) {
	f.db.Set(time.Duration(random.IntN(100))*ms, nil)
	faults := []rig.Fault{{}, {}, {}, {Deaf: true}, {Full: true}}
	if f.outages {
		faults = append(faults, rig.Fault{Down: true})
	}
	pick(random, f.ways).Inject(pick(random, faults))
	evicted := pick(random, []string{"head", "feed", "f:all", "f:row " + pick(random, feedRows), "", "", "", "", "", ""})
	if evicted != "" {
		f.Overwrite("corral:@group:shop:"+evicted, nil)
	}
}

// leaderSteps returns a step of whoever leads. The database forgets a change once that is published, or now and then
// before.
func (f *feedFleet) leaderSteps() func(context.Context, *rand.Rand) {
	var leader *rig.FeedLeader
	from := f.db.End()
	return func(ctx context.Context, random *rand.Rand) {
		time.Sleep(time.Duration(random.IntN(40)) * ms)
		switch draw := random.IntN(400); {
		case draw == 0:
			time.Sleep(2 * rig.MaxLag)
		case draw == 1:
			leader = nil
			time.Sleep(time.Second)
			from = f.db.End()
		case leader == nil || draw < 10:
			next, err := pick(random, f.nodes).TryToLead(ctx, from)
			leader = nil
			if err == nil {
				leader = next
			}
		default:
			err := leader.Publish(ctx)
			from = leader.At
			if errors.Is(err, protocol.ErrLeadLost) {
				leader = nil
			}
		}
	}
}

func (f *feedFleet) snapshot() map[string]int {
	rows := map[string]int{}
	for _, row := range feedRows {
		rows[row] = f.db.Row(row)
	}
	return rows
}

func (f *feedFleet) readAfterSync(ctx context.Context, random *rand.Rand) {
	n := pick(random, f.nodes)
	before := f.snapshot()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if n.Sync(ctx) != nil {
		return
	}
	if f.Near == 0 && !f.outages { // and so none of promise 4's delays
		n = pick(random, f.nodes)
	}
	f.read(random, n, before)
}

func (f *feedFleet) readAfterMaxLag(_ context.Context, random *rand.Rand) {
	before := f.snapshot()
	time.Sleep(rig.MaxLag)
	for range 5 {
		f.read(random, pick(random, f.nodes), before)
	}
}

// read checks that a row or its page is no older than in before, which may be nil.
func (f *feedFleet) read(random *rand.Rand, n *rig.FeedNode, before map[string]int) {
	row := pick(random, feedRows)
	var got rig.Reply
	got.Value, got.Err = pick(random, []*rig.Cache{n.Rows, n.Pages}).Get(f.Context(), row, nil)
	if number(f.Rig, got) < before[row] {
		f.Errorf("seed %d: %s is %s, and was %d before", f.seed, row, got.Value, before[row])
	}
	if before != nil {
		f.checked.Add(1)
	}
}

func TestFeedTestsFailWithoutEachSafeguard(t *testing.T) {
	testserver.Long(t)
	tests := filepath.Join(t.TempDir(), "tests")
	testserver.Run(t, "go", "test", "-c", "-tags", "mutants", "-o", tests, ".")
	for safeguard, test := range map[mutant.Safeguard]string{
		mutant.FeedBuckets:       "TestChangeBeatsALoadWhoseRecordWasEvicted",
		mutant.FeedGap:           "TestEveryValueGoesAfterAGap",
		mutant.MissedFeedNotices: "TestSyncReachesNearCopiesWithoutNotices",
		mutant.HitReadsProgress:  "TestHitDoesNotWaitForANoticeToSeeAChange",
		mutant.PreparedSources:   "TestBusyFeedCostsOtherValuesNoLoads",
		mutant.GenerationCount:   "TestValueGoesIfItsSourcesWereWorkedOutBeforeAGap",
		mutant.MaxLag:            "TestWithTheFeedStoppedNoAnswerIsOlderThanMaxLag",
	} {
		cmd := exec.CommandContext(t.Context(), tests, "-test.run", "^"+test+"$")
		cmd.Env = append(os.Environ(), fmt.Sprint(mutant.Env, "=", safeguard))
		out, err := cmd.CombinedOutput()
		if err == nil || !strings.Contains(string(out), "--- FAIL: "+test) {
			t.Errorf("%s did not fail without %s (%v):\n%s", test, safeguard, err, out)
		}
	}
}
