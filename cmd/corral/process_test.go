package main

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
)

// asCommand is set in the environment of a test binary that is to act as the corral command.
const asCommand = "RUN_AS_CORRAL"

// commandPath is set in the environment of a test that has built the command itself.
const commandPath = "PATH_OF_CORRAL"

// patience bounds every wait for a process. It is reached only by a test that fails.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// useBuiltCommand makes a test start the command as users build it. The test's own program may have the race detector,
// which multiplies its memory.
func useBuiltCommand(t *testing.T) {
	command := filepath.Join(t.TempDir(), "corral")
	testserver.Run(t, "go", "build", "-o", command, ".")
	t.Setenv(commandPath, command)
}

// A process is the real command, running. Its outputs may be read at any time.
type process struct {
	*exec.Cmd
	stdout, stderr output

	exited chan struct{}
}

// An exit is what a process left behind.
type exit struct {
	code           int // -1 after a signal that it did not handle
	stdout, stderr string
}

// runCorral runs the command to its end.
func runCorral(tb testing.TB, args ...string) exit {
	tb.Helper()
	return startCorral(tb, nil, args...).wait()
}

// startCorral starts the command with env as its only CORRAL_ variables. It is killed when the test ends.
func startCorral(tb testing.TB, env []string, args ...string) *process {
	tb.Helper()
	self, err := os.Executable()
	if err != nil {
		tb.Fatal(err)
	}
	ctx, kill := context.WithTimeout(context.Background(), patience)
	tb.Cleanup(kill)
	command := cmp.Or(os.Getenv(commandPath), self)
	p := &process{Cmd: exec.CommandContext(ctx, command, args...), exited: make(chan struct{})}
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "CORRAL_") })
	// The race detector would sleep for a second before each exit.
	p.Env = slices.Concat(inherited, []string{asCommand + "=1", "GORACE=atexit_sleep_ms=0 halt_on_error=1"}, env)
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	if err := p.Start(); err != nil {
		tb.Fatal(err)
	}
	go func() {
		defer close(p.exited)
		_ = p.Wait() // the exit code tells the same
	}()
	tb.Cleanup(func() {
		kill()
		<-p.exited
	})
	return p
}

func (p *process) wait() exit {
	<-p.exited
	return exit{p.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
}

// waitUntil polls done, and fails the test if the process ends first.
func (p *process) waitUntil(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for !done() {
		select {
		case <-p.exited:
			tb.Fatalf("the process ended before %s: %+v", what, p.wait())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// wantFailure checks for a non-zero exit, no results, and one line on standard error that has cause in it.
func (e exit) wantFailure(tb testing.TB, cause string) {
	tb.Helper()
	if e.code <= 0 || e.stdout != "" || strings.Count(e.stderr, "\n") != 1 || !strings.Contains(e.stderr, cause) {
		tb.Errorf("got %+v, want a failure with one line about %q", e, cause)
	}
}

type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}
