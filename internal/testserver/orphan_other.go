//go:build !linux

package testserver

import "os/exec"

// DieWithTest does nothing: only Linux ties a process's life to its parent's.
func DieWithTest(*exec.Cmd) {}
