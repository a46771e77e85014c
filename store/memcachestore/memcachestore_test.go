package memcachestore_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memcachestore"
	"github.com/corral/corral/store/storetest"
)

func TestOneServerAndAPoolKeepTheContract(t *testing.T) {
	t.Parallel()
	for name, n := range map[string]int{"one": 1, "pool": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addrs := testserver.MemcachedPool(t, n).Addrs()
			storetest.Run(t, storetest.Config{
				Open:     func(t *testing.T) store.Store { return open(t, addrs...) },
				TooLarge: 1 << 20,
			})
		})
	}
}

func open(t *testing.T, addrs ...string) *memcachestore.Store {
	t.Helper()
	s, err := memcachestore.New(addrs...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func write(key string, old []byte, size int) store.Swap {
	value := make([]byte, size)
	rand.Read(value[:min(size, store.RevisionLen)])
	return store.Swap{Key: key, Old: store.Revision(old), Value: value, TTL: time.Hour}
}

func swap(t *testing.T, s store.Store, swap store.Swap) store.Result {
	t.Helper()
	results, err := s.Swap(t.Context(), []store.Swap{swap})
	if err != nil {
		t.Fatalf("swap of %q: %v", swap.Key, err)
	}
	return results[0]
}

func TestBadAddressesAreNamed(t *testing.T) {
	for addrs, cause := range map[string]string{
		"": "no server", "host": `"host"`, ":11211": `":11211"`, "host:x": `"host:x"`, "host:0": `"host:0"`,
		"a:1 b:1 a:1": "twice",
	} {
		if _, err := memcachestore.New(strings.Fields(addrs)...); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("New(%q) gave error %v, want one with %s", addrs, err, cause)
		}
	}
}

// Nodes of different releases must look for a key on the same server.
func TestPlacementNeverChanges(t *testing.T) {
	s, hosts := open(t, "a:11211", "b:11211", "c:11211"), ""
	for i := range 32 {
		hosts += s.Shard(fmt.Sprint("corral:n:k:", i))[:1]
	}
	if want := "bacbccbaabcaacbbccccababcccabcca"; hosts != want {
		t.Errorf("keys are placed on %s, want %s", hosts, want)
	}
}

func TestANewServerTakesItsShareAndNoOtherKeyMoves(t *testing.T) {
	const keys = 20_000
	three, four := open(t, "a:1", "b:1", "c:1"), open(t, "d:1", "c:1", "b:1", "a:1")
	shares := map[string]int{}
	for i := range keys {
		key := fmt.Sprint("corral:n:k:", i)
		before, after := three.Shard(key), four.Shard(key)
		if shares[after]++; after != before && after != "d:1" {
			t.Fatalf("%s moved from %s to %s", key, before, after)
		}
	}
	for addr, n := range shares {
		if n < keys*23/100 || n > keys*27/100 {
			t.Errorf("%s has %d of %d keys", addr, n, keys)
		}
	}
	if allocs := testing.AllocsPerRun(100, func() { four.Shard("corral:n:k:1") }); allocs != 0 {
		t.Errorf("Shard makes %v allocations", allocs)
	}
}

func TestADeadServerCostsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	pool := testserver.MemcachedPool(t, 2)
	s, dead := open(t, pool.Addrs()...), pool.Servers[0]
	dead.Kill()
	for i := range 20 {
		key := fmt.Sprint("corral:", i)
		_, getErr := s.Get(t.Context(), []string{key})
		_, swapErr := s.Swap(t.Context(), []store.Swap{write(key, nil, 20)})
		if lost := s.Shard(key) == dead.Addr; (getErr != nil) != lost || (swapErr != nil) != lost {
			t.Errorf("%s, on %s, gave errors %v and %v", key, s.Shard(key), getErr, swapErr)
		}
	}
}

