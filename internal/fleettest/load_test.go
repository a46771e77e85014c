package fleettest

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/storeurl"
	"github.com/corral/corral/internal/testserver"
)

const defaultLeaseTTL = 3 * time.Second

func aColdHerdLoadsOnce(t *testing.T, d deployment) {
	o := &origin{delay: 300 * time.Millisecond}
	herd(t, newFleet(t, d, nodes, options()), scaled(10_000), "k", o.load)
	o.wantLoads(t, 1, 1)
}

func TestAColdHerdCostsAtMost100Commands(t *testing.T) {
	d := deployments["redis"](t)
	opts := options()
	opts.LeaseTTL = 0 // the default, since renewals and polls count
	fleet := newFleet(t, d, nodes, opts)
	herd(t, fleet, nodes, "another key", (&origin{}).load) // as in a running service, the nodes are connected

	// Polls go by the clock, so a herd that the machine held up costs more. Every herd must make one load.
	const budget, tries = 100, 3
	for try := 1; ; try++ {
		count := testserver.CountCommands(d.servers...)
		o := &origin{delay: 300 * time.Millisecond}
		herd(t, fleet, scaled(10_000), fmt.Sprint("k", try), o.load)
		commands := count()
		o.wantLoads(t, 1, 1)
		t.Logf("%d commands: %v", commands.Total(), commands)
		if commands.Total() <= budget {
			return
		}
		if try == tries {
			t.Fatalf("each of %d herds cost more than %d commands", tries, budget)
		}
	}
}

func aSixSecondLoadRunsOnce(t *testing.T, d deployment) {
	opts := options()
	opts.LeaseTTL = 0 // the default, half of the load
	o := &origin{delay: 6 * time.Second}
	herd(t, newFleet(t, d, nodes, opts), 10*nodes, "k", o.load)
	o.wantLoads(t, 1, 1)
}

func TestMain(m *testing.M) {
	if url := os.Getenv("FLEETTEST_STORE"); url != "" {
		log.Fatal(holdLease(url, os.Getenv("FLEETTEST_NAME")))
	}
	m.Run()
}

// holdLease is the child process that is killed in the middle of a load.
func holdLease(url, name string) error {
	ctx := context.Background()
	s, _, err := storeurl.Open(ctx, url)
	if err != nil {
		return err
	}
	opts := options()
	opts.Name, opts.Store, opts.LeaseTTL = name, s, 0
	node, err := corral.New(opts)
	if err != nil {
		return err
	}
	_, err = node.Get(ctx, "k", func(ctx context.Context, _ string) (string, error) {
		fmt.Println("loading")
		<-ctx.Done()
		return "", ctx.Err()
	})
	return err
}

func aKilledHolderIsReplacedOnce(t *testing.T, d deployment) {
	opts := options()
	opts.LeaseTTL = 0
	fleet := newFleet(t, d, nodes-1, opts)

	self, err := os.Executable()
	must(t, err)
	holder := exec.CommandContext(t.Context(), self)
	holder.Env = append(os.Environ(), "FLEETTEST_STORE="+d.url, "FLEETTEST_NAME="+opts.Name)
	holder.Stderr = os.Stderr
	testserver.DieWithTest(holder)
	stdout, err := holder.StdoutPipe()
	must(t, err)
	must(t, holder.Start())
	defer holder.Wait()
	if !bufio.NewScanner(stdout).Scan() {
		t.Fatal("the holder never began its load")
	}

	o := &origin{delay: 300 * time.Millisecond}
	var waiters sync.WaitGroup
	waiters.Go(func() { herd(t, fleet, 10*nodes, "k", o.load) })
	time.Sleep(defaultLeaseTTL / 2) // so that the lease they watch is renewed
	killed := time.Now()
	if err := holder.Process.Kill(); err != nil {
		t.Error(err)
	}
	waiters.Wait()

	o.wantLoads(t, 1, 1)
	gap := o.starts[0].Sub(killed)
	t.Logf("taken over after %v", gap)
	if gap < 0 || gap > defaultLeaseTTL*3/2 {
		t.Errorf("the load was taken over %v after its holder's death, want about %v at most", gap, defaultLeaseTTL)
	}
}

func TestUnderSteadyReadsNobodyWaitsAndNothingIsStale(t *testing.T) {
	// The promise is for loads that take a steady time, so a round in which the machine stalled proves nothing.
	const tries, stall = 3, 100 * time.Millisecond
	d := deployments["redis"](t)
	for try := 1; ; try++ {
		behind, err := readSteadily(t, d)
		if err == nil {
			return
		}
		if behind < stall || try == tries {
			t.Fatalf("%v; the test ran %v behind at worst", err, behind)
		}
		t.Logf("trying again after a stall of %v: %v", behind, err)
	}
}

// readSteadily reads one key 2,000 times a second for three TTLs, and reports how far it fell behind that pace.
func readSteadily(t *testing.T, d deployment) (behind time.Duration, err error) {
	const ttl, reads, every = 2 * time.Second, 12_000, time.Second / 2000
	opts := options()
	opts.TTL = ttl
	fleet := newFleet(t, d, nodes, opts)
	o := &origin{delay: 300 * time.Millisecond}
	herd(t, fleet, nodes, "k", o.load)

	var readers errgroup.Group
	began := time.Now()
	for i := range reads {
		due := began.Add(time.Duration(i) * every)
		time.Sleep(time.Until(due))
		behind = max(behind, time.Since(due))
		readers.Go(func() error {
			result, err := fleet[i%nodes].Fetch(t.Context(), "k", o.load)
			if err == nil && (result.Outcome != corral.Hit || result.Stale) {
				return fmt.Errorf("read %d gave %+v after %v, want a fresh hit", i, result, time.Since(due))
			}
			return err
		})
	}
	err = readers.Wait()

	o.mu.Lock()
	defer o.mu.Unlock()
	cycles := len(o.starts) - 1
	perTTL := float64(cycles) * ttl.Seconds() / o.starts[cycles].Sub(o.starts[0]).Seconds()
	t.Logf("%d refreshes, %.2f per TTL", cycles, perTTL)
	if cycles == 0 || perTTL > 1.7 || o.peak != 1 {
		t.Errorf("%d refreshes, %.2f per TTL, %d at once; want at most 1.7 per TTL, and 1", cycles, perTTL, o.peak)
	}
	return behind, err
}
