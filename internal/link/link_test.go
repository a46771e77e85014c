package link_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

const timeout = 250 * time.Millisecond

// sharded puts each key on the shard that its first byte names, and runs before ahead of each answer.
type sharded struct {
	store.Store
	before func(keys []string) error
}

func (sharded) Shard(key string) string { return key[:1] }

func (s sharded) Get(ctx context.Context, keys []string) ([][]byte, error) {
	values, err := s.Store.Get(ctx, keys)
	return values, errors.Join(err, s.before(keys))
}

type deaf struct{}

func (deaf) StoreError(error)        {}
func (deaf) ShardDown(string, error) {}
func (deaf) ShardBack(string)        {}

func open(t *testing.T, before func([]string) error) *link.Link {
	l := link.New(sharded{memstore.New(), before}, timeout, deaf{})
	t.Cleanup(l.Close)
	return l
}

func get(t *testing.T, l *link.Link, key string) *link.Cell {
	cell := &link.Cell{Key: key}
	l.Get(t.Context(), cell)
	return cell
}

func TestConcurrentReadsShareCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls, asked atomic.Int32
		l := open(t, func(keys []string) error {
			calls.Add(1)
			asked.Add(int32(len(keys)))
			time.Sleep(time.Millisecond)
			return nil
		})
		var wg sync.WaitGroup
		for i := range 1000 {
			wg.Go(func() { get(t, l, "a"+strconv.Itoa(i%10)) })
		}
		if wg.Wait(); calls.Load() > 3 || asked.Load() > 30 {
			t.Errorf("1000 reads of 10 keys made %d calls for %d keys", calls.Load(), asked.Load())
		}
	})
}

func TestReadNeverJoinsACallThatWasAlreadySent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, func([]string) error { time.Sleep(time.Millisecond); return nil })
		go get(t, l, "a")
		synctest.Wait()
		l.Update(t.Context(), []*link.Cell{{Key: "a"}}, link.Change{Swap: func(int, []byte) (store.Swap, bool) {
			return store.Swap{Value: []byte("new"), TTL: time.Hour}, true
		}})
		if got := get(t, l, "a"); string(got.Value) != "new" {
			t.Errorf("got %+v", got)
		}
	})
}

func TestFrozenShardCostsOnlyItsOwnKeysAndBoundedGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stuck atomic.Int32
		thaw := make(chan struct{})
		l := open(t, func(keys []string) error {
			if keys[0][0] == 'a' {
				stuck.Add(1)
				<-thaw
			}
			return nil
		})
		go get(t, l, "a")
		synctest.Wait()
		began := time.Now()
		if got := get(t, l, "b"); got.Err != nil || time.Since(began) > 0 {
			t.Errorf("the healthy shard gave %+v after %v", got, time.Since(began))
		}
		time.Sleep(10 * time.Minute)
		if got := get(t, l, "a"); !errors.Is(got.Err, link.ErrDown) || stuck.Load() > 64 {
			t.Errorf("got %+v with %d calls stuck", got, stuck.Load())
		}
		close(thaw)
		time.Sleep(time.Second)
		if got := get(t, l, "a"); got.Err != nil || l.Down() {
			t.Errorf("after the thaw: %+v", got)
		}
	})
}

func TestCallsThatFailTogetherAreNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		healed := time.Now().Add(timeout)
		l := open(t, func([]string) error {
			time.Sleep(time.Millisecond)
			if time.Now().Before(healed) {
				time.Sleep(timeout)
			}
			return nil
		})
		var wg sync.WaitGroup
		for i := range 100 {
			wg.Go(func() {
				if got := get(t, l, "a"+strconv.Itoa(i)); got.Err != nil {
					t.Error(got.Err)
				}
			})
			synctest.Wait()
		}
		wg.Wait()
		time.Sleep(timeout)
	})
}
