// Package seeded runs the tests that hold a measured figure to a bound.
package seeded

import (
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/corral/corral/internal/random"
)

// Test is [synctest.Test] on one processor, with the library's random numbers seeded. Both hold for the whole process,
// so t must not be parallel.
//
// A run then repeats exactly if its events come at different times. Go still picks at random among timers that are due
// together, ready cases of a select and the keys of a map.
func Test(t *testing.T, f func(*testing.T)) {
	t.Helper()
	processors := runtime.GOMAXPROCS(1)
	defer runtime.GOMAXPROCS(processors)
	restore := random.Seed(1)
	defer restore()
	synctest.Test(t, f)
}
