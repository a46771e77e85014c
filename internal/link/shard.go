package link

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/corral/corral/store"
)

const (
	firstProbe = 25 * time.Millisecond
	lastProbe  = 400 * time.Millisecond
)

// A shard is one server of the store, with its own queues and its own health.
type shard struct {
	link *Link
	name string

	mu    sync.Mutex // guards the rest, and both queues
	gets  queue[string, []byte]
	swaps queue[store.Swap, store.Result]

	// Calls that fail together are one strike: only a call sent after the last strike can add the next. So a blip that
	// hits every call in flight is no outage.
	strikes int
	struck  uint64 // how many strikes there have ever been
	down    error  // why the shard is given up on, or nil
	stuck   int    // calls that were abandoned and have not returned
}

func newShard(l *Link, name string) *shard {
	s := &shard{link: l, name: name}
	s.gets = queue[string, []byte]{
		shard: s, call: l.store.Get, wake: make(chan struct{}, maxCalls),
		describe: func(key string) (string, int) { return key, len(key) },
		places:   map[string]int{},
	}
	s.swaps = queue[store.Swap, store.Result]{
		shard: s, call: l.store.Swap, wake: make(chan struct{}, maxCalls),
		describe: func(swap store.Swap) (string, int) { return swap.Key, len(swap.Value) },
	}
	return s
}

// judge takes note of a call's end, and returns the error that its callers get. The call was about key, and was sent
// when the shard had been struck so many times. The caller holds s.mu.
func (s *shard) judge(err error, key string, struck uint64) error {
	if err == nil {
		s.strikes = 0
		return nil
	}
	if s.link.ctx.Err() != nil {
		return ErrClosed
	}
	if !errors.Is(err, ErrDown) {
		s.link.events.StoreError(err)
	}
	if s.down == nil && struck == s.struck {
		s.struck++
		if s.strikes += weigh(err); s.strikes >= patience {
			s.giveUp(err, key)
		}
	}
	if s.down != nil {
		return s.down
	}
	return err
}

func (s *shard) giveUp(err error, key string) {
	s.down = fmt.Errorf("%w: %w", ErrDown, err)
	s.gets.fail(s.down)
	s.swaps.fail(s.down)
	s.link.events.ShardDown(s.name, err)
	s.link.spawn(func() { s.probe(key) })
}

// probe reads key until that works. The store routes the read, so it also works once the key has moved elsewhere.
func (s *shard) probe(key string) {
	defer s.link.wg.Done()
	for pause := firstProbe; ; pause = min(2*pause, lastProbe) {
		select {
		case <-time.After(pause):
		case <-s.link.ctx.Done():
			return
		}
		s.mu.Lock()
		b := s.gets.add(key).batch
		s.gets.staff()
		s.mu.Unlock()
		if <-b.done; b.err == nil {
			break
		}
	}
	s.link.events.ShardBack(s.name)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = nil
}
