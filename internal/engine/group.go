package engine

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/quiet"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// A Group is what the members of a corral.Group share, so that a change which one makes or hears of holds for all. A
// lone cache has one to itself.
type Group struct {
	// Set when it is made.
	name         string // of the group, or of the lone cache
	names        record.Names
	ns           *protocol.Namespace
	storeTimeout time.Duration
	log          *quiet.Logger
	options      any // the corral.GroupOptions, whose package imports this one

	loading atomic.Int64 // loaders of members that are running; while there are none, no read can name a source
	closed  atomic.Bool
	_       [64]byte // hits read loading, and should not share a cache line with mu
	counts  StoreCounts

	storeObservers atomic.Pointer[[]StoreObserver]

	// mu makes a local invalidation one step, and so too the end of a load. It guards the members' flights as well. It
	// is never held across I/O or user code.
	mu      sync.Mutex
	members map[*Node]bool
	newest  map[string]*flight // by the key's name, which is all that a notice has
}

// NewGroup returns a group that has no members yet. It does no I/O. s may be nil.
func NewGroup(name string, s store.Store, storeTimeout time.Duration, logger *slog.Logger, options any) *Group {
	g := newGroup(name, record.GroupNames(name), s, storeTimeout, quiet.New(logger.With("group", name)))
	g.options = options
	return g
}

// Options returns the corral.GroupOptions that NewGroup was given.
func (g *Group) Options() any { return g.options }

func newGroup(name string, names record.Names, s store.Store, storeTimeout time.Duration, log *quiet.Logger) *Group {
	g := &Group{
		name: name, names: names, storeTimeout: storeTimeout, log: log,
		members: map[*Node]bool{}, newest: map[string]*flight{},
	}
	g.listStoreObservers()
	g.ns = protocol.Open(protocol.Config{Store: s, Names: names, Timeout: storeTimeout, Listener: listener{g}})
	return g
}

// Close is called once, after the members have been closed.
func (g *Group) Close() error {
	if g.names.Group {
		defer g.log.Close()
	}
	g.closed.Store(true)
	if err := g.ns.Close(); err != nil {
		return storeError(err)
	}
	return nil
}

// InvalidateTags applies protocol.DeleteTags or protocol.ExpireTags.
func (g *Group) InvalidateTags(ctx context.Context, op protocol.Op, tags []string) error {
	return groupTarget{group: g}.invalidate(ctx, op, g.tagKeys(tags))
}

func (g *Group) tagKeys(tags []string) []key {
	keys := make([]key, len(tags))
	for i, tag := range tags {
		keys[i].name = g.names.Tag(tag)
	}
	return keys
}

// Clear deletes the values of every member.
func (g *Group) Clear(ctx context.Context) error {
	return groupTarget{group: g}.invalidate(ctx, protocol.Clear, nil)
}

// A groupTarget is the [target] of tags, and of a Clear of the group.
type groupTarget struct {
	group *Group
	by    *Node // the member that was asked, which may have a StoreTimeout of its own; or nil
}

func (t groupTarget) invalidate(ctx context.Context, op protocol.Op, tags []key) error {
	remember(ctx, t, op, tags)
	g := t.group
	ns, closed := g.ns, g.closed.Load
	if t.by != nil {
		ns, closed = t.by.ns, t.by.Closed
	}
	if closed() {
		return ErrClosed
	}
	records := namesOf(tags)
	if op == protocol.Clear {
		defer g.sweep()
		records = []string{g.names.Head}
	}
	g.counts.Invalidations.Add(uint64(len(records)))
	err := g.invalidateShared(ctx, ns, op, records)
	return writeError(ctx, err, closed())
}

func (g *Group) sweep() {
	for _, n := range g.openMembers() {
		n.sweep()
	}
}

func (g *Group) openMembers() []*Node {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.members))
}
