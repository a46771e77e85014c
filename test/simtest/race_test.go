package simtest

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/test/internal/connect"
)

// Races that are too narrow for random testing, each forced on each kind of store.
func TestNarrowRacesAreWon(t *testing.T) {
	for kind, start := range map[string]func(testing.TB) string{
		"memory":    func(testing.TB) string { return "memory" },
		"redis":     func(tb testing.TB) string { return testserver.Redis(tb).URL() },
		"cluster":   func(tb testing.TB) string { return testserver.RedisCluster(tb).URL() },
		"memcached": func(tb testing.TB) string { return testserver.Memcached(tb).URL() },
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := connect.Store(t, start(t))
			t.Run("a Set that lands after a later tombstone is gone", func(t *testing.T) { lateSet(t, s) })
			for n := range 2 {
				t.Run("a tag deleted and evicted before write "+strconv.Itoa(n+1)+" of its record", func(t *testing.T) {
					evictedTag(t, s, int32(n+1))
				})
			}
			t.Run("a Delete that is sent again after a later one", func(t *testing.T) { resentDelete(t, s) })
			t.Run("a node that loses every race for the lease", func(t *testing.T) { farNode(t, s) })
		})
	}
}

// A gate lets a test decide when, and whether, each swap reaches the store.
type gate struct {
	store.Store
	onSwap func(swap store.Swap, send func() error) error
}

func (g gate) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	results := make([]store.Result, len(swaps))
	for i, swap := range swaps {
		if err := g.onSwap(swap, func() error {
			sent, err := g.Store.Swap(context.WithoutCancel(ctx), swaps[i:i+1])
			copy(results[i:], sent)
			return err
		}); err != nil {
			return nil, err
		}
	}
	return results, nil
}

func newRacer(t *testing.T, s store.Store, tags ...string) *corral.Cache[string, string] {
	c, err := corral.New(corral.Options[string, string]{
		Name: t.Name(), Store: s, TTL: time.Hour, StoreTimeout: time.Minute, LeaseTTL: time.Minute,
		Adapt:  func(_, _ string, p *corral.Policy) { p.Tags = tags },
		Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func returning(value string) func(context.Context, string) (string, error) {
	return func(context.Context, string) (string, error) { return value, nil }
}

func wantRead(t *testing.T, c *corral.Cache[string, string], value string) {
	t.Helper()
	if got, err := c.Get(t.Context(), "k", returning(value)); got != value || err != nil {
		t.Fatalf("read %q, %v; want %q", got, err, value)
	}
}

func lateSet(t *testing.T, s store.Store) {
	late := make(chan func() error, 16)
	setter := newRacer(t, gate{s, func(swap store.Swap, send func() error) error {
		if !bytes.Contains(swap.Value, []byte("the old value")) {
			return send()
		}
		late <- send
		return errDropped
	}})
	other := newRacer(t, s)

	if setter.Set(t.Context(), "k", "the old value") == nil || len(late) == 0 {
		t.Fatal("the Set was not held up")
	}
	must(t, other.Delete(t.Context(), "k"))
	evict(s, record.NamesOf(t.Name()).EntryKey("k")) // as when the tombstone expires
	for range len(late) {
		must(t, (<-late)())
	}
	wantRead(t, other, "the new value")
}

// evictedTag holds up the nth write that a load makes to its tag's record.
func evictedTag(t *testing.T, s store.Store, n int32) {
	tag, other := record.NamesOf(t.Name()).Tag("t"), newRacer(t, s, "t")
	var writes atomic.Int32
	loader := newRacer(t, gate{s, func(swap store.Swap, send func() error) error {
		if swap.Key == tag && writes.Add(1) == n {
			if err := other.DeleteTags(t.Context(), "t"); err != nil {
				t.Error(err)
			}
			evict(s, tag)
		}
		return send()
	}}, "t")

	wantRead(t, loader, "the old value")
	if writes.Load() < n {
		t.Fatalf("the tag's record was written only %d times", writes.Load())
	}
	wantRead(t, other, "the new value")
	if got, err := loader.Get(t.Context(), "k", returning("the new value")); got != "the new value" {
		t.Errorf("the node that loaded reads %q, %v", got, err)
	}
}

// resentDelete has a client send a Delete twice. Between the two, a load without the lease begins and is deleted.
func resentDelete(t *testing.T, s store.Store) {
	unleased, err := corral.New(corral.Options[string, string]{
		Name: t.Name(), Store: s, TTL: time.Hour, StoreTimeout: time.Minute, Strategy: corral.XFetchSingleFlight,
	})
	must(t, err)
	defer unleased.Close()
	other := newRacer(t, s)
	var (
		reader sync.WaitGroup
		once   sync.Once
	)
	loading, deleted := make(chan struct{}), make(chan struct{})
	deleter := newRacer(t, gate{s, func(_ store.Swap, send func() error) (err error) {
		once.Do(func() {
			err = send()
			reader.Go(func() {
				_, _ = unleased.Get(t.Context(), "k", func(context.Context, string) (string, error) {
					close(loading)
					<-deleted
					return "the old value", nil
				})
			})
			<-loading
			err = errors.Join(err, other.Delete(t.Context(), "k"))
		})
		return errors.Join(err, send())
	}})

	err = deleter.Delete(t.Context(), "k")
	close(deleted)
	reader.Wait()
	must(t, err)
	wantRead(t, other, "the new value")
}

// farNode has a rival take the lease just before each try of the far node, and a Delete then void the rival's load.
func farNode(t *testing.T, s store.Store) {
	const giveUpAfter = 20
	near := newRacer(t, s)
	remove := func() {
		if err := near.Delete(t.Context(), "k"); err != nil {
			t.Error(err)
		}
	}
	var lost atomic.Int32
	far := newRacer(t, gate{s, func(swap store.Swap, send func() error) error {
		if e, _ := record.ParseEntry(swap.Value); e.Lease.Token == 0 || lost.Load() == giveUpAfter {
			return send()
		}
		lost.Add(1)
		var rival sync.WaitGroup
		defer rival.Wait()
		loading, voided := make(chan struct{}), make(chan struct{})
		rival.Go(func() {
			_, _ = near.Get(t.Context(), "k", func(context.Context, string) (string, error) {
				close(loading)
				<-voided
				return "the rival's value", nil
			})
		})
		<-loading
		defer close(voided)
		defer remove()
		return send()
	}})

	remove()
	wantRead(t, far, "the far node's value")
	if n := lost.Load(); n == 0 || n > 3 {
		t.Errorf("the reader waited for %d loads of others before its own; want 1 to 3", n)
	}
}

func evict(s store.Store, key string) {
	_, _ = s.Swap(context.Background(), []store.Swap{{Key: key, Force: true}})
}
