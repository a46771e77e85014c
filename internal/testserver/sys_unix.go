//go:build unix

package testserver

import (
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
	"testing"
)

const freeze, thaw = syscall.SIGSTOP, syscall.SIGCONT

// holdForks keeps a child from being born with a copy of a socket that is about to be closed.
func holdForks() (release func()) {
	syscall.ForkLock.RLock()
	return syscall.ForkLock.RUnlock
}

// chownLike gives path the owner of other.
func chownLike(path, other string) error {
	var info syscall.Stat_t
	if err := syscall.Stat(other, &info); err != nil {
		return err
	}
	return os.Chown(path, int(info.Uid), int(info.Gid))
}

// unprivileged gives dir to an ordinary user if the test runs as root, and returns what makes a command run as its
// owner.
func unprivileged(tb testing.TB, dir string) func(*exec.Cmd) *exec.Cmd {
	tb.Helper()
	var owner *syscall.Credential
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		Must(tb, err)
		uid, err := strconv.Atoi(nobody.Uid)
		Must(tb, err)
		gid, err := strconv.Atoi(nobody.Gid)
		Must(tb, err)
		Must(tb, os.Chown(dir, uid, gid))
		owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	return func(cmd *exec.Cmd) *exec.Cmd {
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: owner}
		return cmd
	}
}
