package memcachestore_test

import (
	"testing"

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
