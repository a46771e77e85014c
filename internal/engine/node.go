// Package engine is what one node does: hit, read, flight, schedule, load and commit. docs/architecture.md follows a
// Get and a Delete through it.
//
// It is not generic. Go compiles generic code anew for each type, in each package that names it, and the engine would
// add seconds to a user's build for every kind of value that they cache. So keys are any, values are [Boxed], and
// package corral supplies the few steps that need the types.
package engine

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/changes"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/quiet"
	"github.com/corral/corral/internal/record"
)

// A Node is a corral.Cache without its types.
type Node struct {
	// Set by New.
	cfg      Config
	group    *Group
	names    record.Names
	store    *protocol.Namespace // nil without a store
	plain    *details            // shared by the entries that need no more
	ownJob   *job                // that of Config.Loader
	class    *limit.Class        // nil without a Limiter
	log      *quiet.Logger
	notFound error           // what callers get for a key that the origin does not have
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc

	// The group's, which a hit is spared a step to.
	clock   *clock.Clock
	changes *changes.Log
	mu      *sync.Mutex

	// Safe for concurrent use by themselves.
	closed                atomic.Bool
	cleared               *changes.Tracker // Clears of this member
	counts                Counts
	near                  nearCopies
	warmer                warmer
	decoding              [64]sync.Mutex // by key, so that a herd decodes a value once
	hugeReads, blindReads *turns         // see huge.go
	wg                    sync.WaitGroup // every goroutine but loaders'

	// Guarded by mu.
	flights     map[any][]*flight // oldest first
	batches     batches
	splits      splits
	ownFailures map[any]ownFailure
}

// New starts a node. It does no I/O.
func New(cfg Config) *Node {
	plain := policy.Status{Content: policy.Found, StaleFor: cfg.StaleFor, StaleIfError: cfg.StaleIfError}
	n := &Node{
		cfg:         cfg,
		group:       cfg.Group,
		plain:       &details{Status: plain},
		ownJob:      &job{ctx: context.Background(), loader: cfg.Loader},
		log:         quiet.New(cfg.Logger.With("cache", cfg.Name)),
		notFound:    notFoundFor(cfg.NotFound),
		ownFailures: map[any]ownFailure{},
		hugeReads:   newTurns(maxHugeReads),
		blindReads:  newTurns(firstBlindReads),
		flights:     map[any][]*flight{},
		batches:     batches{open: map[int]*batch{}},
		splits:      splits{badKeys: map[any]struct{}{}},
	}
	if n.group == nil {
		n.group = newGroup(record.NamesOf(cfg.Name), cfg.Store, cfg.StoreTimeout, n.log)
	}
	g := n.group
	n.names, n.store, n.clock, n.changes, n.mu = g.names, g.store, g.clock, g.changes, &g.mu
	if g.names.Group {
		n.names = g.names.OfMember(cfg.Name)
	}
	n.cleared = n.changes.Track(changes.NameOf(n.names.Cleared(n.names.Member)))
	if n.store != nil && cfg.StoreTimeout != g.storeTimeout {
		n.store = g.store.WithTimeout(cfg.StoreTimeout)
	}
	if cfg.Limiter != nil {
		n.class = cfg.Limiter.NewClass(cfg.Name)
	}
	if cfg.NearTTL > 0 {
		n.near.due, n.near.subscribed = make(chan *Entry, maxRecheck), make(chan struct{}, 1)
		n.store.ServesNearCopies(cfg.NearTTL)
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.wg.Go(n.maintain)
	if cfg.KeepWarm > 0 {
		n.warmer.wake = make(chan struct{}, 1)
		n.wg.Go(n.keepWarm)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	g.members[n] = true
	return n
}

// Close stops the node. It must be called once.
func (n *Node) Close() (err error) {
	n.mu.Lock()
	n.closed.Store(true)
	n.cancel()
	delete(n.group.members, n)
	n.mu.Unlock()
	n.wg.Wait()
	if n.store != n.group.store {
		err = n.store.Close()
	}
	if !n.names.Group {
		err = n.group.Close()
	}
	n.cfg.Table.Clear()
	n.log.Close()
	return err
}

// Closed reports whether Close has been called.
func (n *Node) Closed() bool { return n.closed.Load() }

// A key is a caller's key, with the name of its record.
type key struct {
	user   any
	stored string // empty without a store
}

// keyOf names a key. held is its entry, or nil.
func (n *Node) keyOf(user any, held *Entry) (key, error) {
	switch {
	case user != user: //nolint:gocritic // a NaN, whose flight could never be found again
		return key{}, errNaNKey
	case n.store == nil:
		return key{user: user}, nil
	case held != nil:
		return held.stored.key, nil
	}
	text, err := n.cfg.Types.KeyText(user)
	if err != nil {
		return key{}, n.asFailure(fmt.Errorf("corral: encoding a key: %w", err))
	}
	return key{user, n.names.Entry(text)}, nil
}

// changeName returns what changes to the key are logged under.
func (n *Node) changeName(k key) changes.Name {
	if k.stored == "" {
		return changes.NameOf([2]any{n.names.Member, k.user}) // which no tag is equal to
	}
	return changes.NameOf(k.stored)
}

// signal wakes the goroutine that reads ch, now or when it next looks. ch has room for one, or is nil.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
