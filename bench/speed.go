package main

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
)

// A speedRow is one target.
type speedRow struct {
	name, work string
	target     target
	// enter returns Corral, then the reference, then any others.
	enter func(testing.TB, plan) []contender
}

// A target is the most that Corral may cost: in bytes, or else as a ratio to the reference's time.
type target struct {
	ratio, bytes float64
	noAllocs     bool
}

var (
	noTarget     = target{}
	memoryTarget = target{ratio: 1.15, noAllocs: true}
	feedTarget   = target{ratio: 1.1}
	alonePeers   = []peer{corralAlone, otterAlone, sturdyAlone}
	nearPeers    = []peer{corralNear, otterAlone, cacheLocal, rueidisAside}
	redisPeers   = []peer{corralRedis, goRedis, goRedisFlights, cacheRemote, rueidisBare}
)

var speedRows = []speedRow{
	{"hit-1", "Process-only hit, 1 core", memoryTarget, onCores(1, hits(1, 1024, alonePeers))},
	{"hit-tx", "The same, while a transaction is open", memoryTarget, hitsBesideTransactions},
	{"hit-2", "Process-only hit, 2 cores", memoryTarget, onCores(2, hits(2, 1024, alonePeers))},
	{"hit-zipf", "Process-only hit, 1 core, skewed keys", memoryTarget, onCores(1, skewedHits(corralAlone))},
	{"near-1", "Near hit, 1 core", memoryTarget, onCores(1, hits(1, 1024, nearPeers))},
	{"near-2", "Near hit, 2 cores", memoryTarget, onCores(2, hits(2, 1024, nearPeers))},
	{"near-zipf", "Near hit, 1 core, skewed keys", memoryTarget, onCores(1, skewedHits(corralNear))},
	{"near-flat", "Near hit on a flat struct", target{ratio: 1.1, noAllocs: true}, onCores(1, hits(1, 1024, flatPeers))},
	{"near-struct", "Near hit on a 1 KB struct with slices", target{ratio: 0.35}, onCores(1, hits(1, 1024, orderPeers))},
	{"decode", "Decoding that struct", target{ratio: 0.5}, onCores(1, decoding)},
	{"member", "A member's near hit, 1 core", target{ratio: 1.1, noAllocs: true}, memberHits(0)},
	{"member-20", "The same with 20 sources", target{ratio: 1.5, noAllocs: true}, memberHits(20)},
	{"member-busy", "The same, while other keys load and are deleted", target{ratio: 1.5}, busyMemberHits},
	{"feed-near", "Near hit on a row that a feed follows", feedTarget, onCores(1, hits(1, 1024, feedPeers(time.Minute)))},
	{"feed-redis", "Redis hit on such a row, 1 goroutine", feedTarget, hits(1, 1024, feedPeers(0))},
	{"feed-redis-64", "The same, 64 goroutines", feedTarget, hits(64, 1024, feedPeers(0))},
	{"redis-distinct", "Redis hit, 64 goroutines, distinct keys", target{ratio: 0.3}, hits(64, 1024, redisPeers)},
	{"redis-hot", "Redis hit, 64 goroutines, one key", target{ratio: 0.2}, hits(64, 1, redisPeers)},
	{"redis-single", "Redis hit, 1 goroutine", noTarget, hits(1, 1024, redisPeers)},
	{"redis-network", "Redis hit, 1 goroutine, 1 ms network", target{ratio: 1.15}, networkHits},
	{"redis-tags", "Redis hit, 1 goroutine, 2 tags", target{ratio: 3}, hits(1, 1024, []peer{corralTagged, goRedis})},
	{"heap", "Heap per entry, of 1 million 8-byte values", target{bytes: 150}, heapPerEntry},
	{"herd", "Cold herd of 10,000 on 8 nodes: load's end to last waiter", target{ratio: 2}, herdWakes},
	{"proxy", "Proxy, CPU per cached 1 KB hit", target{ratio: 0.9}, proxyHits},
	{"proxy-rules", "The same with a site's rules", target{ratio: 0.9}, proxyHitsWithRules},
}

func printSpeed(tb testing.TB, p plan, out io.Writer) {
	var lines [][]string
	for _, row := range speedRows {
		if p.rows != nil && !slices.Contains(p.rows, row.name) {
			continue
		}
		tb.Logf("speed: %s", row.name)
		within(tb, func(tb testing.TB) {
			contenders := row.enter(tb, p)
			lines = append(lines, row.line(contenders, compete(contenders, p.rounds)))
			if p.profile != "" {
				profile(tb, p, contenders[0])
			}
		})
	}
	printTable(out, "Speed", []string{"Row", "Work", "Corral", "Reference", "Ratio", "Target", "Result", "Others"}, lines)
}

