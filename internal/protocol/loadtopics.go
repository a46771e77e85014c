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
	inUse signal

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
	l, name := &ns.loads, ns.LoadTopic(key)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !ns.listening.Load() || ns.ctx.Err() != nil {
		return clock.Last, nil
	}
	t := l.byName[name]
	if t == nil {
		t = &loadTopic{granted: make(chan struct{})}
		grant := sync.OnceFunc(func() { close(t.granted) })
		l.byName[name], t.stop = t, ns.cfg.Store.Watch(name, func(n store.Notice) {
			switch n.Kind {
			case store.Changed:
				ns.hear(n)
			case store.Listening:
				t.since.Raise(ns.cfg.Clock.Tick())
				grant()
			case store.Deaf:
				t.since.Reset()
			}
		})
		l.inUse.send()
	}
	t.askedAt = ns.cfg.Clock.Now()
	select {
	case <-t.granted:
		return cmp.Or(t.since.Load(), clock.Last), nil
	default:
		return clock.Last, t.granted
	}
}

// dropLoadTopics stops watching the topics that are no longer asked for, and at Close all of them.
func (ns *Namespace) dropLoadTopics() {
	l := &ns.loads
	var timer <-chan time.Time
	for open := true; open; {
		if timer == nil {
			open = ns.wait(l.inUse, nil)
		} else {
			open = ns.wait(nil, timer)
		}
		l.mu.Lock()
		for name, t := range l.byName {
			if !open || ns.cfg.Clock.Now().Sub(t.askedAt) >= watchFor {
				t.stop()
				delete(l.byName, name)
			}
		}
		if timer = nil; len(l.byName) > 0 {
			timer = time.After(watchFor)
		}
		l.mu.Unlock()
	}
}
