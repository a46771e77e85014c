package ledger

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/link"
)

const (
	maxDebts   = 10_000 // of each sort; more invalidations become one Clear, and more leases are left to run out
	firstRetry = 10 * time.Millisecond
	lastRetry  = 250 * time.Millisecond
)

// A debt is a write that failed and is retried while the process lives: an invalidation, or handing a lease back.
type debt struct {
	op    Op
	key   string
	token uint64 // of the lease, with the op Landed
}

type debts struct {
	due   chan struct{} // wakes the payer
	count atomic.Int64  // of invalidations, so that reads can skip the mutex

	mu     sync.RWMutex
	owed   map[debt]*int64 // when each was last incurred; the pointer tells one time from the next
	leases int
	clear  *debt // the Clear among them
}

// Owed returns how many invalidations have not reached the store.
func (l *Ledger) Owed() int { return int(l.debts.count.Load()) }

func (l *Ledger) owe(d debt) {
	if l.cfg.Node == nil {
		return
	}
	ds := &l.debts
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if ds.owed == nil {
		ds.owed = map[debt]*int64{}
	}
	switch {
	case d.op == Landed && ds.leases == maxDebts:
		return
	case d.op == Landed:
		ds.leases++
	case d.op == Clear || ds.owed[d] == nil && len(ds.owed)-ds.leases == maxDebts:
		maps.DeleteFunc(ds.owed, func(d debt, _ *int64) bool { return d.op != Landed })
		d = debt{op: Clear, key: l.Head}
		ds.clear = &d
	}
	ds.owed[d] = new(wallNow())
	ds.count.Store(int64(len(ds.owed) - ds.leases))
	raise(ds.due)
}

// judge applies what is owed to a value whose load began before it was, so that a node never reads back from the
// store what it has itself invalidated.
func (ds *debts) judge(c *Case) {
	if ds.count.Load() == 0 {
		return
	}
	ds.mu.RLock()
	defer ds.mu.RUnlock()
	apply := func(op Op, key string) {
		switch at := ds.owed[debt{op: op, key: key}]; {
		case at == nil || *at < c.Value.At-int64(c.Value.Delta):
		case op.Soft():
			c.expire(*at)
		default:
			c.Dead = true
		}
	}
	if ds.clear != nil {
		apply(Clear, ds.clear.key)
	}
	apply(Delete, c.Key)
	apply(Expire, c.Key)
	for _, tag := range c.Tags {
		apply(DeleteTags, tag.Key)
		apply(ExpireTags, tag.Key)
	}
}

func (l *Ledger) payDebts() {
	for l.await(l.debts.due) {
		for pause := firstRetry; l.pay(l.ctx) != nil && l.sleep(pause); {
			pause = min(2*pause, lastRetry)
		}
	}
}

// pay tries each debt once, and returns an error if any is left.
func (l *Ledger) pay(ctx context.Context) (err error) {
	ds := &l.debts
	ds.mu.RLock()
	owed := maps.Clone(ds.owed)
	ds.mu.RUnlock()

	byOp := map[Op][]debt{}
	for d := range owed {
		byOp[d.op] = append(byOp[d.op], d)
	}
	for op, due := range byOp {
		cells := l.settle(ctx, op, due)
		ds.mu.Lock()
		for i, d := range due {
			if cells[i].Err != nil {
				err = cells[i].Err
			} else if ds.owed[d] == owed[d] {
				delete(ds.owed, d)
				if op == Landed {
					ds.leases--
				}
			}
		}
		ds.count.Store(int64(len(ds.owed) - ds.leases))
		ds.mu.Unlock()
	}
	return err
}

func (l *Ledger) settle(ctx context.Context, op Op, due []debt) []*link.Cell {
	keys := make([]string, len(due))
	for i, d := range due {
		keys[i] = d.key
	}
	if op != Landed {
		return l.invalidate(ctx, op, keys)
	}
	cells := cellsOf(keys)
	l.link.Get(ctx, cells...)
	l.release(ctx, cells, func(i int) uint64 { return due[i].token })
	return cells
}
