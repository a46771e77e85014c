package protocol

import (
	"cmp"
	"sync"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/store"
)

// Every node hears of invalidations, but the end of a load concerns only those that wait for it. So it is announced on
// one of the load topics, which a node watches while it waits.

const watchFor = time.Second // a load topic that no flight has asked for in this long is dropped

type loadTopics struct {
	inUse Signal

	mu     sync.Mutex // never taken by a watcher, so it may be held while the store is called
	byName map[string]*loadTopic
}

type loadTopic struct {
	stop    func()
	askedAt clock.Time
	since   clock.Atomic[clock.Tick] // when its notices began to arrive, or 0 while they do not
	granted chan struct{}            // closed when they first began to
}

func (ns *Namespace) announceLoad(swap store.Swap, key string) store.Swap {
	swap = ns.announce(swap, LoadEnded, key)
	swap.Topic = ns.LoadTopic(key)
	return swap
}

// ListenForLoad has the Listener told when a load of the key ends, for the next second at least. It returns the tick
// since which all notices of the key have been arriving, or clock.Last if they are not. If they have been asked for
// and are yet to begin, it also returns a channel that is closed when they do.
func (ns *Namespace) ListenForLoad(key string) (since clock.Tick, granted <-chan struct{}) {
	ns.loads.mu.Lock()
	defer ns.loads.mu.Unlock()
	if !ns.listening.Load() || ns.ctx.Err() != nil {
		return clock.Last, nil
	}
	name := ns.LoadTopic(key)
	t := ns.loads.byName[name]
	if t == nil {
		t = ns.watchLoadTopic(name)
		ns.loads.byName[name] = t
		ns.loads.inUse.Send()
	}
	t.askedAt = ns.Clock.Now()
	select {
	case <-t.granted:
		return cmp.Or(t.since.Load(), clock.Last), nil
	default:
		return clock.Last, t.granted
	}
}

func (ns *Namespace) watchLoadTopic(name string) *loadTopic {
	t := &loadTopic{granted: make(chan struct{})}
	grant := sync.OnceFunc(func() { close(t.granted) })
	t.stop = ns.cfg.Store.Watch(name, func(n store.Notice) {
		switch n.Kind {
		case store.Changed:
			ns.hear(n)
		case store.Listening:
			t.since.Raise(ns.Clock.Tick())
			grant()
		case store.Deaf:
			t.since.Store(0)
		}
	})
	return t
}

// dropLoadTopics stops watching the topics that are no longer asked for, and at Close all of them.
func (ns *Namespace) dropLoadTopics() {
	defer ns.dropTopicsIdleFor(0)
	for ns.wait(ns.loads.inUse, nil) {
		for left := true; left && ns.wait(nil, time.After(watchFor)); {
			left = ns.dropTopicsIdleFor(watchFor)
		}
	}
}

// dropTopicsIdleFor reports whether any topic is left.
func (ns *Namespace) dropTopicsIdleFor(idle time.Duration) (left bool) {
	ns.loads.mu.Lock()
	defer ns.loads.mu.Unlock()
	for name, t := range ns.loads.byName {
		if ns.Clock.Now().Sub(t.askedAt) >= idle {
			t.stop()
			delete(ns.loads.byName, name)
		}
	}
	return len(ns.loads.byName) > 0
}
