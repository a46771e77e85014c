package rig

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

// ErrUnreachable is what a Faulty that is down returns.
var ErrUnreachable = errors.New("connection refused")

// Faulty is one node's way to a store, with whatever is wrong with it.
type Faulty struct {
	store.Store
	Delay    time.Duration
	KeysRead atomic.Int64

	mu    sync.Mutex
	Fault Fault
	gets  [][]string // the calls that asked for an entry
	swaps int
	Hear  func(store.Notice)
}

// A Fault is what is wrong with a Faulty.
type Fault struct {
	Down        bool
	FailNext    int
	Frozen      chan struct{} // calls ignore their context until it is closed
	Full        bool
	FullFor     string // if set, only the keys that contain it are on the server that is full
	ReadOnly    bool
	ReadOnlyFor string // as FullFor
	MaxBytes    int
	Deaf        bool
}

// NewFaulty returns a way to a new memstore.
func NewFaulty() *Faulty { return &Faulty{Store: memstore.New()} }

// Inject replaces the fault.
func (f *Faulty) Inject(fault Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.Fault = fault
}

// Traffic returns the calls since the last time.
func (f *Faulty) Traffic() (gets [][]string, swaps int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	gets, swaps, f.gets, f.swaps = f.gets, f.swaps, nil, 0
	return gets, swaps
}

func (f *Faulty) enter(count func()) (Fault, error) {
	f.mu.Lock()
	count()
	fault := f.Fault
	f.Fault.FailNext--
	f.mu.Unlock()
	if time.Sleep(f.Delay); fault.Frozen != nil {
		<-fault.Frozen
	}
	if fault.Down || fault.FailNext > 0 {
		return fault, ErrUnreachable
	}
	return fault, nil
}

// Get implements store.Store.
func (f *Faulty) Get(ctx context.Context, keys []string) ([][]byte, error) {
	f.KeysRead.Add(int64(len(keys)))
	if _, err := f.enter(func() {
		if strings.Contains(strings.Join(keys, ""), ":k:") {
			f.gets = append(f.gets, keys)
		}
	}); err != nil {
		return nil, err
	}
	return f.Store.Get(context.WithoutCancel(ctx), keys)
}

// Swap implements store.Store.
func (f *Faulty) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	fault, err := f.enter(func() { f.swaps++ })
	if err != nil {
		return nil, err
	}
	results := make([]store.Result, len(swaps))
	for i, swap := range swaps {
		switch {
		case fault.ReadOnly && strings.Contains(swap.Key, fault.ReadOnlyFor):
			results[i].Refused = errors.New("read only")
		case fault.Full && !swap.Urgent && strings.Contains(swap.Key, fault.FullFor):
			results[i].Refused = errors.New("out of memory")
		case fault.MaxBytes > 0 && len(swap.Value) > fault.MaxBytes:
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

// Watch implements store.Store.
func (f *Faulty) Watch(topic string, hear func(store.Notice)) func() {
	f.mu.Lock()
	f.Hear = hear
	f.mu.Unlock()
	return f.Store.Watch(topic, func(n store.Notice) {
		f.mu.Lock()
		lost := f.Fault.Deaf || f.Fault.Down
		f.mu.Unlock()
		if !lost {
			hear(n)
		}
	})
}

// Troubled returns a node that reaches the rig's store by a way of its own.
func (r Rig) Troubled(o Options) (*Cache, *Faulty) {
	r.Helper()
	r, f := r.TroubledRig()
	return r.Node(o), f
}

// Overwrite puts bytes in the store, or with none removes the key.
func (r Rig) Overwrite(key string, value []byte) {
	r.Helper()
	_, err := r.Store.Swap(r.Context(), []store.Swap{{Key: key, Force: true, Value: value, TTL: time.Hour}})
	r.OK(err)
}

// TroubledRig returns a rig whose nodes share one faulty way to the store.
func (r Rig) TroubledRig() (Rig, *Faulty) {
	way := &Faulty{Store: r.Store}
	r.Store = way
	return r, way
}
