// Package protocol is what the nodes of a fleet do in their store: leases, fenced commits, tags, Clear, notices,
// retried invalidations and a feed's progress. [Namespace.Judge] says whether a value has been invalidated. The package
// deals in records and knows nothing of a cache's types or strategy, so the command uses it as a node does.
package protocol

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/member"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// Config sets up a [Namespace].
type Config struct {
	// Store may be nil. Invalidations and Sets then have nobody to tell, and succeed at once.
	Store   store.Store
	Names   record.Names  // of a lone cache, or of a group
	Timeout time.Duration // of one store call

	// Listener is for a running cache, which also calls Start.
	Listener Listener
}

// A Listener is the node that a namespace works for. Its methods must not block.
type Listener interface {
	storeclient.Events
	// Changed is told of a change to a record, or of a Clear under its [record.Names.Cleared]. own marks the notices of
	// the node's own writes.
	Changed(op Op, key string, own bool)
	// Subscribed says that notices have begun to arrive.
	Subscribed()
	// NoticesLost says that some may have been.
	NoticesLost()
	// HeadLost says that the store no longer has the head that it had.
	HeadLost()
	// Disabled says that a member, or with "" every one, has been turned off until that time.
	Disabled(member string, until clock.Unix)
	// Warn logs a trouble that no caller is told of.
	Warn(msg string, args ...any)
}

type noListener struct{}

func (noListener) StoreCall(storeclient.Call)  {}
func (noListener) StoreError(error)            {}
func (noListener) ShardDown(string, error)     {}
func (noListener) ShardBack(string)            {}
func (noListener) Changed(Op, string, bool)    {}
func (noListener) Subscribed()                 {}
func (noListener) NoticesLost()                {}
func (noListener) HeadLost()                   {}
func (noListener) Disabled(string, clock.Unix) {}
func (noListener) Warn(string, ...any)         {}

// A Namespace is the records of a lone cache, or of a group, in one store. It is safe for concurrent use.
type Namespace struct {
	*shared
	client *storeclient.Client
}

// shared is all of a Namespace that those made by WithTimeout have in common with it.
type shared struct {
	record.Names
	Clock   *clock.Clock
	Changes *changes.Log // the Listener fills it in

	cfg   Config
	first *Namespace // whose client does the work in the background
	id    string     // tells this node's notices from others'

	head     knownHead
	switches knownSwitches
	retries  retryQueue
	rollback rollbackGuard
	loads    loadTopics
	progress knownProgress
	follower atomic.Pointer[Follower] // nil unless a feed is open

	started             sync.Once
	unwatch             func()
	listening, listened atomic.Bool // now, and at any time

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

// Process names this process for operators, by its host and its id.
func Process() string { return process() }

var process = sync.OnceValue(func() string {
	host, _ := os.Hostname() // a name without a host is still of use
	return fmt.Sprintf("%s/%d", host, os.Getpid())
})

// Open returns a namespace. It does no I/O.
func Open(cfg Config) *Namespace {
	cfg.Listener = cmp.Or[Listener](cfg.Listener, noListener{})
	ns := &Namespace{shared: &shared{
		Names:    cfg.Names,
		Clock:    clock.New(),
		cfg:      cfg,
		id:       newSenderID(),
		head:     knownHead{inUse: NewSignal(), changed: NewSignal()},
		retries:  retryQueue{wake: NewSignal(), leases: map[heldLease]bool{}},
		rollback: rollbackGuard{wake: NewSignal(), now: NewSignal(), servers: map[string]*server{}},
		loads:    loadTopics{inUse: NewSignal(), byName: map[string]*loadTopic{}},
	}}
	ns.first = ns
	ns.Changes = changes.New(ns.Clock)
	ns.head.marks.Store(&record.Marks{})
	ns.switches.all.Store(new(record.Switches))
	ns.progress.key = ns.ProgressKey()
	ns.progress.missed = changes.NameOf(ns.progress.key)
	ns.progress.lag.until.Store(clock.Time(clock.Last))
	ns.ctx, ns.cancel = context.WithCancel(context.Background())
	ns.client = storeclient.New(cfg.Store, cfg.Timeout, clientEvents{cfg.Listener, ns})
	return ns
}

// WithTimeout returns the namespace with a client of its own. Closing it closes only that client.
func (ns *Namespace) WithTimeout(timeout time.Duration) *Namespace {
	return &Namespace{ns.shared, storeclient.New(ns.cfg.Store, timeout, clientEvents{ns.cfg.Listener, ns})}
}

// HasStore reports whether there is a store. Without one, nothing may be read or claimed.
func (ns *Namespace) HasStore() bool { return ns.cfg.Store != nil }

// clientEvents passes the store client's events to the listener.
type clientEvents struct {
	Listener
	ns *Namespace
}

func (e clientEvents) ShardBack(shard string) {
	e.ns.reconnected()
	e.Listener.ShardBack(shard)
}

// Start begins watching, polling and retrying, once. A node calls it before it uses the store.
func (ns *Namespace) Start() {
	ns.started.Do(ns.first.start)
}

func (ns *Namespace) start() {
	if !ns.HasStore() {
		return
	}
	ns.unwatch = ns.cfg.Store.Watch(ns.Topic, ns.hear)
	ns.wg.Go(ns.pollHead)
	ns.wg.Go(ns.retryLoop)
	ns.wg.Go(ns.rollbackLoop)
	ns.wg.Go(ns.dropLoadTopics)
}

// Close tries the invalidations that are pending once more, and returns an error if some are lost.
func (ns *Namespace) Close() error {
	defer ns.client.Close()
	if ns != ns.first {
		return nil
	}
	ns.started.Do(func() {})
	ns.cancel()
	if f := ns.follower.Load(); f != nil {
		f.Close()
	}
	if ns.unwatch == nil {
		return nil
	}
	ns.unwatch()
	ns.wg.Wait()

	ns.client.Retry()
	err := ns.retry(context.Background())
	if lost := ns.Pending(); lost > 0 {
		return fmt.Errorf("invalidations never reached it (%d): %w", lost, err)
	}
	return nil
}

// RecordMember runs a member's recorder until ctx ends.
func (ns *Namespace) RecordMember(ctx context.Context, r *member.Recorder) { r.Run(ctx, ns.client) }

// ReadsParts reports whether the store can read the first bytes of a record.
func (ns *Namespace) ReadsParts() bool { return ns.client.ReadsParts() }

// Down reports whether any shard of the store is given up on.
func (ns *Namespace) Down() bool { return ns.client.Down() }

// A Signal wakes one goroutine, and remembers one call while that is busy. A nil Signal does nothing.
type Signal chan struct{}

// NewSignal returns a signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait waits for a signal or a timer, either of which may be nil. It reports false if the namespace closed first.
func (ns *Namespace) wait(s Signal, timer <-chan time.Time) bool {
	select {
	case <-s:
	case <-timer:
	case <-ns.ctx.Done():
	}
	return ns.ctx.Err() == nil
}
