//go:build !unix

package testserver

import (
	"os/exec"
	"syscall"
	"testing"
)

// These systems have no such signals, so a test that freezes a server fails there.
const freeze, thaw = syscall.Signal(254), syscall.Signal(255)

func holdForks() (release func()) { return func() {} }

func chownLike(path, other string) error { return nil }

func unprivileged(testing.TB, string) func(*exec.Cmd) *exec.Cmd {
	return func(cmd *exec.Cmd) *exec.Cmd { return cmd }
}
