package upgradetest

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/corral/corral/internal/testserver"
)

const lastRelease = "d7a5376"

func run(t *testing.T, dir, program string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
}

// buildNodes returns the program in testdata/node, built on the last release and on this one.
func buildNodes(t *testing.T) (released, current string) {
	dir := t.TempDir()
	released = filepath.Join(dir, "released")
	current = filepath.Join(dir, "current")
	run(t, "../..", "git", "archive", "--prefix=source/", "--output", filepath.Join(dir, "source.tar"), lastRelease)
	run(t, dir, "tar", "-xf", "source.tar")
	testserver.Must(t, os.CopyFS(filepath.Join(dir, "source/node"), os.DirFS("testdata/node")))
	run(t, filepath.Join(dir, "source"), "env", "GOWORK=off", "go", "build", "-trimpath", "-o", released, "./node")
	run(t, ".", "go", "build", "-trimpath", "-o", current, "./testdata/node")
	return released, current
}

// A node is a running process of that program.
type node struct {
	t       *testing.T
	in      io.Writer
	answers *bufio.Scanner
}

func startNode(t *testing.T, program, redisAddr string) node {
	cmd := exec.CommandContext(t.Context(), program, redisAddr)
	cmd.Stderr = t.Output()
	in, err := cmd.StdinPipe()
	testserver.Must(t, err)
	out, err := cmd.StdoutPipe()
	testserver.Must(t, err)
	testserver.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context kills it
	return node{t, in, bufio.NewScanner(out)}
}

func (n node) want(command, want string) {
	n.t.Helper()
	fmt.Fprintln(n.in, command)
	if !n.answers.Scan() || n.answers.Text() != want {
		n.t.Fatalf("%s: got %q, want %q", command, n.answers.Text(), want)
	}
}

func TestInARollingDeployEachSideInvalidatesTheOther(t *testing.T) {
	releasedProgram, currentProgram := buildNodes(t)
	redis := testserver.Redis(t)
	released := startNode(t, releasedProgram, redis.Addr)
	current := startNode(t, currentProgram, redis.Addr)

	released.want("get 1 first", "first")
	current.want("get 1 needless", "first")
	current.want("delete 1", "")
	current.want("get 1 second", "second")
	released.want("get 1 second", "second")

	// Each now has a value of its own in the record, and neither takes the other's for damaged.
	current.want("get 1 needless", "second")
	released.want("get 1 needless", "second")

	released.want("delete 1", "")
	current.want("get 1 third", "third")
	released.want("set 1 fourth", "fourth")
	current.want("get 1 needless", "fourth")
	current.want("set 1 fifth", "fifth")
	released.want("get 1 sixth", "sixth")
}
