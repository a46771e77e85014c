package corral

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/quiet"
	"github.com/corral/corral/internal/stamp"
)

// How many slots changes are stamped on. Keys that share one with a changed key are read from the store again.
const (
	slotsWithStore = 1 << 14
	slotsAlone     = 1 << 12
)

// An engine is a node: a Cache without its types.
type engine struct {
	// Set by New.
	opts   Options[any, boxed]
	row    row
	ledger *ledger.Ledger // nil without a store
	types  types
	plain  *terms // shared by the entries that need no more
	log    *quiet.Logger
	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	close  func() error

	// Safe for concurrent use by themselves.
	table    table
	clock    *stamp.Clock
	board    *stamp.Board
	counts   *counts
	recheck  chan *entry    // near copies for tend to confirm
	decoding [64]sync.Mutex // by key, so that a herd decodes a value once
	wg       sync.WaitGroup // every goroutine but loaders'

	// mu makes a local invalidation one step, and so too the end of a load. It is never held across I/O or user code.
	mu       sync.Mutex
	flights  map[any][]*flight  // oldest first
	watchers map[string]*flight // the newest flight, by the key in the store
}

func newEngine(opts Options[any, boxed], types types, table table) *engine {
	c := &engine{
		opts:     opts,
		types:    types,
		row:      strategies[opts.Strategy],
		plain:    &terms{grace: grace{holds: found, staleFor: opts.StaleFor, staleIfError: opts.StaleIfError}},
		log:      quiet.New(opts.Logger.With("cache", opts.Name)),
		table:    table,
		clock:    stamp.NewClock(),
		counts:   new(counts),
		flights:  map[any][]*flight{},
		watchers: map[string]*flight{},
	}
	if opts.Store == nil {
		c.board = stamp.NewBoard(slotsAlone)
	} else {
		c.board = stamp.NewBoard(slotsWithStore)
		c.ledger = ledger.Open(ledger.Config{
			Store: opts.Store, Name: opts.Name, Timeout: opts.StoreTimeout, Node: ears{c}, NearTTL: opts.NearTTL,
		})
	}
	if opts.NearTTL > 0 {
		c.recheck = make(chan *entry, maxRecheck)
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.wg.Go(c.tend)

	var unobserve func()
	if open := opts.Observer.Open; open != nil {
		unobserve = open(opts.Name, c.stats)
	}
	c.close = sync.OnceValue(func() error {
		if unobserve != nil {
			defer unobserve()
		}
		return c.shutDown()
	})
	return c
}

func (c *engine) shutDown() (err error) {
	c.mu.Lock()
	c.cancel()
	c.board.Stamp(&c.board.All, stamp.Deleted, math.MaxInt64) // so that a hit need not check whether the cache is closed
	c.mu.Unlock()
	c.wg.Wait()
	if c.ledger != nil {
		if err = c.ledger.Close(); err != nil {
			err = storeError(err)
		}
	}
	c.table.clear()
	return err
}

func (c *engine) closed() bool { return c.ctx.Err() != nil }

// storeKey returns the key's name in the store, or "" if there is no store.
func (c *engine) storeKey(key any) (string, error) {
	if key != key { //nolint:gocritic // a NaN, whose flight could never be found again
		return "", errNaNKey
	}
	if c.ledger == nil {
		return "", nil
	}
	text, err := c.types.keyText(key)
	if err != nil {
		return "", fmt.Errorf("corral: encoding a key: %w", err)
	}
	return c.ledger.Entry(text), nil
}

// slot returns where changes to a key are stamped. With a store that goes by storeKey, which is all that a notice has.
func (c *engine) slot(key any, storeKey string) *stamp.Slot {
	if c.ledger == nil {
		return stamp.Shared(c.board, key)
	}
	return stamp.Shared(c.board, storeKey)
}

// tagKeys returns the names that tags go by, in the store and on the board.
func (c *engine) tagKeys(tags []string) []string {
	if c.ledger == nil {
		return tags
	}
	return c.ledger.Tags(tags)
}
