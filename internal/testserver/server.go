// Package testserver starts real Redis, Valkey, Memcached and PostgreSQL servers for tests.
//
// Each function starts its servers on free loopback ports, waits until they answer, and stops them when the test
// ends. On Linux they also die with the test process. A missing program skips the test, or fails it when
// CORRAL_TEST_SERVERS is "required".
//
// CORRAL_TEST_POSTGRES, if set, is the absolute path of the directory of PostgreSQL's programs. Under root they run as
// "nobody", who must be able to reach them.
package testserver

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxWait    = 30 * time.Second // for anything that should take a moment, on a machine that may be overloaded
	startTries = 5
)

// A Server is one server process. Its methods fail the test that started it.
type Server struct {
	Addr string // host:port

	tb  testing.TB
	dir string
	spec
	process *os.Process
	exited  chan struct{}

	mu             sync.Mutex
	frozenChildren []*os.Process

	roots       *x509.CertPool // if it speaks TLS
	adminOnce   sync.Once
	adminClient *redis.Client
}

// spec is what differs between kinds of server.
type spec struct {
	url     func(addr string) string
	command func(s *Server) *exec.Cmd
	// ready reports that this very process listens: an answer alone may come from one that took its port.
	ready func(s *Server) bool
	// quit stops the server if killing it would leave something behind.
	quit os.Signal
	// forks says that child processes serve the connections.
	forks bool
}

// Long skips a test unless scripts/test-long runs it, which sets CORRAL_TEST_LONG.
func Long(tb testing.TB) {
	tb.Helper()
	if os.Getenv("CORRAL_TEST_LONG") == "" {
		tb.Skip("for scripts/test-long")
	}
}

// Program returns the path of an installed program.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	return program(tb, name, "CORRAL_TEST_SERVERS")
}

func program(tb testing.TB, name, requiredBy string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err == nil {
		return path
	}
	if os.Getenv(requiredBy) == "required" {
		tb.Fatalf("%s is not installed, and %s=required", name, requiredBy)
	}
	tb.Skipf("%s is not installed", name)
	return ""
}

func start(tb testing.TB, dir string, spec spec) *Server {
	tb.Helper()
	s := &Server{tb: tb, dir: dir, spec: spec}
	tb.Cleanup(s.stop)
	var err error
	for range startTries {
		s.Addr = FreeAddr(tb)
		if err = s.launch(); err == nil {
			return s
		}
	}
	tb.Fatal(err)
	return nil
}

func (s *Server) launch() error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command(s)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	DieWithTest(cmd)

	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Linux kills the child when the thread that started it ends, so that thread must outlive it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // it ends by a signal
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	s.process, s.exited = cmd.Process, exited

	for deadline := time.After(maxWait); !s.ready(s); {
		select {
		case <-exited:
			return fmt.Errorf("%s exited:\n%s", cmd, s.Log())
		case <-deadline:
			s.Kill()
			return fmt.Errorf("%s did not come up:\n%s", cmd, s.Log())
		case <-time.After(2 * time.Millisecond):
		}
	}
	return nil
}

func (s *Server) stop() {
	if s.process != nil {
		s.Kill()
	}
}

// URL returns the address in the form that the corral command takes.
func (s *Server) URL() string { return s.url(s.Addr) }

// Log returns what the server has printed since it last started.
func (s *Server) Log() string {
	text, err := os.ReadFile(filepath.Join(s.dir, "log"))
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Freeze suspends the server: connections stay open, and nothing is answered.
func (s *Server) Freeze() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.signal(freeze) // first, so that it starts no more children
	if s.forks {
		s.frozenChildren = s.children()
	}
	s.signalAll(freeze)
}

// Thaw undoes [Server.Freeze].
func (s *Server) Thaw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.signalAll(thaw)
	s.frozenChildren = nil
}

// children lists the server's child processes. No one signal reaches PostgreSQL's: each has its own process group.
func (s *Server) children() []*os.Process {
	out, err := exec.Command("pgrep", "-P", strconv.Itoa(s.process.Pid)).Output()
	if err != nil {
		s.tb.Errorf("listing the processes of %s with pgrep: %v", s.Addr, err)
		return nil
	}
	var children []*os.Process
	for field := range strings.FieldsSeq(string(out)) {
		pid, err := strconv.Atoi(field)
		Must(s.tb, err)
		child, err := os.FindProcess(pid)
		Must(s.tb, err)
		children = append(children, child)
	}
	return children
}

// Kill ends the server at once, and returns when it is gone. Its port stays reserved.
func (s *Server) Kill() {
	if s.quit != nil {
		// The signal comes before the thaw, so that frozen processes do not go back to work.
		s.mu.Lock()
		s.signalAll(s.quit)
		s.mu.Unlock()
		s.Thaw()
		select {
		case <-s.exited:
		case <-time.After(maxWait):
		}
	}
	s.signal(os.Kill)
	<-s.exited
}

// Restart kills the server if it runs, and starts it again on the same address. A cache comes back empty.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Kill()
	var err error
	for range startTries {
		if err = s.launch(); err == nil {
			return
		}
	}
	s.tb.Error(err) // not Fatal: tests restart servers from other goroutines
}

func (s *Server) signal(sig os.Signal) { s.signalProcess(s.process, sig) }

// signalAll signals the frozen children, and then the server. The caller holds mu.
func (s *Server) signalAll(sig os.Signal) {
	for _, child := range s.frozenChildren {
		s.signalProcess(child, sig)
	}
	s.signal(sig)
}

func (s *Server) signalProcess(process *os.Process, sig os.Signal) {
	if err := process.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
		s.tb.Errorf("signal %v to %s: %v", sig, s.Addr, err)
	}
}

func (s *Server) port() string {
	_, port, _ := net.SplitHostPort(s.Addr)
	return port
}

// Await polls until done reports true, and fails the test if that takes more than 30 s.
func Await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(maxWait); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("waited %v for %s", maxWait, what)
		}
	}
}

// Run runs a program to its end, and fails the test with its output if it fails.
func Run(tb testing.TB, program string, args ...string) {
	tb.Helper()
	if out, err := exec.CommandContext(tb.Context(), program, args...).CombinedOutput(); err != nil {
		tb.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
}

// Must fails the test if err is not nil.
func Must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
