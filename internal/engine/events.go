package engine

import (
	"time"

	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/protocol"
)

// listener is what a group does on hearing of changes and of the store's health.
type listener struct{ *Group }

func (g listener) Changed(op protocol.Op, name string, own bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// The group has logged its own changes, and doing so again would distrust the copies that they left. The end of a
	// load invalidates nothing.
	if !own && op != protocol.LoadEnded {
		g.logChange(op, name)
	}
	if f := g.newest[name]; f != nil {
		f.notify()
	}
}

// logChange applies a change to the copies that it concerns. The caller holds g.mu.
func (g *Group) logChange(op protocol.Op, name string) {
	switch {
	case name == g.names.Head:
		g.ns.Changes.RecordAll(changes.Deleted)
	case g.names.IsFeedSource(name):
		g.ns.Changes.RecordFeed(changes.FeedNameOf(name))
	default:
		g.ns.Changes.Record(changes.NameOf(name), kindOf(op))
	}
}

func kindOf(op protocol.Op) changes.Kind {
	if op.Soft() {
		return changes.Expired
	}
	return changes.Deleted
}

// Subscribed has the copies that were made before it confirmed in the background. Every node begins so, and its readers
// should not wait for that.
func (g listener) Subscribed() {
	for _, n := range g.openMembers() {
		n.near.subscribedAt.Raise(g.ns.Clock.Tick())
		n.near.subscribed.Send()
	}
	g.notifyAll()
}

// NoticesLost sends every copy and every waiting flight back to the store.
func (g listener) NoticesLost() {
	g.ns.Changes.RecordAll(changes.Any)
	g.notifyAll()
}

func (g *Group) notifyAll() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, f := range g.newest {
		f.notify()
	}
}

func (g listener) HeadLost() {
	g.counts.HeadLosses.Add(1)
	g.Warn("corral: the store has lost the head record, by eviction, flush or failover; some values may be loaded again")
}

func (g listener) Disabled(member string, until clock.Unix) {
	args := []any{"until", time.Unix(0, int64(until))}
	if member != "" {
		args = append(args, "cache", member)
	}
	g.Warn("corral: the cache is disabled", args...)
}

func (g listener) Warn(msg string, args ...any) { g.log.Trouble(msg, args...) }

func (g listener) StoreError(err error) {
	g.counts.Errors.Add(1)
	g.Warn("corral: a store call failed", "error", err)
}

func (g listener) ShardDown(shard string, err error) {
	g.counts.Outages.Add(1)
	carryingOn := false
	for _, n := range g.openMembers() {
		carryingOn = carryingOn || !n.cfg.RequireStore
	}
	g.Warn("corral: the store is unreachable", "server", shard, "carrying_on", carryingOn, "error", err)
}

func (g listener) ShardBack(shard string) { g.Warn("corral: the store is back", "server", shard) }
