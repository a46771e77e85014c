package corral

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/maypok86/otter/v2"

	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/quiet"
	"github.com/corral/corral/internal/stamp"
)

// How many slots changes are stamped on. Keys that share one with a changed key are read from the store again.
const (
	slotsWithStore = 1 << 14
	slotsAlone     = 1 << 12
)

// A Cache holds values of type V under keys of type K, and loads each once for all its callers. It is safe for
// concurrent use. Make one for each kind of value when the program starts, and Close it when the program ends.
type Cache[K comparable, V any] struct {
	// Set by New.
	opts    Options[K, V]
	row     row
	ledger  *ledger.Ledger // nil without a store
	keyText func(K) (string, error)
	plain   *terms // shared by the entries that need no more
	log     *quiet.Logger
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	close   func() error

	// Safe for concurrent use by themselves.
	table    *otter.Cache[K, *entry[V]]
	clock    *stamp.Clock
	board    *stamp.Board
	counts   *counts
	recheck  chan K         // near copies for tend to confirm
	decoding [64]sync.Mutex // by key, so that a herd decodes a value once
	wg       sync.WaitGroup // every goroutine but loaders'

	// mu makes a local invalidation one step, and so too the end of a load. It is never held across I/O or user code.
	mu       sync.Mutex
	flights  map[K][]*flight[K, V]    // oldest first
	watchers map[string]*flight[K, V] // the newest flight, by the key in the store
}

// New returns a cache. It does no I/O, so it works while the store is down. Its error names each option that is bad.
func New[K comparable, V any](opts Options[K, V]) (*Cache[K, V], error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	opts.setDefaults()
	table, err := newTable[K, V](opts.MaxEntries, opts.MaxBytes)
	if err != nil {
		return nil, fmt.Errorf("corral: Options.MaxEntries or MaxBytes: %w", err)
	}
	c := &Cache[K, V]{
		opts:     opts,
		row:      strategies[opts.Strategy],
		plain:    &terms{grace: grace{holds: found, staleFor: opts.StaleFor, staleIfError: opts.StaleIfError}},
		log:      quiet.New(opts.Logger.With("cache", opts.Name)),
		table:    table,
		clock:    stamp.NewClock(),
		counts:   new(counts),
		flights:  map[K][]*flight[K, V]{},
		watchers: map[string]*flight[K, V]{},
	}
	if opts.Store == nil {
		c.board = stamp.NewBoard(slotsAlone)
	} else {
		if c.keyText, err = keytext.For[K](); err != nil {
			return nil, fmt.Errorf("corral: the key type does not suit Options.Store: %w", err)
		}
		c.board = stamp.NewBoard(slotsWithStore)
		c.ledger = ledger.Open(ledger.Config{
			Store: opts.Store, Name: opts.Name, Timeout: opts.StoreTimeout, Node: ears[K, V]{c}, NearTTL: opts.NearTTL,
		})
	}
	if opts.NearTTL > 0 {
		c.recheck = make(chan K, maxRecheck)
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.wg.Go(c.tend)

	var unobserve func()
	if open := opts.Observer.Open; open != nil {
		unobserve = open(opts.Name, c.Stats)
	}
	c.close = sync.OnceValue(func() error {
		if unobserve != nil {
			defer unobserve()
		}
		return c.shutDown()
	})
	return c, nil
}

// Close cancels the loads that are running, hands their leases back and gives their callers [ErrClosed]. It leaves no
// goroutine behind but loaders and calls of the store's client that have not returned, and it leaves the store open.
//
// It returns an error if invalidations were still being retried and one last try failed. Closing twice does no harm.
func (c *Cache[K, V]) Close() error { return c.close() }

func (c *Cache[K, V]) shutDown() (err error) {
	c.mu.Lock()
	c.cancel()
	c.board.All.Stamp(stamp.Deleted, math.MaxInt64) // so that a hit need not check whether the cache is closed
	c.mu.Unlock()
	c.wg.Wait()
	if c.ledger != nil {
		if err = c.ledger.Close(); err != nil {
			err = storeError(err)
		}
	}
	c.table.InvalidateAll()
	return err
}

func (c *Cache[K, V]) closed() bool { return c.ctx.Err() != nil }

// storeKey returns the key's name in the store, or "" if there is no store.
func (c *Cache[K, V]) storeKey(key K) (string, error) {
	if key != key { //nolint:gocritic // a NaN, whose flight could never be found again
		return "", errNaNKey
	}
	if c.ledger == nil {
		return "", nil
	}
	text, err := c.keyText(key)
	if err != nil {
		return "", fmt.Errorf("corral: encoding a key: %w", err)
	}
	return c.ledger.Entry(text), nil
}

// slot returns where changes to a key are stamped. With a store that goes by storeKey, which is all that a notice has.
func (c *Cache[K, V]) slot(key K, storeKey string) *stamp.Slot {
	if c.ledger == nil {
		return stamp.Shared(c.board, key)
	}
	return stamp.Shared(c.board, storeKey)
}

// tagKeys returns the names that tags go by, in the store and on the board.
func (c *Cache[K, V]) tagKeys(tags []string) []string {
	if c.ledger == nil {
		return tags
	}
	return c.ledger.Tags(tags)
}
