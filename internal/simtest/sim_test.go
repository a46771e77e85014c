package simtest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

var (
	seedsFlag = flag.Uint64("seeds", defaultSeeds, "how many seeds to simulate")
	seedFlag  = flag.Uint64("seed", 1, "the first seed")
	traceFlag = flag.Bool("swaps", false, "add each write to the story of a seed that fails")
)

const maxFailures = 5

var names = record.NamesOf("sim")

func TestSimulatedFleetKeepsItsPromises(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // the heap is tiny, so collections would follow each other
	var total tally
	seed, failures := *seedFlag, 0
	defer func() {
		// A goroutine that outlives Close, and a call that never returns, make synctest panic.
		if r := recover(); r != nil {
			t.Fatalf("seed %d: promise 9: %v", seed, r)
		}
	}()
	for ; seed < *seedFlag+*seedsFlag && failures < maxFailures; seed++ {
		var s *sim
		synctest.Test(t, func(t *testing.T) {
			s = newSim(t, seed)
			s.run()
		})
		if s.check(&total); len(s.broken) == 0 {
			continue
		}
		t.Errorf("seed %d: %s\nreplay with -seed %[1]d -seeds 1 -count 100", seed, s.broken[0])
		if failures++; failures == 1 || testing.Verbose() {
			t.Logf("%+v\n%s", s.plan, s.story())
		}
	}
	t.Logf("%d seeds: %+v", seed-*seedFlag, total)
}

// A sim is one run. Its seed fixes the plan, the calls and the dice of each wire. The Go scheduler and the cache's own
// random numbers still vary, so a failure may take some replays to come again.
type sim struct {
	history
	t    *testing.T
	seed uint64
	plan plan
	dice dice

	store        *memstore.Store
	full, healed atomic.Bool
	healedAt     time.Duration

	fleet sync.Mutex
	seats []*node // the nodes that take calls
	nodes []*node // all that there have been

	callers sync.WaitGroup
}

type node struct {
	*corral.Cache[int, int]
	wire    *wire
	version int
	running atomic.Int32 // calls of its loaders
	leaving atomic.Bool

	died, left instant
	outages    uint64 // that it had counted when it left
}

func (n *node) String() string { return n.wire.name }

// deadBy reports whether the node had died by then, so that whatever its goroutines went on to do never happened.
func (n *node) deadBy(i instant) bool { return n.died.seq != 0 && n.died.before(i) }

func newSim(t *testing.T, seed uint64) *sim {
	s := &sim{t: t, seed: seed, dice: newDice(seed, 0), store: memstore.New()}
	s.began, s.plan = time.Now(), newPlan(s.dice)
	for range s.plan.Nodes {
		s.seats = append(s.seats, s.newNode())
	}
	return s
}

func (s *sim) newNode() *node {
	p, id := &s.plan, len(s.nodes)
	n := &node{version: id % p.Versions, wire: &wire{
		sim: s, name: "n" + strconv.Itoa(id), dice: newDice(s.seed, uint64(1+id)), cutUntil: map[string]time.Duration{},
	}}
	opts := corral.Options[int, int]{
		Name: "sim", Store: n.wire, Strategy: p.Strategy, Version: strconv.Itoa(n.version), Adapt: s.adapt,
		TTL: p.TTL, StaleFor: p.StaleFor, StaleIfError: p.StaleIfError, SoftTimeout: p.SoftTimeout, NearTTL: p.NearTTL,
		LoadTimeout: loadTimeout, LeaseTTL: leaseTTL, StoreTimeout: storeTimeout, RequireStore: p.RequireStore,
		MaxEntries: maxEntries, Logger: slog.New(slog.DiscardHandler),
	}
	if p.KeyTags {
		opts.Tags = tagsOfKey
	}
	if p.Limiter > 0 {
		opts.Limiter = corral.NewLimiter(p.Limiter)
	}
	var err error
	if n.Cache, err = corral.New(opts); err != nil {
		s.t.Fatal(err)
	}
	s.nodes = append(s.nodes, n)
	return n
}

func (s *sim) run() {
	s.scheduleCalls()
	s.scheduleTroubles()
	s.callers.Wait()

	// With the troubles over, each node must find the store again, pay what it owes, and read what the others do.
	s.healed.Store(true)
	s.healedAt = s.elapsed()
	if s.plan.soundStore() && s.plan.Cancel == 0 && !slices.Contains(s.plan.Invalidations, clearAll) {
		s.readEverything(min(s.plan.NearTTL, 100*ms))
	} else {
		s.readEverything(settle)
	}
	for _, n := range s.seats {
		if stats := n.Stats(); stats.StoreDown || stats.OwedInvalidations > 0 {
			s.breaks(8, "%v has not recovered: down=%t, owes %d", n, stats.StoreDown, stats.OwedInvalidations)
		}
	}
	if s.plan.Linger {
		s.readEverything(45 * time.Second)
	}
	for _, n := range s.seats {
		s.close(n)
	}
	s.checkLeasesAreBack()
	time.Sleep(2 * loadTimeout) // for the loaders, and the calls of the store's client, that hang
}

// settle is enough for a node to probe the store and pay its debts, and then for a Clear to reach the others.
const settle = 2 * time.Second

