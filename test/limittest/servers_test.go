package limittest

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/flushmodel"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/test/internal/connect"
)

const (
	slots = 4
	// storeTimeout is long, so that a busy machine is not taken for a failed store.
	storeTimeout = 30 * time.Second
)

// A deployment is a running store.
type deployment struct {
	url     string
	servers []*testserver.Server
}

func (d deployment) memcached() bool { return strings.HasPrefix(d.url, "memcached:") }

func (d deployment) flush(t *testing.T) {
	for _, s := range d.servers {
		if !d.memcached() {
			s.Do("flushall")
			continue
		}
		conn, err := net.Dial("tcp", s.Addr)
		must(t, err)
		defer conn.Close()
		fmt.Fprint(conn, "flush_all\r\n")
		if reply, err := bufio.NewReader(conn).ReadString('\n'); reply != "OK\r\n" {
			t.Fatalf("flush_all gave %q and error %v", reply, err)
		}
	}
}

func single(s *testserver.Server) deployment { return deployment{s.URL(), []*testserver.Server{s}} }

var deployments = map[string]func(*testing.T) deployment{
	"redis": func(t *testing.T) deployment { // as a user with only the rights that the docs list
		docs, err := os.ReadFile("../../docs/stores.md")
		must(t, err)
		d := single(testserver.Redis(t))
		d.url = d.servers[0].AddUser("corral", "secret", string(regexp.MustCompile(`~corral:\*.*`).Find(docs)))
		return d
	},
	"valkey": func(t *testing.T) deployment { return single(testserver.Valkey(t)) },
	"cluster": func(t *testing.T) deployment {
		cluster := testserver.RedisCluster(t)
		return deployment{cluster.URL(), cluster.Servers}
	},
	"memcached": func(t *testing.T) deployment {
		pool := testserver.MemcachedPool(t, 2)
		return deployment{pool.URL(), pool.Servers}
	},
}

func TestPromise10HoldsOn(t *testing.T) {
	for name, start := range deployments {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := start(t)
			t.Run("AnIdleLimiterSendsNothing", d.anIdleLimiterSendsNothing)
			t.Run("FortyNodesShareFourSlots", d.fortyNodesShareFourSlots)
			t.Run("AKilledHoldersSlotsAreSoonInUse", d.aKilledHoldersSlotsAreSoonInUse)
			t.Run("TheCapSurvivesALossOfAllData", d.theCapSurvivesALossOfAllData)
		})
	}
}

// fleet returns n nodes, each with a client of its own.
func (d deployment) fleet(t *testing.T, name string, n int) []node {
	nodes := make([]node, n)
	for i := range nodes {
		limits := corral.LimiterOptions{Name: name, Loads: slots, StoreTimeout: storeTimeout}
		nodes[i] = newNode(t, connect.Store(t, d.url), limits, options{Name: name})
	}
	return nodes
}

func (d deployment) fortyNodesShareFourSlots(t *testing.T) {
	nodes := d.fleet(t, rand.Text(), 40)
	var all flushmodel.Gauge
	each := make([]flushmodel.Gauge, len(nodes))
	for i, n := range nodes {
		keepBusy(t, n, 2, sleeping(20*time.Millisecond, &all, &each[i]))
	}
	// However slow the machine is, a node's share of the loads shows whether it starves.
	const loads = 800
	for n := 50; n <= loads; n += 50 {
		testserver.Await(t, "more loads", func() bool { return all.Total() >= n })
	}
	wantPeak(t, "with 40 nodes", all.TakePeak(), slots, slots)
	fewest := loads
	for i := range each {
		fewest = min(fewest, each[i].Total())
	}
	t.Logf("of %d loads, each node made %d at least", loads, fewest)
	if fewest < 2 {
		t.Errorf("a node made only %d of %d loads", fewest, loads)
	}
}

func TestMain(m *testing.M) {
	if url := os.Getenv("LIMITTEST_STORE"); url != "" {
		log.Fatal(holdSlots(url, os.Getenv("LIMITTEST_NAME")))
	}
	debug.SetGCPercent(400) // the models make garbage fast, on a small heap
	m.Run()
}

// holdSlots is the child process that is killed while it holds every slot.
func holdSlots(url, name string) error {
	s, _, err := connect.Open(url)
	if err != nil {
		return err
	}
	limiter, err := corral.NewFleetLimiter(
		corral.LimiterOptions{Name: name, Store: s, Loads: slots, StoreTimeout: storeTimeout})
	if err != nil {
		return err
	}
	hang := func(ctx context.Context, _ int) (int, error) {
		fmt.Println("loading")
		<-ctx.Done()
		return 0, ctx.Err()
	}
	cache, err := corral.New(options{TTL: time.Hour, Limiter: limiter, Load: hang})
	if err != nil {
		return err
	}
	_, err = cache.GetMany(context.Background(), []int{1, 2, 3, 4}, nil)
	return err
}

