package pgtest

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
)

const counters = `
	create table counters (id int primary key, version int not null);
	insert into counters select i, 0 from generate_series(0, 5) i;`

// The rows of counters. The next write to the busy one hides a change that the feed has lost, so the others change only
// when a test says so.
const (
	busyRow = iota
	rowA
	rowB
	rowC
	fleetRows = 6 // the rest never change
)

const (
	fleetNodes     = 3
	readersPerNode = 4

	// At each tick all readers ask for the same row, and its load takes long enough for them to meet.
	readEvery  = 60 * time.Millisecond
	loadTime   = 10 * time.Millisecond
	writeEvery = 200 * time.Millisecond

	longestTraffic = 3 * time.Minute

	// shortLag is a MaxLag for tests that outlast it.
	shortLag = time.Second

	// A change or a gap costs a row one load, and another if it overtakes that load or is sent twice.
	loadsPerChange = 2
)

// A fleet is three nodes whose readers share the rows of counters, and a writer. Every answer is held to promise 12.
type fleet struct {
	*world
	fleetOptions
	nodes   []*node
	members []*member
	history *history

	began       time.Time
	gapsAtStart int
	stopTraffic func()

	lastVersion          atomic.Int64
	writes               [fleetRows]atomic.Int64
	loads, failedLoads   [fleetRows]atomic.Int64
	answers, failedReads atomic.Int64
	storeWentBack        atomic.Pointer[time.Time]
}

type fleetOptions struct {
	nodeOptions
	staleFor time.Duration

	feedIsDown    bool // from the start, so that nothing may wait for Sync
	databaseFails bool // at some point, so that reads and writes may
}

// A member is a node's cache of counters.
type member struct {
	*corral.Cache[int, int]
	index  int
	node   *node
	synced atomic.Pointer[time.Time] // when the last Sync that has returned began
}

// startFleet returns once every row is in the cache and the traffic runs. Loads and gaps count from then.
func (w *world) startFleet(o fleetOptions) *fleet {
	w.Helper()
	o.maxLag = cmp.Or(o.maxLag, time.Minute)
	f := &fleet{world: w, fleetOptions: o, history: newHistory()}
	for range fleetNodes {
		f.addNode()
	}
	f.readAll()

	for row := range fleetRows {
		f.loads[row].Store(0)
	}
	f.began = time.Now()
	f.gapsAtStart = f.gaps()
	f.startTraffic()
	return f
}

func (f *fleet) addNode() {
	f.Helper()
	n := f.start(f.nodeOptions)
	cache, err := corral.New(corral.Options[int, int]{
		Group: n.group, Name: "counters", TTL: time.Hour, StaleFor: f.staleFor, NearTTL: f.nearTTL, OriginLag: -1,
	})
	f.ok(err)
	m := &member{Cache: cache, index: len(f.members), node: n}
	m.synced.Store(new(time.Time))
	f.nodes = append(f.nodes, n)
	f.members = append(f.members, m)
}

func (f *fleet) startTraffic() {
	ctx, cancel := context.WithTimeout(context.Background(), longestTraffic)
	var running sync.WaitGroup
	f.stopTraffic = func() {
		cancel()
		running.Wait()
	}
	f.Cleanup(f.stopTraffic)

	repeat := func(every time.Duration, do func(tick int) error) {
		for {
			tick := f.periods(every)
			select {
			case <-time.After(time.Until(f.began.Add(time.Duration(tick) * every))):
			case <-ctx.Done():
				return
			}
			err := do(tick)
			if err != nil && !f.databaseFails && f.Context().Err() == nil {
				f.Errorf("the traffic failed: %v", err)
				return
			}
		}
	}
	running.Go(func() { repeat(writeEvery, func(int) error { return f.tryChange(busyRow) }) })
	for _, m := range f.members {
		for range readersPerNode {
			running.Go(func() { repeat(readEvery, func(tick int) error { return f.tryRead(m, tick%fleetRows) }) })
		}
	}
}

func (f *fleet) tryRead(m *member, row int) error {
	since := time.Now().Add(-f.maxLag)
	if synced := *m.synced.Load(); synced.After(since) {
		since = synced
	}
	ctx, cancel := context.WithTimeout(f.Context(), patience)
	defer cancel()
	version, err := m.Get(ctx, row, f.loader(m))
	if err != nil {
		f.failedReads.Add(1)
		return err
	}
	f.answers.Add(1)
	if !f.isExcused(since) {
		f.history.noteAnswer(answer{rowVersion: rowVersion{row, version}, node: m.index, since: since})
	}
	return nil
}

// isExcused is promise 4's exception: a store that goes back in time brings back old values for a moment. Its going
// back counts as a commit, so they must be gone after MaxLag or a Sync.
func (f *fleet) isExcused(since time.Time) bool {
	wentBack := f.storeWentBack.Load()
	return wentBack != nil && since.Before(*wentBack)
}

func (f *fleet) loader(m *member) func(context.Context, int) (int, error) {
	return func(ctx context.Context, row int) (int, error) {
		version, err := versionOf(ctx, m.node.db, row)
		time.Sleep(loadTime)
		if err != nil {
			f.failedLoads[row].Add(1)
			return 0, err
		}
		f.loads[row].Add(1)
		return version, nil
	}
}

func versionOf(ctx context.Context, db querier, row int) (version int, _ error) {
	err := db.QueryRow(ctx, "select version from counters where id = $1", pgx.QueryExecModeExec, row).Scan(&version)
	return version, err
}

