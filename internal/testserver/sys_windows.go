package testserver

import (
	"os/exec"
	"syscall"
	"testing"
)

// Windows cannot send these, so a test that freezes a server fails there.
const freeze, thaw = syscall.Signal(-1), syscall.Signal(-2)

func holdForks() (release func()) { return func() {} }

func unprivileged(testing.TB, string) func(*exec.Cmd) *exec.Cmd {
	return func(cmd *exec.Cmd) *exec.Cmd { return cmd }
}
