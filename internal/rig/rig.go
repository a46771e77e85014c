// Package rig is what the tests of package corral, the engine and the protocol share: fleets on memstore under
// testing/synctest, origins that count their loads, and stores that go wrong. Only tests import it.
package rig

import (
	"cmp"
	"log"
	"log/slog"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/goroutines"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

type (
	// Cache is a cache of strings.
	Cache = corral.Cache[string, string]
	// Options configures a Cache.
	Options = corral.Options[string, string]
	// Result is what a Cache gives.
	Result = corral.Result[string]
)

// A Rig makes the nodes of one fleet. Every timing test runs on each kind.
type Rig struct {
	*testing.T
	Store store.Store // nil for a process-only cache
	Near  time.Duration
}

var rigs = []struct {
	name string
	make func() Rig
}{
	{"alone", func() Rig { return Rig{} }},
	{"store", func() Rig { return Rig{Store: memstore.New()} }},
	{"pushless", func() Rig { return Rig{Store: Pushless{memstore.New()}} }},
	{"near", func() Rig { return Rig{Store: memstore.New(), Near: time.Minute} }},
}

// Everywhere runs test under synctest, with and without a store.
func Everywhere(t *testing.T, test func(Rig)) { runRigs(t, 0, test) }

// OnFleets runs test under synctest on each kind of store.
func OnFleets(t *testing.T, test func(Rig)) { runRigs(t, 1, test) }

func runRigs(t *testing.T, from int, test func(Rig)) {
	for _, kind := range rigs[from:] {
		t.Run(kind.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := kind.make()
				r.T = t
				test(r)
			})
		})
	}
}

// Open returns a cache that is closed with the test. By default it has a TTL of a minute, no jitter and no log.
func Open[K comparable, V any](t testing.TB, o corral.Options[K, V]) *corral.Cache[K, V] {
	t.Helper()
	if o.Name == "" {
		o.Name = "test"
	}
	if o.TTL == 0 {
		o.TTL = time.Minute
	}
	if o.Jitter == 0 {
		o.Jitter = -1
	}
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	c, err := corral.New(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Node returns a node of the fleet, with the defaults of Open.
func (r Rig) Node(o Options) *Cache {
	r.Helper()
	o.Store, o.NearTTL = r.Store, r.Near
	return Open(r.T, o)
}

// Nodes returns a fleet of n. Without a store they are all the one cache.
func (r Rig) Nodes(n int, o Options) []*Cache {
	r.Helper()
	nodes := []*Cache{r.Node(o)}
	for len(nodes) < n {
		if r.Store == nil {
			nodes = append(nodes, nodes[0])
		} else {
			nodes = append(nodes, r.Node(o))
		}
	}
	return nodes
}

// Pair is Nodes for two.
func (r Rig) Pair(o Options) (a, b *Cache) {
	r.Helper()
	nodes := r.Nodes(2, o)
	return nodes[0], nodes[1]
}

// Pass lets time go by, and everything that it sets off settle.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Tagged returns an Adapt that gives each value these tags.
func Tagged(tags ...string) func(string, string, *corral.Policy) {
	return func(_, _ string, p *corral.Policy) { p.Tags = tags }
}

// Plain returns a cache with no options but those given, a TTL of an hour, and no log. A member needs its Name.
func (r Rig) Plain(o Options) *Cache {
	r.Helper()
	o.TTL = cmp.Or(o.TTL, time.Hour)
	o.NearTTL = cmp.Or(o.NearTTL, r.Near)
	if o.Group == nil {
		o.Name = "test"
		o.Store = r.Store
		o.Logger = slog.New(slog.DiscardHandler)
	}
	c, err := corral.New(o)
	r.OK(err)
	r.Cleanup(func() { _ = c.Close() })
	return c
}

// PlainGroup returns a group with its default Limiter.
func (r Rig) PlainGroup() *corral.Group {
	r.Helper()
	g, err := corral.NewGroup(corral.GroupOptions{Name: "shop", Store: r.Store, Logger: slog.New(slog.DiscardHandler)})
	r.OK(err)
	r.Cleanup(func() { _ = g.Close() })
	return g
}

// Repeat calls do every so often, for a time. What do itself takes is added to the pauses.
func Repeat(every, lasting time.Duration, do func()) {
	for began := time.Now(); time.Since(began) < lasting; Pass(every) {
		do()
	}
}

// Group returns a group named "shop". By default it has no cap on loads, and no log.
func (r Rig) Group(o corral.GroupOptions) *corral.Group {
	r.Helper()
	o.Name, o.Store, o.Logger = "shop", r.Store, cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.Limiter = cmp.Or(o.Limiter, corral.NewLimiter(math.MaxInt))
	g, err := corral.NewGroup(o)
	r.OK(err)
	r.Cleanup(func() { _ = g.Close() })
	return g
}

// Member returns a member of the group, with no jitter and by default a TTL of an hour.
func (r Rig) Member(g *corral.Group, name string, o Options) *Cache {
	r.Helper()
	o.Group, o.Name, o.NearTTL, o.TTL, o.Jitter = g, name, r.Near, cmp.Or(o.TTL, time.Hour), -1
	c, err := corral.New(o)
	r.OK(err)
	return c
}

// OnMemstore runs test under synctest on one kind of store.
func OnMemstore(t *testing.T, near time.Duration, test func(Rig)) {
	synctest.Test(t, func(t *testing.T) { test(Rig{T: t, Store: memstore.New(), Near: near}) })
}

// Main is a TestMain that fails if the tests leave a goroutine behind.
func Main(m *testing.M) {
	before := goroutines.Running()
	m.Run()
	if err := before.AwaitOnly(30 * time.Second); err != nil {
		log.Fatal(err)
	}
}
