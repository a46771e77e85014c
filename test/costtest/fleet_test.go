//go:build !race

package costtest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/test/internal/connect"
)

const (
	ms = time.Millisecond
	// patient is the StoreTimeout of tests that are not about it, so that a busy machine causes no outage.
	patient = 20 * time.Second
	large   = 900_000 // bytes
)

func TestMain(m *testing.M) {
	logging.Disable()       // go-redis prints each connection that fails
	debug.SetGCPercent(400) // what is counted does not depend on it, and collecting takes a quarter of the time
	m.Run()
}

type (
	cache   = corral.Cache[string, string]
	options = corral.Options[string, string]
)

func newNode(t *testing.T, s store.Store, opts options) *cache {
	t.Helper()
	opts.Name, opts.Store, opts.TTL = "cost", s, cmp.Or(opts.TTL, time.Hour)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	node, err := corral.New(opts)
	must(t, err)
	t.Cleanup(func() { _ = node.Close() })
	return node
}

// newLinkedNode returns a node, and the link that carries all its traffic.
func newLinkedNode(t *testing.T, server *testserver.Server, opts options) (*cache, *testserver.Link) {
	link := testserver.NewLink(t, server)
	return newNode(t, connect.Store(t, link.URL()), opts), link
}

// onEachServer runs a test on Redis and on Memcached.
func onEachServer(t *testing.T, test func(*testing.T, *testserver.Server)) {
	t.Run("redis", func(t *testing.T) { test(t, testserver.Redis(t)) })
	t.Run("memcached", func(t *testing.T) { test(t, testserver.Memcached(t, "-m", "256")) })
}

// An origin answers every key with one value, and counts the keys.
type origin struct {
	value string
	loads atomic.Int64
}

func originOf(size int) *origin { return &origin{value: strings.Repeat("v", size)} }

func (o *origin) load(context.Context, string) (string, error) {
	o.loads.Add(1)
	return o.value, nil
}

func (o *origin) loadMany(_ context.Context, keys []string) (map[string]string, error) {
	o.loads.Add(int64(len(keys)))
	values := make(map[string]string, len(keys))
	for _, key := range keys {
		values[key] = o.value
	}
	return values, nil
}

// read has the node get the keys in one batch, and returns how many it loaded.
func (o *origin) read(t *testing.T, node *cache, keys []string) (loads int) {
	t.Helper()
	before := o.loads.Load()
	values, err := node.GetMany(t.Context(), keys, o.loadMany)
	must(t, err)
	for _, key := range keys {
		if values[key] != o.value {
			t.Fatalf("key %q has %.20q", key, values[key])
		}
	}
	return int(o.loads.Load() - before)
}

func numbered(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = prefix + strconv.Itoa(i)
	}
	return keys
}

func megabytes(n int) string { return fmt.Sprintf("%.2f MB", float64(n)/1e6) }

var must = testserver.Must
