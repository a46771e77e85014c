package corral_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

var errUnreachable = errors.New("connection refused")

// faulty is one node's way to a store, with whatever is wrong with it.
type faulty struct {
	store.Store
	delay    time.Duration
	keysRead atomic.Int64

	mu    sync.Mutex
	fault fault
	gets  [][]string // the calls that asked for an entry
	swaps int
	hear  func(store.Notice)
}

type fault struct {
	down        bool
	failNext    int
	frozen      chan struct{} // calls ignore their context until it is closed
	full        bool
	fullFor     string // if set, only the keys that contain it are on the server that is full
	readOnly    bool
	readOnlyFor string // as fullFor
	maxBytes    int
	deaf        bool
}

func newFaulty() *faulty { return &faulty{Store: memstore.New()} }

func (f *faulty) inject(fault fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fault = fault
}

// traffic returns the calls since the last time.
func (f *faulty) traffic() (gets [][]string, swaps int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	gets, swaps, f.gets, f.swaps = f.gets, f.swaps, nil, 0
	return gets, swaps
}

func (f *faulty) enter(count func()) (fault, error) {
	f.mu.Lock()
	count()
	fault := f.fault
	f.fault.failNext--
	f.mu.Unlock()
	if time.Sleep(f.delay); fault.frozen != nil {
		<-fault.frozen
	}
	if fault.down || fault.failNext > 0 {
		return fault, errUnreachable
	}
	return fault, nil
}

func (f *faulty) Get(ctx context.Context, keys []string) ([][]byte, error) {
	f.keysRead.Add(int64(len(keys)))
	if _, err := f.enter(func() {
		if strings.Contains(strings.Join(keys, ""), ":k:") {
			f.gets = append(f.gets, keys)
		}
	}); err != nil {
		return nil, err
	}
	return f.Store.Get(context.WithoutCancel(ctx), keys)
}

func (f *faulty) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	fault, err := f.enter(func() { f.swaps++ })
	if err != nil {
		return nil, err
	}
	results := make([]store.Result, len(swaps))
	for i, swap := range swaps {
		switch {
		case fault.readOnly && strings.Contains(swap.Key, fault.readOnlyFor):
			results[i].Refused = errors.New("read only")
		case fault.full && !swap.Urgent && strings.Contains(swap.Key, fault.fullFor):
			results[i].Refused = errors.New("out of memory")
		case fault.maxBytes > 0 && len(swap.Value) > fault.maxBytes:
			results[i].Refused = store.ErrTooLarge
		default:
			one, err := f.Store.Swap(context.WithoutCancel(ctx), swaps[i:i+1])
			if err != nil {
				return nil, err
			}
			results[i] = one[0]
		}
	}
	return results, nil
}

func (f *faulty) Watch(topic string, hear func(store.Notice)) func() {
	f.mu.Lock()
	f.hear = hear
	f.mu.Unlock()
	return f.Store.Watch(topic, func(n store.Notice) {
		f.mu.Lock()
		lost := f.fault.deaf || f.fault.down
		f.mu.Unlock()
		if !lost {
			hear(n)
		}
	})
}

// troubled returns a node that reaches the rig's store by a way of its own.
func (r rig) troubled(o options) (*cache, *faulty) {
	r.Helper()
	r, f := r.troubledRig()
	return r.node(o), f
}

// overwrite puts bytes in the store, or with none removes the key.
func (r rig) overwrite(key string, value []byte) {
	r.Helper()
	_, err := r.store.Swap(r.Context(), []store.Swap{{Key: key, Force: true, Value: value, TTL: time.Hour}})
	r.ok(err)
}

// logBook collects log lines.
type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBook) count(phrase string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), phrase)
}
