package testserver

import (
	"os/exec"
	"syscall"
)

// DieWithTest has the kernel kill cmd when the test process dies without cleaning up. Call it before cmd starts.
func DieWithTest(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}