func (s *sim) readEverything(after time.Duration) {
	for seat := range s.seats {
		s.schedule(after, seat, &call{verb: getMany, keys: s.dice.Perm(s.plan.Keys)})
	}
	s.callers.Wait()
}

func (s *sim) after(d time.Duration, do func()) {
	s.callers.Go(func() {
		time.Sleep(d)
		do()
	})
}

func (s *sim) schedule(after time.Duration, seat int, c *call) {
	c.dice = newDice(s.seed, s.dice.Uint64())
	s.after(after, func() {
		s.fleet.Lock()
		c.node = s.seats[seat]
		s.fleet.Unlock()
		s.perform(c)
	})
}

func (s *sim) scheduleCalls() {
	p, d := &s.plan, s.dice
	var at time.Duration
	for range p.Calls {
		// Half of the calls follow the last one closely, which is where the races are.
		if at += d.upTo(4 * (p.Latency + ms)); d.chance(0.5) {
			at = d.upTo(p.Span)
		}
		v := pick(d, fetch, fetch, fetch, fetch, getMany, getMany, peek)
		if d.chance(p.Invalidate) {
			v = pick(d, p.Invalidations...)
		}
		c := s.newCall(v)
		if d.chance(p.Cancel) {
			c.cancelAfter = ms + d.upTo(pick(d, 10*ms, 100*ms))
		}
		s.schedule(at, d.IntN(p.Nodes), c)
	}
	for at := time.Duration(0); p.Storm && at < stormLasts; at += 15 * ms {
		s.schedule(at, 0, s.newCall(pick(d, p.Invalidations...)))
	}
}

const stormLasts = 900 * ms

func (s *sim) newCall(v verb) *call {
	c, keys := &call{verb: v}, s.dice.Perm(s.plan.Keys)
	switch v {
	case fetch, peek, set:
		c.keys = keys[:1]
	case getMany, del, expire:
		c.keys = keys[:1+s.dice.IntN(len(keys))]
	case delTags, expireTags:
		c.tag = pick(s.dice, allTags...)
	}
	return c
}

func (s *sim) scheduleTroubles() {
	p, d := &s.plan, s.dice
	records := append(names.Tags(allTags), names.Head)
	for key := range p.Keys {
		records = append(records, recordOf(key), recordOf(key))
	}
	for range p.Evictions {
		key := pick(d, records...)
		s.after(d.upTo(p.Span), func() {
			s.upset("evicted", key, 0)
			evict(s.store, key)
		})
	}
	for range p.Outages {
		at, lasts, shard := d.upTo(p.Span), d.upTo(500*ms), strconv.Itoa(d.IntN(p.Shards))
		for _, n := range s.seats[:1+d.IntN(p.Nodes)] {
			s.after(at, func() { n.wire.cut(shard, lasts) })
		}
	}
	for range p.Fulls {
		at := d.upTo(p.Span / 2)
		s.after(at, func() { s.full.Store(true) })
		s.after(at+ms+d.upTo(p.Span), func() { s.full.Store(false) })
	}
	for i := range p.Deaths + p.Restarts {
		seat := d.IntN(p.Nodes)
		s.after(d.upTo(p.Span), func() { s.replace(seat, i < p.Deaths) })
	}
}

// replace gives a seat to a new node. The old one closes, or dies without a word to the store.
func (s *sim) replace(seat int, dies bool) {
	s.fleet.Lock()
	old := s.seats[seat]
	s.seats[seat] = s.newNode()
	s.fleet.Unlock()
	if s.note("%v leaves, dead=%t", old, dies); dies {
		old.died = s.now()
		old.wire.mark(&old.wire.severed)
	}
	s.close(old)
}

func (s *sim) close(n *node) {
	n.leaving.Store(true)
	n.left, n.outages = s.now(), n.Stats().Outages
	if err := n.Close(); err != nil && !errors.Is(err, corral.ErrStore) {
		s.breaks(9, "Close of %v: %v", n, err)
	}
	time.Sleep(ms) // a call that was abandoned may not have reached the wire yet
	n.wire.mark(&n.wire.closed)
}

func (s *sim) checkLeasesAreBack() {
	for key := range s.plan.Keys {
		raw, _ := s.store.Get(context.Background(), []string{recordOf(key)})
		if e, _ := record.ParseEntry(raw[0]); e.Lease.Token != 0 && s.plan.soundStore() {
			s.breaks(9, "every node has closed, and key %d is still leased", key)
		}
	}
}

func recordOf(key int) string { return names.Entry(strconv.Itoa(key)) }

func evict(s store.Store, key string) {
	_, _ = s.Swap(context.Background(), []store.Swap{{Key: key, Force: true}})
}

func describe(swap store.Swap) string {
	var content any
	switch {
	case swap.Key == names.Head:
		content = record.ParseHead(swap.Value)
	case strings.HasPrefix(swap.Key, names.Tag("")):
		content = record.ParseTag(swap.Value)
	default:
		content, _ = record.ParseEntry(swap.Value)
	}
	return fmt.Sprintf("%.3x to %.3x %+v", swap.Old, swap.Value, content)
}
