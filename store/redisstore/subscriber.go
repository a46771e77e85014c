package redisstore

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/store"
)

const (
	beat          = time.Second // a connection that was quiet for one is pinged
	deadAfter     = 3           // quiet beats
	askAgainAfter = 5           // beats between requests for a topic that the server has not granted

	minPause, maxPause = 50 * time.Millisecond, 2 * time.Second // between connections
)

// A subscriber keeps one connection subscribed to the topics of its hub.
//
// go-redis would reconnect by itself, but silently, and only after that would it report the break. So each PubSub
// gets one connection, with its first command; all later calls pass noIO, and fail if that connection has gone.
type subscriber struct {
	hub     *hub
	cancel  context.CancelFunc
	changed chan struct{} // signals that the hub's topics have changed
	moved   chan struct{} // signals that the address now leads to another server
	done    chan struct{}
}

func startSubscriber(h *hub) *subscriber {
	ctx, cancel := context.WithCancel(context.Background())
	s := &subscriber{
		hub: h, cancel: cancel, changed: make(chan struct{}, 1), moved: make(chan struct{}, 1), done: make(chan struct{}),
	}
	go s.run(ctx)
	return s
}

// stop ends the subscriber, if there is one.
func (s *subscriber) stop() {
	if s == nil {
		return
	}
	s.cancel()
	select {
	case <-s.done:
	case <-time.After(stopWait):
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *subscriber) run(ctx context.Context) {
	defer close(s.done)
	pause := minPause
	for retry := false; ; retry = true {
		began := time.Now()
		s.listen(ctx, retry)
		s.hub.disconnected(s)
		if time.Since(began) > maxPause {
			pause = minPause
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause/2 + random.N(pause/2)):
			pause = min(2*pause, maxPause)
		}
	}
}

// listen returns when its connection breaks or stalls, the address moves, or ctx ends.
func (s *subscriber) listen(ctx context.Context, retry bool) {
	select {
	case <-s.moved: // the address moved before this connection is made, so it will lead to the new server
	default:
	}
	conn := connection{pubsub: s.hub.client.Subscribe(ctx), dial: ctx}
	defer conn.pubsub.Close()
	// A Cluster client subscribes on the primary of the topic's slot, which may be the server that died. Every server
	// hears every notice, and a ping connects to any one.
	if retry && conn.ping() != nil {
		return
	}
	if conn.follow(s.hub.takeChanges(s, false)) != nil {
		return
	}

	var heard atomic.Bool
	broken := make(chan struct{})
	go func() {
		defer close(broken)
		s.receive(conn.pubsub, &heard)
	}()
	defer func() {
		conn.pubsub.Close()
		<-broken
	}()

	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	var err error
	for beats, quiet := 0, 0; err == nil && quiet < deadAfter; {
		select {
		case <-ctx.Done():
			return
		case <-broken:
			return
		case <-s.moved:
			return
		case <-s.changed:
			err = conn.follow(s.hub.takeChanges(s, false))
		case <-ticker.C:
			if quiet++; heard.Swap(false) {
				quiet = 0
			}
			if quiet == 1 {
				err = conn.ping()
			}
			if beats++; beats%askAgainAfter == 0 && err == nil {
				err = conn.follow(s.hub.takeChanges(s, true))
			}
		}
	}
}

func (s *subscriber) receive(pubsub *redis.PubSub, heard *atomic.Bool) {
	for {
		reply, err := pubsub.Receive(noIO)
		if err != nil && !answered(err) { // a refused topic leaves the others as they are
			return
		}
		heard.Store(true)
		switch reply := reply.(type) {
		case *redis.Message:
			s.hub.tell(s, reply.Channel, store.Notice{Kind: store.Changed, Message: reply.Payload})
		case *redis.Subscription:
			kind := store.Deaf
			if reply.Kind == "subscribe" {
				kind = store.Listening
			}
			s.hub.tell(s, reply.Channel, store.Notice{Kind: kind})
		}
	}
}

// A connection is the sending side of one PubSub.
type connection struct {
	pubsub *redis.PubSub
	dial   context.Context // for the next command
}

func (c *connection) next() context.Context {
	ctx := c.dial
	c.dial = noIO
	return ctx
}

func (c *connection) ping() error { return c.pubsub.Ping(c.next()) }

func (c *connection) follow(add, remove []string) error {
	for _, topic := range add {
		// One at a time: a server refuses the whole command for one topic that the user may not hear.
		if err := c.pubsub.Subscribe(c.next(), topic); err != nil {
			return err
		}
	}
	if len(remove) == 0 {
		return nil
	}
	return c.pubsub.Unsubscribe(c.next(), remove...)
}