func (r speedRow) line(contenders []contender, medians []sample) []string {
	ours, ratio := medians[0], medians[0].cost/medians[1].cost
	unit, goal, met := nanoseconds, fmt.Sprintf("%gx", r.target.ratio), ratio <= r.target.ratio
	if r.target.bytes > 0 {
		unit, goal, met = inBytes, inBytes(r.target.bytes), ours.cost <= r.target.bytes
	}
	cost := unit(ours.cost)
	if r.target.noAllocs {
		// The count is of the whole process, whose timers and heartbeats allocate a little.
		allocs := fmt.Sprintf("%.2f", ours.allocs)
		cost, goal, met = cost+", "+allocs+" allocs", goal+", 0 allocs", met && allocs == "0.00"
	}
	result := "**missed**"
	if met {
		result = "met"
	}
	if r.target == noTarget {
		goal = "none"
		result = ""
	}
	var peers []string
	for i, c := range contenders {
		peers = append(peers, c.name+" "+unit(medians[i].cost))
	}
	return []string{
		"`" + r.name + "`", r.work, cost, peers[1], fmt.Sprintf("%.2fx", ratio), goal, result,
		strings.Join(peers[2:], "; "),
	}
}

// stable is a setup in which nothing expires or is evicted.
func stable(tb testing.TB) setup {
	return setup{redis: testserver.Redis(tb), ttl: time.Hour, capacity: 100_000, patient: true}
}

func onCores(cores int, enter func(testing.TB, plan) []contender) func(testing.TB, plan) []contender {
	return func(tb testing.TB, p plan) []contender {
		before := runtime.GOMAXPROCS(cores)
		tb.Cleanup(func() { runtime.GOMAXPROCS(before) })
		return enter(tb, p)
	}
}

// hits measures the time that passes for each read of a warm key, over all callers.
func hits(callers, keyCount int, peers []peer) func(testing.TB, plan) []contender {
	return func(tb testing.TB, p plan) (contenders []contender) {
		s := stable(tb)
		for _, peer := range peers {
			fleet := peer.fleet(tb, s, 1)
			keys := newKeys(p.count(keyCount))
			readEach(tb, fleet, callers, keys, instant)
			contenders = append(contenders, contender{name: peer.name, round: hitRound(tb, p, fleet, callers, keys)})
		}
		return contenders
	}
}

// hitsBesideTransactions is the row hit-1, when a hit has to search its context.
func hitsBesideTransactions(tb testing.TB, p plan) []contender {
	_, end := corral.Transaction(context.Background())
	tb.Cleanup(func() { must(tb, end()) })
	return onCores(1, hits(1, 1024, []peer{corralAlone, otterAlone}))(tb, p)
}

// skewedHits compares one caller's hits with otter's, on many keys of which a few get most of the reads.
func skewedHits(ours peer) func(testing.TB, plan) []contender {
	return func(tb testing.TB, p plan) (contenders []contender) {
		s := stable(tb)
		for _, peer := range []peer{ours, otterAlone} {
			fleet := peer.fleet(tb, s, 1)
			keys := newKeys(p.count(50_000))
			readEach(tb, fleet, 64, keys, instant) // one caller would take long to load them into Redis
			reads := skewed(keys, p.count(1<<18))
			contenders = append(contenders, contender{name: peer.name, round: hitRound(tb, p, fleet, 1, reads)})
		}
		return contenders
	}
}

// networkHits compares one caller's Redis hits with a bare GET, when the server is a round trip of 1 ms away.
func networkHits(tb testing.TB, p plan) (contenders []contender) {
	s := stable(tb)
	s.relay = startRelay(tb, s.redis.Addr, time.Millisecond)
	for _, peer := range []peer{corralRedis, goRedis} {
		fleet := peer.fleet(tb, s, 1)
		keys := newKeys(p.count(1024))
		readEach(tb, fleet, 64, keys, instant)
		contenders = append(contenders, contender{name: peer.name, round: hitRound(tb, p, fleet, 1, keys)})
	}
	return contenders
}

// hitRound returns a round in which callers read keys that have been loaded.
func hitRound(tb testing.TB, p plan, fleet []node, callers int, keys []string) func() sample {
	hammer(tb, fleet, callers, keys, p.length/4) // fills pools and local copies
	return func() sample {
		before := memory().Mallocs
		reads, took := hammer(tb, fleet, callers, keys, p.length)
		return sample{float64(took) / float64(reads), float64(memory().Mallocs-before) / float64(reads)}
	}
}

func herdWakes(tb testing.TB, p plan) (contenders []contender) {
	s := stable(tb)
	for _, side := range []struct {
		peer
		nodes int
	}{{corralRedis, 8}, {flightsAlone, 1}, {rueidisAside, 8}, {corralAlone, 1}} {
		fleet := side.fleet(tb, s, side.nodes)
		contenders = append(contenders, contender{name: side.name, round: func() sample {
			_, wake, err := herd(fleet, p.count(10_000), p.span(loadTime))
			must(tb, err)
			return sample{cost: float64(wake)}
		}})
	}
	return contenders
}
