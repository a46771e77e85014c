package corralpg

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/corral/corral/corralpg/internal/catalog"
	"github.com/corral/corral/corralpg/internal/database"
	"github.com/corral/corral/internal/engine"
)

const (
	maxCachedNames   = 10_000
	maxQueuedLookups = 1024

	// lookupWait is how long a loader waits for the catalog.
	lookupWait = time.Second

	// lookupRetry is the pause after a failure.
	lookupRetry = 250 * time.Millisecond

	// failureLife is how long a failure says something of the next lookup. While loaders ask, another comes sooner.
	failureLife = 2 * database.Timeout
)

var errSlowCatalog = errors.New("the catalog did not answer in time")

// A tableCache remembers what the catalog says of the names that loaders give. It asks for one at a time. Once that has
// failed or been slow, loaders do not wait for it until it has answered again: the feed's connection may be broken
// while theirs are not.
type tableCache struct {
	db     *database.DB
	queue  chan *lookup
	closed <-chan struct{} // once nobody reads the queue

	mu       sync.Mutex
	lookups  map[string]*lookup // the latest of each name, unless it failed
	failing  error
	failedAt time.Time
}

// A lookup holds for the generation that it began in.
type lookup struct {
	name       string
	generation engine.Generation

	done   chan struct{} // closed once the rest is set
	tables []*catalog.Table
	err    error
}

func newTableCache(db *database.DB, closed <-chan struct{}) *tableCache {
	return &tableCache{db: db, queue: make(chan *lookup, maxQueuedLookups), closed: closed, lookups: map[string]*lookup{}}
}

// last returns the lookup that has been made for a name, of whichever generation; or nil.
func (c *tableCache) last(name string) *lookup {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.lookups[name]
	if l == nil || !l.isDone() {
		return nil
	}
	return l
}

func (l *lookup) isDone() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

// get returns a lookup of that generation or a later one.
func (c *tableCache) get(ctx context.Context, name string, generation engine.Generation) (*lookup, error) {
	l, err := c.start(name, generation)
	if err != nil {
		return nil, err
	}
	select {
	case <-l.done:
		return l, l.err
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.closed:
		return nil, engine.ErrClosed
	case <-time.After(lookupWait):
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if l.isDone() {
		return l, l.err
	}
	c.setFailing(errSlowCatalog)
	return nil, errSlowCatalog
}

// start returns an error if the loader is not to wait.
func (c *tableCache) start(name string, generation engine.Generation) (*lookup, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.lookups[name]
	if l == nil || l.generation < generation {
		l = &lookup{name: name, generation: generation, done: make(chan struct{})}
		select {
		case c.queue <- l:
		default:
			return nil, errSlowCatalog
		}
		if len(c.lookups) >= maxCachedNames {
			clear(c.lookups)
		}
		c.lookups[name] = l
	}
	if l.isDone() {
		return l, nil
	}
	if time.Since(c.failedAt) > failureLife {
		c.failing = nil
	}
	return l, c.failing
}

func (c *tableCache) run(ctx context.Context) {
	for {
		select {
		case l := <-c.queue:
			if err := c.look(ctx, l); err != nil {
				sleep(ctx, lookupRetry)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (c *tableCache) look(ctx context.Context, l *lookup) error {
	ctx, cancel := context.WithTimeout(ctx, database.Timeout)
	defer cancel()
	l.tables, l.err = catalog.Find(ctx, c.db, l.name)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.setFailing(l.err)
	if l.err != nil && c.lookups[l.name] == l {
		delete(c.lookups, l.name)
	}
	close(l.done)
	return l.err
}

// setFailing is called with the mutex held.
func (c *tableCache) setFailing(err error) {
	c.failing = err
	c.failedAt = time.Now()
}