// tryChange gives a row a version that none has had. One goroutine at a time may change a row.
func (f *fleet) tryChange(row int) error {
	const sql = `update counters set version = $2 from counters was
		where counters.id = $1 and was.id = $1 returning was.version`
	ctx, cancel := context.WithTimeout(f.Context(), patience)
	defer cancel()
	f.writes[row].Add(1)
	next := int(f.lastVersion.Add(1))
	var was int
	err := f.db.QueryRow(ctx, sql, pgx.QueryExecModeExec, row, next).Scan(&was)
	if err != nil {
		return err
	}
	f.history.noteCurrent(row, was)
	f.history.noteCurrent(row, next)
	return nil
}

func (f *fleet) change(row int) {
	f.Helper()
	f.ok(f.tryChange(row))
}

// noteRow is for a row that something other than change may have changed. It returns its version.
func (f *fleet) noteRow(row int) int {
	f.Helper()
	version, err := versionOf(f.Context(), f.db, row)
	f.ok(err)
	f.history.noteCurrent(row, version)
	return version
}

// readAll has each node call Sync and then read every row, so that all changes so far must show.
func (f *fleet) readAll() {
	f.Helper()
	for _, m := range f.members {
		if !f.feedIsDown {
			began := time.Now()
			m.node.sync()
			m.synced.Store(&began)
		}
		for row := range fleetRows {
			f.read(m, row)
		}
	}
}

func (f *fleet) read(m *member, row int) {
	f.Helper()
	if !f.databaseFails {
		f.ok(f.tryRead(m, row))
		return
	}
	testserver.Await(f, "the back-off to end", func() bool { return f.tryRead(m, row) == nil })
}

// runFor lets the traffic run for that long, and then until the readers have asked for every row.
func (f *fleet) runFor(d time.Duration) {
	f.Helper()
	time.Sleep(d)
	reads := func() int64 { return f.answers.Load() + f.failedReads.Load() }
	enough := reads() + fleetRows*fleetNodes*readersPerNode
	testserver.Await(f, "a round of reads", func() bool { return reads() >= enough })
}

// awaitFeed waits until every node has heard of progress since the call. It calls no Sync, which would help them.
func (f *fleet) awaitFeed() {
	f.Helper()
	began := time.Now()
	for _, n := range f.nodes {
		testserver.Await(f, "the feed to recover", func() bool {
			waited := time.Since(began)
			stats := n.Stats()
			return stats.Err == nil && stats.Lag < waited
		})
	}
	f.Logf("every node had heard from a leader after %v", time.Since(began).Round(time.Millisecond))
}

func (f *fleet) gaps() (gaps int) {
	for _, n := range f.nodes {
		gaps += int(n.Stats().Gaps)
	}
	return gaps - f.gapsAtStart
}

// periods returns how many of that length the traffic has begun.
func (f *fleet) periods(length time.Duration) int { return int(time.Since(f.began)/length) + 1 }

// stop checks that the feed still brings a change, and ends the traffic. It fails the test for each wrong read.
func (f *fleet) stop() {
	f.Helper()
	f.runFor(0)
	f.stopTraffic()
	f.noteRow(busyRow)
	f.change(rowC)
	f.readAll()
	f.history.judge(f)
}

// wantLoads fails the test if a row was loaded more often than perRow, apart from what its own changes cost.
func (f *fleet) wantLoads(perRow int) {
	f.Helper()
	// The fleet backs off for 100 ms, doubling to 5 s.
	mayFail := 8 + f.periods(2*time.Second)
	var loads, failed []int
	for row := range fleetRows {
		loads = append(loads, int(f.loads[row].Load()))
		failed = append(failed, int(f.failedLoads[row].Load()))
		most := perRow + loadsPerChange*int(f.writes[row].Load())
		if loads[row] > most || failed[row] > mayFail {
			f.Errorf("a stampede: row %d had %d loads and %d that failed, want at most %d and %d",
				row, loads[row], failed[row], most, mayFail)
		}
	}
	f.Logf("in %v: %d answers, %d failed reads, %d writes, %d gaps; loads by row %v (%d allowed if unchanged), failed %v",
		time.Since(f.began).Round(time.Millisecond), f.answers.Load(), f.failedReads.Load(), f.lastVersion.Load(),
		f.gaps(), loads, perRow, failed)
}

// wantGaps fails the test unless the nodes have published that many, and returns the loads that they may cost a row.
func (f *fleet) wantGaps(least, most int) (loads int) {
	f.Helper()
	gaps := f.gaps()
	if gaps < least || gaps > most {
		f.Errorf("%d gaps, want %d to %d", gaps, least, most)
	}
	return loadsPerChange * gaps
}

// newWorldOnRedis returns a world with counters that is set up. args are more options for PostgreSQL.
func newWorldOnRedis(t *testing.T, storeURL string, args ...string) *world {
	t.Helper()
	w := newCountersWorld(t, args...)
	w.storeURL = storeURL
	return w
}

// newCountersWorld is that with a store in memory. Its table scratch is not published.
func newCountersWorld(t *testing.T, args ...string) *world {
	t.Helper()
	w := newWorld(t, counters+"create table scratch (n int);", args...)
	w.setup()
	return w
}

// awaitRows waits until a query has some.
func (w *world) awaitRows(sql string, args ...any) {
	w.Helper()
	testserver.Await(w, sql, func() bool {
		if w.text(sql, args...) != notFound {
			return true
		}
		time.Sleep(25 * time.Millisecond) // a query costs more than most of what Await asks
		return false
	})
}

// fillWALSegment has the log go on in its next 16 MB.
func (w *world) fillWALSegment() {
	w.Helper()
	w.exec("insert into scratch values (1)")
	w.exec("select pg_switch_wal()")
}
