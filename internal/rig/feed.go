package rig

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
)

// MaxLag is that of a FeedNode.
const MaxLag = 5 * time.Second

// A Table is a database with a log. Each row is the number of times that it has changed.
type Table struct {
	Origin // counts the queries, and can slow them or make them fail

	mu   sync.Mutex
	rows map[string]int
	log  []string
}

// Change commits a change to each row.
func (db *Table) Change(rows ...string) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.rows == nil {
		db.rows = map[string]int{}
	}
	for _, row := range rows {
		db.rows[row]++
	}
	db.log = append(db.log, rows...)
}

// Row returns a row as it is now.
func (db *Table) Row(row string) int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.rows[row]
}

// End returns the end of the log.
func (db *Table) End() record.Position {
	db.mu.Lock()
	defer db.mu.Unlock()
	return record.Position{Epoch: 1, Offset: uint64(len(db.log))}
}

// ChangesAfter returns the rest of the log.
func (db *Table) ChangesAfter(from record.Position) protocol.Changes {
	end := db.End()
	db.mu.Lock()
	defer db.mu.Unlock()
	rows := slices.Compact(slices.Sorted(slices.Values(db.log[from.Offset:end.Offset])))
	return protocol.Changes{Sources: RowSources(rows...), End: end}
}

// RowSources returns the feed's source for each row.
func RowSources(rows ...string) (sources []record.SourceName) {
	for _, row := range rows {
		sources = append(sources, record.FeedSource("row "+row))
	}
	return sources
}

// A FeedNode is one process of a group that has a feed.
type FeedNode struct {
	*engine.Feed
	Group *corral.Group
	DB    *Table
	Rows  *Cache // a row of the table under each key
	Pages *Cache // built from the same key of Rows
}

// FeedNode starts a process whose Rows have these options.
func (r Rig) FeedNode(db *Table, rows Options) *FeedNode {
	r.Helper()
	n := &FeedNode{Group: r.Group(corral.GroupOptions{}), DB: db}
	var err error
	n.Feed, err = engine.GroupOf(n.Group).OpenFeed(MaxLag)
	r.OK(err)
	rows.Load = n.LoadRow
	n.Rows = r.Member(n.Group, "rows", rows)
	n.Pages = r.Member(n.Group, "pages", Options{Load: func(ctx context.Context, key string) (string, error) {
		return n.Rows.Get(ctx, key, nil)
	}})
	return n
}

// FeedNodes returns two processes, which without a store are one. The first leads, and has dealt with its first gap.
func (r Rig) FeedNodes(db *Table, rows Options) (a, b *FeedNode, leader *FeedLeader) {
	r.Helper()
	a = r.FeedNode(db, rows)
	b = a
	if r.Store != nil {
		b = r.FeedNode(db, rows)
	}
	leader = r.Lead(a, db.End())
	r.OK(leader.Publish(r.Context()))
	Pass(time.Second)
	return a, b, leader
}

// LoadRow is a loader that reads a row from the primary, and then takes the table's time.
func (n *FeedNode) LoadRow(ctx context.Context, key string) (string, error) {
	n.Depend(ctx, engine.FeedRead{Sources: RowSources(key), Ahead: true, FromPrimary: true})
	return n.DB.Query(ctx, key)
}

// Query is a loader that tells no feed.
func (db *Table) Query(ctx context.Context, key string) (string, error) {
	row := db.Row(key)
	_, err := db.Load(ctx, key)
	return strconv.Itoa(row), err
}

// Sync returns once the node has applied every change so far.
func (n *FeedNode) Sync(ctx context.Context) error {
	at := n.Now()
	return n.Await(ctx, n.DB.End(), at)
}

// A FeedLeader reads a table's log.
type FeedLeader struct {
	*protocol.Leader
	node *FeedNode
	At   record.Position // up to which it has published
}

// Lead has a node take over, and read the log from a position.
func (r Rig) Lead(n *FeedNode, from record.Position) *FeedLeader {
	r.Helper()
	leader, err := n.TryToLead(r.Context(), from)
	r.OK(err)
	return leader
}

// TryToLead is Rig.Lead for a store that may fail.
func (n *FeedNode) TryToLead(ctx context.Context, from record.Position) (*FeedLeader, error) {
	leader, err := n.Lead(ctx, from)
	return &FeedLeader{Leader: leader, node: n, At: from}, err
}

// Publish sends the rest of the log, which may be empty.
func (l *FeedLeader) Publish(ctx context.Context) error {
	asOf := l.node.Now()
	changes := l.node.DB.ChangesAfter(l.At)
	changes.AsOf = asOf
	err := l.Leader.Publish(ctx, changes)
	if err == nil {
		l.At = changes.End
	}
	return err
}

// KeepPublishing calls Publish every so often, until stop is called or the test ends.
func (r Rig) KeepPublishing(l *FeedLeader, every time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			if err := l.Publish(ctx); err != nil && ctx.Err() == nil {
				r.Errorf("publishing: %v", err)
			}
			select {
			case <-time.After(every):
			case <-ctx.Done():
			}
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	r.Cleanup(stop)
	return stop
}
