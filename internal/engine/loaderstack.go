package engine

import (
	"reflect"
	"runtime"
	"slices"
)

// RunAsLoader calls run, and marks the goroutine as a loader's. Call it from the goroutine's first function.
//
//go:noinline
func RunAsLoader(run func()) { run() }

var runAsLoaderEntry = reflect.ValueOf(RunAsLoader).Pointer()

// OnLoadersGoroutine reports whether a loader has called it, of any cache, while a member's is running. It does not see
// goroutines that a loader has started. It walks the stack, so it is only for finding a context that a loader has lost.
func (f *Feed) OnLoadersGoroutine() bool {
	if f.group.loading.Load() == 0 {
		return false
	}
	var stack [96]uintptr
	depth := runtime.Callers(0, stack[:])
	isMark := func(pc uintptr) bool { return runtime.FuncForPC(pc).Entry() == runAsLoaderEntry }
	return slices.ContainsFunc(stack[max(depth-3, 0):depth], isMark)
}
