package memcachestore_test

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memcachestore"
)

// A deploy is some servers, and a clock that moves only when the test moves it.
type deploy struct {
	t       *testing.T
	a, b, c *testserver.Server
	prefix  string // of a namespace whose head is on a under every list that has a
	keys    []string
	elapsed atomic.Int64
}

func newDeploy(t *testing.T) *deploy {
	t.Parallel()
	pool := testserver.MemcachedPool(t, 3)
	d := &deploy{t: t, a: pool.Servers[0], b: pool.Servers[1], c: pool.Servers[2]}
	d.useNamespaceWithHeadOn(d.a)
	return d
}

func (d *deploy) useNamespaceWithHeadOn(server *testserver.Server) {
	all := d.start(d.a, d.b, d.c)
	for i := 0; i == 0 || all.Shard(d.prefix+"head") != server.Addr; i++ {
		d.prefix = fmt.Sprintf("corral:n%d:", i)
	}
	d.keys = nil
	for i := range 100 {
		d.keys = append(d.keys, fmt.Sprint(d.prefix, "k:", i))
	}
}

// start returns the store of a new process.
func (d *deploy) start(servers ...*testserver.Server) *memcachestore.Store {
	s := open(d.t, (&testserver.Pool{Servers: servers}).Addrs()...)
	s.SetClock(func() time.Time { return time.Unix(1, d.elapsed.Load()) })
	s.SetLateBy(time.Minute) // so that a busy machine makes no server late
	return s
}

func (d *deploy) pass(by time.Duration) { d.elapsed.Add(int64(by)) }

// placement returns the server of each key.
func (d *deploy) placement(s store.Store) (addrs []string) {
	for _, key := range d.keys {
		addrs = append(addrs, s.Shard(key))
	}
	return addrs
}

// takeOver lets time pass, in which only s works, until it places the keys by the list of these servers.
func (d *deploy) takeOver(s store.Store, servers ...*testserver.Server) {
	d.t.Helper()
	want := d.placement(d.start(servers...))
	testserver.Await(d.t, "the list to be in force", func() bool {
		d.pass(3 * time.Second)
		_, err := s.Get(d.t.Context(), d.keys)
		return err == nil && slices.Equal(d.placement(s), want)
	})
}

func (d *deploy) trySet(s store.Store, keys []string, value string) error {
	var swaps []store.Swap
	for _, key := range keys {
		swaps = append(swaps, store.Swap{Key: key, Value: []byte(value), TTL: time.Hour, Force: true, Urgent: true})
	}
	_, err := s.Swap(d.t.Context(), swaps)
	return err
}

func (d *deploy) set(s store.Store, value string) {
	d.t.Helper()
	testserver.Must(d.t, d.trySet(s, d.keys, value))
}

// count returns how many of the keys have the value.
func (d *deploy) count(s store.Store, value string) (n int) {
	d.t.Helper()
	values, err := s.Get(d.t.Context(), d.keys)
	testserver.Must(d.t, err)
	for _, got := range values {
		if string(got) == value {
			n++
		}
	}
	return n
}

func (d *deploy) want(s store.Store, value string, want int) {
	d.t.Helper()
	if got := d.count(s, value); got != want {
		d.t.Errorf("%d keys have the value %q, want %d", got, value, want)
	}
}

// keysOn returns the keys that s places on the server.
func (d *deploy) keysOn(s store.Store, server *testserver.Server) []string {
	return slices.DeleteFunc(slices.Clone(d.keys), func(key string) bool { return s.Shard(key) != server.Addr })
}

func TestADeployAndItsRollbackLoseOnlyMovedKeysAndBringNothingBack(t *testing.T) {
	d := newDeploy(t)
	idle := d.start(d.a, d.b)
	d.set(idle, "first")
	added := d.start(d.a, d.b, d.c)
	d.want(added, "first", len(d.keys))

	d.takeOver(added, d.a, d.b, d.c)
	moved := len(d.keysOn(added, d.c))
	d.want(added, "first", len(d.keys)-moved)
	d.set(idle, "second")
	d.want(added, "second", len(d.keys))

	rolledBack := d.start(d.a, d.b)
	d.takeOver(rolledBack, d.a, d.b)
	d.want(rolledBack, "first", 0)
	d.want(rolledBack, "second", len(d.keys)-moved)
	for _, key := range d.keysOn(d.start(d.a, d.b, d.c), d.c) {
		if result := swap(t, rolledBack, write(key, nil, 20)); !result.Done {
			t.Fatalf("an item that no longer counts was not replaced: %+v", result)
		}
	}

	d.takeOver(added, d.a, d.b, d.c)
	d.want(added, "second", len(d.keys)-moved)
}

func TestAListStaysInForceWhileAProcessThatHasItWorks(t *testing.T) {
	d := newDeploy(t)
	old := d.start(d.a, d.b)
	d.set(old, "v")
	added := d.start(d.a, d.b, d.c)
	for range 4 {
		before := d.a.Stat("cas_hits")
		testserver.Await(t, "the old process to raise the beat", func() bool {
			d.pass(1100 * time.Millisecond)
			d.count(old, "v")
			return d.a.Stat("cas_hits") > before
		})
		d.pass(2100 * time.Millisecond)
		d.want(added, "v", len(d.keys))
	}
}

func TestNoValueOutlivesAHeadThatMoves(t *testing.T) {
	d := newDeploy(t)
	d.useNamespaceWithHeadOn(d.c)
	d.set(d.start(d.a, d.b), "perhaps cleared")
	added := d.start(d.a, d.b, d.c)
	d.takeOver(added, d.a, d.b, d.c)
	d.want(added, "perhaps cleared", 0)
}

