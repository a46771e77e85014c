package corral_test

import (
	"context"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

// metered is one node's way to a store, which counts what reaches the node.
type metered struct {
	*memstore.Store
	bytes, notices, watches atomic.Int64
}

func (r rig) metered(o options) (*cache, *metered) {
	r.Helper()
	m := &metered{Store: r.store.(*memstore.Store)}
	r.store = m
	return r.node(o), m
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

func largeValue(letter string, after time.Duration) loadFunc {
	return func(context.Context, string) (string, error) {
		time.Sleep(after)
		return strings.Repeat(letter, largeLen), nil
	}
}

func TestLargeValueIsReadOnlyWhenItHasChanged(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		o := options{StaleFor: time.Hour, OriginLag: -1, Adapt: tagged("t")}
		writer, ctx := r.node(o), r.Context()
		reader, m := r.metered(o)
		want := func(step, letter string, outcome corral.Outcome, wholeReads, readsOfItsStart int64) {
			t.Helper()
			got := fetch(ctx, reader, "k", largeValue("x", 0))
			equal(t, step+": value", got.Value == strings.Repeat(letter, largeLen), true)
			equal(t, step+": outcome", got.Outcome, outcome)
			synctest.Wait()
			if n := m.bytes.Swap(0); n/largeLen != wholeReads || n%largeLen > readsOfItsStart*1000 {
				t.Fatalf("%s: read %d bytes, want the value %d times", step, n, wholeReads)
			}
		}
		r.ok(fetch(ctx, writer, "k", largeValue("a", 0)).err)
		want("first read", "a", corral.Hit, 1, 1)
		want("second read", "a", corral.Hit, 0, 1)

		go func() { _, _ = writer.Refresh(ctx, "k", largeValue("b", 10*time.Second)) }()
		pass(5 * time.Second)
		want("while a lease is renewed", "a", corral.Hit, 0, 1)
		pass(6 * time.Second)
		want("after a refresh", "b", corral.Hit, 1, 1)

		r.ok(writer.Expire(ctx, "k"))
		r.ok(fetch(ctx, writer, "k", largeValue("c", time.Second)).err)
		synctest.Wait()
		want("after Expire", "b", corral.StaleHit, 0, 2)
		pass(2 * time.Second)
		want("after waiting for that load", "c", corral.Hit, 1, 6)

		r.ok(writer.DeleteTags(ctx, "t"))
		equal(t, "after DeleteTags", fetch(ctx, reader, "k", largeValue("d", 0)).Outcome, corral.Loaded)
		r.ok(writer.Set(ctx, "k", "small"))
		r.want(fetch(ctx, reader, "k", nil), "small", corral.Hit)
	})
}

func TestEachVersionOfALargeValueIsReadOnce(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		old, m := r.metered(options{Version: "1"})
		r.ok(fetch(r.Context(), old, "k", largeValue("a", 0)).err)
		r.ok(fetch(r.Context(), r.node(options{Version: "2"}), "k", largeValue("b", 0)).err)
		for range 10 {
			equal(t, "the old version's value", fetch(r.Context(), old, "k", nil).Value[:1], "a")
		}
		equal(t, "times that both were read", m.bytes.Load()/(2*largeLen), 1)
	})
}

func TestNodeHearsOfALoadOnlyWhileItWaits(t *testing.T) {
	onMemstore(t, time.Minute, func(r rig) {
		o, loader := slowOrigin(), r.node(options{})
		other, m := r.metered(options{})
		r.wantMiss(other, "k")
		for i := range 100 {
			r.ok(fetch(r.Context(), loader, strconv.Itoa(i), (&origin{}).load).err)
		}
		equal(t, "notices of unrelated loads", m.notices.Load(), 0)

		r.begin(loader, o)
		got := r.get(other, o)
		r.want(got, "k1", corral.Shared)
		equal(t, "the wait", got.took, loadTime)
		pass(3 * time.Second)
		equal(t, "topics that are still watched", m.watches.Load(), 1)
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
		onMemstore(t, 0, func(r rig) {
			o, loader, slow := &origin{delay: tt.load}, r.node(options{}), &slowToSubscribe{Store: r.store}
			r.store = slow
			waiter := r.node(options{})
			r.wantMiss(waiter, "k")
			pass(time.Second)
			slow.reads.Store(0)

			r.begin(loader, o)
			got := r.get(waiter, o)
			r.want(got, "k1", corral.Shared)
			equal(t, "the wait", got.took, tt.wait)
			equal(t, "reads", slow.reads.Load(), tt.reads)
		})
	}
}

func TestOnlyInvalidationsAreAnnouncedToAll(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		c, load := r.node(options{}), (&origin{}).load
		r.wantMiss(c, "k")
		var heard []string
		defer r.store.Watch("corral:test", func(n store.Notice) {
			if strings.HasSuffix(n.Message, ":k:k") {
				heard = append(heard, n.Message)
			}
		})()
		const fromAnOddID = "l" + "0123456789abcdef" + "corral:test:k:other"
		_, err := r.store.Swap(r.Context(), []store.Swap{{Key: "x", Force: true, Topic: "corral:test", Message: fromAnOddID}})
		r.ok(err)
		r.ok(fetch(r.Context(), c, "k", load).err)
		r.ok(c.Delete(r.Context(), "k"))
		deleteByAnEvenID := regexp.MustCompile(`^d[0-9a-f]{15}[02468ace]corral:test:k:k$`)
		if len(heard) != 1 || !deleteByAnEvenID.MatchString(heard[0]) {
			t.Errorf("the main topic carried %q, want the Delete alone", heard)
		}
	})
}

func TestLostHeadIsCountedLoggedAndPutBack(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		var log logBook
		o, opts := &origin{}, options{Adapt: tagged("t"), Logger: slog.New(slog.NewTextHandler(&log, nil))}
		c := r.node(opts)
		r.want(r.get(c, o), "k1")
		pass(time.Second)
		equal(t, "losses at first", c.Stats().HeadLosses, 0)

		r.overwrite("corral:test:head", nil)
		pass(2 * time.Second)
		r.want(r.get(r.node(opts), o), "k1", corral.Hit)
		equal(t, "losses", c.Stats().HeadLosses, 1)
		equal(t, "log lines", log.count("lost the head record"), 1)

		pass(time.Hour)
		r.want(r.get(c, o), "k2")
		equal(t, "losses after it has merely expired", c.Stats().HeadLosses, 1)

		pass(10 * time.Second)
		r.overwrite("corral:test:head", nil)
		newcomer := r.node(opts)
		r.want(r.get(newcomer, o), "k3", corral.Loaded)
		equal(t, "losses that a new node found", newcomer.Stats().HeadLosses, 1)
	})
}
