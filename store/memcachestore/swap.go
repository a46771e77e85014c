package memcachestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/store"
)

// maxValue is not even sent. Below it the server decides: just under 1 MiB, unless it was started with -I.
const maxValue = 16 << 20

var (
	errNoCAS = errors.New("memcachestore: the server was started with --disable-cas")
	errFull  = errors.New("memcachestore: the server is out of memory, and has nothing that it may evict")
)

// A write is a swap under way.
type write struct {
	store.Swap
	name    string
	result  *store.Result
	settled bool

	seen     item  // what the key held at the last read; before any, it is taken to be absent
	last     reply // to its last command
	lastVerb string
	madeRoom bool // it has deleted the old item, because the server was full
}

// Swap implements [store.Store]. A call costs each server two round trips, one to read and one to write, however many
// keys it has. Swaps that are forced, or expect no value, need only the second.
func (s *Store) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	results := make([]store.Result, len(swaps))
	keys := make([]string, len(swaps))
	for i, swap := range swaps {
		keys[i] = swap.Key
	}
	err := s.eachServer(ctx, keys, true, func(c viewConn, indexes []int) error {
		writes := make([]*write, len(indexes))
		for n, i := range indexes {
			writes[n] = &write{Swap: swaps[i], name: itemKey(swaps[i].Key), result: &results[i]}
		}
		return swapAll(c, writes)
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}

// swapAll settles the writes. One stays pending when another's came first, and the next round reads what that one left.
func swapAll(c viewConn, pending []*write) error {
	settled := func(w *write) bool { return w.settled }
	for len(pending) > 0 {
		if err := compare(c, pending); err != nil {
			return err
		}
		pending = slices.DeleteFunc(pending, settled)
		if len(pending) == 0 {
			return nil
		}
		commands, now := make([]command, len(pending)), time.Now()
		for i, w := range pending {
			commands[i] = w.next(now)
		}
		replies, err := c.write(commands)
		if err != nil {
			return err
		}
		for i, w := range pending {
			w.receive(commands[i].verb, replies[i])
		}
		pending = slices.DeleteFunc(pending, settled)
	}
	return nil
}

func (w *write) settle(result store.Result) { *w.result, w.settled = result, true }

func (w *write) refuseSize() {
	w.settle(store.Result{Refused: fmt.Errorf("memcachestore: %d bytes: %w", len(w.Value), store.ErrTooLarge)})
}

// compare reads the keys of the conditional writes, and settles those that need not be sent.
func compare(c viewConn, writes []*write) error {
	var keys []string
	var readers []*write
	for _, w := range writes {
		optimistic := w.lastVerb == "" && len(w.Old) == 0 && len(w.Value) > 0
		if len(w.Value) > maxValue {
			w.refuseSize()
		} else if !w.Force && !optimistic && w.last != full {
			keys = append(keys, w.Key)
			readers = append(readers, w)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	items, err := c.read(keys)
	if err != nil {
		return err
	}
	for i, w := range readers {
		w.seen = items[i]
		switch held := store.Revision(w.seen.value); {
		case !w.seen.found && len(w.Value) == 0:
			w.settle(store.Result{Done: true})
		case bytes.Equal(held, w.Old):
			if w.seen.found && w.seen.cas == 0 {
				w.settle(store.Result{Refused: errNoCAS})
			}
		case bytes.Equal(held, store.Revision(w.Value)):
			w.settle(store.Result{Done: true})
		default:
			w.settle(store.Result{Current: w.seen.value})
		}
	}
	return nil
}

// next returns the command to send for w.
func (w *write) next(now time.Time) command {
	cmd := command{name: w.name, value: w.Value, expiration: expiration(w.TTL, now), cas: w.seen.cas}
	switch {
	case w.last == full, w.Force && len(w.Value) == 0:
		cmd.verb = "delete"
	case w.Force && w.Urgent:
		cmd.verb = "set" // which deletes the old item when it refuses the new one, as only an urgent swap may
	case w.Force && w.lastVerb != "replace":
		cmd.verb = "replace"
	case !w.seen.found:
		cmd.verb = "add"
	default:
		if cmd.verb = "cas"; len(w.Value) == 0 {
			cmd.expiration = expired // the only conditional delete of the classic protocol
		}
	}
	return cmd
}

// receive settles w by the reply to its command, unless it needs another.
//
// A server that may not evict needs room for the new item while it still holds the old one. An urgent write then drops
// that one, which is safe, since eviction would; but only a forced write may take its place.
func (w *write) receive(verb string, r reply) {
	w.lastVerb, w.last = verb, r
	switch {
	case verb == "delete" && len(w.Value) > 0:
		if w.madeRoom = true; !w.Force {
			w.settle(store.Result{Refused: errFull})
		}
	case r == made:
		w.settle(store.Result{Done: true})
	case r == tooLarge:
		w.refuseSize()
	case r == full && (w.madeRoom || verb == "delete" || !w.Urgent && len(w.Value) > 0):
		w.settle(store.Result{Refused: errFull})
	}
}
