// Package ledger is the protocol that a fleet speaks through its store: leases, fenced commits, tags, Clear and
// notices. It deals in bytes and knows nothing of a cache's types or strategy, so the command uses it as a node does.
package ledger

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// Config sets up a [Ledger].
type Config struct {
	Store   store.Store
	Name    string
	Timeout time.Duration // of one store call

	// Node hears what a running cache must. Without one, the ledger neither watches nor polls the store, and does not
	// retry an invalidation that failed.
	Node Node
	// NearTTL is how long after its last read the node may still serve from near copies, and so must hear of a Clear.
	NearTTL time.Duration
}

// A Node is the cache that a ledger works for. Its methods must not block.
type Node interface {
	link.Events
	// Hear is told of a change to a record, or of a Clear, for which key is empty. own marks the node's own writes.
	Hear(op Op, key string, own bool)
	// Gap says that notices may have been lost.
	Gap()
}

// A Ledger is one Name's records in one store. It is safe for concurrent use.
type Ledger struct {
	record.Names
	cfg    Config
	link   *link.Link
	id     string // tells this ledger's notices from others'
	holder string
	opened time.Time

	head  knownHead
	debts debts

	started   sync.Once
	unwatch   func()
	listening atomic.Bool

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

// Open returns a ledger. It does no I/O.
func Open(cfg Config) *Ledger {
	host, _ := os.Hostname() // a holder without a host is still of use
	l := &Ledger{
		Names:  record.NamesOf(cfg.Name),
		cfg:    cfg,
		id:     fmt.Sprintf("%0*x", idLen, record.NewID()),
		holder: fmt.Sprintf("%s/%d", host, os.Getpid()),
		opened: time.Now(),
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.head.inUse, l.debts.due = make(chan struct{}, 1), make(chan struct{}, 1)
	l.link = link.New(cfg.Store, cfg.Timeout, linkEvents{l})
	return l
}

// Start begins watching, polling and retrying, once. A node calls it before it uses the store.
func (l *Ledger) Start() {
	l.started.Do(func() {
		l.unwatch = l.cfg.Store.Watch(l.Topic, l.hear)
		l.wg.Go(l.pollHead)
		l.wg.Go(l.payDebts)
	})
}

// Close tries once more to make the invalidations that are owed, and returns an error if some are lost.
func (l *Ledger) Close() error {
	l.started.Do(func() {})
	if l.unwatch != nil {
		l.unwatch()
	}
	l.cancel()
	l.wg.Wait()
	defer l.link.Close()
	l.link.Retry()
	if err := l.pay(context.Background()); l.Owed() > 0 {
		return fmt.Errorf("invalidations never reached it (%d): %w", l.Owed(), err)
	}
	return nil
}

// Read fills in the cells from the store.
func (l *Ledger) Read(ctx context.Context, cells ...*link.Cell) { l.link.Get(ctx, cells...) }

// Down reports whether any shard of the store is given up on.
func (l *Ledger) Down() bool { return l.link.Down() }

// Listening reports whether changes are being pushed to this node.
func (l *Ledger) Listening() bool { return l.listening.Load() }

// uptime is the ledger's monotonic clock. It is never 0.
func (l *Ledger) uptime() int64 { return int64(time.Since(l.opened)) + 1 }

// sleep reports false if the ledger closed first.
func (l *Ledger) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-l.ctx.Done():
		return false
	}
}

// await reports false if the ledger closed before signal came.
func (l *Ledger) await(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	case <-l.ctx.Done():
		return false
	}
}

func raise(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func wallNow() int64 { return time.Now().UnixNano() }

func cellsOf(keys []string) []*link.Cell {
	cells := make([]*link.Cell, len(keys))
	for i, key := range keys {
		cells[i] = &link.Cell{Key: key}
	}
	return cells
}

// linkEvents passes the link's events to the node, if there is one.
type linkEvents struct{ *Ledger }

func (l linkEvents) StoreError(err error) {
	if l.cfg.Node != nil {
		l.cfg.Node.StoreError(err)
	}
}

func (l linkEvents) ShardDown(shard string, err error) {
	if l.cfg.Node != nil {
		l.cfg.Node.ShardDown(shard, err)
	}
}

func (l linkEvents) ShardBack(shard string) {
	if l.cfg.Node != nil {
		l.cfg.Node.ShardBack(shard)
	}
}
