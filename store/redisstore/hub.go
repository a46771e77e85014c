package redisstore

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/store"
)

// stopWait bounds the wait for a subscriber to end. It runs out only while go-redis is greeting a server that does
// not answer, which cannot be interrupted; the subscriber then ends with the client's ReadTimeout.
const stopWait = 100 * time.Millisecond

// A hub passes what one subscriber hears to all the watchers of a store.
type hub struct {
	client redis.UniversalClient

	mu         sync.Mutex // held while a watcher hears, so that none does after its stop
	watchers   map[string][]*watcher
	subscriber *subscriber     // runs while there are watchers
	live       map[string]bool // the topics that the server has confirmed to subscriber
	closed     bool
}

type watcher struct{ hear func(store.Notice) }

func (h *hub) watch(topic string, hear func(store.Notice)) (stop func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return func() {}
	}
	if h.subscriber == nil {
		h.watchers, h.live = map[string][]*watcher{}, map[string]bool{}
		ctx, cancel := context.WithCancel(context.Background())
		h.subscriber = &subscriber{hub: h, cancel: cancel, changed: make(chan struct{}, 1), done: make(chan struct{})}
		go h.subscriber.run(ctx)
	}
	w := &watcher{hear}
	h.watchers[topic] = append(h.watchers[topic], w)
	if h.live[topic] {
		hear(store.Notice{Kind: store.Listening})
	}
	h.subscriber.wake()

	return func() {
		h.remove(func() {
			h.watchers[topic] = slices.DeleteFunc(h.watchers[topic], func(other *watcher) bool { return other == w })
			if len(h.watchers[topic]) == 0 {
				delete(h.watchers, topic)
			}
		})
	}
}

func (h *hub) close() {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	h.remove(func() { clear(h.watchers) })
}

// remove runs drop, which removes watchers, and ends the subscriber if none is left.
func (h *hub) remove(drop func()) {
	h.mu.Lock()
	sub := h.subscriber
	if sub == nil {
		h.mu.Unlock()
		return
	}
	drop()
	if len(h.watchers) > 0 {
		h.mu.Unlock()
		sub.wake()
		return
	}
	h.subscriber = nil
	h.mu.Unlock()

	sub.cancel()
	select {
	case <-sub.done:
	case <-time.After(stopWait):
	}
}

// topics returns those that are watched, and whether each is live.
func (h *hub) topics() map[string]bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	topics := make(map[string]bool, len(h.watchers))
	for topic := range h.watchers {
		topics[topic] = h.live[topic]
	}
	return topics
}

// tell passes a notice on, unless it comes from a subscriber that was stopped.
func (h *hub) tell(from *subscriber, topic string, notice store.Notice) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if from != h.subscriber {
		return
	}
	switch notice.Kind {
	case store.Listening:
		h.live[topic] = true
	case store.Deaf:
		if !h.live[topic] {
			return
		}
		delete(h.live, topic)
	}
	for _, w := range h.watchers[topic] {
		w.hear(notice)
	}
}

// deafen tells the watchers of every live topic that the connection is gone.
func (h *hub) deafen(from *subscriber) {
	h.mu.Lock()
	topics := slices.Collect(maps.Keys(h.live))
	h.mu.Unlock()
	for _, topic := range topics {
		h.tell(from, topic, store.Notice{Kind: store.Deaf})
	}
}
