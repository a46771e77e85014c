package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"testing"
)

// console is as much of a testing.TB as package testserver uses, for a program that is no test. Like a test's, its
// Fatal may be called only on the goroutine that runs it.
type console struct{ testing.TB }

type failure struct{ error }

func (console) Helper()                            {}
func (console) Logf(format string, args ...any)    { log.Printf(format, args...) }
func (console) Errorf(format string, args ...any)  { log.Printf(format, args...) }
func (console) Fatal(args ...any)                  { panic(failure{errors.New(fmt.Sprint(args...))}) }
func (console) Fatalf(format string, args ...any)  { panic(failure{fmt.Errorf(format, args...)}) }
func (c console) Skipf(format string, args ...any) { c.Fatalf(format, args...) }

// asCommand runs f, and returns what it passed to Fatal, if anything.
func asCommand(f func(testing.TB)) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default:
			panic(r)
		}
	}()
	within(console{}, f)
	return nil
}

// A scope has clean-ups of its own, so that one experiment's servers and caches are gone before the next begins.
type scope struct {
	testing.TB
	cleanups []func()
}

func within(tb testing.TB, f func(testing.TB)) {
	s := &scope{TB: tb}
	defer func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	}()
	f(s)
}

func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "corral-bench")
	must(s, err)
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
