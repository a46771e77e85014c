//go:build unix

package pgtest

import (
	"errors"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/corral/corral"
	"github.com/corral/corral/corralpg"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/test/internal/connect"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis prints each connection that fails
	if url := os.Getenv("PGTEST_FEED"); url != "" {
		log.Fatal(runFeed(url, os.Getenv("PGTEST_STORE"), os.Getenv("PGTEST_GROUP")))
	}
	m.Run()
}

// runFeed is the child process that is killed or frozen while it leads. It has the default MaxLag.
func runFeed(url, storeURL, name string) error {
	s, _, err := connect.Open(storeURL)
	if err != nil {
		return err
	}
	group, err := corral.NewGroup(corral.GroupOptions{
		Name: name, Store: s, StoreTimeout: 2 * time.Second, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	_, err = corralpg.New(corralpg.Options{Group: group, URL: url})
	if err != nil {
		return err
	}
	time.Sleep(longestTraffic)
	return errors.New("the test has not ended its child process")
}

// startLeaderProcess returns once the process has the slot.
func (w *world) startLeaderProcess() *os.Process {
	w.Helper()
	self, err := os.Executable()
	w.ok(err)
	child := exec.CommandContext(w.Context(), self)
	child.Env = append(os.Environ(), "PGTEST_FEED="+w.as("feed"), "PGTEST_STORE="+w.storeURL, "PGTEST_GROUP="+w.group)
	child.Stderr = os.Stderr
	testserver.DieWithTest(child)
	w.ok(child.Start())
	w.Cleanup(func() { _ = child.Wait() }) // it ends by a signal
	w.awaitRows("select 1 from pg_replication_slots where active")
	return child.Process
}

// wantTakeover ends a leader that is none of the fleet's nodes, with changes just before and after.
func (f *fleet) wantTakeover(endLeader func()) {
	f.Helper()
	f.runFor(0)
	f.change(rowA)
	began := time.Now()
	endLeader()
	f.change(rowB)
	f.leaderOf(f.nodes...)
	f.Logf("another node led after %v", time.Since(began).Round(time.Millisecond))
	f.awaitFeed()
	f.readAll()
}

func TestALeaderThatIsClosedHandsOverWithNoGap(t *testing.T) {
	t.Parallel()
	w := newWorldOnRedis(t, testserver.Redis(t).URL())
	leader := w.node(nodeOptions{})
	f := w.startFleet(fleetOptions{nodeOptions: nodeOptions{nearTTL: time.Hour}})
	f.wantTakeover(func() { w.ok(leader.Close()) })
	f.stop()
	f.wantLoads(f.wantGaps(0, 0))
}

func TestALeaderThatIsKilledIsReplacedWithNoGap(t *testing.T) {
	t.Parallel()
	w := newWorldOnRedis(t, testserver.Redis(t).URL())
	leader := w.startLeaderProcess()
	f := w.startFleet(fleetOptions{})
	f.wantTakeover(func() { w.ok(leader.Kill()) })
	f.stop()
	f.wantLoads(f.wantGaps(0, 0))
}

func TestALeaderThatIsFrozenIsReplacedWithNoGapAndDoesNoHarmOnceThawed(t *testing.T) {
	testserver.Long(t)
	t.Parallel()
	w := newWorldOnRedis(t, testserver.Redis(t).URL())
	leader := w.startLeaderProcess()
	f := w.startFleet(fleetOptions{})
	f.wantTakeover(func() { w.ok(leader.Signal(syscall.SIGSTOP)) })

	w.ok(leader.Signal(syscall.SIGCONT))
	f.change(rowA)
	f.awaitFeed()
	f.stop()
	f.wantLoads(f.wantGaps(0, 0))
}
