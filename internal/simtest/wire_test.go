package simtest

import (
	"context"
	"errors"
	"hash/crc32"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

const (
	// longestLife bounds what is left in the store: a few times the longest TTL and StaleFor of any plan.
	longestLife = 10 * time.Minute
	// unkeptFor is how long the fleet may go without the lease after a result that could not be kept.
	unkeptFor = leaseTTL + 2*loadTimeout
)

var (
	errDropped = errors.New("connection reset")
	errFull    = errors.New("out of memory")
)

// A wire is one node's unreliable way to the fleet's store. It does all that the store's contract allows.
type wire struct {
	sim  *sim
	name string

	mu       sync.Mutex
	dice     dice
	cutUntil map[string]time.Duration // by shard
	failures []time.Duration          // when calls failed
	severed  bool                     // the node is dead
	closed   bool                     // its Close has returned
}

// A trip is what happens to one call.
type trip struct {
	out, back time.Duration
	resend    time.Duration // after which the client sends it again, or 0
	arrives   bool
	fails     bool
	hangs     bool          // a call that fails says so only after its deadline
	late      time.Duration // after which a call that failed arrives, or 0
}

func (w *wire) route(shard string) (t trip) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		w.sim.breaks(9, "%s called the store after Close", w.name)
	}
	p, d, now := &w.sim.plan, w.dice, w.sim.elapsed()
	t = trip{out: d.upTo(p.Latency), back: d.upTo(p.Latency), arrives: true}
	switch {
	case w.severed:
		return trip{fails: true}
	case w.sim.healed.Load():
	case now < w.cutUntil[shard] || d.chance(p.Drop):
		t.fails, t.hangs, t.arrives = true, d.chance(0.5), d.chance(0.3)
		if !t.arrives && d.chance(0.5) {
			t.late = ms + d.upTo(pick(d, 50*ms, 500*ms, 40*time.Second))
		}
		failsAt := now + t.out + t.back
		if t.hangs {
			failsAt = now + storeTimeout
		}
		w.failures = append(w.failures, failsAt)
	case d.chance(p.Resend):
		t.resend = ms + d.upTo(storeTimeout-t.out-t.back-2*ms)
	case d.chance(p.Lag):
		lag := d.upTo(storeTimeout - t.out - t.back - ms)
		*pick(d, &t.out, &t.back) += lag
	}
	return t
}

// carry makes a call. Like a real client, it pays no heed to its context.
func carry[T any](w *wire, key string, serve func() T) (answer T, err error) {
	t := w.route(w.Shard(key))
	time.Sleep(t.out)
	if t.arrives {
		answer = serve()
	}
	if t.resend > 0 {
		time.Sleep(t.resend)
		answer = serve()
	}
	if t.late > 0 {
		time.AfterFunc(t.late, func() { serve() })
	}
	time.Sleep(t.back)
	if !t.fails {
		return answer, nil
	}
	w.sim.note("%s: a call for %s is lost: %+v", w.name, key, t)
	if t.hangs {
		time.Sleep(4 * storeTimeout)
	}
	return *new(T), errDropped
}

func (w *wire) Get(_ context.Context, keys []string) ([][]byte, error) {
	return carry(w, keys[0], func() [][]byte {
		values, _ := w.sim.store.Get(context.Background(), keys)
		return values
	})
}

func (w *wire) Swap(_ context.Context, swaps []store.Swap) ([]store.Result, error) {
	return carry(w, swaps[0].Key, func() []store.Result {
		results := make([]store.Result, len(swaps))
		for i, swap := range swaps {
			results[i] = w.swap(swap)
		}
		return results
	})
}

func (w *wire) swap(swap store.Swap) store.Result {
	s := w.sim
	if !strings.HasPrefix(swap.Key, "corral:") || len(swap.Value) > 0 && (swap.TTL <= 0 || swap.TTL > longestLife) {
		s.breaks(9, "%s wrote %q to last %v", w.name, swap.Key, swap.TTL)
	}
	if s.full.Load() && !swap.Urgent {
		s.upset("refused", swap.Key, unkeptFor)
		return store.Result{Refused: errFull}
	}
	results, _ := s.store.Swap(context.Background(), []store.Swap{swap})
	if *traceFlag {
		s.note("%s: swap of %s, done=%t: %s", w.name, swap.Key, results[0].Done, describe(swap))
	}
	switch {
	case !results[0].Done || swap.Topic == "":
	case ledger.Op(swap.Message[0]) != ledger.Landed:
		// An invalidation counts when it lands, which may be long after its call has returned.
		s.upset("invalidated", swap.Key, noticeDelay)
	case s.plan.Tags && w.failed(0, s.elapsed()) > 1:
		// A node that cannot reach a value's tags cannot keep the value.
		if e, _ := record.ParseEntry(swap.Value); len(e.Values) > 0 && e.Values[0].TTL == 0 {
			s.upset("not kept", swap.Key, unkeptFor)
		}
	}
	return results[0]
}

func (w *wire) Watch(topic string, hear func(store.Notice)) (stop func()) {
	if w.sim.plan.Pushes == noPushes {
		return func() {}
	}
	var hearing sync.Mutex
	stopped := false
	deliver := func(n store.Notice) {
		hearing.Lock()
		defer hearing.Unlock()
		if !stopped {
			hear(n)
		}
	}
	unwatch := w.sim.store.Watch(topic, func(n store.Notice) {
		for _, delay := range w.noticeDelays() {
			time.AfterFunc(delay, func() { deliver(n) })
		}
	})
	return func() {
		unwatch()
		hearing.Lock()
		defer hearing.Unlock()
		stopped = true
	}
}

// noticeDelays returns a delay for each time that a notice is to arrive.
func (w *wire) noticeDelays() []time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	delays := []time.Duration{w.dice.upTo(noticeDelay), w.dice.upTo(noticeDelay)}
	if w.sim.plan.Pushes == lossyPushes {
		return delays[:w.dice.IntN(3)]
	}
	return delays[:1]
}

func (w *wire) Shard(key string) string {
	return strconv.Itoa(int(crc32.ChecksumIEEE([]byte(key))>>8) % w.sim.plan.Shards)
}

func (w *wire) cut(shard string, d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cutUntil[shard] = w.sim.elapsed() + d
}

func (w *wire) mark(flag *bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*flag = true
}

// failed counts the calls that failed between two times.
func (w *wire) failed(from, to time.Duration) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, at := range w.failures {
		if from <= at && at <= to {
			n++
		}
	}
	return n
}