func (d deployment) aKilledHoldersSlotsAreSoonInUse(t *testing.T) {
	name := rand.Text()
	self, err := os.Executable()
	must(t, err)
	holder := exec.CommandContext(t.Context(), self)
	holder.Env, holder.Stderr = append(os.Environ(), "LIMITTEST_STORE="+d.url, "LIMITTEST_NAME="+name), os.Stderr
	testserver.DieWithTest(holder)
	stdout, err := holder.StdoutPipe()
	must(t, err)
	must(t, holder.Start())
	defer holder.Wait()
	defer holder.Process.Kill()
	for lines, i := bufio.NewScanner(stdout), 0; i < slots; i++ {
		if !lines.Scan() {
			t.Fatal("the holder never began its loads")
		}
	}

	var all flushmodel.Gauge
	for _, n := range d.fleet(t, name, 3) {
		keepBusy(t, n, 2, sleeping(time.Minute, &all))
	}
	wantPeak(t, "while the holder lives", peakOver(2100*time.Millisecond, &all), 0, 0) // until just after a renewal
	killed := time.Now()
	must(t, holder.Process.Kill())
	testserver.Await(t, "every slot in use", func() bool { return all.Total() >= slots })
	// TestANodeWithoutTheStoreKeepsItsShareAndItsSlotsGoToOthers holds this to 5 s, in simulated time.
	t.Logf("the slots were in use again after %v", time.Since(killed))
	wantPeak(t, "afterwards", peakOver(200*time.Millisecond, &all), slots, slots)
}

func (d deployment) theCapSurvivesALossOfAllData(t *testing.T) {
	var all flushmodel.Gauge
	for _, n := range d.fleet(t, rand.Text(), 8) {
		keepBusy(t, n, 4, sleeping(300*time.Millisecond, &all))
	}
	// afterLoads returns the most at once until so many more loads have begun.
	afterLoads := func(n int) int {
		n += all.Total()
		testserver.Await(t, "more loads", func() bool { return all.Total() >= n })
		return all.TakePeak()
	}
	wantPeak(t, "before the flush", afterLoads(2*slots), slots, slots)
	d.flush(t)
	wantPeak(t, "just after the flush", afterLoads(4*slots), slots, 2*slots)
	wantPeak(t, "once those loads have ended", afterLoads(4*slots), slots, slots)
}

// Under volatile-ttl, Redis evicts first the keys that have the least time left, which the slots' own records have.
func TestTheCapHoldsOnARedisThatEvictsByTTL(t *testing.T) {
	server := testserver.Redis(t, "--maxmemory", "4mb", "--maxmemory-policy", "volatile-ttl", "--maxmemory-samples", "64")
	var all flushmodel.Gauge
	hundredsEvicted := regexp.MustCompile(`evicted_keys:\d{3}`)
	junk := strings.Repeat("x", 100_000)
	for _, n := range single(server).fleet(t, rand.Text(), 8) {
		keepBusy(t, n, 4, sleeping(100*time.Millisecond, &all))
	}
	testserver.Await(t, "evictions during 40 loads", func() bool {
		for range 10 {
			server.Do("SET", rand.Text(), junk, "EX", 7200)
		}
		return all.Total() >= 40 && hundredsEvicted.MatchString(fmt.Sprint(server.Do("INFO", "stats")))
	})
	wantPeak(t, "while Redis evicts", all.TakePeak(), slots, slots)
}

func (d deployment) anIdleLimiterSendsNothing(t *testing.T) {
	// The caches have no store, so that all that the servers hear is from the limiters.
	var all flushmodel.Gauge
	var stops []func()
	limits := corral.LimiterOptions{Name: rand.Text(), Loads: 1, StoreTimeout: storeTimeout}
	for range 3 {
		limits.Store = connect.Store(t, d.url)
		limiter, err := corral.NewFleetLimiter(limits)
		must(t, err)
		n := newNode(t, nil, limits, options{Limiter: limiter})
		stops = append(stops, keepBusy(t, n, 1, sleeping(20*time.Millisecond, &all)))
	}
	testserver.Await(t, "some loads", func() bool { return all.Total() >= 20 })
	for _, stop := range stops {
		stop()
	}
	time.Sleep(2 * time.Second)

	count := func() (n int) {
		for _, s := range d.servers {
			n += s.Stat("cmd_get") + s.Stat("cmd_set")
		}
		return n
	}
	if !d.memcached() {
		commands := testserver.CountCommands(d.servers...)
		count = func() int { return commands().Total() }
	}
	before := count()
	time.Sleep(1500 * time.Millisecond) // longer than the time between renewals
	if sent := count() - before; sent > 0 {
		t.Errorf("idle limiters sent %d commands", sent)
	}
}