func TestKeysOfARemovedServerThatIsSilentFailUntilNobodyCanUseIt(t *testing.T) {
	d := newDeploy(t)
	old := d.start(d.a, d.b, d.c)
	d.set(old, "old")
	onA := d.keysOn(old, d.a)
	onC := d.keysOn(old, d.c)
	removed := d.start(d.a, d.b)
	removed.SetLateBy(500 * time.Millisecond)
	d.count(removed, "old")

	d.c.Freeze()
	d.pass(time.Minute)
	testserver.Must(t, d.trySet(removed, onA, "new"))
	if err := d.trySet(removed, onC, "new"); !strings.Contains(fmt.Sprint(err), "is changing") {
		t.Errorf("a write that could not reach the keys' old server gave error %v", err)
	}
	d.takeOver(removed, d.a, d.b)
	d.set(removed, "new")

	d.c.Thaw()
	values, err := old.Get(t.Context(), onC)
	if err != nil || string(values[0]) != "new" {
		t.Errorf("a process that had been idle read %q, with error %v", values, err)
	}
	d.takeOver(old, d.a, d.b, d.c)
	d.want(old, "old", 0)
}

func TestNothingCountsThatWasStoredWhileTwoListsKnewNothingOfEachOther(t *testing.T) {
	d := newDeploy(t)
	onA := d.start(d.a)
	d.set(onA, "a")
	d.set(d.start(d.b), "b")
	both := d.start(d.a, d.b)
	d.want(both, "", len(d.keys))
	d.want(onA, "", len(d.keys))
}

func TestAServerThatRestartsIsLabelledAgain(t *testing.T) {
	d := newDeploy(t)
	old := d.start(d.a, d.b)
	d.set(old, "v")
	d.a.Restart()
	testserver.Await(t, "a write", func() bool { return d.trySet(old, d.keys, "v") == nil })
	d.want(d.start(d.a, d.c), "v", len(d.keys))
}

func TestOneServerMayHaveAnotherAddressInEachProcess(t *testing.T) {
	d := newDeploy(t)
	d.set(d.start(d.a), "v")
	tunnel := testserver.NewLink(t, d.a)
	s := open(t, tunnel.Addr)
	d.want(s, "v", len(d.keys))
	if shard := s.Shard(d.keys[0]); shard != tunnel.Addr {
		t.Errorf("the store calls %s, and was given %s", shard, tunnel.Addr)
	}
}

func TestEachCacheHasItsOwnList(t *testing.T) {
	d := newDeploy(t)
	swap(t, d.start(d.a), write("corral:@group:one:k:1", nil, 20))
	other := d.start(d.a, d.b)
	d.keys = nil
	for i := range 100 {
		d.keys = append(d.keys, fmt.Sprint("corral:@group:two:k:", i))
	}
	d.set(other, "v")
	if len(d.keysOn(other, d.b)) == 0 {
		t.Error("a group goes by the list of another")
	}
}

// Release d7a5376 writes the flags 0, reads any, and knows no labels.
func TestAnUnchangedListSharesItemsWithTheLastRelease(t *testing.T) {
	d := newDeploy(t)
	s := d.start(d.a, d.b)
	key := d.keysOn(s, d.a)[0]
	d.set(s, "v")
	d.takeOver(d.start(d.b, d.a), d.a, d.b)

	conn, err := net.Dial("tcp", d.a.Addr)
	testserver.Must(t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "get %s\r\nset %[1]s 0 60 3\r\nold\r\nquit\r\n", key)
	var replies bytes.Buffer
	_, err = replies.ReadFrom(conn)
	if want := "VALUE " + key + " 0 1\r\nv\r\nEND\r\nSTORED\r\n"; err != nil || replies.String() != want {
		t.Errorf("the server replied %q, with error %v, want %q", &replies, err, want)
	}
	d.want(s, "old", 1)
}

func TestCheckingTheLabelCostsNoRoundTrip(t *testing.T) {
	d := newDeploy(t)
	link := testserver.NewLink(t, d.a)
	s := open(t, link.Addr)
	s.SetClock(func() time.Time { return time.Unix(1, 0) })
	d.set(s, "v")
	before := link.RoundTrips()
	d.want(s, "v", len(d.keys))
	testserver.Must(t, d.trySet(s, d.keys[:1], "w"))
	if trips := link.RoundTrips() - before; trips != 2 {
		t.Errorf("a read and a forced write took %d round trips", trips)
	}
}

func TestNoReadGetsAReplacedValueWhileTheListKeepsChanging(t *testing.T) {
	d := newDeploy(t)
	d.keys = d.keys[:20]
	lists := [][]*testserver.Server{{d.a, d.b}, {d.a, d.b, d.c}, {d.a, d.c}, {d.a}}
	// These never take over, since their clocks stand still.
	var workers []store.Store
	for _, list := range lists {
		s := d.start(list...)
		s.SetClock(func() time.Time { return time.Unix(1, 0) })
		d.set(s, "")
		workers = append(workers, s)
	}
	var stop atomic.Bool
	var work sync.WaitGroup
	defer work.Wait()
	defer stop.Store(true)
	for _, key := range d.keys[:4] {
		work.Go(func() {
			for i := 0; i < 100_000 && !stop.Load(); i++ {
				value := fmt.Sprint(i)
				if d.trySet(workers[i%4], []string{key}, value) != nil {
					continue
				}
				values, err := workers[i/4%4].Get(t.Context(), []string{key})
				if err == nil && len(values[0]) > 0 && string(values[0]) != value {
					t.Errorf("a read gave %s after %s was written", values[0], value)
					return
				}
			}
		})
	}
	for i := range 12 {
		list := lists[(i+1)%len(lists)]
		d.takeOver(d.start(list...), list...)
	}
}
