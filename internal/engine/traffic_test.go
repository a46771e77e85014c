package engine_test

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

// metered is one node's way to a store, which counts what reaches the node.
type metered struct {
	*memstore.Store
	bytes, notices, watches atomic.Int64
}

func newMetered(r rig.Rig, o rig.Options) (*rig.Cache, *metered) {
	r.Helper()
	m := &metered{Store: r.Store.(*memstore.Store)}
	r.Store = m
	return r.Node(o), m
}

func (m *metered) Get(ctx context.Context, keys []string) ([][]byte, error) {
	return m.GetPrefixes(ctx, keys, make([]int, len(keys)))
}

func (m *metered) GetPrefixes(ctx context.Context, keys []string, limits []int) ([][]byte, error) {
	values, err := m.Store.GetPrefixes(ctx, keys, limits)
	for i, value := range values {
		if strings.Contains(keys[i], ":k:") {
			m.bytes.Add(int64(len(value)))
		}
	}
	return values, err
}

func (m *metered) Watch(topic string, hear func(store.Notice)) func() {
	m.watches.Add(1)
	stop := m.Store.Watch(topic, func(n store.Notice) {
		if n.Kind == store.Changed {
			m.notices.Add(1)
		}
		hear(n)
	})
	return func() {
		m.watches.Add(-1)
		stop()
	}
}

const largeLen = 900_000

func largeValue(letter string, after time.Duration) rig.LoadFunc {
	return func(context.Context, string) (string, error) {
		time.Sleep(after)
		return strings.Repeat(letter, largeLen), nil
	}
}

func TestLargeValueIsReadOnlyWhenItHasChanged(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		o := rig.Options{StaleFor: time.Hour, OriginLag: -1, Adapt: rig.Tagged("t")}
		writer, ctx := r.Node(o), r.Context()
		reader, m := newMetered(r, o)
		want := func(step, letter string, outcome corral.Outcome, wholeReads, readsOfItsStart int64) {
			t.Helper()
			got := rig.Fetch(ctx, reader, "k", largeValue("x", 0))
			rig.Equal(t, step+": value", got.Value == strings.Repeat(letter, largeLen), true)
			rig.Equal(t, step+": outcome", got.Outcome, outcome)
			synctest.Wait()
			if n := m.bytes.Swap(0); n/largeLen != wholeReads || n%largeLen > readsOfItsStart*1000 {
				t.Fatalf("%s: read %d bytes, want the value %d times", step, n, wholeReads)
			}
		}
		r.OK(rig.Fetch(ctx, writer, "k", largeValue("a", 0)).Err)
		want("first read", "a", corral.Hit, 1, 1)
		want("second read", "a", corral.Hit, 0, 1)

		go func() { _, _ = writer.Refresh(ctx, "k", largeValue("b", 10*time.Second)) }()
		rig.Pass(5 * time.Second)
		want("while a lease is renewed", "a", corral.Hit, 0, 1)
		rig.Pass(6 * time.Second)
		want("after a refresh", "b", corral.Hit, 1, 1)

		r.OK(writer.Expire(ctx, "k"))
		r.OK(rig.Fetch(ctx, writer, "k", largeValue("c", time.Second)).Err)
		synctest.Wait()
		want("after Expire", "b", corral.StaleHit, 0, 2)
		rig.Pass(2 * time.Second)
		want("after waiting for that load", "c", corral.Hit, 1, 6)

		r.OK(writer.DeleteTags(ctx, "t"))
		rig.Equal(t, "after DeleteTags", rig.Fetch(ctx, reader, "k", largeValue("d", 0)).Outcome, corral.Loaded)
		r.OK(writer.Set(ctx, "k", "small"))
		r.Want(rig.Fetch(ctx, reader, "k", nil), "small", corral.Hit)
	})
}

func TestEachVersionOfALargeValueIsReadOnce(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		old, m := newMetered(r, rig.Options{Version: "1"})
		r.OK(rig.Fetch(r.Context(), old, "k", largeValue("a", 0)).Err)
		r.OK(rig.Fetch(r.Context(), r.Node(rig.Options{Version: "2"}), "k", largeValue("b", 0)).Err)
		for range 10 {
			rig.Equal(t, "the old version's value", rig.Fetch(r.Context(), old, "k", nil).Value[:1], "a")
		}
		rig.Equal(t, "times that both were read", m.bytes.Load()/(2*largeLen), 1)
	})
}

