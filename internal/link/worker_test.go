package link

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

// stalling is a store during whose reads the link cannot run, as in a process that is starved.
type stalling struct {
	store.Store
	stall func()
}

func (s *stalling) Get(ctx context.Context, keys []string) ([][]byte, error) {
	s.stall()
	return s.Store.Get(ctx, keys)
}

type failOnError struct {
	Events
	t *testing.T
}

func (f failOnError) StoreError(err error) { f.t.Error(err) }

// This runs in real time, since synctest's clock stands still while a goroutine waits for a mutex.
func TestTimeThatTheProcessLostIsNotHeldAgainstTheStore(t *testing.T) {
	const timeout = 400 * time.Millisecond
	s := &stalling{Store: memstore.New()}
	l := New(s, timeout, failOnError{t: t})
	defer l.Close()
	s.stall = func() {
		mu := &l.shard("k").mu
		mu.Lock()
		time.Sleep(timeout * 3 / 2)
		mu.Unlock()
		time.Sleep(timeout / 40)
	}
	cell := &Cell{Key: "k"}
	if l.Get(t.Context(), cell); cell.Err != nil {
		t.Error(cell.Err)
	}
}
