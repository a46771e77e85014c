package memcachestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/store"
)

const (
	// maxValue is not even sent. Below it the server decides: just under 1 MiB, unless it was started with -I.
	maxValue = 16 << 20
	// parallelWrites is one call's share of the connections, so that a batch leaves room for a lease's renewal.
	parallelWrites = maxConns / 2
)

var errNoCAS = errors.New("memcachestore: the server was started with --disable-cas")

// A write is a swap under way.
type write struct {
	store.Swap
	result  *store.Result
	settled bool
	seen    *memcache.Item // what the key held at the last read; before any, it is taken to be absent
}

// Swap implements [store.Store]. A swap costs a read, shared with the others of its call, and a write; one that
// expects no value starts with the write.
func (s *Store) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	results := make([]store.Result, len(swaps))
	pending := make([]*write, len(swaps))
	for i, swap := range swaps {
		pending[i] = &write{Swap: swap, result: &results[i]}
	}
	// A write stays pending when another's came first. The next round reads what that one left.
	for first := true; len(pending) > 0; first = false {
		if err := s.compare(ctx, pending, first); err != nil {
			return nil, err
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(parallelWrites)
		for _, w := range pending {
			if !w.settled {
				group.Go(func() error { return s.serverOf(w.Key).write(ctx, w) })
			}
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		pending = slices.DeleteFunc(pending, func(w *write) bool { return w.settled })
	}
	return results, nil
}

func (w *write) settle(result store.Result) { *w.result, w.settled = result, true }

// compare reads the keys of the conditional writes, and settles those that need not be sent.
func (s *Store) compare(ctx context.Context, writes []*write, first bool) error {
	var keys []string
	var readers []*write
	for _, w := range writes {
		optimistic := first && len(w.Old) == 0 && len(w.Value) > 0
		if len(w.Value) > maxValue {
			w.refuseSize()
		} else if !w.Force && !optimistic {
			keys, readers = append(keys, w.Key), append(readers, w)
		}
	}
	items, err := s.read(ctx, keys)
	if err != nil {
		return err
	}
	for i, w := range readers {
		w.seen = items[i]
		current := valueOf(w.seen)
		switch held := store.Revision(current); {
		case w.seen == nil && len(w.Value) == 0:
			w.settle(store.Result{Done: true})
		case bytes.Equal(held, w.Old):
			if w.seen != nil && w.seen.CasID == 0 {
				w.settle(store.Result{Refused: errNoCAS})
			}
		case bytes.Equal(held, store.Revision(w.Value)):
			w.settle(store.Result{Done: true})
		default:
			w.settle(store.Result{Current: current})
		}
	}
	return nil
}

func (w *write) refuseSize() {
	w.settle(store.Result{Refused: fmt.Errorf("memcachestore: %d bytes: %w", len(w.Value), store.ErrTooLarge)})
}

// write sends w, and settles it unless it lost a race.
func (s *server) write(ctx context.Context, w *write) error {
	err := s.do(ctx, w.send)
	if full(err) && (w.Urgent || len(w.Value) == 0) {
		// A server that may not evict needs room for the new item while it still holds the old one. Dropping that
		// one is safe, since eviction would; but only a forced write may then take its place.
		if err := s.do(ctx, w.delete); err != nil {
			return err
		}
		if len(w.Value) == 0 {
			err = nil
		} else if w.Force {
			err = s.do(ctx, w.send)
		}
	}
	switch {
	case err == nil:
		w.settle(store.Result{Done: true})
	case tooLarge(err):
		w.refuseSize()
	case full(err):
		w.settle(store.Result{Refused: err})
	case !lost(err):
		return err
	}
	return nil
}

// send never uses Memcached's "set", which deletes the old item when it refuses the new one.
func (w *write) send(client *memcache.Client) error {
	item := &memcache.Item{Key: itemKey(w.Key), Value: w.Value, Expiration: expiration(w.TTL, time.Now())}
	switch {
	case w.Force && len(w.Value) == 0:
		return w.delete(client)
	case w.Force:
		if err := client.Replace(item); !lost(err) {
			return err
		}
	case w.seen != nil:
		item.CasID = w.seen.CasID
		if len(w.Value) == 0 {
			item.Expiration = -1 // the only conditional delete of the classic protocol
		}
		return client.CompareAndSwap(item)
	}
	return client.Add(item)
}

func (w *write) delete(client *memcache.Client) error {
	if err := client.Delete(itemKey(w.Key)); !lost(err) {
		return err
	}
	return nil
}