func TestNodeHearsOfALoadOnlyWhileItWaits(t *testing.T) {
	rig.OnMemstore(t, time.Minute, func(r rig.Rig) {
		o, loader := rig.SlowOrigin(), r.Node(rig.Options{})
		other, m := newMetered(r, rig.Options{})
		r.WantMiss(other, "k")
		for i := range 100 {
			r.OK(rig.Fetch(r.Context(), loader, strconv.Itoa(i), (&rig.Origin{}).Load).Err)
		}
		rig.Equal(t, "notices of unrelated loads", m.notices.Load(), 0)

		r.Begin(loader, o)
		got := r.Get(other, o)
		r.Want(got, "k1", corral.Shared)
		rig.Equal(t, "the wait", got.Took, rig.LoadTime)
		rig.Pass(3 * time.Second)
		rig.Equal(t, "topics that are still watched", m.watches.Load(), 1)
	})
}

// slowToSubscribe is a store on which a subscription takes 40 ms to begin. It counts the reads of entries.
type slowToSubscribe struct {
	store.Store
	reads atomic.Int64
}

func (s *slowToSubscribe) Get(ctx context.Context, keys []string) ([][]byte, error) {
	if strings.Contains(keys[0], ":k:") {
		s.reads.Add(1)
	}
	return s.Store.Get(ctx, keys)
}

func (s *slowToSubscribe) Watch(topic string, hear func(store.Notice)) func() {
	stop := make(chan func(), 1)
	timer := time.AfterFunc(40*ms, func() { stop <- s.Store.Watch(topic, hear) })
	return func() {
		if !timer.Stop() {
			(<-stop)()
		}
	}
}

func TestWaitingNodeLooksOnceWhenItsSubscriptionBegins(t *testing.T) {
	for _, tt := range []struct {
		load, wait time.Duration
		reads      int64
	}{
		{load: 20 * ms, wait: 40 * ms, reads: 3}, // the notice came too soon
		{load: 200 * ms, wait: 200 * ms, reads: 4},
	} {
		rig.OnMemstore(t, 0, func(r rig.Rig) {
			o, loader, slow := &rig.Origin{Delay: tt.load}, r.Node(rig.Options{}), &slowToSubscribe{Store: r.Store}
			r.Store = slow
			waiter := r.Node(rig.Options{})
			r.WantMiss(waiter, "k")
			rig.Pass(time.Second)
			slow.reads.Store(0)

			r.Begin(loader, o)
			got := r.Get(waiter, o)
			r.Want(got, "k1", corral.Shared)
			rig.Equal(t, "the wait", got.Took, tt.wait)
			rig.Equal(t, "reads", slow.reads.Load(), tt.reads)
		})
	}
}

func TestOnlyInvalidationsAreAnnouncedToAll(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		c, load := r.Node(rig.Options{}), (&rig.Origin{}).Load
		r.WantMiss(c, "k")
		var heard []string
		defer r.Store.Watch("corral:test", func(n store.Notice) {
			if strings.HasSuffix(n.Message, ":k:k") {
				heard = append(heard, n.Message)
			}
		})()
		const fromAnOddID = "l" + "0123456789abcdef" + "corral:test:k:other"
		_, err := r.Store.Swap(r.Context(), []store.Swap{{Key: "x", Force: true, Topic: "corral:test", Message: fromAnOddID}})
		r.OK(err)
		r.OK(rig.Fetch(r.Context(), c, "k", load).Err)
		r.OK(c.Delete(r.Context(), "k"))
		deleteByAnEvenID := regexp.MustCompile(`^d[0-9a-f]{15}[02468ace]corral:test:k:k$`)
		if len(heard) != 1 || !deleteByAnEvenID.MatchString(heard[0]) {
			t.Errorf("the main topic carried %q, want the Delete alone", heard)
		}
	})
}
