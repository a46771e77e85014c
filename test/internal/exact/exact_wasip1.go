package exact

import "testing"

// Test runs f, since this is the WebAssembly build.
func Test(t *testing.T, f func(*testing.T)) { f(t) }
