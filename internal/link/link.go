// Package link is a node's connection to its store. It gathers concurrent calls into batches for each shard, holds the
// store to a deadline whatever its client does, retries, and gives up on a shard that keeps failing until it is back.
package link

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/corral/corral/store"
)

var (
	// ErrDown is wrapped by the error of a call whose shard is given up on.
	ErrDown = errors.New("store is down")
	// ErrClosed is the error of a call on a closed link.
	ErrClosed = errors.New("link is closed")

	errTimeout = errors.New("no answer within StoreTimeout")
)

// patience is how much failure a caller, or a shard, takes before it gives up: three errors or two timeouts.
const patience = 3

func weigh(err error) int {
	if errors.Is(err, errTimeout) {
		return 2
	}
	return 1
}

// Events hears of a link's troubles. Its methods must not block.
type Events interface {
	// StoreError is a call that failed or a write that was refused.
	StoreError(err error)
	// ShardDown is a shard being given up on.
	ShardDown(shard string, err error)
	// ShardBack comes just before calls to the shard resume.
	ShardBack(shard string)
}

// A Link is safe for concurrent use.
type Link struct {
	store   store.Store
	timeout time.Duration
	events  Events

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	wg     sync.WaitGroup // probers, and workers that are not stuck in the store's client

	shards sync.Map // name to *shard

	// closing is held to start a goroutine, so that none starts while Close waits.
	closing sync.RWMutex
}

// A Cell is a key, with what it was last seen to hold or why that is not known.
type Cell struct {
	Key   string
	Value []byte
	Err   error
}

// New returns a link to s. It does no I/O.
func New(s store.Store, timeout time.Duration, events Events) *Link {
	l := &Link{store: s, timeout: timeout, events: events}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// Down reports whether any shard is given up on.
func (l *Link) Down() (down bool) {
	l.eachShard(func(s *shard) { down = down || s.down != nil })
	return down
}

// Retry gives the shards that are given up on one more call, without waiting for their probes.
func (l *Link) Retry() { l.eachShard(func(s *shard) { s.down = nil }) }

func (l *Link) eachShard(visit func(*shard)) {
	for _, value := range l.shards.Range {
		s := value.(*shard)
		s.mu.Lock()
		visit(s)
		s.mu.Unlock()
	}
}

// Close fails all calls, and waits for every goroutine that is not inside the store's client.
func (l *Link) Close() {
	l.closing.Lock()
	l.cancel()
	l.closing.Unlock()
	l.eachShard(func(s *shard) {
		s.gets.fail(ErrClosed)
		s.swaps.fail(ErrClosed)
	})
	l.wg.Wait()
}

// Get fills in the cells. Each is read by a call that is sent after Get began.
func (l *Link) Get(ctx context.Context, cells ...*Cell) {
	for spent := 0; len(cells) > 0; {
		var again []*Cell
		cost := 0
		exchange(ctx, len(cells),
			func(i int) (*queue[string, []byte], string) { return &l.shard(cells[i].Key).gets, cells[i].Key },
			func(i int, value []byte, err error) {
				cells[i].Value, cells[i].Err = value, err
				if worthRetrying(ctx, err) {
					again, cost = append(again, cells[i]), max(cost, weigh(err))
				}
			})
		if spent += cost; spent >= patience {
			return
		}
		cells = again
	}
}

func worthRetrying(ctx context.Context, err error) bool {
	return err != nil && ctx.Err() == nil && !errors.Is(err, ErrDown) && !errors.Is(err, ErrClosed)
}

func (l *Link) shard(key string) *shard {
	name := l.store.Shard(key)
	s, ok := l.shards.Load(name)
	if !ok {
		s, _ = l.shards.LoadOrStore(name, newShard(l, name))
	}
	return s.(*shard)
}

// spawn runs f on a goroutine that must call l.wg.Done, and reports false if the link is closed.
func (l *Link) spawn(f func()) bool {
	l.closing.RLock()
	defer l.closing.RUnlock()
	if l.ctx.Err() != nil {
		return false
	}
	l.wg.Add(1)
	go f()
	return true
}
