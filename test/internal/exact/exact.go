//go:build !wasip1

// Package exact runs a test so that it does the same, step for step, every time.
//
// A seed is not enough for that. Go's runtime preempts goroutines by the clock, and picks at random among timers, the
// cases of a select and the keys of a map. So the test's package is built for WebAssembly, which has one thread and no
// preemption, and is run by wazero, which by default gives it a fixed sequence of random bytes and a fake clock.
//
// That is about 15 times as slow, and there are no files or sockets. It suits a simulation whose figure is close to its
// bound: such a test then fails on every run of a commit, or on none.
package exact

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/corral/corral/internal/testserver"
)

// Test runs the test t in the WebAssembly build, where this same call runs f. It logs what that printed.
func Test(t *testing.T, f func(*testing.T)) {
	t.Helper()
	p, err := thisPackage()
	testserver.Must(t, err)

	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	var out strings.Builder
	config := wazero.NewModuleConfig().
		WithName("").
		WithArgs("test", "-test.v", "-test.run", only).
		WithEnv("CORRAL_TEST_LONG", "1"). // t has not been skipped here, so it must not be there
		WithStdout(&out).
		WithStderr(&out)
	_, err = p.runtime.InstantiateModule(t.Context(), p.module, config)
	t.Logf("in WebAssembly:\n%s", &out)
	if err != nil || !strings.Contains(out.String(), "--- PASS: "+t.Name()+" ") {
		t.Errorf("the test did not pass there: %v", err)
	}
}

// A program is the tests of one package, ready to run.
type program struct {
	runtime wazero.Runtime
	module  wazero.CompiledModule
}

// thisPackage compiles the package under test, once.
var thisPackage = sync.OnceValues(func() (program, error) {
	wasm, err := build()
	if err != nil {
		return program{}, err
	}
	ctx := context.Background()
	runtime := wazero.NewRuntime(ctx)
	wasi_snapshot_preview1.MustInstantiate(ctx, runtime)
	module, err := runtime.CompileModule(ctx, wasm)
	return program{runtime, module}, err
})

// build returns the tests of the current directory's package. With -trimpath, every checkout gets the same bytes.
func build() ([]byte, error) {
	dir, err := os.MkdirTemp("", "corral-exact-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "test.wasm")
	cmd := exec.Command("go", "test", "-c", "-trimpath", "-o", path, ".")
	cmd.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the tests for WebAssembly: %w\n%s", err, out)
	}
	return os.ReadFile(path)
}