func TestConnectionsAreBoundedReusedAndDroppedTogether(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	s, before := open(t, server.Addr), server.Stat("total_connections")
	var calls sync.WaitGroup
	for call := range 8 {
		calls.Go(func() {
			var swaps []store.Swap
			for i := range 100 {
				swaps = append(swaps, write(fmt.Sprint(call, ":", i), nil, 20))
			}
			if _, err := s.Swap(t.Context(), swaps); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	if opened := server.Stat("total_connections") - before - 1; opened > 32 { // Stat opens one
		t.Errorf("%d connections were opened", opened)
	}

	server.Restart()
	_, _ = s.Get(t.Context(), []string{"k"}) // finds its connection broken
	if _, err := s.Get(t.Context(), []string{"k"}); err != nil {
		t.Errorf("the second read after a restart: %v", err)
	}

	s.Close()
	testserver.Await(t, "the connections to close", func() bool { return server.Stat("curr_connections") == 1 })
	if _, err := s.Get(t.Context(), []string{"k"}); err == nil {
		t.Error("Get works after Close")
	}
}

// CAS ids start again with the server, so an id that was read before a restart may match another's item after it.
func TestAnOldRevisionLosesAfterARestart(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	mine := write("k", nil, 20)
	swap(t, open(t, server.Addr), mine)
	server.Restart()

	s := open(t, server.Addr)
	if result := swap(t, s, write("k", mine.Value, 20)); result.Done {
		t.Error("a swap of a vanished item is done")
	}
	swap(t, s, write("k", nil, 20))
	if result := swap(t, s, write("k", mine.Value, 20)); result.Done {
		t.Error("a swap of another's item is done")
	}
}

func TestTheServersOwnSizeLimitCounts(t *testing.T) {
	t.Parallel()
	s := open(t, testserver.Memcached(t, "-I", "4m").Addr)
	if result := swap(t, s, write("k", nil, 3<<20)); !result.Done {
		t.Errorf("3 MiB were refused: %v", result.Refused)
	}
}

func TestAServerWithoutCASRefuses(t *testing.T) {
	t.Parallel()
	s, first := open(t, testserver.Memcached(t, "-C").Addr), write("k", nil, 20)
	swap(t, s, first)
	if result := swap(t, s, write("k", first.Value, 20)); !strings.Contains(fmt.Sprint(result.Refused), "disable-cas") {
		t.Errorf("got %+v, want a refusal that names the setting", result)
	}
}

func TestAFullServerThatMayNotEvictStillDropsWhatIsInvalidated(t *testing.T) {
	t.Parallel()
	s := open(t, testserver.Memcached(t, "-M", "-m", "2").Addr)
	const size = 100 << 10
	var held []store.Swap
	for {
		next := write(fmt.Sprint("k", len(held)), nil, size)
		if result := swap(t, s, next); result.Refused != nil {
			break
		} else if held = append(held, next); len(held) > 100 {
			t.Fatal("the server never fills")
		}
	}
	holds := func(old store.Swap) bool {
		values, err := s.Get(t.Context(), []string{old.Key})
		return err != nil || string(values[0]) == string(old.Value)
	}

	forced := write(held[0].Key, nil, size)
	forced.Force = true
	if result := swap(t, s, forced); result.Refused == nil || !holds(held[0]) {
		t.Errorf("a swap that is not urgent gave %+v, and left the old value: %v", result, holds(held[0]))
	}
	forced.Urgent = true
	if result := swap(t, s, forced); !result.Done {
		t.Errorf("a forced, urgent swap gave %+v", result)
	}
	if result := swap(t, s, write(held[1].Key, held[1].Value, 0)); !result.Done || holds(held[1]) {
		t.Errorf("a removal gave %+v", result)
	}
}

// Memcached takes a value of over 512 KiB in chunks, so it can run out of memory when it has read only a part.
func TestAServerThatFillsDuringALargeValueRefusesItAndKeepsTheConnection(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t, "-M", "-m", "4")
	s := open(t, server.Addr)
	small := write("small", nil, 20)
	swap(t, s, small)
	var swaps []store.Swap
	for i := range 10 {
		swaps = append(swaps, write(fmt.Sprint("k", i), nil, 900<<10))
	}
	swaps = append(swaps, write("small", small.Value, 20))

	results, err := s.Swap(t.Context(), swaps)
	if err != nil {
		t.Fatal(err)
	}
	if !results[0].Done || results[9].Refused == nil || !results[10].Done {
		t.Errorf("got %+v, want the last large value refused, and the small one after it stored", results)
	}
	forced := write("small", nil, 900<<10)
	forced.Force = true
	forced.Urgent = true
	refused := swap(t, s, forced).Refused
	values, err := s.Get(t.Context(), []string{"small"})
	if refused == nil || err != nil || len(values[0]) > 0 {
		t.Errorf("an urgent swap gave the refusal %v, and left %q with error %v", refused, values, err)
	}
}

func TestAServerThatHasNoRoomForALabelIsStillRead(t *testing.T) {
	t.Parallel()
	s := open(t, testserver.Memcached(t, "-M", "-m", "2", "-n", "400").Addr) // -n gives all small items one size
	var swaps []store.Swap
	for i := range 10_000 {
		swaps = append(swaps, write(fmt.Sprint("corral:filler:", i), nil, 20))
	}
	_, err := s.Swap(t.Context(), swaps)
	testserver.Must(t, err)

	if result := swap(t, s, write("corral:new:k", nil, 20)); result.Refused == nil {
		t.Errorf("a swap gave %+v, want a refusal", result)
	}
	_, err = s.Get(t.Context(), []string{"corral:new:k"})
	testserver.Must(t, err)
}
