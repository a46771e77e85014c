// Package goroutines lets tests find goroutines that were left behind. A library for it would be a requirement of the
// root module, and so of every program that imports Corral.
package goroutines

import (
	"fmt"
	"runtime"
	"strings"
	"time"
)

// A Set has the stack of each goroutine under its id.
type Set map[string]string

// Running returns the goroutines of the process.
func Running() Set {
	dump := make([]byte, 1<<22)
	dump = dump[:runtime.Stack(dump, true)]
	set := Set{}
	for stack := range strings.SplitSeq(string(dump), "\n\n") {
		id, _, _ := strings.Cut(stack, " [")
		set[id] = stack
	}
	return set
}

// AwaitOnly waits for the end of every goroutine that is not in s. Its error has those that outlast the wait.
func (s Set) AwaitOnly(wait time.Duration) error {
	deadline := time.Now().Add(wait)
	for {
		var others []string
		for id, stack := range Running() {
			if s[id] == "" {
				others = append(others, stack)
			}
		}
		if len(others) == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("goroutines were left behind:\n\n%s", strings.Join(others, "\n\n"))
		}
		time.Sleep(5 * time.Millisecond)
	}
}
