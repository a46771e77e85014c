package corral

import (
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/stamp"
)

// ears is an engine as its ledger sees it: what it does on hearing of changes and of the store's health.
type ears struct{ *engine }

func (c ears) Hear(op ledger.Op, key string, own bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !own { // the node has stamped its own changes, and a second stamp would outrank the copies that they left
		c.stampChange(op, key)
	}
	if f := c.watchers[key]; f != nil {
		f.stir()
	}
}

// stampChange outranks the copies that a change concerns, and returns its tick. The caller holds c.mu.
func (c *engine) stampChange(op ledger.Op, name string) int64 {
	kind, tick := kindOf(op), c.clock.Tick()
	switch op {
	case ledger.Clear:
		c.board.Stamp(&c.board.All, kind, tick)
	case ledger.DeleteTags, ledger.ExpireTags:
		c.board.StampTag(name, kind, tick)
	default:
		c.board.Stamp(stamp.Shared(c.board, name), kind, tick)
	}
	return tick
}

func kindOf(op ledger.Op) stamp.Kind {
	switch {
	case op == ledger.Landed:
		return stamp.Changed
	case op.Soft():
		return stamp.Expired
	}
	return stamp.Deleted
}

// Gap sends every copy and every waiting flight back to the store.
func (c ears) Gap() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.board.Stamp(&c.board.All, stamp.Changed, c.clock.Tick())
	for _, f := range c.watchers {
		f.stir()
	}
}

func (c ears) StoreError(err error) {
	c.counts.storeErrors.Add(1)
	c.log.Trouble("corral: a store call failed", "error", err)
}

func (c ears) ShardDown(shard string, err error) {
	c.counts.outages.Add(1)
	c.log.Trouble("corral: the store is unreachable", "server", shard, "carrying_on", !c.opts.RequireStore, "error", err)
}

func (c ears) ShardBack(shard string) {
	c.Gap()
	c.log.Trouble("corral: the store is back", "server", shard)
}
